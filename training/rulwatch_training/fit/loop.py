"""The one optimisation loop, which every stage of every recipe runs through."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.errors import RulwatchError
from rulwatch_models.features.summary import summary_size, wear_columns
from rulwatch_training.data.samples import Samples
from rulwatch_training.recipes import Stage

# Told the stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]

# Noise on the inputs stops a network from recognising its training engines. A baseline gives an
# engine away most, and few engines need more noise than many: these are for a hundred.
_WINDOW_NOISE, _BASELINE_NOISE, _WEAR_NOISE = 0.5, 0.3, 0.05


class TrainingError(RulwatchError):
    """Training gave a model that must not be used."""


@dataclass(frozen=True)
class Batch:
    """Samples on the training device. RUL is a share of the cap."""

    window: Tensor
    summary: Tensor
    rul: Tensor


@dataclass(frozen=True)
class Fitter:
    """Fits modules to one set of samples, and keeps each finished stage in `checkpoints`."""

    manifest: Manifest
    samples: Samples
    validation: Samples | None
    checkpoints: Path
    device: str
    effort: float
    progress: Progress

    def seed(self, name: str) -> int:
        """Seed torch for the named step, so that it is the same whatever ran before it."""
        seed = int(_digest(name, self.manifest.provenance.seed)[:8], 16)
        torch.manual_seed(seed)
        return seed

    def rows(self, stage: Stage) -> np.ndarray:
        """The samples of the engines that `stage` may see."""
        engine = self.samples.engine
        first, last = (share * self._engines() for share in stage.engines)
        return np.flatnonzero((math.floor(first) <= engine) & (engine < math.ceil(last)))

    def fit(
        self,
        name: str,
        stage: Stage,
        module: nn.Module,
        parameters: Iterable[nn.Parameter],
        loss: Callable[[Batch], Tensor],
    ) -> None:
        """Minimise `loss` over those `parameters` of `module`, unless that was done before."""
        rng = np.random.default_rng(self.seed(name))
        rounds = self._rounds(stage, rng)
        steps = sum(map(len, rounds))
        # A checkpoint is named for all that decides it, so a stale one is never picked up.
        start = safetensors.torch.save(_state(module))
        key = _digest(name, stage, steps, self.manifest.model_dump_json(exclude=_LABELS), start)
        checkpoint = self.checkpoints / f"{key[:16]}.safetensors"
        if not checkpoint.exists():
            module.requires_grad_(False)
            learnt = [parameter.requires_grad_() for parameter in parameters]
            best = self._optimise(name, stage, module, learnt, loss, rounds)
            if not all(tensor.isfinite().all() for tensor in best.values()):
                raise TrainingError(f"{name} diverged: check the data, or try another --seed")
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            checkpoint.with_suffix(".part").write_bytes(safetensors.torch.save(best))
            checkpoint.with_suffix(".part").replace(checkpoint)
        module.load_state_dict(safetensors.torch.load_file(checkpoint))
        self.progress(name, steps, steps)

    def _rounds(self, stage: Stage, rng: np.random.Generator) -> list[list[np.ndarray]]:
        """The rows of each batch, in rounds: an epoch, or all of a stage counted in steps."""
        rows = self.rows(stage)
        if stage.epochs:
            cuts = range(stage.batch, len(rows), stage.batch)
            epochs = math.ceil(stage.epochs * self.effort)
            return [np.split(rng.permutation(rows), cuts) for _ in range(epochs)]
        steps = math.ceil(stage.steps * self.effort * math.sqrt(max(self._engines() / 100, 1)))
        chance = self.samples.weight[rows] / self.samples.weight[rows].sum()
        return [list(rng.choice(rows, (max(steps, 10), stage.batch), p=chance))]

    def _optimise(
        self,
        name: str,
        stage: Stage,
        module: nn.Module,
        parameters: list[Tensor],
        loss: Callable[[Batch], Tensor],
        rounds: list[list[np.ndarray]],
    ) -> dict[str, Tensor]:
        """Return the state after the last round or, given validation engines, the best."""
        steps, done = sum(map(len, rounds)), 0
        decay = stage.decay if stage.one_cycle else 0
        optimiser = torch.optim.AdamW(parameters, stage.rate, weight_decay=decay, fused=True)
        schedule = (
            torch.optim.lr_scheduler.OneCycleLR(optimiser, stage.rate, total_steps=steps)
            if stage.one_cycle
            else None
        )
        best, least = _state(module), math.inf
        for batches in rounds:
            module.train()
            for batch in self._batches(self.samples, batches, noisy=stage.one_cycle):
                optimiser.zero_grad()
                torch.autograd.backward(loss(batch))
                optimiser.step()
                if schedule:
                    schedule.step()
                done += 1
                self.progress(name, done, steps)
            module.eval()
            error = self._validate(loss)
            if error <= least:
                best, least = _state(module), error
        return best

    def _validate(self, loss: Callable[[Batch], Tensor]) -> float:
        if self.validation is None:
            return 0.0
        rows = np.array_split(
            np.arange(len(self.validation)), math.ceil(len(self.validation) / 256)
        )
        with torch.no_grad():
            return sum(float(loss(batch)) for batch in self._batches(self.validation, rows))

    def _batches(
        self, samples: Samples, batches: list[np.ndarray], noisy: bool = False
    ) -> Iterator[Batch]:
        noise = torch.zeros(summary_size(self.manifest), device=self.device)
        noise[: wear_columns(self.manifest)] = _WEAR_NOISE
        noise[: self.manifest.scaling.wear.shape[2]] = _BASELINE_NOISE
        noise *= min(150 / self._engines(), 1)
        for rows in batches:
            window, summary, rul = (
                torch.as_tensor(array[rows], dtype=torch.float32, device=self.device)
                for array in (samples.window, samples.summary, samples.rul)
            )
            if noisy:
                window += _WINDOW_NOISE * torch.randn_like(window)
                summary += noise * torch.randn_like(summary)
            yield Batch(window, summary, rul / self.manifest.cap)

    def _engines(self) -> int:
        return int(self.samples.engine.max()) + 1


_LABELS: dict[str, bool | set[str]] = {"name": True, "provenance": {"recipe"}}


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in module.state_dict().items()}


def _digest(*parts: object) -> str:
    encoded = (part if isinstance(part, bytes) else repr(part).encode() for part in parts)
    return hashlib.sha256(b"|".join(encoded)).hexdigest()
