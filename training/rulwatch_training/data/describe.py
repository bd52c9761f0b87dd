"""Begins a manifest: which channels are used, how they are scaled, and the lengths in cycles."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Inputs, Manifest, Pace, Provenance
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen
from rulwatch_models.features.state import BASELINE_SHARE
from rulwatch_models.networks.trunks import Convolutions
from rulwatch_training.data.limits import with_limits
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import Recorded, find_conditions, fit_scaling, varying
from rulwatch_training.recipes import Recipe

LONGEST_WINDOW = 512
_CAP_SHARE = 0.6  # of the median life
_THRESHOLD_SHARE = 0.24  # of the cap: 30 cycles in 125
_NEIGHBOURHOOD = 0.04  # of the cap, to each side of a cycle
_FEWEST_CYCLES = 12
_SMOOTH = 20  # distinct values
_STAND_IN_DISTANCE = 20  # times the range of the other values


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
    set_to, sensed = np.split(table, [len(settings)], axis=1)
    absent = np.isnan(sensed)
    # Among very many sensors some are always missing, and typical readings stand in for those.
    patchy = absent.any(axis=1).mean() > 0.5
    if patchy:
        sensed = np.where(absent, np.nanmedian(sensed, axis=0), sensed)
    complete = _sound(np.hstack([set_to, sensed]))
    if complete.sum() < _FEWEST_CYCLES:
        raise DataError(
            f"fewer than {_FEWEST_CYCLES} cycles have every reading: add engines, or drop columns"
        )
    conditions = find_conditions(set_to[complete], sensed[complete])
    for rows in (np.flatnonzero(complete)[rows] for rows in conditions if patchy):
        sensed[rows] = np.where(absent[rows], np.median(sensed[rows], axis=0), sensed[rows])
    useful = varying(sensed[complete], conditions)
    if not useful.any():
        raise DataError("no sensor varies within an operating condition: check --settings")

    cap = shape.cap or _usual_cap(channels, runs, recipe)
    threshold, critical = _thresholds(shape, max(round(_THRESHOLD_SHARE * cap), 1), cap)
    pace = _pace(_usual_step(engines, ages), window, cap)
    to_failure = np.concatenate([run.rul + (0 if run.failed else np.inf) for run in runs])
    recorded = Recorded(
        settings=set_to[complete],
        sensors=sensed[complete][:, useful],
        engines=engines[complete],
        cycles_to_failure=to_failure[complete],
        neighbourhood=max(1, round(_NEIGHBOURHOOD * cap / pace.step)),
        often_missing=int(np.quantile(absent[:, useful].sum(axis=1), 0.998)),
    )
    ours = recipe.committee is not None
    manifest = Manifest(
        name=name,
        channels=channels,
        used=Channels(tuple(settings), tuple(np.array(sensors)[useful].tolist())),
        window=window,
        cap=cap,
        threshold=threshold,
        critical=critical,
        oldest=int(ages.max()),
        pace=pace,
        scaling=fit_scaling(recorded, conditions, cap, robust=ours),
        inputs=Inputs(summary=recipe.summary),
        output="survival" if ours else "mean",
        # The papers' networks predict no noise, and their passes spread far less than they err.
        least_noise=0.0 if ours else 0.1,
        provenance=provenance,
    )
    return with_limits(manifest, runs) if ours else manifest


def _usual_step(engines: Ints, ages: Ints) -> int:
    """By how much the cycle number usually rises from one row of an engine to its next."""
    steps = np.diff(ages)[np.diff(engines) == 0]
    if not len(steps):
        raise DataError("every engine has only one row: give each one's cycles over time")
    return int(np.median(steps))


def _pace(step: int, window: int, cap: int) -> Pace:
    baseline = BASELINE_SHARE * cap
    warm_up = min(window, math.ceil(baseline / step))
    return Pace(step=step, warm_up=warm_up, late_after=max(baseline / 3, step))


def inherit(
    base: Manifest, name: str, runs: Sequence[Run], shape: Shape, provenance: Provenance
) -> Manifest:
    """The manifest of an adapted bundle. Its networks need their inputs scaled as before."""
    if shape.window not in (0, base.window) or shape.cap not in (0, base.cap):
        raise DataError("an adapted bundle keeps its window and cap: train afresh to change them")
    engines, ages, readings = concatenate(runs)
    step = _usual_step(engines, ages)
    if step != base.pace.step:
        raise DataError(
            f"these cycle numbers rise by {step} from row to row, and those of {base.name} by"
            f" {base.pace.step}: train afresh, without --from"
        )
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
    for column in readings.T:
        sound &= ~_stands_in(column)
    if not sound.any():
        return sound
    low, median, high = np.quantile(readings[sound], [0.005, 0.5, 0.995], axis=0)
    quartiles = np.quantile(readings[sound], [0.25, 0.75], axis=0)
    # In a channel that spans orders of magnitude anyway, no value stands out as false.
    spans_orders = np.maximum(high - median, median - low) >= 10 * np.diff(quartiles, axis=0)[0]
    room = np.where(spans_orders, np.inf, 10 * (high - low))
    sound &= ((low - room <= readings) & (readings <= high + room)).all(axis=1)
    return sound


def _stands_in(column: Floats) -> Bools:
    """Where a smoothly varying channel has one extreme value, far from all of its others."""
    values = np.unique(column[np.isfinite(column)])
    if len(values) < _SMOOTH:
        return np.zeros(len(column), bool)
    low, high = values[1], values[-2]
    room = _STAND_IN_DISTANCE * (high - low)
    far: Bools = (column < low - room) | (column > high + room)
    return far


def _usual_cap(channels: Channels, runs: Sequence[Run], recipe: Recipe) -> int:
    """The convention for NASA's engine, and for others about the same share of a life."""
    if turbofan.describes(channels):
        return recipe.cap
    life = np.median([run.end - run.ages[0] for run in runs if run.failed])  # as far as it was seen
    return max(round(float(f"{_CAP_SHARE * life:.2g}")), 4)


def _thresholds(shape: Shape, usual: float, cap: int) -> tuple[float, float]:
    threshold = shape.threshold or usual
    critical = shape.critical or round(threshold / 3, 1)
    if not 0 < critical <= threshold < cap:
        raise DataError(
            f"critical ({critical:g}) must not be above the threshold ({threshold:g}),"
            f" which must be below the cap ({cap})"
        )
    return threshold, critical
