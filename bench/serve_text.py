"""Load `ebb serve` with texts from many clients, and compare it with `ebb embed`.

Each client sends one text at a time, and every answer must have the bits that the command gives.
Neither side's time includes loading the model. Needs Linux and numpy.
"""

import argparse
import base64
import http.client
import json
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy
from command import cpu_seconds, measured, mebibytes, read_texts, serving


@dataclass
class Seconds:
    wall: float
    cpu: float


def run_command(args: argparse.Namespace, texts: list[str]) -> tuple[numpy.ndarray, Seconds]:
    with tempfile.TemporaryDirectory() as folder:
        source, vectors = Path(folder, "texts.jsonl"), Path(folder, "vectors.npy")
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        measured([args.binary, "embed", args.model, "-i", str(source), "-o", str(vectors), "--budget", f"{args.budget}MiB", "--json"])
        wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        return numpy.load(vectors), Seconds(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def run_clients(clients: int, pid: int, port: int, texts: list[str], want: numpy.ndarray) -> Seconds:
    bodies = [json.dumps({"input": text, "encoding_format": "base64"}).encode() for text in texts]
    replies = [b""] * len(texts)

    def client(first: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for i in range(first, len(texts), clients):
            connection.request("POST", "/v1/embeddings", bodies[i])
            reply = connection.getresponse()
            replies[i] = reply.read()
            if reply.status != 200:
                raise RuntimeError(f"text {i}: status {reply.status}: {replies[i]!r}")
        connection.close()

    cpu, began = cpu_seconds(pid), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    took = Seconds(time.perf_counter() - began, cpu_seconds(pid) - cpu)
    for i, reply in enumerate(replies):
        if base64.b64decode(json.loads(reply)["data"][0]["embedding"]) != want[i].tobytes():
            raise RuntimeError(f"text {i}: the server's vector is not the command's")
    return took


def load(args: argparse.Namespace, pid: int, port: int) -> None:
    texts = read_texts(args.texts)
    for _ in range(args.rounds):
        _, start = run_command(args, [""])
        want, whole = run_command(args, texts)
        alone = Seconds(whole.wall - start.wall, whole.cpu - start.cpu)
        served = run_clients(args.clients, pid, port, texts, want)
        print(f"all {len(texts)} right; per second: served {len(texts) / served.wall:.0f}, ebb embed {len(texts) / alone.wall:.0f}",
              f"(ratio {alone.wall / served.wall:.2f}, and {alone.cpu / served.cpu:.2f} by CPU time);",
              f"the server's peak is {mebibytes(pid, 'VmHWM'):.0f} MiB, of {args.budget + 24} allowed", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model", help="an embedder's folder, or its name on the hub")
    parser.add_argument("texts", type=Path, help='a text on each line or, in a .jsonl file, {"text": ...}')
    parser.add_argument("--budget", type=int, default=96, help="MiB")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with serving(args.binary, args.model, f"{args.budget}MiB") as (pid, port):
        load(args, pid, port)


if __name__ == "__main__":
    main()
