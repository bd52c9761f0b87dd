"""The baseline: a bundle's networks in competent plain PyTorch.

Float32 under `inference_mode`, 100 passes, every weight drawn beforehand and loaded into its own
copy of the network, the dropout model's trunk run once, and all the cores. It is timed on the
networks alone: it makes no features and no intervals.

`EqualWork` is PyTorch again, but making only the fast passes that rulwatch makes.
"""

import time

import torch

from rulwatch_models.bundles.bundle import WEIGHTS, Bundle
from rulwatch_models.features.summary import summary_columns
from rulwatch_models.inference.draws import load_weights, plain_draw
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_models.networks import restore

PASSES = 100
BATCHES = {"cpu": (16, 64, 128, 256, 512), "cuda": (512, 2048, 8192)}


class Baseline:
    def __init__(self, bundle: Bundle, device: str = "cpu") -> None:
        self._manifest = manifest = bundle.manifest
        self._device = device
        self._networks, stored = [], load_weights(bundle.files[WEIGHTS])
        for name in manifest.models:
            weights = stored[name]
            draws = [plain_draw(weights, seed) for seed in range(PASSES)]
            if weights.keep:
                network = restore(manifest, manifest.models[name], weights)
                for site in weights.keep:
                    masks = torch.stack([torch.from_numpy(draw[site]) for draw in draws])
                    network.get_submodule(site.removesuffix(".mask")).mask = masks.to(device)
                self._networks.append(network.to(device))
                continue
            for draw in draws:
                network = restore(manifest, manifest.models[name], weights)
                tensors = {site: torch.from_numpy(drawn) for site, drawn in draw.items()}
                network.load_state_dict(tensors, strict=False)
                self._networks.append(network.to(device))

    def seconds(self, batch: int) -> float:
        """The time for one batch of predictions."""
        manifest = self._manifest
        window = torch.randn(batch, manifest.window, manifest.buffer_width, device=self._device)
        summary = torch.randn(batch, len(summary_columns(manifest)), device=self._device)
        start = time.perf_counter()
        self._run(window, summary)
        return time.perf_counter() - start

    def _run(self, window: torch.Tensor, summary: torch.Tensor) -> None:
        with torch.inference_mode():
            passes = torch.cat([network(window, summary) for network in self._networks], dim=1)
            passes.std(dim=1).cpu()  # which waits for a GPU to finish

    def alone(self) -> float:
        """The least time for one prediction."""
        return min(self.seconds(1) for _ in range(6))

    def best_rate(self) -> tuple[float, int]:
        """The most predictions a second, and the batch size that gives them."""
        sizes = BATCHES[self._device]
        return max((batch / self.seconds(batch), batch) for batch in sizes for _ in range(2))


class EqualWork(Baseline):
    def __init__(self, bundle: Bundle) -> None:
        self._manifest, weights = bundle.manifest, load_weights(bundle.files[WEIGHTS])
        self._device = "cpu"
        backend = TorchBackend(self._manifest, weights, "cpu")
        backend.batch = max(BATCHES["cpu"])
        self._passes = MonteCarlo(self._manifest, weights, backend, None)

    def _run(self, window: torch.Tensor, summary: torch.Tensor) -> None:
        self._passes.estimate(window.numpy(), summary.numpy())
