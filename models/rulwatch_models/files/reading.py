"""The one reader behind every command that takes a file.

`formats` opens a source as a sheet of cells, `layout` says which column holds what, and `cells`
turns them into numbers. This module puts the three together.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import ENGINE
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import (
    DecimalMark,
    decimal_mark,
    numbers,
    numbers_or_infinity,
    texts,
)
from rulwatch_models.files.formats import frame_sheet, open_sheet
from rulwatch_models.files.layout import (
    RUL,
    Layout,
    Request,
    find_layout,
    find_role,
    role_positions,
)
from rulwatch_models.files.sheet import MAX_READINGS, Block, Column, Sheet, check_size
from rulwatch_models.files.spreadsheet import unguarded
from rulwatch_models.files.statuses import BLANK, StatusColumn

MAX_CYCLE = 1_000_000_000

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean|median|min|max):?")


def read_table(
    path: Path,
    *,
    channels: Channels | None = None,
    required: Channels | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    settings: Sequence[str] = (),
) -> Table:
    """Read a file, or standard input if `path` is `-`.

    Given `channels`, the table has exactly those, and only those in `required` must be in the
    file. Otherwise it has the file's own, of which `settings` names the settings.
    """
    request = Request(channels, required, columns or {}, settings)
    with open_sheet(path, encoding, request.is_header) as sheet:
        return _table(sheet, request)


def table_from_frame(
    frame: pd.DataFrame,
    *,
    channels: Channels | None = None,
    required: Channels | None = None,
    columns: Mapping[str, str] | None = None,
    settings: Sequence[str] = (),
) -> Table:
    """Read a DataFrame as `read_table` reads a file."""
    return _table(frame_sheet(frame), Request(channels, required, columns or {}, settings))


def read_truth(path: Path, table: Table, encoding: str = "utf-8") -> Floats:
    """(engines,) the RUL after the last cycle of each of `table.names`.

    The file has an engine and a RUL column, or, like NASA's, only engine n's RUL on line n.
    """
    with open_sheet(path, encoding, lambda row: bool(role_positions(RUL, row, {}))) as sheet:
        sample, header = sheet.first_block, sheet.header or ()
        engine = find_role(sheet.name, ENGINE, header, {}) if header and len(sample) > 1 else None
        if engine is None and len(sample) > 1:
            raise DataError(f"{sheet.name} has several columns; head two of them engine and RUL")
        position = 0 if engine is None else find_role(sheet.name, RUL, header, {})
        mark = decimal_mark([sample[position]])
        ruls: list[float] = []
        names: list[str] = []
        for block in chain([sample], sheet.later_blocks(())):
            ruls += _true_ruls(block[position], mark).tolist()
            names += [] if engine is None else map(unguarded, texts(block[engine]))
    if len(ruls) != len(table.names):
        raise DataError(
            f"{sheet.name} has {len(ruls):,} values for {len(table.names):,} engines;"
            " give the truth file that belongs to these engines"
        )
    truth = dict(zip(names or _in_number_order(sheet.name, table.names), ruls, strict=True))
    if absent := [name for name in table.names if name not in truth]:
        raise DataError(f"{sheet.name} has no RUL for engine {absent[0]}; add it")
    return np.array([truth[name] for name in table.names])


def _true_ruls(column: Column, mark: DecimalMark) -> Floats:
    ruls = numbers(column, mark)
    if not (valid := ruls >= 0).all():
        raise column.error(valid.argmin(), "is not a RUL of 0 or more")
    return ruls


def _in_number_order(source: str, names: Sequence[str]) -> list[str]:
    numbered = {int(name): name for name in names if name.isdecimal() and len(name) < 10}
    if sorted(numbered) != list(range(1, len(names) + 1)):
        raise DataError(
            f"{source} names no engines, and they are not numbered 1 to {len(names)};"
            " give it the two columns engine and RUL"
        )
    return [numbered[number] for number in sorted(numbered)]


def _table(sheet: Sheet, request: Request) -> Table:
    layout = find_layout(sheet, request)
    mark = decimal_mark(sheet.first_block[position] for position in layout.readings.values())
    # With decimal commas, 1.234 is not the plain number that it seems.
    plain = set() if mark == "," else set(layout.readings.values())
    names: dict[str, int] = {}
    engines, cycles, readings, status_codes, ruls = [], [], [], [], []
    rows = 0
    for block in chain([sheet.first_block], sheet.later_blocks(plain)):
        rows += len(block[0].lines)
        check_size(sheet.name, rows * len(layout.channels.names), MAX_READINGS, "readings")
        engines.append(_engines(block[layout.engine], names))
        cycles.append(_cycles(block[layout.cycle], mark))
        readings.append(_readings(block, layout, mark))
        if layout.status:
            status_codes.append(layout.status.codes(block[layout.status.position]))
        if layout.rul is not None:
            ruls.append(numbers_or_infinity(block[layout.rul], mark))
    arrays = np.concatenate(engines), np.concatenate(cycles), np.concatenate(readings)
    table = Table(layout.channels, tuple(names), *arrays, unused=layout.unused)
    if layout.status:
        table = _with_statuses(sheet.name, table, layout.status, np.concatenate(status_codes))
    return _with_truth(table, np.concatenate(ruls)) if ruls else table


def _with_truth(table: Table, ruls: Floats) -> Table:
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


def _with_statuses(source: str, table: Table, column: StatusColumn, codes: Ints) -> Table:
    if statuses := column.statuses(source, codes, table.engines, table.cycles):
        by_name = {table.names[engine]: status for engine, status in statuses.items()}
        return replace(table, statuses=by_name, status_column=column.name)
    return table if (codes == BLANK).all() else replace(table, unused=(*table.unused, column.name))


def _engines(column: Column, names: dict[str, int]) -> Ints:
    """(rows,) indices into `names`, which gains the engines that are new."""
    cells, indices = texts(column), {}
    for cell in dict.fromkeys(cells):
        if not cell:
            raise column.error(cells.index(cell), "names no engine; give every row its engine")
        if _SUMMARY.fullmatch(cell):
            problem = "starts a summary row, not an engine's; remove the row"
            raise column.error(cells.index(cell), problem)
        indices[cell] = names.setdefault(unguarded(cell), len(names))
    return np.array([indices[cell] for cell in cells], np.int64)


def _cycles(column: Column, mark: DecimalMark) -> Ints:
    cycles = numbers(column, mark)
    valid = (cycles >= 0) & (cycles <= MAX_CYCLE) & (cycles == np.floor(cycles))
    if not valid.all():
        problem = f"is not a cycle; they are whole numbers from 0 to {MAX_CYCLE:,}"
        raise column.error(valid.argmin(), problem)
    return cycles.astype(np.int64)


def _readings(block: Block, layout: Layout, mark: DecimalMark) -> Floats:
    readings = np.full((len(block[0].lines), len(layout.channels.names)), np.nan)
    for index, channel in enumerate(layout.channels.names):
        if channel in layout.readings:
            readings[:, index] = numbers(block[layout.readings[channel]], mark)
    return readings
