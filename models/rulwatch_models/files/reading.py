"""The one reader behind every command that takes a file.

`formats` opens a source as a sheet of cells, `layout` says which column holds what, `parts` turns
its rows into arrays, and `joining` makes one table of cycles from one or more such parts.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.samples import Sampling
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.formats import bare_name, frame_sheet, open_sheet, table_files
from rulwatch_models.files.joining import join
from rulwatch_models.files.parts import Part, read_part
from rulwatch_models.files.request import DateOrder, Dialect, Request
from rulwatch_models.files.roles import header_score
from rulwatch_models.files.sheet import MAX_READINGS, check_size
from rulwatch_models.files.truth import read_truth

__all__ = ["read_files", "read_table", "read_tables", "read_truth", "table_from_frame"]


def read_files(paths: Sequence[Path], request: Request) -> Table:
    """Read files and folders as one table. The path `-` is standard input."""
    parts = [part for path in paths for part in _parts(path, request, alone=len(paths) == 1)]
    return join(_label(paths), parts, request)


def read_table(
    path: Path,
    *,
    channels: Channels | None = None,
    required: Channels | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    settings: Sequence[str] = (),
) -> Table:
    """Short for `read_files`, for one table of cycles. `Request` explains the keywords."""
    dialect = Dialect(columns or {}, encoding)
    return read_files([path], Request(dialect, channels, required, settings))


def read_tables(paths: Sequence[Path], request: Request) -> list[tuple[str, Table]]:
    """A label and a table for each path, so that engine 1 of one is not engine 1 of the next.

    Files that are named for their engines make one table together. So do files of samples, as
    each may hold only a day of every engine's life.
    """
    groups: dict[int | None, tuple[list[Path], list[Part]]] = {}
    for index, path in enumerate(paths):
        parts = _parts(path, request, alone=len(paths) == 1)
        shared = request.dialect.sampling or (parts[0].named_by_file and not path.is_dir())
        members, all_parts = groups.setdefault(None if shared else index, ([], []))
        members.append(path)
        all_parts += parts
    return [(_label(own), join(_label(own), parts, request)) for own, parts in groups.values()]


def table_from_frame(
    frame: pd.DataFrame,
    *,
    channels: Channels | None = None,
    required: Channels | None = None,
    columns: Mapping[str, str] | None = None,
    settings: Sequence[str] = (),
    sampling: Sampling | None = None,
    date_order: DateOrder | None = None,
) -> Table:
    """Read a DataFrame as `read_files` reads a file."""
    dialect = Dialect(columns or {}, date_order=date_order, sampling=sampling)
    request = Request(dialect, channels, required, settings)
    sheet = frame_sheet(frame)
    return join(sheet.name, [read_part(sheet, request, None)], request)


def _parts(path: Path, request: Request, *, alone: bool) -> list[Part]:
    parts, readings = [], 0
    score = partial(header_score, dialect=request.dialect)
    # Nobody trains on one engine, so a lone table to train on must name its engines.
    must_name = str(path) == "-" or (alone and not request.channels and not path.is_dir())
    for file in table_files(path):
        with open_sheet(file, request.dialect.encoding, score) as sheet:
            parts.append(read_part(sheet, request, None if must_name else bare_name(file)))
        readings += sum(len(series.values) for series in parts[-1].series.values())
        check_size(str(path), readings, MAX_READINGS, "readings")
    return parts


def _label(paths: Sequence[Path]) -> str:
    first = "standard input" if str(paths[0]) == "-" else str(paths[0])
    return first + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
