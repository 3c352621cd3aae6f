"""Run the ebb command on a case: a folder with model.onnx and inputs.npz."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Figures = dict[str, float]


def measured(command: list[str]) -> Figures:
    """Return the JSON object that a command prints."""
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a running process has used."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def mebibytes(process: int | str, field: str) -> float:
    """Return one of a process's memory figures, such as VmHWM."""
    return int(Path(f"/proc/{process}/status").read_text().split(field + ":")[1].split()[0]) / 1024


@contextmanager
def serving(binary: str, model: str | Path, budget: str, *more: str) -> Iterator[tuple[int, int]]:
    """Serve a model under the name "model", with any more arguments, and yield the server's process id and port."""
    command = [binary, "serve", f"model={model}", "--addr", "127.0.0.1:0", "--budget", budget, "--wait", "120s", *more]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while not (listening := re.search(r"127.0.0.1:(\d+)", said := Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(said)
                time.sleep(0.05)
            yield server.pid, int(listening[1])
        finally:
            server.terminate()
    print(f"exit status {server.returncode}")


def ebb(binary: str, verb: str, case: Path, *flags: object) -> Figures:
    files = [str(case / "model.onnx"), "-i", str(case / "inputs.npz")]
    return measured([binary, verb, *files, "--json", *map(str, flags)])


def read_texts(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="\n") as lines:
        if path.suffix == ".jsonl":
            return [json.loads(line)["text"] for line in lines if line.strip()]
        return [line.rstrip("\r\n") for line in lines]
