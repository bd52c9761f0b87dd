"""The rows of one source as arrays. A table is made of one such part, or of several."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.columns import ENGINE, IGNORE, columns_option
from rulwatch_models.cycles.names import engine_name
from rulwatch_models.cycles.samples import MAX_POSITION, TICKS, Series
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import (
    DecimalMark,
    decimal_mark,
    distinct_texts,
    numbers,
    numbers_or_infinity,
    texts,
    without,
)
from rulwatch_models.files.layout import Layout, Tagged, find_layout
from rulwatch_models.files.matching import Matches, check_required, may_be_sensor
from rulwatch_models.files.request import Request
from rulwatch_models.files.roles import unknown_role
from rulwatch_models.files.sheet import MAX_READINGS, Block, Column, Sheet, check_size
from rulwatch_models.files.spreadsheet import unguarded
from rulwatch_models.files.tags import TagReader
from rulwatch_models.files.times import Times

MAX_CYCLE = 1_000_000_000

_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean|median|min|max):?")


@dataclass(frozen=True)
class Part:
    """Each array is (rows,), in the order of the source."""

    source: str
    layout: Layout
    matches: Matches
    names: list[str]  # of the engines
    named_by_file: bool
    engines: Ints  # indices into `names`
    numbers: Floats | None  # cycles, or a counter's values with NaN where a row has none
    times: Floats | None  # in ticks
    series: dict[str, Series]  # by channel
    status_codes: Ints | None
    ruls: Floats | None
    why_no_times: str | None  # if the source has times, and some or all are missing


def read_part(sheet: Sheet, request: Request, file_name: str | None) -> Part:
    """`file_name` is the engine's, if nothing in the sheet names one."""
    layout = find_layout(sheet, request)
    sampling = request.dialect.sampling
    readings = (
        TagReader(sheet.name, layout.readings, sheet.first_block, request)
        if isinstance(layout.readings, Tagged)
        else _ColumnReader(sheet, layout, layout.readings, request)
    )
    mark = readings.mark
    clock = _Clock(layout, request, mark)
    names: dict[str, int] = {}
    engines, counts, status_codes, ruls, rows = [], [], [], [], 0
    for block in chain([sheet.first_block], sheet.later_blocks(readings.plain)):
        if not block[0].lines:
            continue
        rows += len(block[0].lines)
        if layout.engine is not None:
            engines.append(_engines(block[layout.engine], names))
        if layout.number is not None:
            read = (
                _counter if sampling else numbers_or_infinity if layout.number_is_time else _cycles
            )
            counts.append(read(block[layout.number], mark))
        clock.read(block)
        readings.read(block)
        if layout.status:
            status_codes.append(layout.status.codes(block[layout.status.position]))
        if layout.rul is not None:
            ruls.append(numbers_or_infinity(block[layout.rul], mark))

    named = (list(names), np.concatenate(engines)) if engines else None
    counter = np.concatenate(counts) if counts else None
    status, codes = layout.status, np.concatenate(status_codes) if status_codes else None
    if isinstance(readings, TagReader):
        tag = sampling.source if sampling and not sampling.by_clock and not counts else None
        found = readings.finish(find_engines=not named, counter=tag)
        matches, series, named = found.matches, found.series, named or found.engines
        counter = found.counter if tag else counter
        status, codes = (status, codes) if status else (found.status, found.status_codes)
    else:
        matches, series = readings.matches, readings.finish()
    if not named and not file_name:
        raise unknown_role(sheet.name, ENGINE, layout.header, ", or add a column called engine")
    engine_names, indices = named or ([file_name or ""], np.zeros(rows, np.int64))
    times = clock.ticks()
    part = Part(
        sheet.name,
        replace(layout, status=status),
        matches,
        [engine_name(name) for name in engine_names],
        named_by_file=not named,
        engines=indices,
        numbers=counter,
        times=times,
        series=series,
        status_codes=codes,
        ruls=np.concatenate(ruls) if ruls else None,
        why_no_times=clock.fault or clock.times.first_lack,
    )
    if part.named_by_file:
        _check_one_engine(part, sheet.first_block, request)
    return part


class _ColumnReader:
    """The readings of a wide table, which has a column for each channel."""

    def __init__(self, sheet: Sheet, layout: Layout, matches: Matches, request: Request) -> None:
        check_required(sheet.name, matches, request)
        self.matches, self._source, self._missing = matches, sheet.name, request.dialect.missing
        positions = {*matches.positions.values(), layout.number}
        self.mark = decimal_mark(sheet.first_block[i] for i in positions if i is not None)
        # With decimal commas, 1.234 is not the plain number that it seems.
        self.plain = set() if self.mark == "," else {*matches.positions.values()}
        self._blocks: dict[str, list[Floats]] = {name: [] for name in matches.positions}
        self._rows = 0

    def read(self, block: Block) -> None:
        self._rows += len(block[0].lines)
        size = self._rows * len(self.matches.channels.names)
        check_size(self._source, size, MAX_READINGS, "readings")
        for name, position in self.matches.positions.items():
            column = without(block[position], self._missing)
            read = numbers if name in self.matches.needed else numbers_or_infinity
            values = read(column, self.mark)
            self._blocks[name].append(np.where(np.isinf(values), np.nan, values))

    def finish(self) -> dict[str, Series]:
        rows = np.arange(self._rows)
        return {n: Series(rows, np.concatenate(self._blocks.pop(n))) for n in list(self._blocks)}


