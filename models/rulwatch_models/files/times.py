"""From cells to points in time. A time without a zone is taken as UTC."""

import re
from functools import lru_cache
from itertools import compress

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.samples import MAX_POSITION, TICKS
from rulwatch_models.cycles.words import EARLIEST, LATEST, MISSING, UNITS_IN_A_SECOND
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import (
    DecimalMark,
    distinct_texts,
    looks_numeric,
    numbers_or_infinity,
)
from rulwatch_models.files.request import DateOrder
from rulwatch_models.files.sheet import Column

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?")
_ZONE = re.compile("[-+Z]")
_WRITTEN = re.compile(
    r"(?P<date>\w+[-/. ]+\w+[-/., ]+\d+|\d{8})"
    r"(?:[t, ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>am|pm)?\s*(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)


class Times:
    """Reads a column block by block.

    03/02/26 may be in February or in March. It is read both ways, until a cell such as 13/02/26
    rules one out.
    """

    def __init__(
        self, order: DateOrder | None, mark: DecimalMark, *, cuts_cycles: bool, may_lack: bool
    ) -> None:
        """With `may_lack`, a missing time is NaN, and no error."""
        self._mark, self._cuts_cycles, self._may_lack = mark, cuts_cycles, may_lack
        self.first_lack: str | None = None
        self._told = order is not None
        orders: tuple[DateOrder, ...] = (order,) if order else ("dmy", "mdy")
        self._blocks: dict[DateOrder, list[Floats]] = {one: [] for one in orders}
        self._doubt: DataError | None = None

    def read(self, column: Column) -> None:
        """Raise DataError if no order of the date fits every cell so far."""
        codes, cells = distinct_texts(column)
        rows = np.unique(codes, return_index=True)[1]
        given = np.array([not self._may_lack or cell.lower() not in MISSING for cell in cells])
        if not given.all():
            lack = column.error(rows[given.argmin()], "leaves that cycle without a time")
            self.first_lack = self.first_lack or str(lack)
            codes = np.where(given, np.cumsum(given) - 1, -1)[codes]
            rows, cells = rows[given], list(compress(cells, given))
        found = self._parse(cells, column.take(rows))
        for order, ticks in found.items():
            if not (unread := np.isnan(ticks)).any():
                self._blocks[order].append(np.append(ticks, np.nan)[codes])
            elif len(self._blocks) > 1:
                del self._blocks[order]
            else:
                raise column.error(rows[unread.argmax()], self._problem(cells[unread.argmax()]))
        if len(self._blocks) > 1 and not self._doubt:
            for row in rows[found["dmy"] != found["mdy"]][:1]:
                problem = "may start with the day or the month; add --date-order dmy, or mdy"
                self._doubt = column.error(row, problem)

    def ticks(self) -> Floats:
        """(rows,) for all the blocks."""
        if len(self._blocks) > 1 and self._doubt:
            raise self._doubt
        return np.concatenate(next(iter(self._blocks.values())))

    def _parse(self, cells: list[str], column: Column) -> dict[DateOrder, Floats]:
        """For each order that is still possible, the cells' ticks, or NaN."""
        if all(map(_ISO.fullmatch, cells)):
            return dict.fromkeys(self._blocks, _from_iso(cells))
        if looks_numeric(cells[0]) and not re.fullmatch(r"(19|20)\d{6}", cells[0]):
            return dict.fromkeys(self._blocks, _since_1970(numbers_or_infinity(column, self._mark)))
        return {
            order: _from_iso([_as_iso(cell, order, self._told) for cell in cells])
            for order in self._blocks
        }

    def _problem(self, cell: str) -> str:
        if not self._cuts_cycles:
            otherwise = ", or if it is a spreadsheet's date, format it as one"
            return "is not a date; write it like 2026-03-02 06:00" + otherwise * looks_numeric(cell)
        if looks_numeric(cell):
            return (
                "is not a time since 1970; if it is a counter, give --cycle-step as a bare number,"
                " and if it is a spreadsheet's date, format it as one"
            )
        return "is not a date; write it like 2026-03-02 06:00, or remove the row"


def _since_1970(values: Floats) -> Floats:
    ticks = np.full(len(values), np.nan)
    for units in UNITS_IN_A_SECOND:
        fits = (values >= EARLIEST * units) & (values < LATEST * units)
        ticks[fits] = np.rint(values[fits] * (TICKS / units))
    return ticks


def _from_iso(cells: list[str]) -> Floats:
    # pandas 2 would give a time without a zone that of the cell before it.
    zoned = [cell if _ZONE.search(cell, len("2026-03-02")) else _in_utc(cell) for cell in cells]
    times = pd.to_datetime(zoned, format="ISO8601", utc=True, errors="coerce")
    ticks: Floats = np.where(times.isna(), np.nan, times.as_unit("us").astype("int64"))
    return np.where(np.abs(ticks) <= MAX_POSITION * TICKS, ticks, np.nan)


def _in_utc(cell: str) -> str:
    return cell + ("Z" if ":" in cell else "T00:00Z")


def _as_iso(cell: str, order: DateOrder, told: bool) -> str:
    """`3/2/26 6:05 PM` as `2026-02-03T18:05:00`, or nothing if it is no date."""
    if not (parts := _WRITTEN.fullmatch(cell.lower())):
        return ""
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    date, second = (
        _iso_date(parts["date"], order, told),
        (parts["second"] or "00").replace(",", "."),
    )
    return date and f"{date}T{hour:02}:{parts['minute'] or '00'}:{second}{parts['zone'] or ''}"


@lru_cache(maxsize=4096)
def _iso_date(date: str, order: DateOrder, told: bool) -> str:
    words = re.findall(r"[^-/., ]+", date)
    if len(words) == 1:
        return f"{date[:4]}-{date[4:6]}-{date[6:]}"
    named = [word[:3] in _MONTHS for word in words]
    if len(words[0]) == 4 and not named[0]:
        order = "ymd"
    elif named[0]:
        order = "mdy"
    elif not told and (named[1] or "." in date):  # nobody writes 03.02.2026 for March
        order = "dmy"
    year, month, day = (words[order.index(part)] for part in "ymd")
    month = str(_MONTHS.index(month[:3]) + 1) if month[:3] in _MONTHS else month
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # as POSIX reads it
    return f"{year}-{month:0>2}-{day:0>2}" if len(year) == 4 else ""
