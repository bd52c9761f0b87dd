"""A table whose rows are samples, or single readings, as a table of cycles."""

from dataclasses import replace
from shlex import quote

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.open_cycle import OpenCycle, Sample
from rulwatch_models.cycles.samples import (
    LONGEST_SILENCE,
    MAX_POSITION,
    TICKS,
    Cycles,
    Rule,
    Sampling,
    Series,
    make_cycles,
)
from rulwatch_models.cycles.table import Sampled, Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.parts import MAX_CYCLE, Part
from rulwatch_models.files.request import Request
from rulwatch_models.files.sheet import MAX_READINGS, check_size
from rulwatch_models.files.statuses import BLANK

_BY_CYCLE = Sampling("cycle", TICKS, by_clock=False)
_NO_READINGS = Series(np.zeros(0, np.int64), np.zeros(0))


def fold(part: Part, request: Request) -> tuple[Table, Ints | None, Floats | None]:
    """The table, and for each of its rows the last status code and RUL, if the part has them."""
    sampling = request.dialect.sampling or _BY_CYCLE
    # In a long table of cycles, times date the cycles, and do not tell their readings apart.
    row_times = None if request.dialect.sampling else part.times
    part = part if request.dialect.sampling else replace(part, times=None)
    channels = part.matches.channels
    positions = _positions(part, sampling)
    # A row of a tag that is not read is no sample, and must not start an engine's first cycle.
    kept = np.zeros(len(positions), bool)
    for series in part.series.values():
        kept[series.samples] = True
    kept &= ~np.isnan(positions)
    if not kept.any():
        raise DataError(f"{part.source} has no readings at or after a value of {sampling.source}")
    if not request.dialect.sampling:
        _check_one_reading_each(part)

    present, engines = np.unique(part.engines[kept], return_inverse=True)
    names = tuple(part.names[index] for index in present)
    ticks = positions[kept].astype(np.int64)
    times = np.zeros_like(ticks) if part.times is None else part.times[kept].astype(np.int64)
    steps = pd.MultiIndex.from_arrays([engines, sampling.step_of(ticks)])
    check_size(part.source, steps.nunique() * len(channels.names), MAX_READINGS, "readings")
    place = np.cumsum(kept) - 1
    columns = [part.series.get(name, _NO_READINGS) for name in channels.names]
    if not kept.all():
        columns = [
            Series(place[one.samples[kept[one.samples]]], one.values[kept[one.samples]])
            for one in columns
        ]
    rules = sampling.rules_for(channels, request.columns)
    cycles = make_cycles(sampling, rules, engines, ticks, times, columns)
    sampled = None
    if request.dialect.sampling:
        _check_length(part.source, names, cycles, sampling)
        by_channel = dict(zip(channels.names, rules, strict=True))
        timed = None if part.times is None else times
        sampled = _sampled(sampling, by_channel, cycles, ticks, timed, columns)
    table = Table(
        channels,
        names,
        cycles.engines,
        cycles.numbers,
        cycles.readings,
        unused=part.matches.unused,
        folded=True,
        sampled=sampled,
    )
    if sampled and sampling.by_clock:  # a cycle's time is the start of its step
        step_of_cycle = sampled.first_steps[table.engines] + table.cycles - 1
        table = replace(table, times=step_of_cycle * sampling.step / TICKS)
    elif row_times is not None:  # or that of its first reading
        earliest = pd.Series(row_times[kept]).groupby(cycles.of_sample).min().to_numpy()
        table = replace(table, times=earliest / TICKS)

    def last(column: np.ndarray, blank: float) -> np.ndarray:
        """Idle samples count here: an engine that has failed stands still."""
        values = column[kept]
        order = np.lexsort((times, ticks))
        order = order[(values[order] != blank) & ~np.isnan(values[order])][::-1]
        given, latest = np.unique(cycles.of_sample[order], return_index=True)
        result = np.full(len(table), blank, column.dtype)
        result[given] = values[order[latest]]
        return result

    codes = None if part.status_codes is None else last(_on_samples(part, positions, kept), BLANK)
    return table, codes, None if part.ruls is None else last(part.ruls, np.nan)


def _on_samples(part: Part, positions: Floats, is_sample: Bools) -> Ints:
    """(rows,) status codes. One in a row of its own passes to the engine's sample before it."""
    assert part.status_codes is not None
    codes = part.status_codes.copy()
    times = positions if part.times is None else part.times
    order = np.lexsort((~is_sample, times, np.nan_to_num(positions), part.engines))
    samples = pd.Series(np.where(is_sample[order], order, np.nan)).groupby(part.engines[order])
    before = samples.ffill().fillna(samples.transform("first")).to_numpy()
    passing = ~is_sample[order] & (codes[order] != BLANK) & ~np.isnan(before)
    latest = dict(zip(before[passing].astype(np.int64), codes[order][passing], strict=True))
    codes[list(latest)] = list(latest.values())
    return codes


