"""Time a peer on a case as `ebb bench` times ebb: peer.py CASE THREADS SECONDS PEER SETTING.

PEER is onnxruntime, whose SETTING turns its memory arena on or off, or openvino, whose SETTING is f32 or bf16.
"""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy

Run = Callable[[dict[str, numpy.ndarray]], object]


def peak_resident() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def load_onnxruntime(model: Path, threads: int, arena: str) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    settings.enable_cpu_mem_arena = settings.enable_mem_pattern = arena == "on"
    session = onnxruntime.InferenceSession(str(model), settings)
    return lambda feeds: session.run(None, feeds)


def load_openvino(model: Path, threads: int, precision: str) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)


LOADERS: dict[str, Callable[[Path, int, str], Run]] = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def main(case: Path, threads: int, seconds: float, peer: str, setting: str) -> None:
    importlib.import_module(peer)  # so that neither its time nor its memory counts
    library = peak_resident()
    with numpy.load(case / "inputs.npz") as archive:
        feeds = {name: archive[name] for name in archive.files}

    marks = [time.perf_counter()]
    run = LOADERS[peer](case / "model.onnx", threads, setting)
    while len(marks) < 7 or marks[-1] - marks[1] < seconds:
        run(feeds)
        marks.append(time.perf_counter())
    cold, *warm = (1e3 * (after - before) for before, after in zip(marks, marks[1:]))
    json.dump({"cold_ms": cold, "median_ms": statistics.median(warm), "peak_resident_bytes": peak_resident() - library}, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4], sys.argv[5])
