"""Opening delimited text as a sheet. `csv` splits any text, and NumPy plain numbers faster."""

import csv
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, TextIO

import numpy as np

from rulwatch_models.errors import DataError
from rulwatch_models.files.rows import (
    CERTAIN,
    TOP_ROWS,
    Grid,
    HeaderScore,
    Rows,
    count_numbers,
    find_grid,
    find_header,
)
from rulwatch_models.files.sheet import MAX_BYTES, MAX_ROWS, Block, Sheet, check_size

if TYPE_CHECKING:
    from _csv import Reader

BLANKS = " "  # as a separator, it stands for any run of spaces and tabs
SEPARATORS = ("\t", ";", ",", "|", BLANKS)
MAX_LINE = 100_000
BLOCK_CHARACTERS = 2_000_000

Lines = dict[int, str]  # by their numbers


def text_sheet(name: str, text: TextIO, score: HeaderScore) -> Sheet:
    unread = _numbered_lines(name, text)
    first = _take_block(unread)
    separator = _find_separator(list(first.values())[:TOP_ROWS], score)
    grid, first_block = find_grid(name, "line", _split(name, first, unread, separator), score)

    def later_blocks(numeric: Collection[int]) -> Iterator[Block]:
        while lines := _take_block(unread):
            plain = _split_if_plain(lines, separator, grid, numeric)
            yield plain or grid.align(_split(name, lines, unread, separator))

    return Sheet(name, grid.header, first_block, later_blocks)


def _numbered_lines(name: str, text: TextIO) -> Iterator[tuple[int, str]]:
    size = 0
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), start=1):
        if len(line) > MAX_LINE:
            raise DataError(f"{name}, line {number}: over {MAX_LINE:,} characters; is it a table?")
        size += len(line)
        check_size(name, number, MAX_ROWS, "lines")
        check_size(name, size, MAX_BYTES, "characters")
        # Windows starts a file with a byte-order mark, and joining files leaves it mid-way.
        yield number, line.replace("\ufeff", "")


def _take_block(unread: Iterator[tuple[int, str]]) -> Lines:
    lines, size = {}, 0
    for number, line in unread:
        lines[number] = line
        if (size := size + len(line)) >= BLOCK_CHARACTERS:
            break
    return lines


def _find_separator(top: list[str], score: HeaderScore) -> str:
    """The separator that reveals the best header, or else the most numbers."""
    merits = {}
    for separator in SEPARATORS:
        rows = [next(_reader([line], separator, strict=False)) for line in top if line.strip()]
        if (points := find_header(rows, score)[0]) == CERTAIN:
            return separator
        # Blanks also split `Time stamp;Flow rate`, into more words than it has columns.
        merits[separator] = (
            (min(points, 1) if separator == BLANKS else points),
            sum(map(count_numbers, rows)),
        )
    return max(merits, key=lambda separator: merits[separator])


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> "Reader":
    if separator == BLANKS:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(name: str, lines: Lines, unread: Iterator[tuple[int, str]], separator: str) -> Rows:
    """A quoted cell may hold line breaks, so the last row may run on into the `unread` lines."""
    reader = _reader(chain(lines.values(), (line for _, line in unread)), separator, strict=True)
    numbers, rows = list(lines), {}
    while reader.line_num < len(lines):
        number = numbers[reader.line_num]
        try:
            rows[number] = next(reader)
        except csv.Error as error:
            raise DataError(f"{name}, line {number}: a quote is misplaced ({error})") from None
    return rows


def _split_if_plain(
    lines: Lines, separator: str, grid: Grid, numeric: Collection[int]
) -> Block | None:
    """The block, if each line is one whole row with a plain number in each `numeric` column."""
    if not numeric or any('"' in line or not line.strip() for line in lines.values()):
        return None
    fields = [(str(i), float if i in numeric else object) for i in range(grid.width)]
    delimiter = None if separator == BLANKS else separator
    try:
        rows = np.loadtxt(lines.values(), fields, comments=None, delimiter=delimiter, ndmin=1)
    except ValueError:
        return None
    return grid.block(list(lines), [rows[field] for field, _ in fields])
