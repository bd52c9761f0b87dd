"""Runs a bundle's networks in torch, with engines and passes batched together."""

import numpy as np
import torch
from torch.func import functional_call

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.inference.draws import Draws, Weights
from rulwatch_models.networks import restore


class TorchBackend:
    """For a GPU. On the CPU it is slower than ONNX Runtime, and serves to check the graphs."""

    concurrent = False

    def __init__(self, manifest: Manifest, weights: dict[str, Weights], device: str) -> None:
        self._device = torch.device(device)
        self.batch = 256 if device == "cpu" else 4096
        self._models = manifest.models
        self._networks = {
            (name, fast): restore(manifest, model, weights[name], fast=fast).to(self._device)
            for name, model in manifest.models.items()
            for fast in (True, False)
        }
        self._uploaded: dict[str, tuple[Draws, dict[str, torch.Tensor]]] = {}

    def run(self, model: str, window: Floats, summary: Floats, draws: Draws) -> Floats:
        """Each pass's centre and noise, (2, passes, engines)."""
        if model not in self._uploaded or self._uploaded[model][0] is not draws:
            self._uploaded[model] = draws, {name: self._upload(d) for name, d in draws.items()}
        network = self._networks[model, self._models[model].are_fast(draws)]
        inputs = self._upload(window), self._upload(summary)
        # TF32, which cuDNN prefers, would make a result depend on the batch that it came in.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            output = functional_call(network, self._uploaded[model][1], inputs)
        return np.asarray(output.cpu())

    def _upload(self, array: Floats) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._device)
