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

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.errors import RulwatchError
from rulwatch_training.data.samples import Samples
from rulwatch_training.recipes import Stage

# Told the stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]

_USUAL_FAILURES = 60  # with more, a stage takes more steps: twice as many for four times these
_MOST_FAILURES = 960  # more than these add no steps
# Only a fleet with more failures than this takes extra steps, since a smaller one would be learnt
# by heart. If the cap spans fewer than so many rows, each failure counts as that part of one.
_MANY_FAILURES, _ROWS_OF_A_FAILURE = 200, 100
# These fields of a manifest decide no weight, so recipes can share the stages that they have alike.
_LABELS: dict[str, bool | set[str]] = {"name": True, "provenance": {"recipe"}}


class TrainingError(RulwatchError):
    """Training gave a model that must not be used."""


@dataclass(frozen=True)
class Lesson:
    """Samples, with what a network should answer for each."""

    samples: Samples
    targets: Floats  # (samples, ...) as the loss wants them
    # If given, (groups, samples): a batch is then a stack of batches, one drawn by each row.
    chances: Floats | None = None


@dataclass(frozen=True)
class Batch:
    """Part of a lesson, on the training device."""

    window: Tensor
    summary: Tensor
    target: Tensor


@dataclass(frozen=True)
class Workshop:
    """Where and how hard to train. Each finished stage is kept in `checkpoints`."""

    checkpoints: Path
    device: str = "cpu"
    effort: float = 1.0
    progress: Progress = lambda *_: None


@dataclass(frozen=True)
class Fitter:
    """Fits modules to one lesson."""

    manifest: Manifest
    workshop: Workshop
    lesson: Lesson
    validation: Lesson | None = None  # if given, the epoch that does best on it is kept

    @property
    def failures(self) -> int:
        """How many engines of the lesson failed, which is how much it has to teach."""
        samples = self.lesson.samples
        return len(np.unique(samples.engine[samples.failed]))

    def seed(self, name: str) -> int:
        """Seed torch for the named step, so that it is the same whatever ran before it."""
        seed = int(_digest(name, self.manifest.provenance.seed)[:8], 16)
        torch.manual_seed(seed)
        return seed

    def rows(self, stage: Stage) -> Ints:
        """The samples of the engines that `stage` may see."""
        engine = self.lesson.samples.engine
        first, last = (share * (int(engine.max()) + 1) for share in stage.engines)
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
        steps, rounds = self._rounds(stage, np.random.default_rng(self.seed(name)))
        # A checkpoint is named for all that decides it, so a stale one is never picked up.
        start = safetensors.torch.save(_state(module))
        taught = self.lesson.targets.tobytes(), self.lesson.samples.engine.tobytes()
        manifest = self.manifest.model_dump_json(exclude=_LABELS)
        key = _digest(name, stage, steps, manifest, start, *taught)
        checkpoint = self.workshop.checkpoints / f"{key[:16]}.safetensors"
        if (best := _load(checkpoint)) is None:
            module.requires_grad_(False)
            learnt = [parameter.requires_grad_() for parameter in parameters]
            best = self._optimise(name, stage, module, learnt, loss, steps, rounds)
            if not all(tensor.isfinite().all() for tensor in best.values()):
                raise TrainingError(f"{name} diverged: look for impossible readings in the data")
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            checkpoint.with_suffix(".part").write_bytes(safetensors.torch.save(best))
            checkpoint.with_suffix(".part").replace(checkpoint)
        module.load_state_dict(best)
        self.workshop.progress(name, steps, steps)

    def _rounds(self, stage: Stage, rng: np.random.Generator) -> tuple[int, list[Iterable[Ints]]]:
        """The number of steps, and each batch's rows in rounds: an epoch, or else all the steps."""
        rows = self.rows(stage)
        if stage.epochs:
            cuts = range(stage.batch, len(rows), stage.batch)
            epochs = math.ceil(stage.epochs * self.workshop.effort)
            return epochs * (len(cuts) + 1), [
                np.split(rng.permutation(rows), cuts) for _ in range(epochs)
            ]
        steps = self._steps(stage)
        chances = self.lesson.samples.weight if self.lesson.chances is None else self.lesson.chances
        totals = np.atleast_2d(chances)[:, rows].cumsum(axis=1)

        def batches() -> Iterator[Ints]:
            for _ in range(steps):
                drawn = [row.searchsorted(row[-1] * rng.random(stage.batch)) for row in totals]
                yield rows[np.reshape(drawn, (*chances.shape[:-1], stage.batch))]

        return steps, [batches()]

    def _steps(self, stage: Stage) -> int:
        failures, effort = min(self.failures, _MOST_FAILURES), self.workshop.effort
        growth = math.sqrt(max(failures / _USUAL_FAILURES, 1))
        worth = min(self.manifest.cap / self.manifest.pace.step / _ROWS_OF_A_FAILURE, 1)
        extra = stage.extra_steps * max(worth * failures - _MANY_FAILURES, 0)
        return max(math.ceil(stage.steps * effort * growth + extra * effort), 10)

    def _optimise(
        self,
        name: str,
        stage: Stage,
        module: nn.Module,
        parameters: list[Tensor],
        loss: Callable[[Batch], Tensor],
        steps: int,
        rounds: list[Iterable[Ints]],
    ) -> dict[str, Tensor]:
        """Return the state after the last round or, given validation engines, the best."""
        decay = stage.decay if stage.one_cycle else 0
        optimiser = torch.optim.AdamW(parameters, stage.rate, weight_decay=decay, fused=True)
        schedule = (
            torch.optim.lr_scheduler.OneCycleLR(optimiser, stage.rate, total_steps=steps)
            if stage.one_cycle
            else None
        )
        best, least, done = None, math.inf, 0
        for batches in rounds:
            module.train()
            for rows in batches:
                optimiser.zero_grad()
                torch.autograd.backward(loss(self._batch(self.lesson, rows)))
                if stage.largest_gradient:
                    nn.utils.clip_grad_norm_(parameters, stage.largest_gradient)
                optimiser.step()
                if schedule:
                    schedule.step()
                done += 1
                self.workshop.progress(name, done, steps)
            module.eval()
            error = self._validate(loss)
            if error <= least:
                best, least = _state(module), error
        return best or _state(module)  # if no round's error was a number, it has diverged

    def _validate(self, loss: Callable[[Batch], Tensor]) -> float:
        if self.validation is None:
            return 0.0
        count = len(self.validation.samples)
        parts = np.array_split(np.arange(count), math.ceil(count / 256))
        with torch.no_grad():
            return sum(float(loss(self._batch(self.validation, rows))) for rows in parts)

    def _batch(self, lesson: Lesson, rows: Ints) -> Batch:
        arrays = lesson.samples.window, lesson.samples.summary, lesson.targets
        device = self.workshop.device
        return Batch(
            *(torch.as_tensor(a[rows], dtype=torch.float32, device=device) for a in arrays)
        )


def _load(checkpoint: Path) -> dict[str, Tensor] | None:
    """The state that was kept, unless there is none or a power cut has left it unfinished."""
    try:
        return safetensors.torch.load_file(checkpoint)
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in module.state_dict().items()}


def _digest(*parts: object) -> str:
    encoded = (part if isinstance(part, bytes) else repr(part).encode() for part in parts)
    return hashlib.sha256(b"|".join(encoded)).hexdigest()
