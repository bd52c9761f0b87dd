"""From cycles to anomaly scores, for the daemon, `predict`, evaluation and the Python API alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_models.features.screening import Refusal, screen
from rulwatch_models.features.sensor_faults import name_faults
from rulwatch_models.features.state import State, flag_names
from rulwatch_models.watching.tracker import FLEET, OWN, WatchTracker

# Why an engine is anomalous. Leaving its own normal says more, so it is given if both hold.
LEFT_OWN_NORMAL, UNLIKE_FLEET = "left_own_normal", "unlike_fleet"

# A sensor is named only if it has moved at least this share of what the furthest has.
_WORTH_NAMING = 0.4


@dataclass(frozen=True)
class Observations:
    """One row for each watched cycle. Shapes not given are (rows,)."""

    score: Floats  # 1 is the limit; NaN in an engine's first two cycles, or if no sensor works
    anomalous: Bools  # whether the alert stands after this cycle, by the rule in `anomaly`
    reasons: list[str | None]  # None unless anomalous
    raised_age: Ints  # the age at which that alert was raised, or 0
    flags: list[tuple[str, ...]]
    drift: Floats  # (rows, sensors) from the normal that the reason names, in usual deviations
    faults: Ints  # (rows, sensors) each sensor's `SensorFault`, which is 0 for a sound one
    sensors: tuple[str, ...]

    def faulty_sensors(self, row: int) -> dict[str, str]:
        """The sensors that have stayed `missing`, `wild` or `stuck`, by name."""
        return name_faults(self.sensors, self.faults[row])

    def evidence(self, row: int, count: int = 3) -> list[tuple[str, float]]:
        """The sensors that have moved most, with their drift."""
        drift = self.drift[row].tolist()
        least = _WORTH_NAMING * max(map(abs, drift))
        moved = [pair for pair in zip(self.sensors, drift, strict=True) if abs(pair[1]) > least]
        return sorted(moved, key=lambda pair: -abs(pair[1]))[:count]


class Watcher:
    """A bundle that only watches, ready to run. Callers hold the engines' states."""

    def __init__(self, bundle: WatchBundle) -> None:
        self.bundle, self._tracker = bundle, WatchTracker(bundle.manifest)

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
    ) -> tuple[Observations, list[State]]:
        """Take cycles into `states`. Return what is seen at the `wanted` rows, and the new states.

        The arguments are those of `Predictor.advance`, and an engine begins with `NEW_STATE`.
        """
        manifest = self.bundle.manifest
        wanted = np.ones(len(ages), bool) if wanted is None else wanted
        place, count = np.cumsum(wanted) - 1, int(wanted.sum())
        score, drift = np.empty(count), np.empty((count, len(manifest.used.sensors)))
        anomalous, unlike_fleet = np.empty((2, count), bool)
        flags, raised_age = np.empty((2, count), np.int64)
        faults = np.empty(drift.shape, np.int64)

        records = self._tracker.unpack(states)
        for rows, after in self._tracker.follow(records, engines, ages, readings, wanted):
            at, offsets = place[rows], after["offsets"]
            score[at], anomalous[at] = after["score"], after["anomalous"]
            flags[at], faults[at] = after["flags"], after["fault"]
            raised_age[at] = after["raised_age"]
            unlike_fleet[at] = chosen = after["anomalous"] & ~after["left_own"]
            drift[at] = offsets[:, OWN] / manifest.own.spread
            if manifest.fleet:
                drift[at[chosen]] = offsets[chosen, FLEET] / manifest.fleet.spread

        reasons = (None, LEFT_OWN_NORMAL, UNLIKE_FLEET)
        observations = Observations(
            score=score,
            anomalous=anomalous,
            reasons=[reasons[kind] for kind in (1 * anomalous + unlike_fleet).tolist()],
            raised_age=raised_age,
            flags=[flag_names(bits) for bits in flags.tolist()],
            drift=drift.round(2),
            faults=faults,
            sensors=manifest.used.sensors,
        )
        return observations, self._tracker.pack(records)
