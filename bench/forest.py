"""Race ebb against ONNX Runtime on forests of 500 trees, for one row and for 10,000: forest.py EBB FOLDER [THREADS].

The forests are trained once and kept in FOLDER. Each figure is the lowest of three medians, taken in turn.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy
import onnx
import onnxmltools
import onnxruntime
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

TREES, FEATURES, SECONDS = 500, 30, 0.5


def time_peer(model: Path, rows: numpy.ndarray, threads: int) -> float:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(model), settings)
    feeds = {session.get_inputs()[0].name: rows}
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[0] < SECONDS:
        session.run(None, feeds)
        marks.append(time.perf_counter())
    return 1000 * statistics.median(numpy.diff(marks))


def time_ebb(ebb: str, model: Path, rows: Path, threads: int) -> float:
    command = [ebb, "bench", str(model), "-i", str(rows), "--threads", str(threads), "--time", f"{SECONDS}s", "--json"]
    return json.loads(subprocess.check_output(command))["median_ms"]


def main(ebb: str, folder: Path, threads: int) -> None:
    x, y = make_classification(13000, FEATURES, n_informative=15, random_state=0)
    x = x.astype(numpy.float32)
    known, inputs = (x[10000:], y[10000:]), [("x", FloatTensorType([None, FEATURES]))]
    # ZipMap is left out, or ONNX Runtime would be charged for making Python's dictionaries.
    exports: dict[str, Callable[[], onnx.ModelProto]] = {
        "scikit-learn": lambda: to_onnx(RandomForestClassifier(TREES, random_state=0).fit(*known), x[:1], options={"zipmap": False}),
        "XGBoost": lambda: onnxmltools.convert_xgboost(xgboost.XGBClassifier(n_estimators=TREES, learning_rate=0.03).fit(*known), initial_types=inputs),
        "LightGBM": lambda: onnxmltools.convert_lightgbm(lightgbm.LGBMClassifier(n_estimators=TREES, verbose=-1).fit(*known), initial_types=inputs, zipmap=False),
    }
    folder.mkdir(parents=True, exist_ok=True)
    print("| Forest | Rows | ebb, ms | ONNX Runtime, ms |\n|---|---|---|---|")
    for name, export in exports.items():
        model, rows = folder / f"{name}.onnx", folder / "rows.npy"
        if not model.exists():
            onnx.save(export(), model)
        for count in 1, 10000:
            numpy.save(rows, x[:count])
            ours, theirs = zip(*[(time_ebb(ebb, model, rows, threads), time_peer(model, x[:count], threads)) for _ in range(3)])
            print(f"| {name} | {count} | {min(ours):.4g} | {min(theirs):.4g} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 1)
