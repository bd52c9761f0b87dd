"""A table as its source holds it: a header, and cells that have not been given a meaning yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from rulwatch_models.arrays import Ints
from rulwatch_models.errors import DataError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 2_000
MAX_READINGS = 250_000_000  # rows times channels: 2 GB in memory
MAX_BYTES = 2_000_000_000  # after decompression


@dataclass(frozen=True)
class Column:
    """The cells of one column in a block of rows, and where they came from."""

    source: str
    name: str
    lines: Ints  # (rows,)
    cells: pa.Array  # (rows,)

    def error(self, row: int, problem: str) -> DataError:
        cell = self.cells[int(row)].as_py()
        shown = repr(str(cell)[:40]) if cell not in (None, "") else "an empty cell"
        return DataError(f"{self.source} {self.lines[row]}, column {self.name}: {shown} {problem}")


Block = Sequence[Column]


@dataclass(frozen=True)
class Sheet:
    """Rows come in blocks, so that a large file is never in memory as text."""

    name: str
    header: tuple[str, ...] | None
    blocks: Iterable[Block]


def check_size(name: str, size: int, limit: int, what: str) -> None:
    if size > limit:
        raise DataError(f"{name}: more than {limit:,} {what}; split it into smaller tables")
