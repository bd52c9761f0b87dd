"""From the rows of a text file or a workbook to columns: find the header, and keep them aligned."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from rulwatch_models.cycles.words import MISSING
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import looks_numeric
from rulwatch_models.files.sheet import MAX_COLUMNS, Block, Column, check_size

Rows = dict[int, list[str]]  # each row's cells, by its number in the source
HeaderScore = Callable[[Sequence[str]], int]  # from 0, for a row with no name that is known

CERTAIN = 1_000_000  # the score of a row that can only be the header

TOP_ROWS = 100  # the header is among these

_DATE = re.compile(r"\d+[-/.:]\w+[-/.:]\d")


@dataclass(frozen=True)
class Grid:
    """The columns that every row must fit."""

    source: str  # as an error names it, such as "pumps.csv, line"
    header: tuple[str, ...] | None
    width: int

    def align(self, rows: Rows) -> Block:
        """Refuse a row with too few or too many cells: its values would land in wrong columns."""
        # Files that were joined end to end have the header once for each.
        header = list(self.header or ())
        rows = {
            line: row for line, row in rows.items() if row != header and any(map(str.strip, row))
        }
        for line, row in rows.items():
            if len(row) < self.width or "".join(row[len(header) or self.width :]).strip():
                raise DataError(
                    f"{self.source} {line}: the table has {self.width} columns, but this row has"
                    f" {len(row)}; write a missing reading as NA, quote a cell that holds the"
                    " separator, and remove notes"
                )
        cells = np.array([row[: self.width] for row in rows.values()], object)
        return self.block(list(rows), list(cells.reshape(-1, self.width).T))

    def block(self, lines: Sequence[int], columns: Sequence[np.ndarray]) -> Block:
        names = self.header or ("",) * self.width
        return [
            Column(self.source, names[index] or str(index + 1), lines, columns[index])
            for index in range(self.width)
        ]


def find_grid(name: str, unit: str, rows: Rows, score: HeaderScore) -> tuple[Grid, Block]:
    """The grid that a source's first `rows` show, and those of them that are below its header."""
    lines = list(islice((line for line, row in rows.items() if "".join(row).strip()), TOP_ROWS))
    if not lines:
        raise DataError(f"{name} is empty")
    top = [[cell.strip() for cell in rows[line]] for line in lines]
    header, skipped = _split_top(top, score)
    width = max(index + 1 for index, cell in enumerate(header or top[skipped]) if cell)
    check_size(name, width, MAX_COLUMNS, "columns")
    grid = Grid(f"{name}, {unit}", header, width)
    last_skipped = lines[skipped - 1] if skipped else 0
    return grid, grid.align({line: row for line, row in rows.items() if line > last_skipped})


def count_numbers(row: Sequence[str]) -> int:
    return sum(looks_numeric(cell.strip()) for cell in row)


def find_header(top: Iterable[Sequence[str]], score: HeaderScore) -> tuple[int, int]:
    """The best score among a source's first rows, and the index of the first row that has it."""
    rows, best, found = list(top), 0, 0
    widths = Counter(map(len, rows))
    for index, row in enumerate(rows):
        if (points := score([cell.strip() for cell in row])) == CERTAIN:
            return points, index
        # A title may have a header's word in it, but few rows are as wide as a title.
        if (
            points > max(best, 1)
            and 2 * max(widths[len(row)], widths[len(row) + 1]) > len(rows) - index
        ):
            best, found = points, index
    return best, found


def _is_units(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether the row under the header holds units, and not data whose numbers are missing."""
    if count_numbers(row) or any(map(_DATE.match, row)):
        return False
    words = [index for index, cell in enumerate(row) if cell.lower() not in MISSING]
    return not words or not below or any(count_numbers(below[i : i + 1]) for i in words)


def _split_top(top: list[list[str]], score: HeaderScore) -> tuple[tuple[str, ...] | None, int]:
    """The header if there is one, and how many rows of title, header and units are to skip."""
    points, index = find_header(top, score)
    if points:
        second, third = [*top[index + 1 : index + 3], (), ()][:2]
        return tuple(top[index]), index + 1 + (bool(second) and _is_units(second, third))
    # No names are known, so the table starts at the first row that is mostly numbers.
    filled = [sum(map(bool, row)) for row in top]
    start = next((i for i, row in enumerate(top) if 2 * count_numbers(row) > filled[i]), None)
    if start is None:
        start = next(i for i, count in enumerate(filled) if 2 * count > max(filled))
        return tuple(top[start]), start + 1
    if start and 2 * filled[start - 1] > filled[start]:
        return tuple(top[start - 1]), start  # the row above is too wide to be a title
    if len(top[start]) > 2 and top[start] == [str(number) for number in range(len(top[start]))]:
        return None, min(start + 1, len(top) - 1)  # pandas heads unnamed columns 0, 1, 2
    return None, start
