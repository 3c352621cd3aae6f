"""Writes test cases in ONNX's layout, with ONNX Runtime's results as the expected outputs."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Arrays = dict[str, np.ndarray]


class Case:
    """A folder that already holds model.onnx, to which data sets are added."""

    def __init__(self, folder: Path, atol: float = 1e-4, rtol: float = 1e-3) -> None:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.log_severity_level = 3
        settings.intra_op_num_threads = 1
        self.folder, self.sets = folder, 0
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
        (folder / "data.json").write_text(json.dumps({"atol": atol, "rtol": rtol}))

    def add(self, offered: Arrays) -> Arrays:
        """Runs the model on those of the arrays that it takes, and records and returns the outputs."""
        inputs = {port.name: offered[port.name] for port in self.session.get_inputs()}
        names = [port.name for port in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, inputs)))
        data_set = self.folder / f"test_data_set_{self.sets}"
        data_set.mkdir(exist_ok=True)
        self.sets += 1
        for kind, arrays in (("input", inputs), ("output", outputs)):
            for i, (name, array) in enumerate(arrays.items()):
                onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data_set / f"{kind}_{i}.pb")
        return outputs


def model_file(folder: Path) -> Path:
    """Creates a case's folder, and returns the path at which its model belongs."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "model.onnx"
