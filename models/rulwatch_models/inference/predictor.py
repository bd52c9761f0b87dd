"""From cycles to predictions, for the daemon, `predict`, evaluation and the Python API alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.bundle import WEIGHTS, Bundle
from rulwatch_models.bundles.manifest import FUSED
from rulwatch_models.errors import RulwatchError
from rulwatch_models.features import summary as features
from rulwatch_models.features.screening import Refusal, screen
from rulwatch_models.features.state import Flag, State, StateTracker
from rulwatch_models.inference.devices import choose_device
from rulwatch_models.inference.draws import Weights, load_weights
from rulwatch_models.inference.intervals import Intervals
from rulwatch_models.inference.monte_carlo import Backend, MonteCarlo
from rulwatch_models.inference.onnx_backend import OnnxBackend

MOST_PASSES = 100_000


@dataclass(frozen=True)
class Predictions:
    """One row for each predicted cycle. RUL is in cycles."""

    rul: Floats
    lower: Floats
    upper: Floats
    capped: Bools  # `upper` stands for "this much or more"
    flags: list[tuple[str, ...]]
    models: dict[str, Floats]  # (rows, 3): each model's own RUL, lower and upper
    drift: Floats  # (rows, sensors) from the engine's baseline, in standard deviations
    sensors: tuple[str, ...]

    def evidence(self, row: int, count: int = 3) -> list[tuple[str, float]]:
        """The sensors that have drifted most, with their drift."""
        drifts = zip(self.sensors, self.drift[row].tolist(), strict=True)
        return sorted(drifts, key=lambda pair: -abs(pair[1]))[:count]


class Predictor:
    """A bundle, ready to run. It keeps nothing about engines: callers hold their states."""

    def __init__(
        self,
        bundle: Bundle,
        confidence: float = 0.9,
        device: str = "cpu",
        passes: int | None = None,
    ) -> None:
        if passes is not None and not 2 <= passes <= MOST_PASSES:
            raise RulwatchError(f"passes must be between 2 and {MOST_PASSES}, not {passes}")
        self.bundle, self.confidence, self.device = bundle, confidence, choose_device(device)
        self._intervals = Intervals(bundle.manifest, confidence)
        self._tracker = StateTracker(bundle.manifest)
        weights = load_weights(bundle.files[WEIGHTS])
        self._monte_carlo = MonteCarlo(bundle.manifest, weights, self._backend(weights), passes)

    def screen(self, readings: Floats) -> dict[int, Refusal]:
        """Find the rows of `readings`, (rows, channels), that the bundle cannot judge."""
        return screen(self.bundle.manifest, readings)

    def advance(
        self,
        states: Sequence[State],
        engines: Ints,
        ages: Ints,
        readings: Floats,
        wanted: Bools | None = None,
    ) -> tuple[Predictions, list[State]]:
        """Take cycles into `states`. Return predictions for the `wanted` rows, and the new states.

        `engines` indexes `states`, and like `ages` and `wanted` is (rows,); `readings` is
        (rows, channels). Each engine's rows are in order of age, and have passed `screen`.
        """
        manifest = self.bundle.manifest
        wanted = np.ones(len(ages), bool) if wanted is None else wanted
        place, count = np.cumsum(wanted) - 1, int(wanted.sum())
        bounds: dict[str, Floats] = {
            name: np.empty((count, 3)) for name in (*manifest.models, FUSED)
        }
        flags = np.empty(count, np.int64)
        drift = np.empty((count, len(manifest.used.sensors)))

        records = self._tracker.unpack(states)
        for rows, after in self._tracker.follow(records, engines, ages, readings, wanted):
            summary, history = (
                features.summarise(manifest, after),
                features.history(manifest, after),
            )
            # While too few sensors work nothing new is known, except that life is being used up.
            blind = np.outer(after["age"] - after["used_age"], [1, 1, 0])
            for name, estimate in self._monte_carlo.estimate(after["window"], summary).items():
                interval = self._intervals.around(estimate, history, name)
                bounds[name][place[rows]] = np.maximum(interval - blind, 0).round(2)
            flags[place[rows]] = after["flags"]
            drift[place[rows]] = features.drift(manifest, after).round(2)

        rul, lower, upper = bounds.pop(FUSED).T
        names = [_flag_names(bits) for bits in flags.tolist()]
        predictions = Predictions(
            rul, lower, upper, upper >= manifest.cap, names, bounds, drift, manifest.used.sensors
        )
        return predictions, self._tracker.pack(records)

    def _backend(self, weights: dict[str, Weights]) -> Backend:
        if self.device == "cpu":
            return OnnxBackend(self.bundle)
        from rulwatch_models.inference.torch_backend import TorchBackend

        return TorchBackend(self.bundle.manifest, weights, self.device)


@cache
def _flag_names(bits: int) -> tuple[str, ...]:
    return tuple(name.lower() for name, flag in Flag.__members__.items() if bits & flag)
