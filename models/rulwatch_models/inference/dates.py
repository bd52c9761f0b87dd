"""The due dates of a table's predictions, as the daemon would give them."""

import time

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.pace import RecentPace, Timing
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.results import BOUNDS, DUE_COLUMNS


def due_columns(
    table: Table, accepted: Ints, shown: Ints, numbers: Floats, cap: int
) -> dict[str, list[str | None]]:
    """The dates of the `shown` rows in RFC 3339, by column. A table without times has no columns.

    `accepted` are rows in order of engine and cycle. `numbers` starts with the `BOUNDS`.
    """
    if table.times is None:
        return {}
    timings: list[Timing | None] = [None] * len(table)
    now, last_engine, pace = time.time(), -1, RecentPace()
    accepted = accepted[~np.isnan(table.times[accepted])]
    columns = (accepted, table.engines[accepted], table.cycles[accepted], table.times[accepted])
    for row, engine, cycle, when in zip(*map(np.ndarray.tolist, columns), strict=True):
        if engine != last_engine:
            last_engine, pace = engine, RecentPace()
        pace, timings[row] = pace.after(cycle, when, now, cap)
    of_shown = [timings[row] for row in shown.tolist()]
    due = {}
    for name, bound in DUE_COLUMNS.items():
        pairs = zip(of_shown, numbers[shown, BOUNDS.index(bound)].tolist(), strict=True)
        due[name] = _texts([one.date(rul, cap) if one else None for one, rul in pairs])
    return due


def _texts(dates: list[int | None]) -> list[str | None]:
    texts = np.datetime_as_string(np.array(dates, "datetime64[s]"), timezone="UTC")
    return [None if text == "NaT" else text for text in texts.tolist()]
