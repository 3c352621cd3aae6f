"""Plot time against budget as SVG, from each model's minimum budget up to plenty."""

import argparse
import html
import math
from pathlib import Path

from command import ebb

MIB: int = 1 << 20
COLOURS: tuple[str, ...] = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
Curve = list[tuple[float, float]]


def curve(binary: str, case: Path, points: int, rounds: int) -> Curve:
    """Return budgets in MiB, each with its time as a multiple of the time with plenty."""
    plan = ebb(binary, "plan", case)
    least, most = plan["min_budget_bytes"], plan["peak_bytes"]
    budgets = [math.ceil(least * (most / least) ** (i / (points - 1))) for i in range(points)]
    trials = [[ebb(binary, "bench", case, "--budget", b, "--time", "0.5s")["median_ms"] for b in budgets] for _ in range(rounds)]
    times = [min(column) for column in zip(*trials)]
    return [(b / MIB, t / times[-1]) for b, t in zip(budgets, times)]


def draw(curves: dict[str, Curve]) -> str:
    everything = [point for points in curves.values() for point in points]
    low, high = math.floor(math.log2(min(everything)[0])), math.ceil(math.log2(max(everything)[0]))
    slowest = math.ceil(2 * max(ratio for _, ratio in everything)) / 2

    def x(mib: float) -> float:
        return 60 + 560 * (math.log2(mib) - low) / (high - low)

    def y(ratio: float) -> float:
        return 300 - 280 * ratio / slowest

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 350" font-family="sans-serif" font-size="13">',
             '<rect width="640" height="350" fill="#fff"/>',
             '<text x="340" y="342" text-anchor="middle">budget, MiB</text>',
             '<text transform="translate(14 160) rotate(-90)" text-anchor="middle">time / time with plenty</text>']
    for power in range(low, high + 1):
        parts.append(f'<text x="{x(2**power):.0f}" y="320" text-anchor="middle">{2**power:g}</text>')
    for half in range(int(2 * slowest) + 1):
        at = y(half / 2)
        parts.append(f'<path d="M60 {at:.0f}h560" stroke="#ddd"/><text x="52" y="{at + 4:.0f}" text-anchor="end">{half / 2:g}</text>')
    for i, (name, points) in enumerate(curves.items()):
        colour, line = COLOURS[i % len(COLOURS)], " ".join(f"{x(b):.0f},{y(r):.0f}" for b, r in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.extend(f'<circle cx="{x(b):.0f}" cy="{y(r):.0f}" r="3" fill="{colour}"/>' for b, r in points)
        parts.append(f'<text x="616" y="{40 + 18 * i}" text-anchor="end" fill="{colour}">{html.escape(name)}</text>')
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("cases", nargs="+", type=Path, help="folders with model.onnx and inputs.npz")
    parser.add_argument("--points", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print(draw({case.name: curve(args.binary, case, args.points, args.rounds) for case in args.cases}))


if __name__ == "__main__":
    main()
