"""How a table's engines ended. `train`, `evaluate` and `backtest` all say what they took it for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rulwatch.inputs import read_for
from rulwatch_models.bundles.bundle import Bundle
from rulwatch_models.cycles.columns import STATUS
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.roles import FLAG, RUL, role_positions
from rulwatch_training.data.runs import Run


def read_with_fates(
    bundle: Bundle, file: Path, columns: Mapping[str, str] | None, encoding: str
) -> Table:
    """Read a table for a bundle, without passing over a column that may mark survivors.

    Predicting has no use for such a column. Here its loss would turn every survivor into a failure.
    """
    table = read_for(bundle, file, columns, encoding)
    unread = _unread(table, STATUS) or _unread(table, FLAG)
    if unread and not table.statuses and table.truth is None:
        raise DataError(
            f"{file}: column {unread} does not say plainly which engines failed; use --columns"
            f" {unread}=status if it is 1 on the last row of those that did, or {unread}=ignore if"
            " every engine did"
        )
    return table


def explain_fates(file: Path, table: Table) -> str:
    """What in the table tells failures from survivors."""
    if table.statuses:
        return f"{file}: column {table.status_column} says which engines failed."
    if table.truth is not None:
        return f"{file}: its RUL column says when each engine failed."
    rul = _unread(table, RUL)
    cause = (
        f"column {rul} does not fall by one in each cycle and is not believed"
        if rul
        else "no column marks an engine as running"
    )
    return f"{file}: {cause}, so every engine is taken to have failed at its last row."


def count_fates(runs: Sequence[Run]) -> str:
    failed = sum(run.failed for run in runs)
    return (
        f"Of {len(runs):,} engines, {failed:,} are taken as failed and {len(runs) - failed:,} as"
        " censored (still running, or removed)."
    )


def _unread(table: Table, role: str) -> str | None:
    return next((table.unused[i] for i in role_positions(role, table.unused, {})), None)
