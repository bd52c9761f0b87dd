"""Takes a cycle into a watched engine's state: its averages, its scores and the anomaly rule."""

import numpy as np

from rulwatch_models import anomaly
from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Normal, WatchManifest
from rulwatch_models.features.screening import Standardised
from rulwatch_models.features.sensor_faults import fill_in, find_stuck, note_lasting_faults
from rulwatch_models.features.state import Flag, States
from rulwatch_models.features.stepping import Stepper
from rulwatch_models.watching import averages

OWN, FLEET = 0, 1  # what an engine is compared with, as an index into a state's `offsets`


class WatchTracker(Stepper[WatchManifest]):
    """The one path from readings to scores, for training and for every way of watching."""

    def __init__(self, manifest: WatchManifest) -> None:
        super().__init__(manifest, _record_type(len(manifest.used.sensors)))

    def _step(self, states: States, ages: Ints, cycles: Standardised) -> None:
        manifest, pace = self._manifest, self._manifest.pace
        stuck, missing = find_stuck(manifest.scaling, states, cycles), np.isnan(cycles.sensors)
        working = ~(stuck | missing | cycles.wild)
        doubted = averages.take_in(manifest, states, cycles, working)
        note_lasting_faults(states, stuck, cycles.wild, missing)
        self._judge(states, ages, scorable=(working & averages.has_average(states)).sum(axis=1) > 0)

        new = states["seen"] == 0
        states["first_age"][new] = ages[new]
        after_gap = ~new & (ages - states["age"] > 1.5 * pace.step)
        states["gap_age"][after_gap] = ages[after_gap]
        states["age"] = ages
        states["seen"] += 1
        low, high = manifest.scaling.low, manifest.scaling.high
        beyond = (cycles.sensors < 2 * low - high) | (cycles.sensors > 2 * high - low)
        states["flags"] = (
            Flag.WARMING_UP.value * (states["seen"] < pace.warm_up)
            + Flag.JOINED_LATE.value * (states["first_age"] > pace.late_after)
            + Flag.GAP.value * (states["gap_age"] > (ages - manifest.window * pace.step).clip(0))
            + Flag.MISSING_SENSOR.value * ~cycles.complete
            + Flag.STUCK_SENSOR.value * stuck.any(axis=1)
            + Flag.OUTLIER.value * (doubted | cycles.wild).any(axis=1)
            + Flag.BEYOND_TRAINING.value * beyond.any(axis=1)
        )

    def _judge(self, states: States, ages: Ints, scorable: Bools) -> None:
        manifest, unknown = self._manifest, ~averages.has_average(states)
        offsets, scores = states["offsets"], np.zeros((len(states), 2))
        offsets[:, OWN] = (states["recent"] - states["baseline"]) * ~unknown
        scores[:, OWN] = distance(manifest.own, offsets[:, OWN], unknown)
        if fleet := manifest.fleet:
            maturity = averages.maturity(manifest.window, states)
            offsets[:, FLEET] = (states["recent"] - fleet.centre) * maturity
            scores[:, FLEET] = distance(fleet, offsets[:, FLEET], unknown)
        # Rounded here, so that the rule acts on the very number that is shown.
        scores = np.where(scorable[:, None], scores / manifest.tolerance, np.nan).round(3)
        states["score"] = scores.max(axis=1)
        anomalous, streak = anomaly.step(states["anomalous"], states["streak"], states["score"])
        states["raised_age"] = np.where(states["anomalous"], states["raised_age"], ages) * anomalous
        states["left_own"] = anomalous & (states["left_own"] | (scores[:, OWN] > 1))
        states["anomalous"], states["streak"] = anomalous, streak


def distance(normal: Normal, offsets: Floats, unknown: Bools) -> Floats:
    """How far out the known among `offsets`, (engines, sensors), are. The limit is 1."""
    alone = (np.abs(offsets) / normal.limits).max(axis=1)
    if (rows := unknown.any(axis=1)).any():
        offsets = offsets.copy()
        offsets[rows] = fill_in(normal.precision, offsets[rows], unknown[rows])
    # A product for each engine rounds the same in any batch, which one for all need not.
    squared = (offsets[:, None] @ normal.precision @ offsets[..., None])[:, 0, 0]
    furthest: Floats = np.sqrt(np.maximum(squared, alone**2))
    return furthest


def _record_type(sensors: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            *averages.fields(sensors),
            ("age", "i8"),  # at the newest cycle
            ("first_age", "i8"),
            ("gap_age", "i8"),  # just after the newest gap
            ("seen", "i8"),
            ("flags", "i8"),
            ("offsets", "f8", (2, sensors)),  # of the recent average, from each kind of normal
            ("score", "f8"),
            ("raised_age", "i8"),  # at which the open anomaly was raised
            ("streak", "i8"),  # see `anomaly.step`
            ("anomalous", "?"),
            ("left_own", "?"),  # whether it has passed its own limit during the open anomaly
            # The rest are kept by `features.sensor_faults`.
            ("raw", "f8", (sensors,)),
            ("repeats", "i4", (sensors,)),
            ("shifted", "?", (sensors,)),  # never, since here a sensor that shifts is an anomaly
            ("unusable", "i1", (sensors,)),
            ("fault", "i1", (sensors,)),
        ],
        align=True,
    )
