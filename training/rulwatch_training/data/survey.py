"""Finds the channels that are worth reading, the cycles to learn from, and their conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import Recorded, find_conditions, varying

LONGEST_WINDOW = 512
_FEWEST_CYCLES = 12
_SMOOTH = 20  # distinct values
_STAND_INS = 3  # at most, at each end of a channel's values
_STAND_IN_DISTANCE = 20  # times the range of the other values


@dataclass(frozen=True)
class Survey:
    used: Channels
    recorded: Recorded
    conditions: list[Ints]  # the rows of `recorded` in each


def survey(channels: Channels, runs: Sequence[Run], *, keep_zeros: bool = False) -> Survey:
    """With `keep_zeros`, a sensor that always read 0 is used: it may be an error counter."""
    engines, _, readings = concatenate(runs)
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
    complete = sound_cycles(np.hstack([set_to, sensed]))
    if complete.sum() < _FEWEST_CYCLES:
        raise DataError(
            f"fewer than {_FEWEST_CYCLES} cycles have every reading: add engines, or drop columns"
        )
    conditions = find_conditions(set_to[complete], sensed[complete])
    for rows in (np.flatnonzero(complete)[rows] for rows in conditions if patchy):
        sensed[rows] = np.where(absent[rows], np.median(sensed[rows], axis=0), sensed[rows])
    useful = varying(sensed[complete], conditions)
    if keep_zeros:
        useful |= ~sensed[complete].any(axis=0)
    if not useful.any():
        raise DataError("no sensor varies within an operating condition: check --settings")

    to_failure = np.concatenate([run.rul + (0 if run.failed else np.inf) for run in runs])
    recorded = Recorded(
        settings=set_to[complete],
        sensors=sensed[complete][:, useful],
        engines=engines[complete],
        cycles_to_failure=to_failure[complete],
        neighbourhood=1,
        often_missing=int(np.quantile(absent[:, useful].sum(axis=1), 0.998)),
    )
    used = Channels(tuple(settings), tuple(np.array(sensors)[useful].tolist()))
    return Survey(used, recorded, conditions)


def usual_step(engines: Ints, ages: Ints) -> int:
    """By how much the cycle number usually rises from one row of an engine to its next."""
    steps = np.diff(ages)[np.diff(engines) == 0]
    if not len(steps):
        raise DataError("every engine has only one row: give each one's cycles over time")
    return int(np.median(steps))


def sound_cycles(readings: Floats) -> Bools:
    """The cycles that have every reading, and none so far out that it would distort the scaling.

    Stand-ins go first: they may be frequent, and would then widen the range that finds the rest.
    """
    sound: Bools = np.isfinite(readings).sum(axis=1) == readings.shape[1]
    for column in readings.T:
        sound &= ~_stands_in(column)
    if sound.any():
        sound[sound] = ~_rare_and_far(readings[sound]).any(axis=1)
    return sound


def _stands_in(column: Floats) -> Bools:
    """Where a smoothly varying channel has a fixed value such as 9999, far from all its others."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) < _SMOOTH:
        return np.zeros(len(column), bool)
    # A logger may have several stand-ins, such as -999 and -9999. Unlike far readings, they recur.
    below, above = (1 + int(np.cumprod(c[1:_STAND_INS] > 1).sum()) for c in (counts, counts[::-1]))
    low, high = values[below], values[-1 - above]
    return _beyond(column, low, high, _STAND_IN_DISTANCE * (high - low))


def _rare_and_far(readings: Floats) -> Bools:
    """Garbled readings, each of which may be different, (cycles, channels)."""
    low, lower, median, upper, high = np.quantile(readings, [0.005, 0.25, 0.5, 0.75, 0.995], axis=0)
    # In a channel that spans orders of magnitude anyway, no value stands out as false.
    spans_orders = np.maximum(high - median, median - low) >= 10 * (upper - lower)
    return _beyond(readings, low, high, np.where(spans_orders, np.inf, 10 * (high - low)))


def _beyond(readings: Floats, low: Floats, high: Floats, room: Floats) -> Bools:
    far: Bools = (readings < low - room) | (readings > high + room)
    return far
