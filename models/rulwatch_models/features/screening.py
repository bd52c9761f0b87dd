"""Standardises cycles within their operating condition, and refuses those a bundle cannot judge.

Each cycle is judged alone, so the verdict never depends on an engine's history.
"""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest, Scaling

_ROWS = 8192  # screened at a time, which bounds memory
_FAR = 0.1  # of the range seen in training
_UNUSUAL_DIRECTION = 2  # one in which the training engines had under half a sensor's variance


@dataclass(frozen=True)
class Refusal:
    """Why a cycle gets no prediction."""

    reason: str
    detail: str


@dataclass(frozen=True)
class Standardised:
    """Cycles on the training engines' scale. Each array has one row for each cycle."""

    raw: Floats  # (cycles, sensors) as received
    sensors: Floats  # (cycles, sensors) standard deviations from the condition's mean
    settings: Floats  # (cycles, settings) 0 to 1 over the range seen in training
    condition: Ints  # (cycles,) the nearest operating condition
    known: Bools  # (cycles,) whether the settings are those of a known condition
    complete: Bools  # (cycles,) whether every used channel has a reading
    unseen: Bools  # (cycles, sensors) outside the range seen in training
    far: Bools  # (cycles, sensors) outside it by more than noise would explain
    strange: Bools  # (cycles, sensors) so far outside that only wear would
    wild: Bools  # (cycles, sensors) too far outside it to be believed

    def __getitem__(self, rows: slice | Bools) -> "Standardised":
        return Standardised(*(array[rows] for array in vars(self).values()))


def compress(raw: Floats, median: Floats, knee: Floats) -> Floats:
    """Draw in the far readings of the sensors that have a knee: see `Scaling`."""
    if not knee.any():
        return raw
    compressed = median + knee * np.arcsinh((raw - median) / np.where(knee > 0, knee, 1))
    return np.where(knee > 0, compressed, raw)


def expand(compressed: Floats, median: Floats, knee: Floats) -> Floats:
    """The inverse of `compress`."""
    in_knees = np.where(knee > 0, compressed - median, 0) / np.where(knee > 0, knee, 1)
    return np.where(knee > 0, median + knee * np.sinh(in_knees), compressed)


def standardise(manifest: AnyManifest, readings: Floats) -> Standardised:
    """Standardise `readings`, (cycles, channels), which has NaN for what is missing."""
    scaling, names = manifest.scaling, manifest.channels.names
    used = readings[:, [names.index(name) for name in manifest.used.names]]
    settings, raw = np.split(used, [len(manifest.used.settings)], axis=1)
    # A reading such as 1e308 may overflow on its way to being called wild.
    with np.errstate(over="ignore", invalid="ignore"):
        condition, known = _find_condition(scaling, settings, raw)
        sensors = _deviations(scaling, raw, condition)

    low, high = scaling.condition_low[condition], scaling.condition_high[condition]
    settings = np.where(np.isnan(settings), (low + high) / 2, np.clip(settings, low, high))
    origin = scaling.condition_low.min(axis=0)
    span = scaling.condition_high.max(axis=0) - origin
    margin = _FAR * (scaling.high - scaling.low) if scaling.clips else np.inf
    return Standardised(
        raw=raw,
        sensors=np.clip(sensors, scaling.low, scaling.high) if scaling.clips else sensors,
        settings=(settings - origin) / np.where(span > 0, span, 1),
        condition=condition,
        known=known,
        complete=np.isnan(used).sum(axis=1) == 0,
        unseen=(sensors < scaling.low) | (sensors > scaling.high),
        far=(sensors < scaling.low - margin) | (sensors > scaling.high + margin),
        strange=_outside(scaling.ordinary[:, condition], sensors),
        wild=_outside(scaling.believed[:, condition], sensors),
    )


def screen(manifest: AnyManifest, readings: Floats) -> dict[int, Refusal]:
    """Find the rows of `readings`, (cycles, channels), that the bundle cannot judge."""
    return {
        start + row: refusal
        for start in range(0, len(readings), _ROWS)
        for row, refusal in _screen(manifest, readings[start : start + _ROWS]).items()
    }


