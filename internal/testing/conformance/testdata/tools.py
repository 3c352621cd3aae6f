"""Passes small seeded models through ONNX Runtime's quantizers and optimizers, and writes the results as test cases
into the folder given as the argument."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from cases import Arrays, Case, model_file
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from torch import nn
from torch.nn import functional

WIDTH, HEADS = 64, 4

# On x86 without VNNI, ONNX Runtime's sums of 8-bit products saturate. There it is an oracle only for weights of 7 bits.
PROCESSOR: str = Path("/proc/cpuinfo").read_text()
SATURATES: bool = "avx2" in PROCESSOR and "avx512_vnni" not in PROCESSOR

# Shape inference cannot tell the types of what fused operators return.
quantize_dynamic = partial(quantization.quantize_dynamic, reduce_range=SATURATES, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1, groups=groups) for groups in (1, 8, 2, 1, 1, 1))
        self.hidden, self.last = nn.Linear(16, 32), nn.Linear(32, 10)
        self.register_buffer("checks", torch.rand(8, 8) > 0.5)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = functional.max_pool2d(self.first(image).relu(), 2)
        x = (self.convs[0](x) + x).relu()
        x = functional.leaky_relu(self.convs[2](functional.relu6(self.convs[1](x))), 0.2)
        y = functional.hardsigmoid(self.convs[3](x)) * self.convs[4](x).sigmoid()
        x = torch.cat([torch.where(self.checks, x, y), self.convs[5](x).tanh()], 1)
        x = functional.avg_pool2d(functional.interpolate(x, scale_factor=2), 3, 2, 1)
        scores = self.last(functional.leaky_relu(self.hidden(functional.adaptive_avg_pool2d(x, 1).flatten(1)), 0.1))
        return x, scores.softmax(1)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.lstm, self.last = nn.Embedding(100, WIDTH), nn.LSTM(WIDTH, 16, 2, bidirectional=True), nn.Linear(32, 10)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.last(self.lstm(self.table(tokens))[0])


class Encoder(nn.Module):
    """One layer of BERT."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.segments = (nn.Embedding(rows, WIDTH) for rows in (100, 32, 2))
        self.q, self.k, self.v, self.out, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(6))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        for parameter in self.norms.parameters():
            nn.init.uniform_(parameter, 0.5, 1)
        self.register_buffer("positions", torch.arange(32)[None])

    def forward(self, tokens: torch.Tensor, segments: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        def heads(y: torch.Tensor) -> torch.Tensor:
            return y.view(*y.shape[:2], HEADS, WIDTH // HEADS).permute(0, 2, 1, 3)

        x = self.norms[0](self.words(tokens) + self.segments(segments) + self.places(self.positions[:, : tokens.shape[1]]))
        scores = heads(self.q(x)) @ heads(self.k(x)).transpose(-1, -2) / 4 + (1.0 - mask[:, None, None].float()) * -10000.0
        mixed = (scores.softmax(-1) @ heads(self.v(x))).permute(0, 2, 1, 3)
        x = self.norms[1](self.out(mixed.reshape(*mixed.shape[:2], WIDTH)) + x)
        return self.norms[2](self.down(functional.gelu(self.up(x))) + x)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: Arrays) -> None:
        self.batches: Iterator[Arrays] = iter([inputs])

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def optimize(level: onnxruntime.GraphOptimizationLevel, source: Path, target: Path) -> None:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level, settings.optimized_model_filepath = level, str(target)
    onnxruntime.InferenceSession(source, settings)


def quantize_blocks(bits: int, symmetric: bool, source: Path, target: Path, qdq: bool = False) -> None:
    # The quantizer raises the opset to 21 without converting the nodes.
    quantizer = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21), bits=bits, block_size=32, is_symmetric=symmetric,
        quant_format=quantization.QuantFormat.QDQ if qdq else quantization.QuantFormat.QOperator,
        op_types_to_quantize=("MatMul", "Gather") if bits == 4 and not qdq else ("MatMul",),
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def quantize_bnb4(kind: int, source: Path, target: Path) -> None:
    quantizer = MatMulBnb4Quantizer(onnx.load(source), kind, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def halve(source: Path, target: Path) -> None:
    model = optimizer.OnnxModel(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.save_model_to_file(str(target))


def fuse(source: Path, target: Path) -> None:
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def write(root: Path, name: str, module: nn.Module, inputs: Arrays) -> None:
    def case(variant: str, tool: Callable[[Path, Path], object], atol: float, source: str = "plain") -> None:
        folder = root / f"{name}_{variant}"
        tool(root / f"{name}_{source}" / "model.onnx", model_file(folder))
        Case(folder, atol).add(inputs)

    def export(_: Path, target: Path) -> None:
        axes = {port: {0: "batch", 1: "steps"} for port, x in inputs.items() if x.ndim == 2}
        example = tuple(torch.tensor(x) for x in inputs.values())
        torch.onnx.export(module.eval(), example, target, dynamo=False, input_names=list(inputs), dynamic_axes=axes, opset_version=17)

    def static(form: str, activations: str, per_channel: bool) -> Callable[[Path, Path], object]:
        return partial(
            quantization.quantize_static, calibration_data_reader=Calibration(inputs), quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations], per_channel=per_channel, reduce_range=SATURATES,
            extra_options={"ForceQuantizeNoInputCheck": True},
        )

    # Where activations are quantized, a sum in another order may round the other way, by a step of about `step`.
    exact, step = 1e-4, 0.1 if name == "encoder" else 0.01
    levels = onnxruntime.GraphOptimizationLevel
    extended = partial(optimize, levels.ORT_ENABLE_EXTENDED)
    case("plain", export, exact)
    case("basic", partial(optimize, levels.ORT_ENABLE_BASIC), exact)
    case("extended", extended, exact)
    case("half", halve, 0.02)
    case("dynamic", partial(quantize_dynamic, weight_type=quantization.QuantType.QUInt8), step)
    case("dynamic_extended", extended, step, "dynamic")
    case("operators", static("QOperator", "QUInt8", False), step)
    case("operators_signed", static("QOperator", "QInt8", True), step)
    for variant, activations in (("qdq", "QUInt8"), ("qdq_signed", "QInt8")):
        case(variant, static("QDQ", activations, activations == "QInt8"), step)
        case(variant + "_extended", extended, step, variant)
    if name == "convolutional":
        return
    case("dynamic_channels", partial(quantize_dynamic, per_channel=True), step)
    case("4_bits", partial(quantize_blocks, 4, True), exact)
    case("4_bits_offset", partial(quantize_blocks, 4, False), exact)
    case("4_bits_qdq", partial(quantize_blocks, 4, False, qdq=True), exact)
    case("8_bits", partial(quantize_blocks, 8, False), exact)
    case("fp4", partial(quantize_bnb4, MatMulBnb4Quantizer.FP4), exact)
    case("nf4", partial(quantize_bnb4, MatMulBnb4Quantizer.NF4), exact)
    if name == "encoder":
        case("fused", fuse, exact)
        case("fused_half", halve, 0.02, "fused")
        case("fused_dynamic", quantize_dynamic, step, "fused")
        case("fused_dynamic_channels", partial(quantize_dynamic, per_channel=True), step, "fused")


if __name__ == "__main__":
    torch.manual_seed(1)
    random, root = np.random.default_rng(1), Path(sys.argv[1])
    tokens, mask = random.integers(0, 100, (2, 7)), np.array([[1] * 7, [1] * 4 + [0] * 3])
    write(root, "convolutional", Convolutional(), {"image": 4 * random.standard_normal((2, 3, 16, 16), np.float32)})
    write(root, "recurrent", Recurrent(), {"tokens": tokens})
    write(root, "encoder", Encoder(), {"tokens": tokens, "segments": tokens % 2, "mask": mask})
