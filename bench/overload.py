"""Overload one server that has an encoder, a language model and a picture model, with slow and leaving clients.

Every answer must equal the one that the idle server gave, or be a 503 for a full queue or a 408 for a slow
client. The process and its sockets must stay within the budget and 24 MiB. Needs Linux, ss and numpy.
"""

import argparse
import collections
import http.client
import json
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy
from command import mebibytes, serving

OVERHEAD_MIB = 24
TIMEOUT_SECONDS = 30  # the server's default for a client to send, or to receive
WORDS = "the tide goes out and leaves its memory on the sand where a small boat waits for water".split()


@dataclass
class Request:
    kind: str
    path: str
    body: bytes
    headers: dict[str, str]
    essence: Callable[[bytes], object]  # the part of a reply that must not vary
    want: object = None

    def whole(self) -> bytes:
        headers = {"Host": "localhost", "Content-Length": str(len(self.body))} | self.headers
        return f"POST {self.path} HTTP/1.1\r\n".encode() + "".join(f"{k}: {v}\r\n" for k, v in headers.items()).encode() + b"\r\n" + self.body


def streamed_text(body: bytes) -> str:
    events = [line[6:] for line in body.decode().split("\n") if line.startswith("data: ")]
    if events[-1] != "[DONE]":
        return f"cut short: {events[-1]}"
    return "".join(choice["text"] for event in events[:-1] for choice in json.loads(event)["choices"])


def make_requests(case: Path, chance: random.Random) -> list[list[Request]]:
    def words(most: int) -> str:
        return " ".join(chance.choices(WORDS, k=chance.randint(3, most)))

    ((name, page),) = numpy.load(case / "inputs.npz").items()
    pictures, embeddings, completions = [], [], []
    for i in range(8):
        height, width = (side if i == 0 else 32 * chance.randint(4, side // 32) for side in page.shape[2:])
        crop = numpy.ascontiguousarray(page[..., :height, :width])
        entry = {"name": name, "shape": crop.shape, "datatype": "FP32", "parameters": {"binary_data_size": crop.nbytes}}
        head = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}}).encode()
        pictures.append(Request("picture", "/v2/models/model/infer", head + crop.tobytes(), {"Inference-Header-Content-Length": str(len(head))}, bytes))
        texts = {"model": "encoder", "input": [words(150) for _ in range(chance.choice([1, 4, 48]))]}
        embeddings.append(Request("embedding", "/v1/embeddings", json.dumps(texts).encode(), {}, bytes))
    for i in range(24):
        prompt = {"model": "decoder", "prompt": words(600), "max_tokens": chance.randint(8, 96), "temperature": 0.8, "seed": i, "ignore_eos": True, "stream": True}
        completions.append(Request("completion", "/v1/completions", json.dumps(prompt).encode(), {}, streamed_text))
    return [pictures, embeddings, completions]


def read_reply(connection: socket.socket) -> tuple[int, bytes, bool]:
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read(), reply.will_close


class Client:
    """Sends requests one after another, on a connection that it keeps if it may."""

    def __init__(self, port: int, seed: int) -> None:
        self.port, self.chance = port, random.Random(seed)
        self.connection: socket.socket | None = None

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def send(self, request: Request, manner: str) -> str:
        """Return the outcome, which starts with WRONG if the server is at fault."""
        self.connection = self.connection or socket.create_connection(("127.0.0.1", self.port))
        data = request.whole()
        try:
            self.connection.settimeout(self.chance.uniform(0.1, 10) if manner == "leaves" else 900)
            self.connection.sendall(data[:-10] if manner == "sends slowly" else data)
            if manner == "reads slowly":
                time.sleep(self.chance.uniform(1, TIMEOUT_SECONDS * 0.8))
            status, body, closing = read_reply(self.connection)
        except (OSError, http.client.HTTPException) as error:
            self.close()
            return "left" if manner == "leaves" and isinstance(error, TimeoutError) else f"WRONG: {error!r}"
        if closing or manner != "ordinary":
            self.close()
        if status == 200:
            if request.want is None:
                request.want = request.essence(body)
            return "right" if request.essence(body) == request.want else f"WRONG: another answer, {body[-200:]!r}"
        if status == 503 and b"the queue is full" in body:
            time.sleep(1)  # as Retry-After asks
            return "503"
        return "408" if status == 408 and manner == "sends slowly" else f"WRONG: {status} {body[:300]!r}"


def socket_mebibytes(port: int) -> float:
    """Return what the server's sockets hold: received, queued to send, and allocated ahead."""
    listing = subprocess.run(["ss", "-Htm", f"sport = :{port}"], capture_output=True, text=True, check=True).stdout
    return sum(int(n) for fields in re.findall(r"skmem:\(r(\d+),rb\d+,t\d+,tb\d+,f(\d+),w(\d+)", listing) for n in fields) / 2**20


def overload(args: argparse.Namespace, pid: int, port: int) -> bool:
    kinds, alone = make_requests(args.case, random.Random(1)), Client(port, 0)
    for request in (r for kind in kinds for r in kind):
        if (outcome := alone.send(request, "ordinary")) != "right":
            sys.exit(outcome)
    alone.close()
    outcomes: list[tuple[str, str]] = []
    end = time.time() + 60 * args.minutes

    def work(client: Client) -> None:
        while time.time() < end:
            request = client.chance.choice(client.chance.choice(kinds))
            (manner,) = client.chance.choices(["ordinary", "leaves", "sends slowly", "reads slowly"], [14, 3, 1, 2])
            outcomes.append((request.kind, client.send(request, manner)))
        client.close()

    threads = [threading.Thread(target=work, args=[Client(port, seed)]) for seed in range(args.clients)]
    for thread in threads:
        thread.start()
    sockets = together = 0.0
    while any(thread.is_alive() for thread in threads):
        now = socket_mebibytes(port)
        sockets, together = max(sockets, now), max(together, now + mebibytes(pid, "VmRSS"))
        time.sleep(0.25)
    for (kind, outcome), count in sorted(collections.Counter(outcomes).items()):
        print(f"{count:6} {kind}: {outcome}")
    peak = mebibytes(pid, "VmHWM")
    print(f"peaks in MiB: the process {peak:.1f}, its sockets {sockets:.1f}, both at once {together:.1f}; the limit is {args.budget + OVERHEAD_MIB}")
    return max(together, peak) <= args.budget + OVERHEAD_MIB and not any(outcome.startswith("WRONG") for _, outcome in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("case", type=Path, help="a folder with model.onnx, whose input is Nx3xHxW, and inputs.npz")
    parser.add_argument("encoder")
    parser.add_argument("decoder")
    parser.add_argument("--budget", type=int, default=384, help="MiB")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=80)
    args = parser.parse_args()
    more = [f"encoder={args.encoder}", f"decoder={args.decoder}", "--wait", "600s"]
    with serving(args.binary, args.case / "model.onnx", f"{args.budget}MiB", *more) as (pid, port):
        passed = overload(args, pid, port)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
