"""Print a Markdown table of ebb beside PyTorch, for the networks of networks.py.

The two take turns, and the best round of each counts. PyTorch's memory leaves out Python and
the library, while ebb's is the whole process. On a GPU, PyTorch is measured twice: in
float32 as ebb computes, and with TF32, which is faster and which many of its users have on. Memory there is first
that of the tensors and then all that the process takes of the device. Needs Linux, numpy, torch and onnx.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import networks
from command import Figures, ebb, measured

STEPS: int = 8
RATE: float = 0.01


def peak_resident() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def watched(device: str, run: Callable[[], Figures]) -> Figures:
    """Add how far the GPU's free memory falls while another process runs."""
    if device == "cpu":
        return run()
    free, done = [torch.cuda.mem_get_info()[0]], threading.Event()

    def watch() -> None:
        while not done.wait(0.002):
            free.append(torch.cuda.mem_get_info()[0])

    threading.Thread(target=watch, daemon=True).start()
    figures = run()
    done.set()
    return figures | {"device": free[0] - min(free)}


def pytorch(name: str, threads: int, device: str, tf32: bool) -> Figures:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.set_num_threads(threads)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # it imports much on first use
    library = peak_resident()
    model, x, labels = networks.build(name)
    model, x, labels = model.to(device), x.to(device), None if labels is None else labels.to(device)
    optimizer, times, loss = torch.optim.SGD(model.parameters(), RATE), [], torch.zeros(())
    for _ in range(STEPS):
        began = time.perf_counter()
        with torch.set_grad_enabled(labels is not None):
            y = model(x)
        if labels is not None:
            loss = torch.nn.functional.cross_entropy(y.flatten(0, -2), labels.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - began))
    peak = peak_resident() - library if device == "cpu" else torch.cuda.max_memory_allocated()
    return {"ms": statistics.median(times), "bytes": peak, "loss": loss.item()}


def ours(binary: str, case: Path, trains: bool, threads: int, device: str) -> Figures:
    common, peak = ["--threads", threads, "--device", device], "peak_resident_bytes" if device == "cpu" else "peak_bytes"
    if not trains:
        result = ebb(binary, "bench", case, *common)
        return {"ms": result["median_ms"], "bytes": result[peak], "loss": 0}
    flags = ["--data", case / "inputs.npz", "--batch", 1 << 20, "--no-shuffle", "--steps", STEPS, "--lr", RATE, *common]
    result = measured([binary, "train", str(case / "model.onnx"), "--json", *map(str, flags)])
    return {"ms": result["median_step_ms"], "bytes": result[peak], "loss": result["losses"][-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="+", choices=networks.CASES)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--tf32", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        json.dump(pytorch(args.names[0], args.threads, args.device, args.tf32), sys.stdout)
        return
    columns = [("ms", 1, "Time, ms"), ("bytes", 1 << 20, "Peak memory, MiB"), ("device", 1 << 20, "Of the device, MiB")][: 2 if args.device == "cpu" else 3]
    print("| Network |", *(f"{title} | Ratio |" for _, _, title in columns), "\n|---|" + "--:|--:|" * len(columns))
    for name in args.names:
        with tempfile.TemporaryDirectory() as case:
            trains = networks.export(name, Path(case))
            peer = [sys.executable, __file__, "-", name, "--peer", f"--threads={args.threads}", f"--device={args.device}"]
            sides = [partial(ours, args.binary, Path(case), trains, args.threads, args.device), partial(measured, peer)]
            if args.device != "cpu":
                sides.append(partial(measured, [*peer, "--tf32"]))
            rounds = [[watched(args.device, side) for side in sides] for _ in range(args.rounds)]
        if abs(rounds[0][0]["loss"] - rounds[0][1]["loss"]) > 0.01 * rounds[0][1]["loss"]:
            sys.exit(f"{name}: the last losses differ: {rounds[0]}")
        own, *peers = zip(*rounds)
        for title, theirs in zip([name, f"{name}, PyTorch with TF32"], peers):
            cells = [title]
            for key, unit, _ in columns:
                a, b = (min(run[key] for run in side) / unit for side in (own, theirs))
                cells += [f"{a:.4g} / {b:.4g}", f"{a / b:.2f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