def judgeable(manifest: AnyManifest, readings: Floats) -> Bools:
    """Which rows of `readings` pass `screen`, (cycles,)."""
    passed = np.ones(len(readings), bool)
    passed[list(screen(manifest, readings))] = False
    return passed


def _screen(manifest: AnyManifest, readings: Floats) -> dict[int, Refusal]:
    cycles = standardise(manifest, readings)
    tolerated = manifest.scaling.spare_sensors
    # One wild sensor is a fault of that sensor. With a second, it is as likely swapped columns.
    implausible = cycles.wild.any(axis=1) & (cycles.unseen.sum(axis=1) > min(1, tolerated))
    implausible |= _is_unlike_wear(manifest.scaling, cycles)
    unusable = cycles.wild | np.isnan(cycles.sensors)
    refused = ~cycles.known | implausible | (unusable.sum(axis=1) > tolerated)

    def listed(row: int, names: list[str] | tuple[str, ...]) -> str:
        values = dict(zip(manifest.channels.names, readings[row].tolist(), strict=True))
        return ", ".join(f"{name}={values[name]:g}" for name in names)

    def sensors(chosen: Bools) -> list[str]:
        return [manifest.used.sensors[index] for index in np.flatnonzero(chosen)]

    def explain(row: int) -> Refusal:
        if not cycles.known[row]:
            return Refusal(
                "unknown_condition",
                f"no training engine ran at {listed(row, manifest.used.settings)};"
                " check the settings, or train on this condition",
            )
        if implausible[row]:
            return Refusal(
                "implausible_readings",
                f"{listed(row, sensors(cycles.unseen[row]))}: outside the training data;"
                " check the units and the order of the columns",
            )
        return Refusal(
            "too_many_missing",
            f"no usable reading of {', '.join(sensors(unusable[row]))};"
            f" the bundle can do without {tolerated} at most",
        )

    return {row: explain(row) for row in np.flatnonzero(refused).tolist()}


def _is_unlike_wear(scaling: Scaling, cycles: Standardised) -> Bools:
    """The cycles that lie far out, in a direction in which training engines hardly varied.

    A worn engine may run on past every training engine. Two swapped columns do so too, but move
    against each other where wear moves them together.
    """
    unlike: Bools = cycles.strange.sum(axis=1) > 1
    if unlike.any():
        condition = cycles.condition[unlike]
        with np.errstate(over="ignore", invalid="ignore"):
            out = np.nan_to_num(_deviations(scaling, cycles.raw[unlike], condition)).clip(-1e6, 1e6)
        mahalanobis = (out[:, None] @ scaling.precision[condition] @ out[..., None])[:, 0, 0]
        unlike[unlike] = mahalanobis > _UNUSUAL_DIRECTION * (out**2).sum(axis=1)
    return unlike


def _outside(bounds: Floats, sensors: Floats) -> Bools:
    outside: Bools = (sensors < bounds[0]) | (sensors > bounds[1])
    return outside


def _deviations(scaling: Scaling, raw: Floats, condition: Ints | slice) -> Floats:
    compressed = compress(raw, scaling.median[condition], scaling.knee[condition])
    return (compressed - scaling.mean[condition]) / scaling.std[condition]


def _find_condition(scaling: Scaling, settings: Floats, raw: Floats) -> tuple[Ints, Bools]:
    """Give each cycle its nearest condition, and say whether that is near enough."""
    low, high = scaling.condition_low, scaling.condition_high
    overall = high.max(axis=0) - low.min(axis=0)
    margin = np.maximum((high - low) / 2, 0.02 * overall) + 1e-3 * np.abs(high) + 1e-9
    outside = np.maximum(low - settings[:, None], settings[:, None] - high) / margin
    distance = np.fmax.reduce(outside, axis=2, initial=0.0)  # (cycles, conditions), skipping NaN
    condition = distance.argmin(axis=1)

    # Without a setting several conditions may fit, and the sensors tell them apart.
    unsure = np.isnan(settings).any(axis=1)
    if unsure.any():
        misfit = np.minimum(np.abs(_deviations(scaling, raw[unsure, None], slice(None))), 10)
        misfit = np.where(distance[unsure] <= 1, np.nansum(misfit, axis=2), np.inf)
        condition[unsure] = misfit.argmin(axis=1)
    return condition, distance.min(axis=1) <= 1
