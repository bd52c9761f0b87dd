"""Opening each kind of source as a sheet. The kind of a file is told by its suffix."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError

from rulwatch_models.errors import DataError
from rulwatch_models.files import workbooks
from rulwatch_models.files.rows import IsHeader, text_sheet
from rulwatch_models.files.sheet import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, Column, Sheet, check_size

if TYPE_CHECKING:
    import pandas as pd

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, CalamineError)


@contextmanager
def open_sheet(path: Path, encoding: str, is_header: IsHeader) -> Iterator[Sheet]:
    """The blocks are read while the caller iterates, so a late fault is explained here too."""
    name = "standard input" if str(path) == "-" else str(path)
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            if suffix in workbooks.SUFFIXES:
                yield workbooks.workbook_sheet(path, is_header)
            elif suffix in (".parquet", ".pq"):
                yield _parquet_sheet(name, stack.enter_context(path.open("rb")))
            else:
                text = _decode(stack.enter_context(_open_bytes(path)), encoding)
                yield text_sheet(name, text, is_header)
    except UnicodeError:
        raise DataError(
            f"{name} is not {encoding} text; name its encoding with --encoding (such as cp1252 or"
            " utf-16), or give it the suffix of its format"
        ) from None
    except (OSError, pa.ArrowException, *_DAMAGE) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not {suffix} ({error})"
        raise DataError(f"cannot read {name}: {cause}") from None


def frame_sheet(frame: "pd.DataFrame") -> Sheet:
    """Rows are counted from 0, as `iloc` counts them."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    lines = np.arange(len(frame))
    block = [
        Column("the DataFrame, row", str(name), lines, _plain(_series_cells(series)))
        for name, series in frame.items()
    ]
    return Sheet("the DataFrame", _header([column.name for column in block]), [block])


def _series_cells(series: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # such as a mix of numbers and text
        return pa.array(series.astype("string"), from_pandas=True)


def _plain(cells: pa.Array) -> pa.Array:
    """One piece, with one type for every kind of text."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)
    return cells.cast(pa.string()) if is_text else cells


def _header(names: list[str]) -> tuple[str, ...] | None:
    return None if names == [str(number) for number in range(len(names))] else tuple(names)


def _open_bytes(path: Path) -> IO[bytes] | io.BufferedIOBase:
    match path.suffix.lower():
        case ".gz":
            return gzip.open(path)
        case ".bz2":
            return bz2.open(path)
        case ".xz":
            return lzma.open(path)
        case ".zip":
            return _only_member(path)
    return open(sys.stdin.fileno(), "rb", closefd=False) if str(path) == "-" else path.open("rb")


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(members) != 1:
            raise DataError(f"{path} holds {len(members)} files; unpack it and name one")
        check_size(str(path), members[0].file_size, MAX_BYTES, "bytes unpacked")
        try:
            return archive.open(members[0])
        except RuntimeError as error:  # a password, or an unusual method
            raise DataError(f"cannot read {path}: {error}; unpack it first") from None


def _decode(stream: Any, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise DataError(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None


def _parquet_sheet(name: str, stream: IO[bytes]) -> Sheet:
    import pyarrow.parquet  # slow to import, and seldom needed

    file = pyarrow.parquet.ParquetFile(stream)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_size(name, sum(group.total_byte_size for group in groups), MAX_BYTES, "bytes unpacked")
    check_size(name, file.metadata.num_rows, MAX_ROWS, "rows")
    check_size(name, file.metadata.num_columns, MAX_COLUMNS, "columns")
    names = file.schema_arrow.names

    def blocks() -> Iterator[list[Column]]:
        done = 0
        for batch in file.iter_batches(batch_size=16_384):
            lines = done + 1 + np.arange(len(batch))
            done += len(batch)
            yield [
                Column(f"{name}, row", title, lines, _plain(cells))
                for title, cells in zip(names, batch.columns, strict=True)
            ]

    return Sheet(name, _header(names), blocks())
