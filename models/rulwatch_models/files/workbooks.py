"""Opening a spreadsheet's workbook as a sheet."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from python_calamine import CalamineWorkbook

from rulwatch_models.errors import DataError
from rulwatch_models.files.rows import CERTAIN, TOP_ROWS, HeaderScore, Rows, find_grid, find_header
from rulwatch_models.files.sheet import Sheet, cell_text, check_size

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# A workbook is loaded whole, and every cell up to the last one in use takes memory.
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 30_000_000

_BLOCK_ROWS = 10_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def workbook_sheet(path: Path, score: HeaderScore) -> Sheet:
    """The one sheet that holds a table; the others may hold notes."""
    if zipfile.is_zipfile(path):
        _check_unpacked_size(path)
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        loaded = (
            workbook.get_sheet_by_name(title, load_merged_cells=False)
            for title in workbook.sheet_names
        )
        sheets = {one.name: one.to_python(skip_empty_area=False) for one in loaded if one.height}
    tops = {title: _rows(cells, 0, TOP_ROWS).values() for title, cells in sheets.items()}
    points = {title: find_header(top, score)[0] for title, top in tops.items()}
    titles = (
        [t for t in sheets if points[t] == CERTAIN]
        or [t for t in sheets if points[t]]
        or list(sheets)
    )
    if len(titles) > 1:
        raise DataError(f"{path} has the sheets {', '.join(titles)}; save the one to read alone")
    cells = sheets[titles[0]] if titles else []
    grid, first = find_grid(str(path), "row", _rows(cells, 0, _BLOCK_ROWS), score)
    starts = range(_BLOCK_ROWS, len(cells), _BLOCK_ROWS)
    later = (grid.align(_rows(cells, start, _BLOCK_ROWS)) for start in starts)
    return Sheet(str(path), grid.header, first, lambda numeric: later)


def _rows(cells: Sequence[Sequence[object]], start: int, count: int) -> Rows:
    rows = enumerate(cells[start : start + count], start + 1)
    return {number: list(map(cell_text, row)) for number, row in rows}


def _check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size(str(path), size, MAX_UNPACKED_BYTES, "bytes unpacked")
        for name in archive.namelist():
            with archive.open(name) as member:
                last = _LAST_CELL.search(member.read(4096))
            if last and _column_number(last[1]) * int(last[2]) > MAX_CELLS:
                raise DataError(
                    f"{path} reaches to cell {(last[1] + last[2]).decode()}, over {MAX_CELLS:,}"
                    " cells; delete stray cells, or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
