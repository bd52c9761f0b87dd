"""Standardises cycles within their operating condition, and refuses those a bundle cannot judge.

Each cycle is judged alone, so the verdict never depends on an engine's history.
"""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest, Scaling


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
    wild: Bools  # (cycles, sensors) far outside it


def tolerated_faults(sensors: int) -> int:
    """How many sensors of a cycle may be unusable before the others cannot stand in for them."""
    return min(sensors - 1, max(1, sensors // 4))


def standardise(manifest: Manifest, readings: Floats) -> Standardised:
    """Standardise `readings`, (cycles, channels), which has NaN for what is missing."""
    scaling, names = manifest.scaling, manifest.channels.names
    used = readings[:, [names.index(name) for name in manifest.used.names]]
    settings, raw = np.split(used, [len(manifest.used.settings)], axis=1)
    # A reading such as 1e308 may overflow on its way to being called wild.
    with np.errstate(over="ignore", invalid="ignore"):
        condition, known = _find_condition(scaling, settings, raw)
        sensors = (raw - scaling.mean[condition]) / scaling.std[condition]

    low, high = scaling.condition_low[condition], scaling.condition_high[condition]
    settings = np.where(np.isnan(settings), (low + high) / 2, np.clip(settings, low, high))
    origin = scaling.condition_low.min(axis=0)
    span = scaling.condition_high.max(axis=0) - origin
    room = (scaling.high - scaling.low) / 2
    return Standardised(
        raw=raw,
        sensors=sensors,
        settings=(settings - origin) / np.where(span > 0, span, 1),
        condition=condition,
        known=known,
        complete=np.isnan(used).sum(axis=1) == 0,
        unseen=(sensors < scaling.low) | (sensors > scaling.high),
        wild=(sensors < scaling.low - room) | (sensors > scaling.high + room),
    )


def screen(manifest: Manifest, readings: Floats) -> dict[int, Refusal]:
    """Find the rows of `readings`, (cycles, channels), that the bundle cannot judge."""
    cycles = standardise(manifest, readings)
    tolerated = tolerated_faults(len(manifest.used.sensors))
    # One wild sensor is a fault of that sensor. With a second, it is as likely swapped columns.
    implausible = cycles.wild.any(axis=1) & (cycles.unseen.sum(axis=1) > min(1, tolerated))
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
        misfit = np.minimum(np.abs(raw[unsure, None] - scaling.mean) / scaling.std, 10)
        misfit = np.where(distance[unsure] <= 1, np.nansum(misfit, axis=2), np.inf)
        condition[unsure] = misfit.argmin(axis=1)
    return condition, distance.min(axis=1) <= 1