class _Clock:
    """The rows' times. Beside a cycle or a counter they are optional, and dropped if unclear."""

    def __init__(self, layout: Layout, request: Request, mark: DecimalMark) -> None:
        self._positions, self._needed = layout.time, layout.number is None
        order, may_lack = request.dialect.date_order, not request.dialect.sampling
        self.times = Times(order, mark, cuts_cycles=self._needed, may_lack=may_lack)
        self.fault: str | None = None  # why they were dropped

    def read(self, block: Block) -> None:
        if self._positions and not self.fault:
            with self._noting_a_fault():
                self.times.read(_joined([block[position] for position in self._positions]))

    def ticks(self) -> Floats | None:
        if self._positions and not self.fault:
            with self._noting_a_fault():
                return self.times.ticks()
        return None

    @contextmanager
    def _noting_a_fault(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._needed:
                raise
            self.fault = str(error)


def _joined(columns: list[Column]) -> Column:
    """A date and a time of day as one column."""
    if len(columns) == 1:
        return columns[0]
    cells = [
        f"{date.removesuffix(' 00:00:00')} {time}"
        for date, time in zip(*map(texts, columns), strict=True)
    ]
    return replace(columns[0], cells=np.array(cells, object))


def _engines(column: Column, names: dict[str, int]) -> Ints:
    """(rows,) indices into `names`, which gains the engines that are new."""
    codes, cells = distinct_texts(column)
    indices = []
    for code, cell in enumerate(map(engine_name, cells)):
        if not cell:
            raise column.error(
                (codes == code).argmax(), "names no engine; give every row its engine"
            )
        if _SUMMARY.fullmatch(cell):
            problem = "starts a summary row, not an engine's; remove the row"
            raise column.error((codes == code).argmax(), problem)
        indices.append(names.setdefault(unguarded(cell), len(names)))
    return np.array(indices, np.int64)[codes]


def _cycles(column: Column, mark: DecimalMark) -> Floats:
    cycles = numbers_or_infinity(column, mark)
    valid = (cycles >= 0) & (cycles <= MAX_CYCLE) & (cycles == np.floor(cycles))
    if not valid.all():
        problem = f"is not a cycle; they are whole numbers from 0 to {MAX_CYCLE:,}"
        raise column.error(valid.argmin(), problem)
    return cycles


def _counter(column: Column, mark: DecimalMark) -> Floats:
    values = numbers_or_infinity(column, mark)
    if (wrong := (values < 0) | (values > MAX_POSITION)).any():
        problem = (
            f"is not a counter's value, from 0 to {MAX_POSITION:,}; if it is a date, give"
            " --cycle-step as a length such as 1d"
        )
        raise column.error(wrong.argmax(), problem)
    return values


def _check_one_engine(part: Part, sample: Block, request: Request) -> None:
    """Several engines under a heading that is not known must not be taken for one."""
    # An engine's name usually stands before its cycle or time.
    sampling = request.dialect.sampling
    time, times = (part.layout.time, part.times) if sampling else ((), None)
    before = min(i for i in (part.layout.number, *time) if i is not None)
    for name, column in zip(part.layout.header[:before], sample, strict=False):
        if name in part.matches.unused and may_be_sensor(name) and len({*texts(column)}) > 1:
            otherwise = (
                f", or if its rows are all of one engine, add {columns_option(name, IGNORE)}"
            )
            raise unknown_role(part.source, ENGINE, part.layout.header, otherwise)
    keys = [key for key in (part.numbers, times) if key is not None]
    if sampling and part.times is None:
        # Many samples may share a counter's value, but with one engine it runs one way.
        rows = max((series.samples for series in part.series.values()), key=len)
        moves = np.diff(keys[0][rows][~np.isnan(keys[0][rows])]) * TICKS / sampling.step
        several = min(moves[moves > 0].sum(), -moves[moves < 0].sum()) > 1
    else:
        rivals = readings = 0
        for series in part.series.values():
            frame = pd.DataFrame(
                dict(enumerate([*(key[series.samples] for key in keys), series.values]))
            )
            frame = frame[~np.isnan(series.values)].drop_duplicates()
            rivals += int(frame.duplicated(list(range(len(keys)))).sum())
            readings += len(frame)
        # A few moments may come twice, as when summer time ends.
        several = rivals > readings / 10
    if several:
        otherwise = ", or if its rows are all of one engine, add a column called engine"
        raise unknown_role(part.source, ENGINE, part.layout.header, otherwise)
