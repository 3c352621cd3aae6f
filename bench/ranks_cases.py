"""Write the cases for training on several ranks, with PyTorch's results: ranks_cases.py FOLDER.

Each case is a folder with model.onnx, batch.npz, losses.json (the losses of plain SGD on that batch)
and stepped.npz (the weights after one step at a large rate). A case that exists is left alone.
"""

import copy
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy
import torch
from torch import Tensor, nn

from networks import Residual

RATE: float = 0.001
LARGE_RATE: float = 10.0
STEPS: int = 5


class JoinedAttention(nn.Module):
    """Attention with heads of 64, whose queries, keys and values come from one product."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.joined, self.out = nn.Linear(size, 3 * size), nn.Linear(size, size)

    def forward(self, x: Tensor) -> Tensor:
        parts = [part.reshape(x.shape[0], x.shape[1], -1, 64).transpose(1, 2) for part in self.joined(x).chunk(3, -1)]
        return self.out(nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).reshape(x.shape[0], x.shape[1], -1))


class MeanOfTokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def lenet() -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = []
    for given, made in (1, 20), (20, 50):
        layers += [nn.Conv2d(given, made, 5), nn.Tanh(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(800, 500), nn.Tanh(), nn.Linear(500, 10)), torch.randn(128, 1, 28, 28)


def transformer(size: int = 256, words: int = 4096) -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = [nn.Embedding(words, size)]
    for _ in range(12):
        for body in [JoinedAttention(size)], [nn.Linear(size, 4 * size), nn.GELU(), nn.Linear(4 * size, size)]:
            layers.append(Residual(nn.Sequential(nn.LayerNorm(size), *body), nn.Identity()))
    return nn.Sequential(*layers, nn.LayerNorm(size), MeanOfTokens(), nn.Linear(size, 10)), torch.randint(words, (16, 256))


NETWORKS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {"lenet": lenet, "transformer": transformer}


def build(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    model, x = NETWORKS[name]()
    return model, x, torch.randint(10, (len(x),))


def step(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, labels: Tensor) -> float:
    loss = nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def write(name: str, case: Path) -> None:
    model, x, labels = build(name)
    case.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), case / "model.onnx", input_names=["x"], dynamic_axes={"x": {0: "batch"}}, opset_version=17,
                          dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)
    numpy.savez(case / "batch.npz", x=x.numpy(), label=labels.numpy())
    stepped = copy.deepcopy(model)
    step(stepped, torch.optim.SGD(stepped.parameters(), LARGE_RATE), x, labels)
    numpy.savez(case / "stepped.npz", **{key: weight.numpy() for key, weight in stepped.state_dict().items()})
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    losses = [step(model, optimizer, x, labels) for _ in range(STEPS)]
    (case / "losses.json").write_text(json.dumps({"lr": RATE, "probe_lr": LARGE_RATE, "batch": len(x), "losses": losses}))


if __name__ == "__main__":
    for network in NETWORKS:
        if not Path(sys.argv[1], network, "losses.json").exists():
            write(network, Path(sys.argv[1], network))
