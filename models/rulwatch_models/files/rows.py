"""From rows of text to a sheet: split them, find the header, and keep the columns aligned."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulwatch_models.arrays import Bools, Ints
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import looks_numeric
from rulwatch_models.files.sheet import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_ROWS,
    Block,
    Column,
    Sheet,
    check_size,
)

IsHeader = Callable[[Sequence[str]], bool]

SEPARATORS = ("\t", ";", ",", "|", " ")  # the space stands for any run of blanks
TOP_ROWS = 100  # the header is among these
MAX_LINE = 100_000
BLOCK_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Rows:
    """A block of rows, each with as many cells as it was written with."""

    lines: Ints  # (rows,)
    cells: pa.ListArray  # (rows,) lists of text

    @classmethod
    def of(cls, lines: Iterable[int], cells: Sequence[Sequence[str]]) -> "Rows":
        return cls(np.fromiter(lines, np.int64), pa.array(cells, pa.list_(pa.string())))

    def where(self, keep: Bools) -> "Rows":
        return self if keep.all() else Rows(self.lines[keep], self.cells.filter(keep))


def text_sheet(name: str, text: TextIO, is_header: IsHeader) -> Sheet:
    blocks = _blocks_of_lines(name, text)
    first = next(blocks, [])
    separator = _separator(first[:TOP_ROWS], is_header)
    return rows_sheet(name, "line", _split(name, chain([first], blocks), separator), is_header)


def rows_sheet(name: str, unit: str, blocks: Iterator[Rows], is_header: IsHeader) -> Sheet:
    """Drop the title and the empty rows, and turn the rest into columns."""
    blocks = filter(lambda rows: len(rows.lines), map(_without_empty_rows, blocks))
    if (first := next(blocks, None)) is None:
        raise DataError(f"{name} is empty")
    top = [[cell.strip() for cell in row] for row in first.cells[:TOP_ROWS].to_pylist()]
    header, start = _find_header(top, is_header)
    width = len(header) if header else _filled_width(top[start])
    check_size(name, width, MAX_COLUMNS, "columns")
    names = header or ("",) * width
    body: Iterable[Rows] = chain([Rows(first.lines[start:], first.cells[start:])], blocks)
    if header:
        body = (_without_repeats(header, rows) for rows in body)
    source = f"{name}, {unit}"
    return Sheet(name, header, (_columns(source, names, rows) for rows in body if len(rows.lines)))


def _blocks_of_lines(name: str, text: TextIO) -> Iterator[list[str]]:
    size = count = 0
    while block := text.read(BLOCK_CHARACTERS) + text.readline(MAX_LINE + 1):
        # Windows starts a file with a byte-order mark, and joining files leaves it mid-way.
        lines = StringIO(block.replace("\ufeff", "")).readlines()
        if len(longest := max(lines, key=len, default="")) > MAX_LINE:
            number = count + lines.index(longest) + 1
            raise DataError(f"{name}, line {number}: over {MAX_LINE:,} characters; is it a table?")
        size, count = size + len(block), count + len(lines)
        check_size(name, count, MAX_ROWS, "lines")
        check_size(name, size, MAX_BYTES, "characters")
        yield lines


def _separator(top: list[str], is_header: IsHeader) -> str:
    """The separator that reveals a header, or else the one that reveals the most numbers."""
    splits = {
        separator: [next(_reader([line], separator, strict=False), []) for line in top]
        for separator in SEPARATORS
    }
    for separator, rows in splits.items():
        if any(map(is_header, rows)):
            return separator
    return max(splits, key=lambda separator: sum(map(_numbers_in, splits[separator])))


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(name: str, blocks: Iterator[list[str]], separator: str) -> Iterator[Rows]:
    done = 0
    for block in blocks:
        if '"' in "".join(block):
            yield _split_quoted(name, block, blocks, separator, done)
        else:
            yield _split_plain(block, separator, done)
        done += len(block)


def _split_plain(block: list[str], separator: str, done: int) -> Rows:
    text = pa.array(block, pa.string())
    if separator == " ":
        cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
    else:
        cells = pc.split_pattern(pc.ascii_rtrim(text, "\n"), separator)
    return Rows(done + 1 + np.arange(len(block)), cells)


def _split_quoted(
    name: str, block: list[str], rest: Iterator[list[str]], separator: str, done: int
) -> Rows:
    """A quoted cell may hold line breaks. If one runs past its end, `block` grows from `rest`."""
    count = 0

    def counted() -> Iterator[str]:
        nonlocal count
        while count < len(block):
            count += 1
            yield block[count - 1]
            if count == len(block):
                block.extend(next(rest, []))

    reader = _reader(counted(), separator, strict=True)
    lines, cells = [], []
    while count < len(block):
        lines.append(done + count + 1)
        try:
            cells.append(next(reader))
        except csv.Error as error:
            raise DataError(f"{name}, line {lines[-1]}: a quote is misplaced ({error})") from None
    return Rows.of(lines, cells)


def _find_header(top: list[list[str]], is_header: IsHeader) -> tuple[tuple[str, ...] | None, int]:
    """The header if there is one, and the index of the first row below it and its units."""
    for index, row in enumerate(top):
        if is_header(row):
            units = index + 1 < len(top) and not _numbers_in(top[index + 1])
            return tuple(row), index + 1 + units
    start = next((i for i, row in enumerate(top) if 2 * _numbers_in(row) > _filled(row)), None)
    if start is None:
        return tuple(top[0]), 1
    if start and 2 * _filled(top[start - 1]) > _filled(top[start]):
        return tuple(top[start - 1]), start  # too wide for a title, so a header that we don't know
    if len(top[start]) > 2 and top[start] == [str(number) for number in range(len(top[start]))]:
        return None, min(start + 1, len(top) - 1)  # pandas numbers the columns that have no name
    return None, start


def _numbers_in(row: Sequence[str]) -> int:
    return sum(map(looks_numeric, row))


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _filled_width(row: Sequence[str]) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)


def _filled_rows(cells: pa.ListArray) -> Bools:
    text = pc.utf8_trim_whitespace(pc.binary_join(cells, ""))
    return np.asarray(pc.binary_length(text)) > 0


def _without_empty_rows(rows: Rows) -> Rows:
    return rows.where(_filled_rows(rows.cells))


def _without_repeats(header: Sequence[str], rows: Rows) -> Rows:
    """Files that were joined end to end have the header once for each."""
    return rows.where(np.asarray(pc.not_equal(pc.binary_join(rows.cells, "\t"), "\t".join(header))))


def _columns(source: str, names: Sequence[str], rows: Rows) -> Block:
    """Refuse a row with too few or too many cells: its values would land in the wrong columns."""
    width = _filled_width(names) or len(names)
    widths = np.asarray(pc.list_value_length(rows.cells))
    ragged = widths < width
    if (widths > len(names)).any():
        ragged |= _filled_rows(pc.list_slice(rows.cells, len(names)))
    if ragged.any():
        row = ragged.argmax()
        raise DataError(
            f"{source} {rows.lines[row]}: the table has {width} columns, but this row has"
            f" {widths[row]}; write a missing reading as NA, quote a cell that holds the"
            " separator, and remove notes"
        )
    return [
        Column(source, name or str(index + 1), rows.lines, pc.list_element(rows.cells, index))
        for index, name in enumerate(names[:width])
    ]
