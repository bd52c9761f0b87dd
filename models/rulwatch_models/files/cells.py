"""From cells to numbers and text. A cell that could be read two ways is refused."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from shlex import quote
from typing import Literal

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.words import MISSING
from rulwatch_models.errors import DataError
from rulwatch_models.files.sheet import Column, cell_text

DecimalMark = Literal[".", ","] | None  # None when no cell of the table settles it

_MARKS: tuple[DecimalMark, ...] = (".", ",")
SAMPLE = 1_000  # cells of a column that tell what kind it is
_SPACERS = " '\u2019\u00a0\u202f"  # they group thousands whatever the decimal mark is
_GROUPING = {".": "," + _SPACERS, ",": "." + _SPACERS, None: _SPACERS}
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark or '.'}]\d*)?"
        rf"|[{mark or '.'}]\d+)([eE][-+\u2212]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PYTHON = {
    mark: str.maketrans(",\u2212", ".-", grouping) for mark, grouping in _GROUPING.items()
}
_NOT_A_NUMBER = {
    ".": "is not a number in a table with decimal points; correct it, or write NA",
    ",": "is not a number in a table with decimal commas; correct it, or write NA",
    None: "is not a plain number; write it like 1234.5, or as NA",
}


def texts(column: Column) -> list[str]:
    """Each cell as it was written, without the blanks around it."""
    cells = column.cells.tolist()
    return list(map(str.strip if column.cells.dtype == object else cell_text, cells))


def distinct_texts(column: Column) -> tuple[Ints, list[str]]:
    """The `texts` of the cells that differ, and (rows,) the index of each row's among them.

    `7` and ` 7` differ as cells, so a text may come twice.
    """
    codes, cells = pd.factorize(column.cells, use_na_sentinel=False)
    return codes, texts(replace(column, cells=cells))


def examples(column: Column, most: int = SAMPLE) -> list[str]:
    """The first cells that are not missing."""
    cells = (cell_text(cell).strip() for cell in column.cells)
    return list(islice((cell for cell in cells if cell.lower() not in MISSING), most))


def looks_numeric(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def holds_numbers(column: Column) -> bool:
    """Whether this is a column of numbers, though some of its cells may be faulty or missing."""
    # Accounting writes (1.5) or 1.5- for -1.5. Such a column is to be refused, not passed over.
    cells = [cell.strip("()-") for cell in examples(column)]
    return column.cells.dtype != object or 2 * sum(map(looks_numeric, cells)) >= len(cells)


def decimal_mark(columns: Iterable[Column]) -> DecimalMark:
    """The mark that most cells prove. `518,67` proves one; `2,388` could be read with either."""
    written = (column.cells[:SAMPLE] for column in columns if column.cells.dtype == object)
    cells = Counter(map(str.strip, chain.from_iterable(written)))
    points, commas = (
        sum(count for cell, count in cells.items() if _NUMBER[mark].fullmatch(cell))
        for mark in _MARKS
    )
    return None if points == commas else "." if points > commas else ","


def without(column: Column, missing: Sequence[str]) -> Column:
    """The column with the user's own words and numbers for a missing reading made empty."""
    if not missing:
        return column
    words = {word.casefold() for word in missing}
    values = [value for word in missing if np.isfinite(value := _number(word, "."))]
    if column.cells.dtype != object:
        return replace(column, cells=np.where(np.isin(column.cells, values), np.nan, column.cells))
    empty = {
        cell
        for cell in set(column.cells)
        if cell.strip().casefold() in words
        or (values and any(_number(cell.strip(), mark) in values for mark in _MARKS))
    }
    return replace(column, cells=np.array(["" if c in empty else c for c in column.cells], object))


def numbers(column: Column, mark: DecimalMark) -> Floats:
    """(rows,) float64, NaN where the cell is missing. Any other cell must be a finite number."""
    values = numbers_or_infinity(column, mark)
    for row in np.flatnonzero(np.isinf(values)):
        raise fault(column, row, mark)
    return values


def fault(column: Column, row: int | np.integer, mark: DecimalMark) -> DataError:
    """Why a cell is not a reading."""
    cell = cell_text(column.cells[row]).strip()
    infinite = re.fullmatch(r"(?i)[-+]?(inf|infinity|[\d.]+e\+?\d+)", cell)
    problem = "is infinite; correct it, or write NA" if infinite else _NOT_A_NUMBER[mark]
    if cell.isprintable() and len(cell) <= 40 and not looks_numeric(cell):
        problem += f", or if it means a missing reading, add --missing={quote(cell)}"
    return column.error(row, problem)


def numbers_or_infinity(column: Column, mark: DecimalMark) -> Floats:
    """Like `numbers`, but a faulty cell gives infinity instead of an error."""
    cells = column.cells
    # Nearly every column is plain enough for Python to read, but Python would take 1_2 for 12.
    if cells.dtype != object or (mark != "," and "_" not in "".join(cells.tolist())):
        with suppress(ValueError):
            return cells.astype(np.float64)
    values = {cell: _number(cell.strip(), mark) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], np.float64)


def _number(cell: str, mark: DecimalMark) -> float:
    if _NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    return np.nan if cell.lower() in MISSING else np.inf
