"""From the parts that were read to one table of cycles."""

from collections.abc import Sequence
from dataclasses import replace
from shlex import quote

import numpy as np

from rulwatch_models.arrays import Ints
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import CYCLE, IGNORE, columns_option
from rulwatch_models.cycles.samples import TICKS, Series
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.folding import fold
from rulwatch_models.files.layout import Tagged
from rulwatch_models.files.matching import Matches, check_required
from rulwatch_models.files.parts import MAX_CYCLE, Part
from rulwatch_models.files.request import Request
from rulwatch_models.files.sheet import MAX_READINGS, check_size
from rulwatch_models.files.statuses import BLANK, StatusColumn
from rulwatch_models.files.truth import with_truth


def join(source: str, parts: Sequence[Part], request: Request) -> Table:
    """One name is one engine, in whichever parts it comes."""
    whole = parts[0] if len(parts) == 1 else _concatenated(source, parts, request)
    check_required(source, whole.matches, request)
    if not request.dialect.sampling and whole.layout.number_is_time:
        _check_time_counts_cycles(whole)
    if request.dialect.sampling or any(isinstance(p.layout.readings, Tagged) for p in parts):
        table, codes, ruls = fold(whole, request)
    else:
        table, codes, ruls = _row_by_row(whole), whole.status_codes, whole.ruls
    if not request.dialect.sampling:
        table = replace(table, why_no_times=whole.why_no_times)
    if whole.layout.status and codes is not None:
        table = _with_statuses(source, table, whole.layout.status, codes)
    return table if ruls is None else with_truth(table, ruls)


def _row_by_row(part: Part) -> Table:
    assert part.numbers is not None
    channels = part.matches.channels
    check_size(part.source, len(part.engines) * len(channels.names), MAX_READINGS, "readings")
    readings = np.full((len(part.engines), len(channels.names)), np.nan)
    for name, series in part.series.items():
        readings[series.samples, channels.names.index(name)] = series.values
    cycles = part.numbers.astype(np.int64)
    names, times = tuple(part.names), None if part.times is None else part.times / TICKS
    unused = part.matches.unused
    return Table(channels, names, part.engines, cycles, readings, unused=unused, times=times)


def _concatenated(source: str, parts: Sequence[Part], request: Request) -> Part:
    _check_alike(parts)
    names: dict[str, int] = {}
    engines = [
        np.array([names.setdefault(name, len(names)) for name in part.names])[part.engines]
        for part in parts
    ]
    starts = np.cumsum([0, *map(len, engines)])
    series = {}
    for name in dict.fromkeys(name for part in parts for name in part.series):
        own = [
            (p.series.pop(name), start)
            for p, start in zip(parts, starts, strict=False)
            if name in p.series
        ]
        rows = np.concatenate([one.samples + start for one, start in own])
        series[name] = Series(rows, np.concatenate([one.values for one, _ in own]))

    def column(field: str, filler: float | None = None) -> np.ndarray | None:
        """A part that lacks it gets the `filler`. With no filler, all must have it."""
        arrays = [getattr(part, field) for part in parts]
        if (any if filler is None else all)(array is None for array in arrays):
            return None
        pairs = zip(arrays, engines, strict=True)
        return np.concatenate([np.full(len(e), filler) if a is None else a for a, e in pairs])

    layout = replace(
        next((part.layout for part in parts if part.layout.number_is_time), parts[0].layout),
        status=next((part.layout.status for part in parts if part.layout.status), None),
    )
    return Part(
        source,
        layout,
        _union([part.matches for part in parts]),
        list(names),
        named_by_file=False,
        engines=np.concatenate(engines),
        numbers=column("numbers"),
        times=column("times", None if request.dialect.sampling else np.nan),
        series=series,
        status_codes=column("status_codes", BLANK),
        ruls=column("ruls", np.nan),
        why_no_times=_why_no_times(parts),
    )


def _why_no_times(parts: Sequence[Part]) -> str | None:
    faults = [part.why_no_times for part in parts if part.why_no_times]
    if any(part.times is not None for part in parts):
        faults += [f"{part.source} has no column time" for part in parts if part.times is None]
    return next(iter(faults), None)


def _union(matches: Sequence[Matches]) -> Matches:
    settings = dict.fromkeys(name for one in matches for name in one.channels.settings)
    sensors = dict.fromkeys(name for one in matches for name in one.channels.sensors)
    return Matches(
        Channels(tuple(settings), tuple(sensors)),
        {name: position for one in matches for name, position in one.positions.items()},
        frozenset().union(*(one.needed for one in matches)),
        frozenset().union(*(one.left_out for one in matches)),
        tuple(dict.fromkeys(name for one in matches for name in one.unused)),
    )


def _check_alike(parts: Sequence[Part]) -> None:
    wide = [part for part in parts if not isinstance(part.layout.readings, Tagged)]
    for part in wide:
        if odd := {*part.matches.channels.names} ^ {*wide[0].matches.channels.names}:
            raise DataError(
                f"only one of {wide[0].source} and {part.source} has the channel {min(odd)}; map it"
                f" to the other's name, or leave it out with {columns_option(min(odd), IGNORE)}"
            )
    statuses = [(part, status) for part in parts if (status := part.layout.status)]
    for part, status in statuses:
        if status.meaning != statuses[0][1].meaning:
            raise DataError(
                f"{statuses[0][0].source} and {part.source} say in different ways which engines"
                " failed; give both a column status with failed, removed or running"
            )
    files: dict[str, Part] = {}
    for part in (part for part in parts if part.named_by_file):
        if (other := files.setdefault(part.names[0], part)).source != part.source:
            raise DataError(
                f"{other.source} and {part.source} both name the engine {part.names[0]};"
                " rename one, or give both a column called engine"
            )


def _check_time_counts_cycles(part: Part) -> None:
    """Hours that run 2, 4, 6 would make every engine twice its age."""
    assert part.numbers is not None and part.layout.number is not None
    name, times = part.layout.header[part.layout.number], part.numbers
    remedy = f"make cycles from it with --cycle-from {quote(name)} --cycle-step"
    # Dates are not numbers, and as seconds since 1970 they are too large for cycles.
    if not np.isfinite(times).all() or times.max() > MAX_CYCLE:
        raise DataError(
            f"{part.source} has no cycles, only the column {name}; {remedy} 1d, or whatever the"
            " length of a cycle is"
        )
    order = np.lexsort((times, part.engines))
    steps = np.diff(times[order])[np.diff(part.engines[order]) == 0]
    step = float(np.median(steps[steps > 0])) if steps.any() else 1
    whole = (times == np.floor(times)).all() and times.min() >= 0
    if not (whole and step == 1 and times.min() <= 1):
        otherwise = (
            f", or if it does hold cycles, add {columns_option(name, CYCLE)}" if whole else ""
        )
        raise DataError(
            f"{part.source}: the column {name} does not count cycles 1, 2, 3; {remedy} {step:g}, or"
            f" whatever the length of a cycle is{otherwise}"
        )


def _with_statuses(source: str, table: Table, column: StatusColumn, codes: Ints) -> Table:
    if statuses := column.statuses(source, codes, table.engines, table.cycles):
        by_name = {table.names[engine]: status for engine, status in statuses.items()}
        return replace(table, statuses=by_name, status_column=column.name)
    return table if (codes == BLANK).all() else replace(table, unused=(*table.unused, column.name))
