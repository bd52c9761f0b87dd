"""Opening each kind of source as a sheet. The kind of a file is told by its suffix."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from rulwatch_models.errors import DataError
from rulwatch_models.extras import require
from rulwatch_models.files import sheet, workbooks
from rulwatch_models.files.rows import HeaderScore
from rulwatch_models.files.sheet import MAX_BYTES, Block, Column, Sheet, cell_text, check_size
from rulwatch_models.files.text import text_sheet

_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".gz",
    ".bz2",
    ".xz",
    ".zip",
    ".parquet",
    ".pq",
    *workbooks.SUFFIXES,
)

# zipfile raises RuntimeError for a password, and for a version or method that it does not know.
_DAMAGE = (EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, CalamineError)


@contextmanager
def open_sheet(path: Path, encoding: str, score: HeaderScore) -> Iterator[Sheet]:
    """The blocks are read while the caller iterates, so a late fault is explained here too."""
    name = "standard input" if str(path) == "-" else str(path)
    suffix = path.suffix.lower()
    try:
        if suffix in workbooks.SUFFIXES:
            yield workbooks.workbook_sheet(path, score)
        elif suffix in (".parquet", ".pq"):
            yield _parquet_sheet(path)
        else:
            with _open_bytes(path) as stream:
                yield text_sheet(name, _decode(stream, encoding), score)
    except UnicodeError:
        raise DataError(
            f"{name} is not {encoding} text; name its encoding with --encoding (such as cp1252 or"
            " utf-16), or give it the suffix of its format"
        ) from None
    except (OSError, *_DAMAGE) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not {suffix} ({error})"
        raise DataError(" ".join(f"cannot read {name}: {cause}".splitlines())) from None


def table_files(path: Path) -> list[Path]:
    """The tables in a folder, or else the path itself."""
    if not path.is_dir():
        return [path]
    # macOS and Excel leave files of their own, which begin with a dot and with ~$.
    files = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in _SUFFIXES
        and not file.name.lower().startswith((".", "~$", "readme"))
    ]
    if not files:
        raise DataError(
            f"{path} holds no table with a suffix such as .csv; name the files themselves"
        )
    return files


def bare_name(path: Path) -> str:
    """`P7.2` for `logs/P7.2.csv.gz`."""
    while path.suffix.lower() in _SUFFIXES:
        path = path.with_suffix("")
    return path.name


def frame_sheet(frame: pd.DataFrame) -> Sheet:
    """Rows are counted from 0, as `iloc` counts them."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    block = _frame_block("the DataFrame", frame.infer_objects(), first_row=0)
    return Sheet("the DataFrame", _header(block), block)


def _frame_block(name: str, frame: pd.DataFrame, first_row: int) -> Block:
    rows = range(first_row, first_row + len(frame))
    return [Column(f"{name}, row", str(key), rows, _cells(series)) for key, series in frame.items()]


def _cells(series: "pd.Series[Any]") -> np.ndarray:
    if series.dtype.kind in "biuf":  # booleans, integers and floats
        return series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy()
    if series.dtype.kind == "M":  # many rows share a time, and each is slow to write out
        codes, times = series.factorize()
        return np.array([*map(str, times), ""], object).take(codes)  # -1 is a missing time
    cells = series.astype(object).to_numpy(na_value="")
    is_text = pd.api.types.infer_dtype(cells) == "string"
    return cells if is_text else np.array([cell_text(cell) for cell in cells], object)


def _header(block: Block) -> tuple[str, ...] | None:
    """pandas heads unnamed columns 0, 1, 2, and that is no header."""
    names = tuple(column.name for column in block)
    return None if names == tuple(map(str, range(len(names)))) else names


def _open_bytes(path: Path) -> Any:
    if str(path) == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if path.suffix.lower() == ".zip":
        return _only_member(path)
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers.get(path.suffix.lower(), open)(path, "rb")


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        files = [one for one in archive.infolist() if not one.filename.endswith("/")]
        files = [one for one in files if not one.filename.startswith("__MACOSX/")]
        if len(files) != 1:
            raise DataError(
                f"{path} holds {len(files)} files; unpack it and name the folder, or one of them"
            )
        check_size(str(path), files[0].file_size, MAX_BYTES, "bytes unpacked")
        return archive.open(files[0].filename)


def _decode(stream: Any, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise DataError(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None


def _parquet_sheet(path: Path) -> Sheet:
    blocks = _parquet_blocks(path)
    first = next(blocks, [])
    return Sheet(str(path), _header(first), first, lambda numeric: blocks)


def _parquet_blocks(path: Path) -> Iterator[Block]:
    require("parquet", "pyarrow")  # it would be over a third of the whole installation
    import pyarrow.parquet

    name, done = str(path), 0
    try:
        with path.open("rb") as stream, pyarrow.parquet.ParquetFile(stream) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_size(name, size, MAX_BYTES, "bytes unpacked")
            check_size(name, file.metadata.num_rows, sheet.MAX_ROWS, "rows")
            check_size(name, file.metadata.num_columns, sheet.MAX_COLUMNS, "columns")
            for batch in file.iter_batches(batch_size=16_384):
                yield _frame_block(name, batch.replace_schema_metadata().to_pandas(), done + 1)
                done += len(batch)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise OSError(error) from None  # which `open_sheet` explains
