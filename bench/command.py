"""Run the ebb command on a case: a folder with model.onnx and inputs.npz."""

import json
import os
import subprocess
from pathlib import Path

Figures = dict[str, float]


def measured(command: list[str]) -> Figures:
    """Return the JSON object that a command prints."""
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a running process has used."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def ebb(binary: str, verb: str, case: Path, *flags: object) -> Figures:
    files = [str(case / "model.onnx"), "-i", str(case / "inputs.npz")]
    return measured([binary, verb, *files, "--json", *map(str, flags)])
