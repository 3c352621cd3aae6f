"""Print a Markdown table of `ebb serve` beside Ollama, on GGUF files, through one streaming client.

docs/performance.md explains the columns. The servers take turns, and the best round of each counts. Ollama keeps its
copies of the files in a temporary folder, and listens on the loopback address only. Needs Linux and the ollama program.
"""

import argparse
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from command import Figures, mebibytes

COLUMNS: list[str] = ["Cold start, ms", "Prompt, ms", "Token, ms", "Deep token, ms", "Crowd, s", "Peak, MiB"]
WORDS: list[str] = "it on at an all one from this can has which when will any use new".split()  # a token each
CROWD: int = 8


@dataclass
class Server:
    pid: int
    port: int
    launched: float


# A Launcher starts a server for that many clients, each with that many tokens of context.
Launcher = Callable[[int, int], AbstractContextManager[Server]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def running(command: list[str], port: int, variables: dict[str, str]) -> Iterator[Server]:
    launched = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.005)
            else:
                log.seek(0)
                sys.exit(log.read())
            yield Server(process.pid, port, launched)
        finally:
            process.terminate()


def launch_ebb(args: argparse.Namespace, file: Path, _clients: int, _context: int) -> AbstractContextManager[Server]:
    port = free_port()
    return running([args.binary, "serve", f"model={file}", "--addr", f"127.0.0.1:{port}", "--threads", str(args.threads)], port, {})


def ollama_variables(home: str, port: int) -> dict[str, str]:
    return {"HOME": home, "OLLAMA_MODELS": f"{home}/models", "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}


def launch_ollama(args: argparse.Namespace, home: str, clients: int, context: int) -> AbstractContextManager[Server]:
    port, cache = free_port(), {"OLLAMA_NUM_PARALLEL": str(clients), "OLLAMA_CONTEXT_LENGTH": str(context)}
    return running([args.ollama, "serve"], port, ollama_variables(home, port) | cache)


def import_into_ollama(args: argparse.Namespace, home: str, file: Path) -> None:
    Path(home, "Modelfile").write_text("\n".join([f"FROM {file.resolve()}", f"PARAMETER num_thread {args.threads}", "TEMPLATE {{ .Prompt }}"]))
    with launch_ollama(args, home, 1, 256) as server:
        subprocess.run([args.ollama, "create", "model"], cwd=home, env=os.environ | ollama_variables(home, server.port), capture_output=True, check=True)


def arrivals(server: Server, prompt_tokens: int, new_tokens: int) -> tuple[float, float, int]:
    """Stream an answer, and return when its first and last pieces came, and how many tokens it has."""
    prompt = " ".join(random.Random(prompt_tokens).choices(WORDS, k=prompt_tokens))
    request = {"model": "model", "prompt": prompt, "max_tokens": new_tokens, "seed": 1, "temperature": 1, "top_k": 40,
               "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/completions", json.dumps(request), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"status {reply.status}: {reply.read()!r}")
    events = [(time.perf_counter(), line) for line in reply if line.startswith(b"data: {")]
    connection.close()
    usage = json.loads(events[-1][1].removeprefix(b"data:"))["usage"]
    if abs(usage["prompt_tokens"] - prompt_tokens) > 4:
        raise RuntimeError(f"{prompt_tokens} words became {usage['prompt_tokens']} tokens: choose WORDS that are one token each")
    return events[0][0], events[-1][0], usage["completion_tokens"]


def token_ms(server: Server, prompt_tokens: int, new_tokens: int) -> float:
    first, last, tokens = arrivals(server, prompt_tokens, new_tokens)
    if tokens < 2:
        raise RuntimeError(f"the answer to a prompt of {prompt_tokens} tokens ended at once, so it cannot be timed")
    return 1e3 * (last - first) / (tokens - 1)  # Ollama may stop early, since it does not know ignore_eos


def largest_peak(pid: int) -> float:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return max(mebibytes(process, "VmHWM") for process in [pid, *children])


def measure(launch: Launcher) -> Figures:
    with launch(1, 2304) as server:
        cold = arrivals(server, 8, 2)[0] - server.launched
        began = time.perf_counter()
        prompt = arrivals(server, 512, 2)[0] - began
        token, deep = token_ms(server, 16, 64), token_ms(server, 2048, 32)
        peak = largest_peak(server.pid)
    with launch(CROWD, 256) as server, ThreadPoolExecutor(CROWD) as clients:
        arrivals(server, 8, 2)
        began = time.perf_counter()
        answers = list(clients.map(partial(arrivals, server), range(32, 32 + 16 * CROWD, 16), [64] * CROWD))
    if short := [tokens for _, _, tokens in answers if tokens < 64]:
        print(f"the crowd's time is too low, since some answers have only {short} tokens", file=sys.stderr)
    return dict(zip(COLUMNS, [1e3 * cold, 1e3 * prompt, token, deep, max(last for _, last, _ in answers) - began, peak]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--ollama", default="ollama", help="the program's path")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    print("| File |", " | ".join(COLUMNS), "|\n|---|" + "--:|" * len(COLUMNS))
    ratios: list[list[float]] = []
    for file in args.files:
        with tempfile.TemporaryDirectory() as home:
            import_into_ollama(args, home, file)
            launchers = partial(launch_ebb, args, file), partial(launch_ollama, args, home)
            rounds = [[measure(launch) for launch in launchers] for _ in range(args.rounds)]
        pairs = [[min(figures[column] for figures in side) for side in zip(*rounds)] for column in COLUMNS]
        ratios.append([ours / theirs for ours, theirs in pairs])
        print(f"| {file.stem} |", *(f"{ours:.5g} / {theirs:.5g} |" for ours, theirs in pairs), flush=True)
    print("| Geometric mean of the ratios |", *(f"**{statistics.geometric_mean(column):.2f}** |" for column in zip(*ratios)))


if __name__ == "__main__":
    main()
