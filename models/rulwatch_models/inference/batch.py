"""Predicts a whole table as the daemon would, had its cycles arrived in order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Ints
from rulwatch_models.cycles.admission import CONFLICT, WILD, LifeSoFar, admit
from rulwatch_models.cycles.table import Table
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.results import BOUNDS, results_frame
from rulwatch_models.inference.dates import due_columns
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.inference.questions import Questions

_ROWS = 32_768  # predicted at a time, which bounds memory
_DETAILS = {
    CONFLICT: "this cycle came before, with other readings",
    WILD: "this cycle number is far from the engine's others",
}


def predict_table(
    predictor: Predictor, table: Table, *, last: bool = False, questions: Questions | None = None
) -> pd.DataFrame:
    """One row for each of the table's or, if `last`, for each engine's newest cycle.

    A row that is refused has no numbers, its reason in `flags` and the cause in `detail`.
    """
    manifest, questions = predictor.bundle.manifest, questions or Questions()
    questions.check(manifest)
    flags, detail = np.full((2, len(table)), "", object)
    for row, refusal in predictor.screen(table.readings).items():
        flags[row], detail[row] = refusal.reason, refusal.detail

    order = np.lexsort((table.cycles, table.engines))
    rows, original, refused = _admit(predictor, table, order[flags[order] == ""])
    for reason, refused_rows in refused.items():
        flags[refused_rows], detail[refused_rows] = reason, _DETAILS[reason]

    shown = _newest(table, flags[original] != "") if last else np.arange(len(table))
    wanted = np.isin(rows, original[shown])
    numbers = np.full((len(table), len(BOUNDS) * (1 + len(manifest.models))), np.nan)
    answers = np.full((len(questions.columns), len(table)), np.nan)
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
        answers[:, predicted] = questions.answers(manifest, made)
        flags[predicted] = [" ".join(each) for each in made.flags]

    source = original[shown]
    capped = numbers[source, BOUNDS.index("upper")] >= manifest.cap
    answered = dict(zip(questions.columns, answers[:, source], strict=True))
    dates = due_columns(table, rows, source, numbers, manifest.cap)
    numbers, flags, detail = numbers[source], flags[source], detail[source]
    frame = results_frame(table, shown, manifest.models, numbers, flags, capped, detail, answered)
    return frame.join(pd.DataFrame(dates, frame.index)) if dates else frame


def _admit(
    predictor: Predictor, table: Table, rows: Ints
) -> tuple[Ints, Ints, dict[str, list[int]]]:
    """Offer the sorted `rows` to `admit`, an engine at a time.

    Return those accepted; for each row of the table, the row that it repeats or else itself; and
    those refused, by reason.
    """
    accepted, original = [], np.arange(len(table))
    refused: dict[str, list[int]] = {CONFLICT: [], WILD: []}
    for own in np.split(rows, np.flatnonzero(np.diff(table.engines[rows])) + 1):
        # Equal readings must be equal bytes, so -0.0 becomes 0.0 and every NaN the same one.
        readings = np.where(np.isnan(table.readings[own]), np.nan, table.readings[own] + 0.0)
        ages, manifest = table.cycles[own].tolist(), predictor.bundle.manifest
        admission = admit(ages, [row.tobytes() for row in readings], LifeSoFar(), manifest)
        accepted.append(own[list(admission.accepted.values())])
        original[own[list(admission.repeats)]] = own[list(admission.repeats.values())]
        refused[CONFLICT] += own[admission.conflicts].tolist()
        refused[WILD] += own[admission.wild].tolist()
    return np.concatenate(accepted), original, refused


def _newest(table: Table, refused: Bools) -> Ints:
    """Each engine's row with the highest cycle number, even if refused, lest an old RUL stand.

    Of several rows with that number, one that was accepted is preferred.
    """
    order = np.lexsort((~refused, table.cycles, table.engines))
    return order[np.flatnonzero(np.diff(table.engines[order], append=-1))]


def _whole_engines(engines: Ints) -> Iterator[slice]:
    """Cut sorted rows into parts of about `_ROWS`, never within an engine."""
    start = 0
    while start < len(engines):
        last = engines[min(start + _ROWS, len(engines)) - 1]
        stop = int(np.searchsorted(engines, last, side="right"))
        yield slice(start, stop)
        start = stop
