"""Tells from their readings which channels are operating settings, and which only count up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.cycles.channels import Channels
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import find_conditions
from rulwatch_training.data.survey import sound_cycles

_ENOUGH_CYCLES, _ENOUGH_ENGINES = 4000, 40
_MOST_SETTINGS = 4
_EXPLAINED = 1.5  # the factor by which a setting must cut the jumpiness of most sensors
_NEAR_TIE = 0.02  # of the best gain
_SHARP = 7.0  # the gain of a column that hardly varies within conditions: a factor of about 1,000
_RARE, _GLITCH = 0.1, 6  # a share of the cycles, and median deviations


def suggest_settings(channels: Channels, runs: Sequence[Run]) -> tuple[str, ...]:
    """The fewest sensors that, taken as settings, explain why the others jump from cycle to cycle.

    Wear also moves sensors together, but slowly. Conditions that are cut along a wearing sensor
    leave the others as jumpy as before, while those cut along a true setting leave only noise.
    """
    runs = runs[:: max(len(runs) // _ENOUGH_ENGINES, 1)]
    each = _ENOUGH_CYCLES // len(runs)
    engines, _, readings = concatenate(
        [run.keeping(np.arange(len(run.ages)) < each) for run in runs]
    )
    present = np.flatnonzero(np.isnan(readings).mean(axis=0) < 0.1)
    sound = sound_cycles(readings[:, present])
    if not (sound.any() and len(present)):
        return ()
    sound[sound] = ~_glitches(readings[sound][:, present])
    follows = np.diff(engines[sound]) == 0
    moving = present[np.diff(readings[sound][:, present], axis=0)[follows].any(axis=0)]
    chosen = _choose(readings[sound][:, moving], follows)
    return tuple(channels.names[column] for column in sorted(moving[chosen]))


def with_settings(
    channels: Channels, runs: Sequence[Run], settings: tuple[str, ...]
) -> tuple[Channels, list[Run]]:
    """Take some sensors as the settings, which moves their columns to the front."""
    recast = Channels(settings, tuple(name for name in channels.sensors if name not in settings))
    order = [channels.names.index(name) for name in recast.names]
    return recast, [replace(run, readings=run.readings[:, order]) for run in runs]


def _choose(readings: Floats, follows: Bools) -> list[int]:
    """Add the best column for as long as that explains most others, and at least two."""
    columns = range(readings.shape[1])

    def gains(settings: list[int]) -> Floats:
        """By column, the log of the factor by which its jumpiness falls."""
        conditions = find_conditions(readings[:, settings], np.delete(readings, settings, axis=1))
        left = readings.copy()
        for rows in conditions:
            left[rows] -= readings[rows].mean(axis=0)
        before, after = ((np.diff(x, axis=0)[follows] ** 2).sum(axis=0) for x in (readings, left))
        gained: Floats = -np.log(after / before + 1e-4)
        return gained

    def with_best(settings: list[int]) -> list[int]:
        others = [column for column in columns if column not in settings]
        gained = np.array([gains([*settings, column]) for column in others])
        own, total = gained[np.arange(len(others)), others], gained.sum(axis=1)
        best = _first_near_best(total - own - gained[:, settings].sum(axis=1))
        # Many columns tell distinct conditions apart equally well, and a true setting is the one
        # that is steadiest within them.
        steadier = (total >= (1 - _NEAR_TIE) * total[best]) & (own > max(_SHARP, own[best] + 1))
        return [*settings, others[_first_near_best(own * steadier) if steadier.any() else best]]

    chosen: list[int] = []
    while len(chosen) < min(_MOST_SETTINGS, len(columns) - 2):
        trial = with_best(chosen)
        # A sensor that follows two settings explains more than either, until the other is known.
        for _ in range(len(trial) if chosen else 0):
            trial = with_best(trial[1:])
        gained = np.delete(gains(trial) - gains(chosen), [*trial, *chosen])
        if (gained > np.log(_EXPLAINED)).sum() < max(2, len(gained) / 2):
            break
        chosen = trial
    return chosen


def _first_near_best(gains: Floats) -> int:
    """Settings usually come first in a table, so that breaks a tie."""
    return int(np.argmax(gains >= gains.max() - _NEAR_TIE * abs(gains.max())))


def _glitches(readings: Floats) -> Bools:
    """The rare cycles in which most columns are far off. They too would explain every jump."""
    away = np.abs(readings - np.median(readings, axis=0))
    far: Bools = 2 * (away > _GLITCH * np.median(away, axis=0)).sum(axis=1) >= away.shape[1]
    return far if far.mean() < _RARE else np.zeros_like(far)


def find_meters(channels: Channels, runs: Sequence[Run]) -> tuple[str, ...]:
    """The sensors that never fall, and rise in most engines, as an hour meter does."""
    falls, rises = np.zeros((2, len(channels.names)))
    for run in runs:
        highest = np.fmax.accumulate(run.readings)
        # A meter that could not be read often gives 0 or -1, and then carries on where it was.
        falls += ((run.readings < highest) & ~_dropouts(run.readings)).any(axis=0)
        rises += (run.readings[1:] > highest[:-1]).any(axis=0)
    # In a large fleet some meter will have been replaced.
    meter = (falls <= 0.05 * len(runs)) & (rises > 0.5 * len(runs))
    return tuple(name for name in channels.sensors if meter[channels.names.index(name)])


def _dropouts(readings: Floats) -> Bools:
    """The few readings of 0 or less in a channel that is otherwise above 0."""
    nothing = readings <= 0
    few: Bools = nothing & (nothing.mean(axis=0) < _RARE)
    return few
