"""The readings of a long table, in which each row has a tag and its value."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.columns import IGNORE, STATUS, match_channel
from rulwatch_models.cycles.samples import Series
from rulwatch_models.cycles.words import BAD_QUALITY, CLASSIC_GOOD, TAG_PATH, UA_UNCERTAIN
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import (
    SAMPLE,
    decimal_mark,
    distinct_texts,
    fault,
    numbers_or_infinity,
    texts,
    without,
)
from rulwatch_models.files.layout import Tagged, find_status, no_such_source
from rulwatch_models.files.matching import Matches, match_channels
from rulwatch_models.files.request import Request
from rulwatch_models.files.roles import FLAG, named_positions, only, role_positions
from rulwatch_models.files.sheet import MAX_COLUMNS, Block, Column, check_size
from rulwatch_models.files.statuses import BLANK, StatusColumn


@dataclass(frozen=True)
class TagReadings:
    """What the tags of a whole table turn out to hold."""

    matches: Matches
    series: dict[str, Series]  # by channel
    engines: tuple[list[str], Ints] | None  # if the tags name them: names, and (rows,) indices
    counter: Floats | None  # if it is a tag: (rows,), NaN in the rows of other tags
    status: StatusColumn | None  # if it is a tag; its position is among the tags
    status_codes: Ints | None  # (rows,), BLANK in the rows of other tags


class TagReader:
    """A table may be sorted by tag, so no tag has a meaning until every block has been read."""

    def __init__(self, source: str, layout: Tagged, sample: Block, request: Request) -> None:
        self._source, self._layout, self._request = source, layout, request
        values = sample[layout.value]
        self.mark = decimal_mark(
            [values.take(np.arange(len(values.lines))[:: len(values.lines) // SAMPLE + 1])]
        )
        self.plain = set() if self.mark == "," else {layout.value}
        qualities = [] if layout.quality is None else texts(sample[layout.quality])
        self._classic = str(CLASSIC_GOOD) in qualities
        self._tags: dict[str, int] = {}
        self._codes: list[Ints] = []
        self._values: list[Floats] = []
        self._faults: dict[int, DataError] = {}  # the first of each tag
        self._may_be_status: list[bool] = []  # by tag
        self._status_rows: list[Ints] = []  # the rows of those tags, and their cells as written
        self._status_cells: list[Column] = []
        self._rows = 0

    def read(self, block: Block) -> None:
        codes, tags = distinct_texts(block[self._layout.tag])
        codes = np.array([self._tags.setdefault(t, len(self._tags)) for t in tags], np.int64)[codes]
        column = without(block[self._layout.value], self._request.dialect.missing)
        values = numbers_or_infinity(column, self.mark)
        if self._layout.quality is not None:
            values[self._bad(block[self._layout.quality])] = np.nan
        faulty = np.flatnonzero(np.isinf(values))
        for row in faulty[np.unique(codes[faulty], return_index=True)[1]]:
            self._faults.setdefault(int(codes[row]), fault(column, row, self.mark))
        self._may_be_status += map(
            self._is_status, islice(self._tags, len(self._may_be_status), None)
        )
        rows = np.flatnonzero(np.array(self._may_be_status)[codes])
        self._status_rows.append(self._rows + rows)
        self._status_cells.append(column.take(rows))
        self._rows += len(codes)
        self._codes.append(codes)
        self._values.append(values)

    def finish(self, *, find_engines: bool, counter: str | None) -> TagReadings:
        codes, values = np.concatenate(self._codes), np.concatenate(self._values)
        tags, engines = list(self._tags), None
        if find_engines and (paths := self._paths()):
            owners, names = pd.factorize(np.array([path[1] for path in paths], object))
            engines, tags = (names.tolist(), owners[codes]), [path[2] for path in paths]
        first: dict[str, str] = {}
        tags = [first.setdefault(_folded(tag), tag) for tag in tags]
        header = list(first.values())
        check_size(self._source, len(header), MAX_COLUMNS, "tags")
        place = pd.Index(header).get_indexer(pd.Index(tags))
        order = np.argsort(place[codes], kind="stable")
        rows = np.split(order, np.cumsum(np.bincount(place[codes]))[:-1])

        counting = self._find_counter(counter, header) if counter else None
        taken = [] if counting is None or self._request.channels else [counting]
        sample = [_as_column(name, values[own]) for name, own in zip(header, rows, strict=True)]
        status, status_codes = self._find_status(header, rows)
        taken += [status.position] if status else []
        matches = match_channels(self._source, header, taken, sample, self._request)
        strict = {counting, *(i for name, i in matches.positions.items() if name in matches.needed)}
        for code, error in self._faults.items():
            if place[code] in strict:
                raise error
        values[np.isinf(values)] = np.nan
        series = {name: Series(rows[i], values[rows[i]]) for name, i in matches.positions.items()}
        counts = None if counting is None else np.where(place[codes] == counting, values, np.nan)
        return TagReadings(matches, series, engines, counts, status, status_codes)

    def _bad(self, column: Column) -> Bools:
        codes, cells = distinct_texts(column)
        return np.array([self._is_bad(cell) for cell in cells], bool)[codes]

    def _is_bad(self, quality: str) -> bool:
        if not quality.isdecimal() or len(quality) > 10:
            return bool(BAD_QUALITY.fullmatch(quality))
        return int(quality) < CLASSIC_GOOD if self._classic else int(quality) >= UA_UNCERTAIN

    def _paths(self) -> list[re.Match[str]]:
        """Each tag as engine and channel, if all are like `P7.flow` and none is known whole."""
        columns, channels = self._request.columns, self._request.channels
        paths = [path for tag in self._tags if (path := TAG_PATH.fullmatch(tag))]
        known = any(columns.get(tag, IGNORE) != IGNORE for tag in self._tags) or (
            channels and any(match_channel(tag, channels, columns) for tag in self._tags)
        )
        return paths if len(paths) == len(self._tags) and not known else []

    def _find_counter(self, name: str, header: list[str]) -> int:
        if not (found := named_positions(name, header, self._request.columns)):
            raise no_such_source(self._source, name, header)
        return only(self._source, name, found, header)

    def _is_status(self, tag: str) -> bool:
        path = TAG_PATH.fullmatch(tag)
        names = [tag, path[2]] if path else [tag]
        return any(role_positions(role, names, self._request.columns) for role in (STATUS, FLAG))

    def _find_status(
        self, header: list[str], rows: Sequence[Ints]
    ) -> tuple[StatusColumn | None, Ints | None]:
        """The tag that says which engines failed, found as a wide table's column is."""
        kept = np.concatenate(self._status_rows)
        cells = replace(
            self._status_cells[0],
            lines=[line for column in self._status_cells for line in column.lines],
            cells=np.array(
                [cell for column in self._status_cells for cell in texts(column)], object
            ),
        )
        places = [np.flatnonzero(np.isin(kept, own)) for own in rows] if len(kept) else []
        columns = [cells.take(own) for own in places]
        if not columns or not (status := find_status(self._source, header, columns, self._request)):
            return None, None
        codes = np.full(self._rows, BLANK, np.int64)
        codes[kept[places[status.position]]] = status.codes(columns[status.position])
        return status, codes


def _folded(tag: str) -> str:
    """`Flow` and `FLOW` are one tag. Punctuation counts, as `+5V` and `-5V` are two."""
    return unicodedata.normalize("NFKC", tag).casefold().rstrip(".")


def _as_column(tag: str, values: Floats) -> Column:
    """A tag's first values, as a wide table's column would show them."""
    values = values[~np.isnan(values)][:SAMPLE]
    cells = np.where(np.isinf(values), "text", values.astype(str)).astype(object)
    return Column(tag, tag, range(len(cells)), cells)
