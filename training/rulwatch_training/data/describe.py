"""Begins a manifest: which channels are used, how they are scaled, and the lengths in cycles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.bundles.manifest import Manifest, Provenance
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen
from rulwatch_models.networks.trunks import Convolutions
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import find_conditions, fit_scaling, varying
from rulwatch_training.recipes import Recipe

LONGEST_WINDOW = 512
_CAP_SHARE = 0.6  # of the median life
_THRESHOLD_SHARE = 0.24  # of the cap: 30 cycles in 125


@dataclass(frozen=True)
class Shape:
    """Lengths in cycles that the user chose. Zero leaves one to its default."""

    window: int = 0
    cap: int = 0
    threshold: float = 0
    critical: float = 0


def describe(
    name: str,
    channels: Channels,
    runs: Sequence[Run],
    shape: Shape,
    recipe: Recipe,
    provenance: Provenance,
) -> Manifest:
    """A manifest without models, learnt from the fitting engines alone."""
    window = shape.window or 30
    convolves = any(plan.architecture in ("cnn", "bayesian_ensemble") for plan in recipe.plans)
    shortest = Convolutions.SHORTEST_WINDOW if convolves else 1
    if not shortest <= window <= LONGEST_WINDOW:
        raise DataError(f"this recipe needs a window of {shortest} to {LONGEST_WINDOW} cycles")

    engines, ages, readings = concatenate(runs)
    columns = dict(zip(channels.names, readings.T, strict=True))
    idle = turbofan.IDLE_SENSORS if turbofan.describes(channels) else ()
    # A channel that is mostly empty would leave few complete cycles to learn the scaling from.
    present = {key for key, column in columns.items() if np.isnan(column).mean() < 0.5}
    settings = [key for key in channels.settings if key in present]
    sensors = [key for key in channels.sensors if key in present and key not in idle]
    table = readings[:, [channels.names.index(key) for key in settings + sensors]]
    complete = _sound(table)
    if complete.sum() < 100:
        raise DataError("fewer than 100 cycles have every reading: add engines, or drop columns")
    set_to, sensed = np.split(table[complete], [len(settings)], axis=1)
    conditions = find_conditions(set_to, sensed)
    useful = varying(sensed, conditions)
    if not useful.any():
        raise DataError("no sensor varies within an operating condition: check --settings")

    cap = shape.cap or _usual_cap(channels, runs, recipe)
    threshold, critical = _thresholds(shape, round(_THRESHOLD_SHARE * cap), cap)
    return Manifest(
        name=name,
        channels=channels,
        used=Channels(tuple(settings), tuple(np.array(sensors)[useful].tolist())),
        window=window,
        cap=cap,
        threshold=threshold,
        critical=critical,
        oldest=int(ages.max()),
        scaling=fit_scaling(set_to, sensed[:, useful], conditions, engines[complete], cap),
        provenance=provenance,
    )


def inherit(
    base: Manifest, name: str, runs: Sequence[Run], shape: Shape, provenance: Provenance
) -> Manifest:
    """The manifest of an adapted bundle. Its networks need their inputs scaled as before."""
    if shape.window not in (0, base.window) or shape.cap not in (0, base.cap):
        raise DataError("an adapted bundle keeps its window and cap: train afresh to change them")
    _, ages, readings = concatenate(runs)
    refusals = screen(base, readings)
    if len(refusals) > 0.05 * len(ages):
        reason, count = Counter(r.reason for r in refusals.values()).most_common(1)[0]
        example = next(r.detail for r in refusals.values() if r.reason == reason)
        raise DataError(
            f"the bundle {base.name} cannot judge {count} of {len(ages)} cycles ({example});"
            " machines this different need training afresh, without --from"
        )
    threshold, critical = _thresholds(shape, base.threshold, base.cap)
    changes = {
        "name": name,
        "threshold": threshold,
        "critical": critical if shape.threshold or shape.critical else base.critical,
        "oldest": max(base.oldest, int(ages.max())),
        "provenance": provenance,
    }
    return base.model_copy(update=changes)


def _sound(readings: Floats) -> Bools:
    """The cycles that have every reading, and no stand-in such as 9999 to distort the scaling."""
    sound: Bools = np.isfinite(readings).sum(axis=1) == readings.shape[1]
    if not sound.any():
        return sound
    low, high = np.quantile(readings[sound], [0.005, 0.995], axis=0)
    room = np.where(high > low, 10 * (high - low), np.inf)
    sound &= ((low - room <= readings) & (readings <= high + room)).all(axis=1)
    return sound


def _usual_cap(channels: Channels, runs: Sequence[Run], recipe: Recipe) -> int:
    """The convention for NASA's engine, and for others about the same share of a life."""
    if turbofan.describes(channels):
        return recipe.cap
    return max(round(float(f"{_CAP_SHARE * np.median([run.failure for run in runs]):.2g}")), 4)


def _thresholds(shape: Shape, usual: float, cap: int) -> tuple[float, float]:
    threshold = shape.threshold or usual
    critical = shape.critical or round(threshold / 3, 1)
    if not 0 < critical <= threshold < cap:
        raise DataError(
            f"critical ({critical:g}) must not be above the threshold ({threshold:g}),"
            f" which must be below the cap ({cap})"
        )
    return threshold, critical
