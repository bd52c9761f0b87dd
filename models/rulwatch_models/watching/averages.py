"""A watched engine's baseline and recent average, and how a cycle is taken into them.

Both count readings and not cycle numbers. So the average is no noisier after a gap, and an engine
that is first seen in mid-life, or a sensor that is fitted later, gets a whole baseline.
"""

import numpy as np

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.bundles.manifest import WatchManifest
from rulwatch_models.features.screening import Standardised
from rulwatch_models.features.sensor_faults import fill_in_cycles
from rulwatch_models.features.state import States

SPAN_SHARE = 0.4  # of the window: with a baseline of 30 readings, the average spans 12
# A reading is held close to the median of the last few. Two spikes among five do not move that,
# and a change that lasts does on its third cycle. Under three readings there is no telling.
_LAST, PRIMING = 5, 2
_LEEWAY = 0.5  # of the largest credible move in one cycle
# A reading counts as no more deviations from the baseline than this. Otherwise a few cycles of a
# stand-in such as 9999 would take hundreds more to fade from the average.
_FURTHEST = 1000.0


def fields(sensors: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """The fields of a state that this module keeps, in standard deviations of the fleet."""
    return [
        ("last", "f8", (sensors, _LAST)),  # the newest readings, oldest first
        ("baseline", "f8", (sensors,)),
        ("recent", "f8", (sensors,)),
        ("readings", "i8", (sensors,)),  # how many there have been
    ]


def span(window: int) -> float:
    """The span of the exponential average, in readings."""
    return max(SPAN_SHARE * window, 1)


def take_in(manifest: WatchManifest, states: States, cycles: Standardised, working: Bools) -> Bools:
    """Take in the `working` sensors, and return those that were doubted: (engines, sensors)."""
    last, baseline, recent = states["last"], states["baseline"], states["recent"]
    last[working] = np.column_stack([last[working][:, 1:], cycles.sensors[working]])
    states["readings"] += working
    count = states["readings"] - PRIMING
    counts = working & (count > 0)

    median = np.sort(last)[..., _LAST // 2]
    if (young := states["readings"] < _LAST).any():
        median[young] = np.sort(last[young][:, -(PRIMING + 1) :])[:, PRIMING // 2]
    leeway = _LEEWAY * manifest.scaling.jump
    values = np.clip(cycles.sensors, median - leeway, median + leeway)
    # The median lags behind a sensor that moves smoothly, which is no cause for doubt.
    leapt = np.abs(np.diff(last[..., -3:])).max(axis=2)
    away = np.minimum(np.abs(cycles.sensors - median), leapt)
    doubted: Bools = counts & (away > manifest.scaling.jump)
    values = np.where(count > 1, values.clip(baseline - _FURTHEST, baseline + _FURTHEST), values)

    # Each average is a plain mean at first.
    share = 1 / np.maximum(count, 1)
    baseline += np.where(counts & (count <= manifest.window), share * (values - baseline), 0)
    # A sensor without a reading moves as the others imply, so as not to seem to part from them.
    moves = fill_in_cycles(manifest, values - recent, ~counts, cycles.condition)
    recent += np.maximum(share, 2 / (span(manifest.window) + 1)) * moves
    return doubted


def has_average(states: States) -> Bools:
    """The sensors that have had enough readings to be judged, (engines, sensors)."""
    known: Bools = states["readings"] > PRIMING
    return known


def maturity(window: int, states: States) -> Floats:
    """From 0 to 1, (engines, sensors). An average of few readings is noisy, and counts for less."""
    share: Floats = np.sqrt(np.clip((states["readings"] - PRIMING) / span(window), 0, 1))
    return share
