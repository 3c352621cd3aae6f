"""Run `ebb train` on several ranks, on a case of ranks_cases.py."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("binary", type=os.path.abspath, help="ebb, built with -tags mpi")
    return made


def mpirun() -> str:
    """Return the launcher in EBB_MPI_HOME, or else the one on the path."""
    return str(Path(os.environ["EBB_MPI_HOME"], "bin", "mpirun")) if "EBB_MPI_HOME" in os.environ else "mpirun"


def expected(case: Path) -> Result:
    return json.loads((case / "losses.json").read_text())


def train(binary: str, case: Path, *flags: object) -> list[str]:
    """Return the command of one rank, which has one thread. Later flags replace earlier ones."""
    words = [binary, "train", case / "model.onnx", "--data", case / "batch.npz", "--label", "label", "--no-shuffle", "--json",
             "--threads", 1, "--batch", expected(case)["batch"], "--lr", expected(case)["lr"], *flags]
    return list(map(str, words))


def on_ranks(ranks: int, command: list[str]) -> list[str]:
    return [mpirun(), "-n", str(ranks), *command]


def result(command: list[str]) -> Result:
    """Return the JSON object that a command prints, and keep its summary quiet unless it fails."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout)
