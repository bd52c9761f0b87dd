"""From cycles to predictions, for the daemon, `predict`, evaluation and the Python API alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.bundle import WEIGHTS, Bundle
from rulwatch_models.bundles.manifest import FUSED
from rulwatch_models.errors import BundleError, RulwatchError
from rulwatch_models.features import summary
from rulwatch_models.features.screening import Refusal, screen
from rulwatch_models.features.sensor_faults import name_faults
from rulwatch_models.features.state import State, States, flag_names, record_type
from rulwatch_models.features.tracker import StateTracker
from rulwatch_models.inference.calibrated import from_sensors, published
from rulwatch_models.inference.devices import start_on
from rulwatch_models.inference.distribution import Distributions
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.onnx_backend import OnnxBackend

MOST_PASSES = 100_000
LOWEST_CONFIDENCE = 0.5
_TRIAL_BATCH = 64


@dataclass(frozen=True)
class Predictions:
    """One row for each predicted cycle. RUL is in cycles."""

    distributions: Distributions
    rul: Floats
    lower: Floats
    upper: Floats
    capped: Bools  # `upper` stands for "this much or more"
    flags: list[tuple[str, ...]]
    models: dict[str, Floats]  # (rows, 3): each model's own RUL, lower and upper
    drift: Floats  # (rows, sensors) from the engine's baseline, in standard deviations
    faults: Ints  # (rows, sensors) each sensor's `SensorFault`, which is 0 for a sound one
    recovered_age: Ints  # the age at which the engine last came to read like new, or 0
    sensors: tuple[str, ...]

    def risk(self, threshold: Floats | float) -> Floats:
        """The probability of failure within `threshold` cycles, (rows,).

        It is rounded up, so that it exceeds 0.05 exactly when a 90% `lower` is below the threshold.
        """
        return np.ceil(self.distributions.cdf(threshold).round(10) * 1e4 - 1e-6) / 1e4 + 0.0

    def faulty_sensors(self, row: int) -> dict[str, str]:
        """The sensors that have stayed `missing`, `wild`, `stuck` or `shifted`, by name."""
        return name_faults(self.sensors, self.faults[row])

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
        calibration = bundle.manifest.calibration
        assert calibration, "load_bundle refuses a bundle without one"
        if not LOWEST_CONFIDENCE <= confidence <= calibration.highest_confidence:
            raise BundleError(
                f"the bundle {bundle.manifest.name} is not calibrated for confidence"
                f" {confidence:g}: choose one from {LOWEST_CONFIDENCE} to"
                f" {calibration.highest_confidence:g}"
            )
        self.bundle, self.confidence, self._levels = bundle, confidence, calibration.levels
        self._tracker = StateTracker(bundle.manifest)
        self.device, self._monte_carlo = start_on(device, partial(self._start, passes=passes))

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
        fused = Distributions(
            self._levels, np.empty((count, len(self._levels))), np.empty(count), manifest.cap
        )
        models: dict[str, Floats] = {name: np.empty((count, 3)) for name in manifest.models}
        flags, recovered_age = np.empty((2, count), np.int64)
        drift = np.empty((count, len(manifest.used.sensors)))
        faults = np.empty(drift.shape, np.int64)

        records = self._tracker.unpack(states)
        for rows, after in self._tracker.follow(records, engines, ages, readings, wanted):
            at, made = place[rows], self._distributions(after)
            fused.quantiles[at], fused.mean[at] = made[FUSED].quantiles, made[FUSED].mean
            for name, bounds in models.items():
                bounds[at] = made[name].bounds(self.confidence)
            flags[at], faults[at] = after["flags"], after["fault"]
            recovered_age[at] = after["recovered_age"]
            drift[at] = summary.drift(manifest, after).round(2)

        rul, lower, upper = fused.bounds(self.confidence).T
        predictions = Predictions(
            distributions=fused,
            rul=rul,
            lower=lower,
            upper=upper,
            capped=upper >= manifest.cap,
            flags=[flag_names(bits) for bits in flags.tolist()],
            models=models,
            drift=drift,
            faults=faults,
            recovered_age=recovered_age,
            sensors=manifest.used.sensors,
        )
        return predictions, self._tracker.pack(records)

    def _distributions(self, states: States) -> dict[str, Distributions]:
        """By model, and under FUSED the one to publish."""
        manifest = self.bundle.manifest
        history = summary.history(manifest, states)
        estimates = self._monte_carlo.estimate(
            states["window"], summary.summarise(manifest, states)
        )
        made = {
            name: from_sensors(manifest, estimates[name], history, name) for name in manifest.models
        }
        only, *others = made.values()
        sensors = from_sensors(manifest, estimates[FUSED], history) if others else only
        made[FUSED] = published(manifest, sensors, states["used_age"], history)
        # While too few sensors work nothing new is known, except that life is being used up.
        return {name: one.after(states["age"] - states["used_age"]) for name, one in made.items()}

    def _start(self, device: str, passes: int | None) -> MonteCarlo:
        """Start the networks on a device, and try a batch, which is where a bad driver shows."""
        manifest, weights = self.bundle.manifest, load_weights(self.bundle.files[WEIGHTS])
        if device == "cpu":
            return MonteCarlo(manifest, weights, OnnxBackend(self.bundle), passes)
        from rulwatch_models.inference.torch_backend import TorchBackend

        on_gpu = TorchBackend(manifest, weights, device)
        state = np.zeros(_TRIAL_BATCH, record_type(manifest))
        trial = state["window"] + 0.5, summary.summarise(manifest, state)
        found, expected = (
            MonteCarlo(manifest, weights, backend, None).estimate(*trial)[FUSED].centre
            for backend in (on_gpu, OnnxBackend(self.bundle))
        )
        if not np.allclose(found, expected, atol=1e-3):
            raise RuntimeError("its answers differ from the CPU's")
        return MonteCarlo(manifest, weights, on_gpu, passes)
