"""Opening a spreadsheet's workbook as a sheet."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from python_calamine import CalamineWorkbook

from rulwatch_models.errors import DataError
from rulwatch_models.files.rows import TOP_ROWS, IsHeader, Rows, rows_sheet
from rulwatch_models.files.sheet import Sheet, check_size

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# A workbook is loaded whole, and every cell up to the last one in use takes memory.
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 30_000_000

_BLOCK_ROWS = 10_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')

Cells = Sequence[Sequence[object]]


def workbook_sheet(path: Path, is_header: IsHeader) -> Sheet:
    """The one sheet that holds a table; the others may hold notes."""
    if zipfile.is_zipfile(path):
        _check_unpacked_size(path)
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        loaded = (
            workbook.get_sheet_by_name(title, load_merged_cells=False)
            for title in workbook.sheet_names
        )
        sheets = {one.name: one.to_python(skip_empty_area=False) for one in loaded if one.height}
    headed = [title for title in sheets if any(map(is_header, _texts(sheets[title][:TOP_ROWS])))]
    titles = headed or list(sheets)
    if len(titles) > 1:
        raise DataError(f"{path} has the sheets {', '.join(titles)}; save the one to read alone")
    return rows_sheet(str(path), "row", _blocks(sheets[titles[0]] if titles else []), is_header)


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


def _blocks(cells: Cells) -> Iterator[Rows]:
    for start in range(0, len(cells), _BLOCK_ROWS):
        block = _texts(cells[start : start + _BLOCK_ROWS])
        yield Rows.of(range(start + 1, start + 1 + len(block)), block)


def _texts(cells: Cells) -> list[list[str]]:
    return [list(map(_text, row)) for row in cells]


def _text(cell: object) -> str:
    # A workbook has no integers, and engine 7 is not called 7.0.
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