def _sampled(
    sampling: Sampling,
    rules: dict[str, Rule],
    cycles: Cycles,
    positions: Ints,
    times: Ints | None,
    columns: list[Series],
) -> Sampled:
    """`positions` and `times` are (samples,). Of the samples, it keeps each engine's last step."""
    engines = cycles.engines[cycles.of_sample]
    first_steps = np.zeros(engines.max() + 1, np.int64)
    first_steps[engines] = sampling.step_of(positions) - cycles.numbers[cycles.of_sample] + 1
    is_last = (np.diff(cycles.engines, append=-1) != 0)[cycles.of_sample]
    kept = np.flatnonzero(is_last)
    engines, positions = engines[kept], positions[kept]
    times = None if times is None else times[kept]
    columns = [
        Series(np.searchsorted(kept, one.samples[last]), one.values[last])
        for one in columns
        for last in [is_last[one.samples]]
    ]

    def last_step(engine: int) -> OpenCycle:
        own = np.flatnonzero(engines == engine)
        rows = np.full((len(own), len(columns)), np.nan)
        for place, series in enumerate(columns):
            its = engines[series.samples] == engine
            rows[np.searchsorted(own, series.samples[its]), place] = series.values[its]
        fold, in_order = OpenCycle.empty(len(columns)), list(rules.values())
        for row in np.lexsort((own if times is None else times[own], positions[own])):
            time = None if times is None else int(times[own[row]])
            fold.add(Sample(int(positions[own[row]]), rows[row].tolist(), time), sampling, in_order)
        return fold

    chosen = {name: rule for name, rule in rules.items() if rule is not Rule.MEAN}
    return Sampled(replace(sampling, rules=chosen), first_steps, last_step)


def _positions(part: Part, sampling: Sampling) -> Floats:
    """(rows,) in ticks. A row with no value of the counter takes the latest before it, if any."""
    if part.numbers is None:
        assert part.times is not None
        return part.times
    positions = np.rint(part.numbers * TICKS)
    if (positions < 0).any() or (positions > MAX_POSITION * TICKS).any():
        raise DataError(f"{part.source}: {sampling.source} is not between 0 and {MAX_POSITION:,}")
    if part.times is None:
        if np.isnan(positions).any():
            raise DataError(
                f"{part.source}: {np.isnan(positions).sum():,} rows have no {sampling.source}; fill"
                " it in, or give the table a column time with dates like 2026-03-02 06:00"
            )
        return positions
    order = np.lexsort((positions, part.times, part.engines))  # NaN sorts last
    engines = part.engines[order]
    in_time = pd.Series(positions[order]).groupby(engines).ffill().to_numpy()
    for row in np.flatnonzero((np.diff(in_time) < -sampling.step) & (np.diff(engines) == 0)):
        raise DataError(
            f"{part.source}: {sampling.source} of engine {part.names[engines[row]]} falls from"
            f" {in_time[row] / TICKS:.10g} to {in_time[row + 1] / TICKS:.10g}; correct it, or if a"
            " new life began there, give that its own engine name"
        )
    positions[order] = in_time
    return positions


def _check_one_reading_each(part: Part) -> None:
    """Without the user's word that they are samples, two readings in a cycle are a mistake."""
    assert part.numbers is not None and part.layout.number is not None
    for channel, series in part.series.items():
        rows = {"engine": part.engines[series.samples], "cycle": part.numbers[series.samples]}
        frame = pd.DataFrame(rows).assign(value=series.values).dropna().drop_duplicates()
        for engine, cycle, _ in frame[frame.duplicated(list(rows))].itertuples(index=False):
            raise DataError(
                f"{part.source}: engine {part.names[engine]} has two readings of {channel} in cycle"
                f" {cycle:.0f}; remove one, or take their mean with"
                f" --cycle-from {quote(part.layout.header[part.layout.number])} --cycle-step 1"
            )


def _check_length(source: str, names: tuple[str, ...], cycles: Cycles, sampling: Sampling) -> None:
    if sampling.by_clock:
        # A clock that was never set starts in 1970, and one such sample would be cycle 1.
        for row in np.flatnonzero((np.diff(cycles.numbers) - 1) * sampling.step > LONGEST_SILENCE):
            raise DataError(
                f"{source}: engine {names[cycles.engines[row]]} has no samples for over ten years;"
                " remove the rows whose clock was wrong"
            )
    if cycles.numbers.max() > MAX_CYCLE:
        raise DataError(f"{source}: over {MAX_CYCLE:,} cycles; give a longer --cycle-step")
