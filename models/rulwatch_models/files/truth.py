"""The true RUL of a table's engines, from a file of its own or from a column of the table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.columns import ENGINE
from rulwatch_models.cycles.names import engine_name
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import DecimalMark, decimal_mark, numbers_or_infinity, texts
from rulwatch_models.files.formats import open_sheet
from rulwatch_models.files.roles import RUL, find_role, role_positions
from rulwatch_models.files.rows import CERTAIN
from rulwatch_models.files.sheet import Column
from rulwatch_models.files.spreadsheet import unguarded


def read_truth(
    path: Path, table: Table, encoding: str = "utf-8", columns: Mapping[str, str] | None = None
) -> Floats:
    """(engines,) the RUL after the last cycle of each of `table.names`.

    The file has an engine and a RUL column, or, like NASA's, only engine n's RUL on line n.
    """
    columns = columns or {}

    def score(row: Sequence[str]) -> int:
        return CERTAIN if role_positions(RUL, row, columns) else 0

    with open_sheet(path, encoding, score) as sheet:
        sample, header = sheet.first_block, sheet.header or ()
        if len(sample) > 1 and not header:
            raise DataError(f"{sheet.name} has several columns; head two of them engine and RUL")
        engine = find_role(sheet.name, ENGINE, header, columns) if len(sample) > 1 else None
        position = 0 if engine is None else find_role(sheet.name, RUL, header, columns)
        mark = decimal_mark([sample[position]])
        ruls: list[float] = []
        names: list[str] = []
        for block in chain([sample], sheet.later_blocks(())):
            ruls += _ruls(block[position], mark).tolist()
            names += (
                [] if engine is None else [unguarded(engine_name(n)) for n in texts(block[engine])]
            )
    if not header and len(ruls) == len(table.names) + 1 and ruls[0] == 0:
        raise sample[0].error(
            0, "may be the heading that pandas writes; if it is, change it to RUL"
        )
    if absent := sorted({*table.names} - {*names}) if names else []:
        raise DataError(f"{sheet.name} has no RUL for engine {absent[0]}; add it")
    if len(ruls) != len(table.names):
        raise DataError(
            f"{sheet.name} has {len(ruls):,} values for {len(table.names):,} engines;"
            " give the truth file that belongs to these engines"
        )
    truth = dict(zip(names or _in_number_order(sheet.name, table.names), ruls, strict=True))
    return np.array([truth[name] for name in table.names])


def _ruls(column: Column, mark: DecimalMark) -> Floats:
    ruls = numbers_or_infinity(column, mark)
    if not (valid := np.isfinite(ruls) & (ruls >= 0)).all():
        raise column.error(valid.argmin(), "is not a RUL of 0 or more; give each engine its RUL")
    return ruls


def _in_number_order(source: str, names: Sequence[str]) -> list[str]:
    numbered = {int(name): name for name in names if name.isdecimal() and len(name) < 10}
    if sorted(numbered) != list(range(1, len(names) + 1)):
        raise DataError(
            f"{source} names no engines, and they are not numbered 1 to {len(names)};"
            " give it the two columns engine and RUL"
        )
    return [numbered[number] for number in sorted(numbered)]


def with_truth(table: Table, ruls: Floats) -> Table:
    """Believe a RUL column, (rows,), only if each engine's rows agree on the cycle of failure.

    A column that is capped, as in 125, 125, 124, does not, and nor does one in hours. Empty cells
    say nothing either way.
    """
    given = ~np.isnan(ruls)
    engines, failures = table.engines[given], (table.cycles + ruls)[given]
    failure_cycles = np.full(len(table.names), np.nan)
    failure_cycles[engines] = failures
    left = failure_cycles - table.last_cycles()
    # A RUL that was counted back from each last row claims that even running engines failed there.
    possible = np.where(np.isin(table.names, [*table.unfailed]), left > 0, left >= 0)
    agreed = np.allclose(failures, failure_cycles[engines], rtol=0, atol=1e-3)
    sound = agreed and possible.all() and np.isfinite(left).all()
    return replace(table, failure_cycles=failure_cycles) if sound else table
