"""Print a Markdown table of ebb beside ONNX Runtime or OpenVINO, on folders with model.onnx and inputs.npz.

The two take turns, and the best round of each counts. ONNX Runtime runs with its memory
arena on and off and gets the better of each figure. The peer's memory leaves out Python and the
library itself, while ebb's is the whole process. Needs Linux, numpy, and onnxruntime or openvino.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from command import Figures, ebb, measured

UNITS: dict[str, int] = {"median_ms": 1, "peak_resident_bytes": 1 << 20, "cold_ms": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--peer", choices=["onnxruntime", "openvino"], default="onnxruntime")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    args = parser.parse_args()
    if args.peer == "onnxruntime" and args.precision == "bf16":
        parser.error("only OpenVINO has a bfloat16 mode")
    settings = ["on", "off"] if args.peer == "onnxruntime" else [args.precision]

    print("| Model | Time, ms | Ratio | Peak memory, MiB | Ratio | Cold start, ms | Ratio |\n|---|" + "--:|" * 6)
    ratios: dict[str, list[float]] = {key: [] for key in UNITS}
    for case in args.cases:
        peer = [sys.executable, str(Path(__file__).with_name("peer.py")), str(case), str(args.threads), str(args.seconds), args.peer]
        ours: list[Figures] = []
        theirs: list[Figures] = []
        for _ in range(args.rounds):
            ours.append(ebb(args.binary, "bench", case, "--threads", args.threads, "--time", f"{args.seconds}s", "--precision", args.precision))
            theirs.extend(measured([*peer, setting]) for setting in settings)
        cells = [case.name]
        for key in UNITS:
            a, b = (min(run[key] for run in side) / UNITS[key] for side in (ours, theirs))
            ratios[key].append(a / b)
            cells += [f"{a:.4g} / {b:.4g}", f"{a / b:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
    print("| Geometric mean |", *(f"| **{statistics.geometric_mean(ratios[key]):.2f}** |" for key in UNITS))


if __name__ == "__main__":
    main()
