"""Runs a bundle's graphs on ONNX Runtime. No other module may import that library."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; its Linux builds report usage otherwise

import numpy as np
import onnxruntime

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.bundle import Bundle, graph_name
from rulwatch_models.inference.draws import Draws


class OnnxBackend:
    """One single-threaded session for each graph; callers spread batches over the cores."""

    concurrent = True

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        # Small enough that a recurrent layer's work stays in cache; the rest like larger ones.
        light = all(m.architecture == "summary_mlp" for m in bundle.manifest.models.values())
        self.batch = 2048 if light else 64
        self._sessions = {
            name: _Session(bundle.files[name]) for name in map(graph_name, bundle.manifest.models)
        }

    def run(self, model: str, window: Floats, summary: Floats, draws: Draws) -> Floats:
        """Each pass's centre and noise, (2, passes, engines)."""
        name = graph_name(model, plain=not self._bundle.manifest.models[model].are_fast(draws))
        if name not in self._sessions:
            self._sessions[name] = _Session(self._bundle.files[name])
        return self._sessions[name].run({"window": window, "summary": summary, **draws})


class _Session:
    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]

    def run(self, offered: dict[str, Floats]) -> Floats:
        feed = {name: np.ascontiguousarray(offered[name]) for name in self._inputs}
        output: Floats = self._session.run(None, feed)[0]
        return output
