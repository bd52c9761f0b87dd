"""Whether engines that no column speaks for really failed at their last row.

A table with no status column is read that way, as NASA's training files need. If it is in truth an
export of a running fleet, every RUL that is learnt or scored by it is made up.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_training.data.roles import suggest_settings, with_settings
from rulwatch_training.data.runs import Run, runs_of
from rulwatch_training.data.survey import survey

_ENOUGH_ENGINES, _JUDGED_ALONE = 40, 10
_STRETCHES, _BASELINE_STRETCHES = 20, 4  # in a history, and in its baseline
# The share of a fleet's cycles that the middle engine's end lies beyond. Fleets that ran to failure
# come close to 1, those stopped at random to 0.75 if they wear, and to 0.5 if they do not.
_BEYOND = 0.93


def unmarked(table: Table) -> list[str]:
    """The engines that count as failed only because the table marks none as running."""
    if table.unfailed or table.truth is not None:
        return []
    return [name for name in table.names if name not in table.statuses]


def how_it_was_cut(table: Table) -> str | None:
    """Engines do not fail together. If these end together, say how."""
    last = table.last_cycles()
    if len(last) > 1 and (last == last[0]).all():
        return "all end at the same cycle"
    if table.sampled and table.sampled.sampling.by_clock:
        steps = table.sampled.first_steps + last
        if (steps == steps.max()).sum() > max(len(steps) / 2, 1):
            return "most end at the same time"
    return None


def unmarked_look_failed(tables: Sequence[Table]) -> bool:
    """Whether the `unmarked` engines end with readings that stand out, as worn ones do.

    A file of failures must not vouch for one of running engines. Only small ones go together.
    """
    groups: dict[int | None, list[Run]] = {}
    for place, table in enumerate(tables):
        if names := set(unmarked(table)):
            group = groups.setdefault(place if len(names) >= _JUDGED_ALONE else None, [])
            group += [run for run in runs_of(table) if run.name in names]
    return all(_look_failed(tables[0].channels, runs) for runs in groups.values())


def _look_failed(channels: Channels, runs: Sequence[Run]) -> bool:
    runs = runs[:: max(len(runs) // _ENOUGH_ENGINES, 1)]
    if _ends_stand_out(channels, runs):
        return True
    # Operating conditions that nobody named may hide the wear.
    settings = () if channels.settings else suggest_settings(channels, runs)
    return bool(settings) and _ends_stand_out(*with_settings(channels, runs, settings))


def _ends_stand_out(channels: Channels, runs: Sequence[Run]) -> bool:
    """Whether most engines end at the same extreme of some sensor, or of its change."""
    try:
        found = survey(channels, runs)
    except DataError:
        return True  # too little to judge by; if that goes for all engines, training will say so
    sensors = found.recorded.sensors.copy()
    for rows in found.conditions:
        sensors[rows] -= sensors[rows].mean(axis=0)
        sensors[rows] /= sensors[rows].std(axis=0).clip(1e-12)
    starts = np.flatnonzero(np.diff(found.recorded.engines)) + 1
    courses = [_course(own) for own in np.split(sensors, starts)]
    before = np.vstack([course[:-1] for course in courses])
    if not len(before):
        return True
    above = np.median([(course[-1] > before).mean(axis=0) for course in courses], axis=0)
    below = np.median([(course[-1] < before).mean(axis=0) for course in courses], axis=0)
    return bool(max(*above, *below) >= _BEYOND)


def _course(sensors: Floats) -> Floats:
    """An engine's moving averages, beside their change from its baseline: (rows, 2 * sensors)."""
    stretch = max(len(sensors) // _STRETCHES, 1)
    level = sliding_window_view(sensors, stretch, axis=0).mean(axis=2)
    return np.hstack([level, level - sensors[: _BASELINE_STRETCHES * stretch].mean(axis=0)])
