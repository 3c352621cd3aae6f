"""Exports models with both of PyTorch's exporters, trains them with ebb, and compares the results with PyTorch's own.

The argument is the ebb command. It runs in an empty folder, and prints nothing but what is wrong.
"""

import json
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn
from torch.nn import functional as F

warnings.simplefilter("ignore")
torch.manual_seed(0)
torch.set_num_threads(1)


class Net(nn.Module):
    """Normalizes its input, and gives scores for the picture or for each pixel."""

    def __init__(self, classes, by_pixel=False):
        super().__init__()
        self.register_buffer("centre", torch.rand(1, 3, 1, 1))
        self.register_buffer("std", torch.rand(1, 3, 1, 1) + 0.5)
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.Tanh())
        self.mixer = nn.Linear(4, 4, bias=False)  # exporters transpose this weight, and lose its name
        self.head = nn.Conv2d(6, classes, 1) if by_pixel else nn.Linear(6, classes)

    def forward(self, x):
        y = self.mixer(self.body((x - self.centre) / self.std)).tanh()
        if isinstance(self.head, nn.Linear):
            return self.head(y.mean((2, 3)))
        return F.interpolate(self.head(y), size=x.shape[2:], mode="bilinear")


x = torch.randn(20, 3, 8, 8)


def export(net, dynamo=False, **more):
    shapes = {"dynamic_shapes": ({0: "batch"},), "verbose": False} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(net.eval(), (x[:2],), "m.onnx", input_names=["x"], dynamo=dynamo, **shapes, **more)


def ebb(labels, flags):
    np.savez("d.npz", x=x.numpy(), label=labels.numpy())
    line = f"train m.onnx --data d.npz -o out.onnx --json --no-shuffle --lr 0.3 --momentum 0.5 {flags}"
    done = subprocess.run([sys.argv[1], *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model("out.onnx", full_check=True)
    return json.loads(done.stdout), onnxruntime.InferenceSession("out.onnx").run(None, {"x": x.numpy()})[0]


def compare(net, loss, labels, flags, dynamo=False):
    """Takes six steps of 12 and 8 examples, of which ebb makes 4 at a time."""
    export(net, dynamo)
    result, scores = ebb(labels, f"--batch 4 --accumulate 3 --epochs 3 --warmup 3 {flags}")
    optimizer = torch.optim.SGD([p for p in net.parameters() if p.requires_grad], lr=0.3, momentum=0.5)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 3, 1))
    losses = []
    for batch, wanted in 3 * list(zip(x.split(12), labels.split(12))):
        optimizer.zero_grad()
        losses.append(loss(net(batch), wanted))
        losses[-1].backward()
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(result["losses"], torch.stack(losses).detach(), rtol=1e-4, err_msg=flags)
    np.testing.assert_allclose(scores, net(x).detach(), atol=1e-4, err_msg=flags)


def some_ignored(labels):
    return labels.masked_fill(torch.rand(labels.shape) < 0.3, -100)


compare(Net(4), F.cross_entropy, torch.randn(20, 4).softmax(1), "")
compare(Net(4), F.binary_cross_entropy_with_logits, torch.randint(2, (20, 4)).float(), "--loss bce")
compare(Net(4, by_pixel=True), F.cross_entropy, some_ignored(torch.randint(4, (20, 8, 8))), "")
for dynamo in False, True:
    net = Net(4)
    net.mixer.requires_grad_(False)
    compare(net, F.cross_entropy, some_ignored(torch.arange(20) % 4), "--freeze mixer.*", dynamo)
    result, scores = ebb(torch.arange(20) % 3, "--new-head --train mixer")
    assert scores.shape == (20, 3) and result["trained_parameters"] == 4 * 4 + 6 * 3 + 3, result
export(Net(4, by_pixel=True), keep_initializers_as_inputs=True)
assert ebb(torch.randint(5, (20, 8, 8)), "--new-head")[1].shape == (20, 5, 8, 8)
