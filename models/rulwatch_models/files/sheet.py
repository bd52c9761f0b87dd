"""A sheet: a table as its source holds it, before its columns have been given a meaning."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Ints
from rulwatch_models.errors import DataError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 2_000
MAX_READINGS = 250_000_000  # rows times channels: 2 GB in memory
MAX_BYTES = 2_000_000_000  # after decompression


@dataclass(frozen=True)
class Column:
    """The cells of one column in a block of rows, and where they came from."""

    source: str  # as an error names it, such as "pumps.csv, line"
    name: str
    lines: Sequence[int]  # each row's number in the source
    cells: np.ndarray  # (rows,) either numbers or `str` objects

    def take(self, rows: Ints) -> "Column":
        return replace(
            self, lines=[self.lines[row] for row in rows.tolist()], cells=self.cells[rows]
        )

    def error(self, row: int | np.integer, problem: str) -> DataError:
        cell = cell_text(self.cells[row])
        shown = repr(cell[:40]) if cell else "an empty cell"
        return DataError(
            f"{self.source} {self.lines[int(row)]}, column {self.name}: {shown} {problem}"
        )


Block = Sequence[Column]


@dataclass(frozen=True)
class Sheet:
    """Rows come in blocks, so that a large file is never in memory as text.

    The first block is a sample, from which the caller learns which columns hold plain numbers.
    Given their positions, `later_blocks` can read those much faster than it reads text.
    """

    name: str
    header: tuple[str, ...] | None
    first_block: Block
    later_blocks: Callable[[Collection[int]], Iterable[Block]] = lambda numeric: ()

    def __post_init__(self) -> None:
        if not self.first_block or not self.first_block[0].lines:
            raise DataError(f"{self.name} has no rows of numbers")


def cell_text(cell: object) -> str:
    """A cell of any type as text. A workbook has no integers, but its engine 7.0 is called 7."""
    if isinstance(cell, float):
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def check_size(name: str, size: int, limit: int, what: str) -> None:
    if size > limit:
        raise DataError(f"{name}: more than {limit:,} {what}; split it into smaller tables")
