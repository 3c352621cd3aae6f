"""Write quantized and float16 forms of models, with ONNX Runtime's tools.

A case is a folder with model.onnx and inputs.npz. Each form becomes a case of its own, named
CASE_FORM, which compare.py can time. Static quantization is calibrated on the case's one input,
so the forms serve for timing and not for accuracy. Each also gets ONNX Runtime's results, as
expected.npz. Needs numpy, onnx, onnx-ir and onnxruntime.
"""

import argparse
import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, onnx_model

Feeds = dict[str, numpy.ndarray]
Writer = Callable[[onnx.ModelProto, Feeds, Path], None]


class OneInput(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.remaining = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


def static(layout: QuantFormat, activations: QuantType, weights: QuantType, model: onnx.ModelProto, feeds: Feeds, path: Path) -> None:
    per_channel = weights == QuantType.QInt8
    quantization.quantize_static(model, path, OneInput(feeds), layout, per_channel=per_channel, activation_type=activations, weight_type=weights)


def dynamic(model: onnx.ModelProto, _: Feeds, path: Path) -> None:
    quantization.quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], weight_type=QuantType.QInt8)


def half(model: onnx.ModelProto, _: Feeds, path: Path) -> None:
    converted = onnx_model.OnnxModel(float16.convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, path)


def blocks(bits: int, accuracy_level: int, model: onnx.ModelProto, _: Feeds, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(model, bits=bits, block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


# For each form: the operator that a model must have for the form to apply, and how to write it.
FORMS: dict[str, tuple[str, Writer]] = {
    "qdq": ("Conv", partial(static, QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8)),
    "qoperator": ("Conv", partial(static, QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8)),
    "int8": ("Conv", partial(static, QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8)),
    "uint8": ("Conv", partial(static, QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8)),
    "float16": ("", half),
    "dynamic": ("MatMul", dynamic),
    "int4": ("MatMul", partial(blocks, 4, 0)),
    "int4_level4": ("MatMul", partial(blocks, 4, 4)),
    "int8_level4": ("MatMul", partial(blocks, 8, 4)),
}


def write_form(case: Path, form: str, folder: Path) -> None:
    needed, write = FORMS[form]
    model = onnx.load(case / "model.onnx")
    if needed and all(node.op_type != needed for node in model.graph.node):
        return
    with numpy.load(case / "inputs.npz") as archive:
        feeds = dict(archive)
    folder.mkdir(parents=True, exist_ok=True)
    write(model, feeds, folder / "model.onnx")
    shutil.copyfile(case / "inputs.npz", folder / "inputs.npz")
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"))
    numpy.savez(folder / "expected.npz", **{output.name: value for output, value in zip(session.get_outputs(), session.run(None, feeds))})
    print(folder, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("destination", type=Path)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    for case in args.cases:
        for form in args.forms:
            write_form(case, form, args.destination / f"{case.name}_{form}")


if __name__ == "__main__":
    main()
