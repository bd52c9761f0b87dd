"""Predicts a whole table as the daemon would, had its cycles arrived in order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Ints
from rulwatch_models.cycles.admission import CONFLICT, WILD, wild_cycles
from rulwatch_models.cycles.table import Table
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.results import BOUNDS, results_frame
from rulwatch_models.inference.predictor import Predictor

_ROWS = 32_768  # screened or predicted at a time, which bounds memory


def predict_table(predictor: Predictor, table: Table, *, last: bool = False) -> pd.DataFrame:
    """One row for each of the table's or, if `last`, for each engine's newest cycle.

    A row that is refused has no numbers, its reason in `flags` and the cause in `detail`.
    """
    flags, detail = np.full((2, len(table)), "", object)
    for start in range(0, len(table), _ROWS):
        for row, refusal in predictor.screen(table.readings[start : start + _ROWS]).items():
            flags[start + row], detail[start + row] = refusal.reason, refusal.detail

    order = np.lexsort((table.cycles, table.engines))
    rows, original = _first_of_each_cycle(table, order[flags[order] == ""])
    same = (table.readings == table.readings[original]) | (
        np.isnan(table.readings) & np.isnan(table.readings[original])
    )
    conflict = ~same.all(axis=1)
    flags[conflict], detail[conflict] = CONFLICT, "this cycle came before, with other readings"
    original[conflict] = np.flatnonzero(conflict)
    wild = _wild(predictor, table, rows)
    flags[rows[wild]], detail[rows[wild]] = (
        WILD,
        "this cycle number is far from the engine's others",
    )
    rows = rows[~wild]

    shown = _newest(table, order, flags[original]) if last else np.arange(len(table))
    wanted = np.isin(rows, original[shown])
    models = predictor.bundle.manifest.models
    numbers = np.full((len(table), len(BOUNDS) * (1 + len(models))), np.nan)
    for part in _whole_engines(table.engines[rows]):
        taken = rows[part]
        _, engines = np.unique(table.engines[taken], return_inverse=True)
        made, _ = predictor.advance(
            [NEW_STATE] * (engines[-1] + 1),
            engines,
            table.cycles[taken],
            table.readings[taken],
            wanted[part],
        )
        predicted = taken[wanted[part]]
        numbers[predicted] = np.column_stack(
            [made.rul, made.lower, made.upper, *made.models.values()]
        )
        flags[predicted] = [" ".join(each) for each in made.flags]

    source = original[shown]
    capped = numbers[source, BOUNDS.index("upper")] >= predictor.bundle.manifest.cap
    frame = results_frame(table, shown, models, numbers[source], flags[source], capped)
    frame["detail"] = detail[source]
    return frame


def _first_of_each_cycle(table: Table, rows: Ints) -> tuple[Ints, Ints]:
    """Of sorted `rows`, those that are no repeat; and for every row of the table, its original."""
    first = np.ones(len(rows), bool)
    first[1:] = (np.diff(table.engines[rows]) != 0) | (np.diff(table.cycles[rows]) != 0)
    original = np.arange(len(table))
    original[rows] = rows[first][np.cumsum(first) - 1]
    return rows[first], original


def _wild(predictor: Predictor, table: Table, rows: Ints) -> Bools:
    each = np.split(table.cycles[rows], np.flatnonzero(np.diff(table.engines[rows])) + 1)
    return np.concatenate([wild_cycles(cycles, predictor.bundle.manifest) for cycles in each])


def _newest(table: Table, order: Ints, reasons: np.ndarray) -> Ints:
    """Each engine's row with the highest cycle number that is believed, if it has one."""
    believed = (reasons[order] != WILD) & (reasons[order] != CONFLICT)
    order = order[np.lexsort((believed, table.engines[order]))]
    return order[np.flatnonzero(np.diff(table.engines[order], append=-1))]


def _whole_engines(engines: Ints) -> Iterator[slice]:
    """Cut sorted rows into parts of about `_ROWS`, never within an engine."""
    start = 0
    while start < len(engines):
        last = engines[min(start + _ROWS, len(engines)) - 1]
        stop = int(np.searchsorted(engines, last, side="right"))
        yield slice(start, stop)
        start = stop
