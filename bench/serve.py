"""Load `ebb serve` with pictures, and compare it with `ebb bench` and with ONNX Runtime.

The model has one input of shape Nx3xHxW, as a text detector has. Every reply is checked
against ONNX Runtime's. Needs Linux, numpy and onnxruntime.
"""

import argparse
import http.client
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy
import onnxruntime
from command import cpu_seconds, ebb, measured, mebibytes, serving

IN_FLIGHT = 16
HEAD = "Inference-Header-Content-Length"


def session(model: Path) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(str(model), settings)


@dataclass
class Request:
    body: bytes
    headers: dict[str, str]
    want: numpy.ndarray

    def send(self, port: int, check: bool = True) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v2/models/model/infer", self.body, self.headers)
        reply = connection.getresponse()
        body = reply.read()
        connection.close()
        if reply.status != 200:
            raise RuntimeError(f"status {reply.status}: {body!r}")
        if check:
            head = reply.getheader(HEAD)
            got = numpy.frombuffer(body[int(head) :], "<f4") if head else numpy.array(json.loads(body)["outputs"][0]["data"])
            numpy.testing.assert_allclose(got, self.want.ravel(), atol=2e-3)


def request(peer: onnxruntime.InferenceSession, page: numpy.ndarray, binary: bool) -> Request:
    name = peer.get_inputs()[0].name
    entry = {"name": name, "shape": page.shape, "datatype": "FP32"}
    want = peer.run(None, {name: page})[0]
    if not binary:
        return Request(json.dumps({"inputs": [entry | {"data": page.ravel().tolist()}]}).encode(), {}, want)
    head = json.dumps({"inputs": [entry | {"parameters": {"binary_data_size": page.nbytes}}], "parameters": {"binary_data_output": True}})
    return Request(head.encode() + page.tobytes(), {HEAD: str(len(head))}, want)


def burst(port: int, requests: list[Request], check: bool = True) -> float:
    """Return requests per second."""
    began = time.perf_counter()
    with ThreadPoolExecutor(IN_FLIGHT) as clients:
        list(clients.map(lambda r: r.send(port, check), requests))
    return len(requests) / (time.perf_counter() - began)


def peer_burst(case: Path) -> None:
    feeds, peer = dict(numpy.load(case / "inputs.npz")), session(case / "model.onnx")
    rates = []
    for count in IN_FLIGHT, 4 * IN_FLIGHT:
        began = time.perf_counter()
        with ThreadPoolExecutor(IN_FLIGHT) as clients:
            list(clients.map(lambda _: peer.run(None, feeds)[0].shape, range(count)))
        rates.append((count / (time.perf_counter() - began), mebibytes("self", "VmHWM")))
    json.dump({"per_second": rates[1][0], "peak": rates[0][1]}, sys.stdout)


def load(args: argparse.Namespace, pid: int, port: int) -> None:
    peer, random = session(args.case / "model.onnx"), numpy.random.default_rng(1)
    (page,) = numpy.load(args.case / "inputs.npz").values()
    crops = [page[..., : 32 * random.integers(4, page.shape[2] // 32 + 1), : 32 * random.integers(4, page.shape[3] // 32 + 1)] for _ in range(100)]
    for binary in False, True:
        whole, changing = request(peer, page, binary), [request(peer, numpy.ascontiguousarray(c), binary) for c in crops]
        burst(port, [whole] * IN_FLIGHT)
        burst(port, changing)
        print(f"{'binary' if binary else 'JSON'}: all right, and the peak so far is {mebibytes(pid, 'VmHWM'):.0f} MiB", flush=True)
    for _ in range(args.rounds):
        alone = 1e3 / ebb(args.binary, "bench", args.case, "--budget", args.budget, "--time", "8s")["median_ms"]
        count, spent = 6 * IN_FLIGHT, cpu_seconds(pid)
        served = burst(port, [whole] * count, check=False)
        by_cpu = count * len(os.sched_getaffinity(0)) / (cpu_seconds(pid) - spent)  # as if the client took none of the cores
        theirs = measured([sys.executable, __file__, "--peer", args.binary, str(args.case)])
        print(f"per second: served {served:.1f}, ebb bench {alone:.1f} (ratio {served / alone:.2f}, and {by_cpu / alone:.2f} by CPU time),",
              f"ONNX Runtime {theirs['per_second']:.1f} with a peak of {theirs['peak']:.0f} MiB", flush=True)
    began, sent = time.time(), 0
    for minute in range(1, args.soak + 1):
        while time.time() - began < 60 * minute:
            burst(port, changing)
            sent += len(changing)
        print(f"minute {minute}: {sent} requests, resident {mebibytes(pid, 'VmRSS'):.0f} MiB, peak {mebibytes(pid, 'VmHWM'):.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("case", type=Path, help="a folder with model.onnx and inputs.npz")
    parser.add_argument("--budget", default="256MiB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--soak", type=int, default=10, help="minutes")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return peer_burst(args.case)
    with serving(args.binary, args.case / "model.onnx", args.budget) as (pid, port):
        load(args, pid, port)


if __name__ == "__main__":
    main()
