"""From cells to numbers and names. A cell that could be read two ways is refused."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.files.sheet import Column
from rulwatch_models.files.spreadsheet import as_text

# None when no cell of the table settles it.
DecimalMark = Literal[".", ","] | None

MISSING = (
    *("", "-", "--", "?", "na", "n/a", "<na>", "nan", "null", "none"),
    *("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"),  # a formula that failed
)

_SPACERS = " '\u2019\u00a0\u202f"  # they group thousands whatever the decimal mark is


def _number(mark: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


_PATTERNS: dict[DecimalMark, str] = {
    ".": _number(".", "," + _SPACERS),
    ",": _number(",", "." + _SPACERS),
    None: _number(".", _SPACERS),
}
_ANY_NUMBER = re.compile(f"{_PATTERNS['.']}|{_PATTERNS[',']}")
_NOT_A_NUMBER: dict[DecimalMark, str] = {
    ".": "is not a number in a table with decimal points; correct it, or write NA",
    ",": "is not a number in a table with decimal commas; correct it, or write NA",
    None: "is not a plain number; write it like 1234.5, or as NA",
}
_SAMPLE = 1_000


def looks_numeric(cell: str) -> bool:
    return bool(_ANY_NUMBER.match(cell.strip()))


def decimal_mark(columns: Iterable[Column]) -> DecimalMark:
    """The mark that most cells prove. `518,67` proves one; `2,388` could be read with either."""
    votes = 0
    for column in columns:
        if _is_text(column.cells):
            sample = _clean(column.cells[:_SAMPLE])
            votes += _matches(sample, ".").sum() - _matches(sample, ",").sum()
    return None if votes == 0 else "." if votes > 0 else ","


def numbers(column: Column, mark: DecimalMark) -> Floats:
    """(rows,) float64, NaN where the cell is missing."""
    values = _parse(column, mark) if _is_text(column.cells) else _cast(column)
    if np.isinf(values).any():
        raise column.error(int(np.isinf(values).argmax()), "is infinite; correct it, or write NA")
    return values


def texts(column: Column) -> pa.Array:
    """(rows,) text as it was written, and empty where the cell is missing."""
    try:
        return pc.utf8_trim_whitespace(column.cells.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise column.error(0, "is not text") from None


def unguarded(cell: str) -> str:
    """Without the apostrophe that our own CSV puts before a name that begins like a formula."""
    bare = cell.removeprefix("'")
    return bare if as_text(bare) == cell else cell


def filled(column: Column) -> Bools:
    """(rows,) which cells hold anything."""
    if _is_text(column.cells):
        return np.asarray(_clean(column.cells).is_valid())
    return ~np.asarray(column.cells.is_null(nan_is_null=True))


def holds_numbers(column: Column) -> bool:
    """Whether this is a column of numbers, though some of its cells may be faulty or missing."""
    if not _is_text(column.cells):
        return _is_numeric(column.cells)
    cells = _clean(column.cells).drop_null()
    return bool(2 * (_matches(cells, ".") | _matches(cells, ",")).sum() >= len(cells))


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def _is_numeric(cells: pa.Array) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(cells.type) for is_kind in (*kinds, pa.types.is_null))


def _cast(column: Column) -> Floats:
    if not _is_numeric(column.cells):
        raise column.error(0, "is not a number")
    return _floats(column.cells)


def _floats(cells: pa.Array) -> Floats:
    return np.asarray(cells.cast(pa.float64(), safe=False))


def _parse(column: Column, mark: DecimalMark) -> Floats:
    if mark != ",":
        try:
            return _floats(column.cells)  # nearly every file, at a tenth of the cost
        except pa.ArrowInvalid:
            pass
    cells = _clean(column.cells)
    faulty = np.asarray(cells.is_valid()) & ~_matches(cells, mark)
    if faulty.any():
        raise column.error(int(faulty.argmax()), _NOT_A_NUMBER[mark])
    cells = pc.replace_substring_regex(cells, f"[{'.' if mark == ',' else ','}{_SPACERS}]", "")
    return _floats(pc.replace_substring(cells, ",", "."))


def _clean(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\u2212", "-")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)


def _matches(cells: pa.Array, mark: DecimalMark) -> Bools:
    return np.asarray(pc.match_substring_regex(cells, _PATTERNS[mark]).fill_null(False))
