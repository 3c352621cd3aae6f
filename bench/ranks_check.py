"""Check that 2, 3 and 4 ranks give PyTorch's losses and update for the whole batch, at any budget.

The cases are those of ranks_cases.py. A run fails by itself unless all its ranks end with the same bits.
"""

import sys
import tempfile
from pathlib import Path

import numpy
import onnx

from ranks_command import expected, mpirun, on_ranks, parser, result, train

LOSS_TOLERANCE: float = 2e-5
UPDATE_TOLERANCE: float = 0.002  # of the length of a weight's change


def weights(file: Path) -> dict[str, numpy.ndarray]:
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(file).graph.initializer}


def update_error(case: Path, saved: Path) -> float:
    """Return the largest error in any weight's change, as a part of that change."""
    before, after, wanted = weights(case / "model.onnx"), weights(saved), numpy.load(case / "stepped.npz")
    return float(numpy.max([numpy.linalg.norm(after[name] - wanted[name]) / numpy.linalg.norm(wanted[name] - before[name]) for name in before]))


def check(binary: str, case: Path, ranks: int, steps: int, folder: Path) -> None:
    want, loose, tight = expected(case), folder / "loose.onnx", folder / "tight.onnx"
    losses = result(on_ranks(ranks, train(binary, case, "--steps", steps)))["losses"]
    loss_error = float(numpy.abs(numpy.subtract(losses, want["losses"][:steps])).max())

    one_step = train(binary, case, "--steps", 1, "--lr", want["probe_lr"])
    least = result(on_ranks(ranks, [*one_step, "-o", str(loose)]))["min_budget_bytes"]
    error = update_error(case, loose)

    # Rank 0 gets the least budget that it named, and each later rank a quarter more, so that their plans differ.
    command = [mpirun()]
    for rank in range(ranks):
        command += ["-n", "1", *one_step, "-o", str(tight), "--budget", str(least + rank * least // 4), ":"]
    result(command[:-1])
    same = loose.read_bytes() == tight.read_bytes()

    print(f"{case.name} on {ranks} ranks: losses within {loss_error:.1e}, update within {error:.1e}, the same bits in {least >> 20} MiB: {same}", flush=True)
    if not (loss_error <= LOSS_TOLERANCE and error <= UPDATE_TOLERANCE and same):
        sys.exit("that is wrong")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("cases", nargs="+", type=Path)
    options.add_argument("--steps", type=int, default=5)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases:
            for ranks in 2, 3, 4:
                check(args.binary, case, ranks, args.steps, Path(folder))


if __name__ == "__main__":
    main()
