"""How a table's engines ended. `train`, `evaluate` and `backtest` all say what they took it for."""

from collections.abc import Sequence
from dataclasses import replace

from rulwatch_models.cycles.columns import IGNORE, STATUS, columns_option
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.roles import FLAG, RUL, role_positions
from rulwatch_training.data.endings import how_it_was_cut, unmarked, unmarked_look_failed
from rulwatch_training.data.runs import Run


def check_fates(file: str, table: Table) -> None:
    """Refuse a table read for a bundle, if a column that may mark survivors was passed over.

    Predicting has no use for such a column. Here its loss would turn every survivor into a failure.
    """
    unread = _unread(table, STATUS) or _unread(table, FLAG)
    if unread and not table.statuses and table.truth is None:
        otherwise = columns_option(unread, IGNORE).removeprefix("--columns ")
        raise DataError(
            f"{file}: column {unread} does not say plainly which engines failed; use"
            f" {columns_option(unread, STATUS)} if it is 1 on the last row of those that did, or"
            f" {otherwise} if every engine did"
        )


def with_fates(
    file: str, table: Table, *, all_failed: bool, watching: bool = False
) -> tuple[Table, str]:
    """Mark as running the engines that plainly did not fail, and say how the engines ended."""
    names, cut = [] if all_failed else unmarked(table), how_it_was_cut(table)
    if not (names and (watching or cut)):
        return table, _explain_fates(file, table)
    together = f", and {cut}" if cut else ""
    return replace(table, statuses={**table.statuses, **dict.fromkeys(names, "running")}), (
        f"{file}: some or all engines have no status{together}, so those are taken to be"
        " running. If some did fail, say so in a status column."
    )


def check_unmarked(sources: Sequence[tuple[str, Table]], otherwise: str) -> None:
    """Refuse to take a running fleet for failures. `otherwise` is the command's own way out."""
    if unmarked_look_failed([table for _, table in sources]):
        return
    file = next((f"{file}: " for file, table in sources if not unmarked_look_failed([table])), "")
    raise DataError(
        f"{file}the engines without a status do not look as if they failed: their last readings are"
        " like many earlier ones, so their RUL would be made up. Give each a status of failed or"
        f" running; or add {otherwise}--all-failed if all failed"
    )


def _explain_fates(file: str, table: Table) -> str:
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
    engines = f"{len(runs):,} engine{'s' * (len(runs) != 1)}"
    return (
        f"Of {engines}, {failed:,} {'is' if failed == 1 else 'are'} taken as failed and"
        f" {len(runs) - failed:,} as censored (still running, or removed)."
    )


def _unread(table: Table, role: str) -> str | None:
    return next((table.unused[i] for i in role_positions(role, table.unused, {})), None)
