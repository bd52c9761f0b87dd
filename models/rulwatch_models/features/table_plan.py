"""Which of a table's rows the daemon would take, had they arrived in order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest
from rulwatch_models.cycles.admission import CONFLICT, WILD, LifeSoFar, admit
from rulwatch_models.cycles.table import Table
from rulwatch_models.features.screening import screen
from rulwatch_models.features.state import NEW_STATE, State

_ROWS = 32_768  # predicted at a time, which bounds memory
_DETAILS = {
    CONFLICT: "this cycle came before, with other readings",
    WILD: "this cycle number is far from the engine's others",
}


@dataclass(frozen=True)
class TablePlan:
    """The rows to take and the rows to show, as indices into the table."""

    table: Table
    taken: Ints  # screened and admitted, by engine and then by age
    shown: Ints
    source: Ints  # for each row shown, the row that it repeats, or else itself
    flags: np.ndarray  # (all rows,) the reason why a row was refused, or else ""
    detail: np.ndarray  # (all rows,) the cause, in words

    def parts(self) -> Iterator[tuple[Ints, tuple[list[State], Ints, Ints, Floats, Bools]]]:
        """Some engines at a time: the rows that need a result, and the arguments of `advance`."""
        table, wanted = self.table, np.isin(self.taken, self.source)
        for part in _whole_engines(table.engines[self.taken]):
            rows = self.taken[part]
            _, engines = np.unique(table.engines[rows], return_inverse=True)
            states = [NEW_STATE] * (engines[-1] + 1)
            cycles = states, engines, table.cycles[rows], table.readings[rows], wanted[part]
            yield rows[wanted[part]], cycles


def plan_table(manifest: AnyManifest, table: Table, *, last: bool) -> TablePlan:
    """Show every row or, if `last`, each engine's newest cycle."""
    flags, detail = np.full((2, len(table)), "", object)
    for row, refusal in screen(manifest, table.readings).items():
        flags[row], detail[row] = refusal.reason, refusal.detail

    order = np.lexsort((table.cycles, table.engines))
    rows, original, refused = _admit(manifest, table, order[flags[order] == ""])
    for reason, refused_rows in refused.items():
        flags[refused_rows], detail[refused_rows] = reason, _DETAILS[reason]
    shown = _newest(table, flags[original] != "") if last else np.arange(len(table))
    return TablePlan(table, rows, shown, original[shown], flags, detail)


def _admit(
    manifest: AnyManifest, table: Table, rows: Ints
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
        ages = table.cycles[own].tolist()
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
