"""How samples become cycles: `make_cycles` for a table, and `open_cycle.py` for one at a time.

A sample has readings of some channels, and a *position*: its time, or the value of a rising counter
such as an hour meter. Positions are cut into steps of one length, and the samples of a step make a
cycle. Steps start at multiples of their length, so "1h" runs from one full hour to the next and
"1d" from midnight UTC.

Numbers
    A counter says how much went before, so its steps keep their own numbers: a meter first heard
    at 9,000 hours, in steps of 10, gives cycle 900. The models then know that they missed the
    life's start. The clock says nothing of that, and an engine's first step is its cycle 1.

Idle machines
    A step of the clock with no samples makes no cycle, but uses up its number. Silence may as well
    be a broken link to a running machine, and taking a machine for older than it is errs on the
    safe side. It also lets a late sample fill the step without moving any later cycle.

    A counter that stands still starts no step. Nor may a weekend of cold readings drag the mean
    down, so each value of the counter gives a channel only its first reading, which was taken just
    after the counter moved. The exception is a step in which the counter has a single value, as a
    flight number has. That shows nothing about idling, and all of its samples count.

Repeats
    Samples with the same position, time and readings are one sample, however often it comes.

Late samples
    A cycle depends only on the samples of its own step, so a late one changes only that cycle.
    One from before cycle 1 is the exception: it becomes cycle 1, and all others move up.
    The order of arrival matters only among samples of one position, for which is first or last.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self, TypeVar

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import CYCLE, match_channel
from rulwatch_models.errors import DataError

# Positions are whole ticks, so that 0.3 hours falls in step 3 of 0.1, where 0.3 / 0.1 is 2.999...
TICKS = 1_000_000  # in a second since 1970, or in one unit of a counter
MAX_POSITION = 9_000_000_000  # seconds or units; a float holds the ticks of these exactly
LONGEST_SILENCE = 10 * 365 * 86_400 * TICKS  # a longer one means a clock that was never set

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_STEP = re.compile(rf"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) ?({'|'.join(_SECONDS)})?")

Whole = TypeVar("Whole", int, Ints)


class Rule(StrEnum):
    """How a channel's readings within a step become one."""

    MEAN = "mean"
    LEAST = "least"
    MOST = "most"
    LAST = "last"


@dataclass(frozen=True)
class Sampling:
    """How one source's samples are cut into cycles, as in `Sampling.parse("time", "1h")`."""

    source: str  # `time`, or the field or column that holds the position
    step: int  # in ticks
    by_clock: bool  # positions are times, and not a counter's values
    rules: Mapping[str, Rule] = field(default_factory=dict)  # by the user's names of channels

    @classmethod
    def parse(cls, source: str, step: str | float, rules: Mapping[str, str] | None = None) -> Self:
        """A step with a unit goes by the clock, and a bare number by a counter."""
        written = _STEP.fullmatch(str(step).strip())
        length = float(written[1]) * _SECONDS.get(written[2], 1) if written else 0
        if not written or not 1 / TICKS <= length <= MAX_POSITION:
            raise DataError(
                f"{step!r} is not the step of a cycle; write a length such as 30s, 10min, 1h, 1d or"
                " 1w, or for a counter a number above 0"
            )
        for name, rule in (rules or {}).items():
            if rule not in tuple(Rule):
                raise DataError(f"{rule!r} is not a rule for {name}; write {', '.join(Rule)}")
        parsed = {name: Rule(rule) for name, rule in (rules or {}).items()}
        return cls(source, round(length * TICKS), bool(written[2]), parsed)

    @property
    def step_text(self) -> str:
        """The step as a user would write it. Equal steps have equal texts."""
        if not self.by_clock:
            return f"{self.step / TICKS:.15g}"
        units = (unit for unit in reversed(_SECONDS) if not self.step % (_SECONDS[unit] * TICKS))
        unit = next(units, "s")
        return f"{self.step / TICKS / _SECONDS[unit]:.15g}{unit}"

    def step_of(self, position: Whole) -> Whole:
        return position // self.step

    @property
    def is_numbered(self) -> bool:
        """Whether positions are the cycles' own numbers, which never change, even if one is 0."""
        return (self.source, self.step, self.by_clock) == (CYCLE, TICKS, False)

    def first_step(self, earliest: int) -> int:
        """The step that is cycle 1, in a life whose earliest sample is of this step."""
        if self.by_clock:
            return earliest
        return 1 if self.is_numbered else min(earliest, 1)

    def rules_for(self, channels: Channels, columns: Mapping[str, str]) -> list[Rule]:
        """The rule of each of `channels.names`. `columns` is the user's map of names."""
        chosen: dict[str, Rule] = {}
        for name, rule in self.rules.items():
            channel = match_channel(name, channels, columns) or match_channel(name, channels, {})
            if not channel:
                known = ", ".join(channels.names)
                raise DataError(f"there is a rule for {name}, which is none of {known}")
            if chosen.setdefault(channel, rule) != rule:
                raise DataError(f"there are two rules for {channel}; keep one")
        return [chosen.get(name, Rule.MEAN) for name in channels.names]


def cycle_number(step: Whole, first_step: Whole) -> Whole:
    return step - first_step + 1


@dataclass(frozen=True)
class Series:
    """One channel's readings, each with the index of the sample that holds it."""

    samples: Ints  # (readings,) no index twice
    values: Floats  # (readings,) NaN where missing


@dataclass(frozen=True)
class Cycles:
    """What `make_cycles` gives, sorted by engine and number."""

    engines: Ints  # (cycles,)
    numbers: Ints  # (cycles,)
    readings: Floats  # (cycles, channels), NaN where no sample had a reading
    of_sample: Ints  # (samples,) the index of each sample's cycle


def make_cycles(
    sampling: Sampling,
    rules: Sequence[Rule],
    engines: Ints,
    positions: Ints,
    times: Ints,
    channels: Sequence[Series],
) -> Cycles:
    """Fold samples that are in any order. `engines`, `positions` and `times` are (samples,).

    `times` tells apart and orders the samples of one counter value. Give zeros if there are none.
    """
    order = np.lexsort((times, positions, engines))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    engines, positions, times = engines[order], positions[order], times[order]
    steps = sampling.step_of(positions)
    starts = _starts(engines, steps)
    cycle_of = np.cumsum(starts) - 1
    moved = np.bincount(cycle_of, _starts(engines, positions)) > 1
    once_for_each_position = moved & (not sampling.by_clock)
    counts = ~_repeats(
        np.cumsum(_starts(engines, positions, times), dtype=np.int64)[rank], channels
    )

    readings = np.full((len(moved), len(channels)), np.nan)
    for index, (series, rule) in enumerate(zip(channels, rules, strict=True)):
        given = counts[series.samples] & ~np.isnan(series.values)
        ranks = rank[series.samples[given]]
        in_order = np.argsort(ranks, kind="stable")
        ranks, values = ranks[in_order], series.values[given][in_order]
        cycles = cycle_of[ranks]
        kept = _starts(cycles, positions[ranks]) | ~once_for_each_position[cycles]
        if kept.any():
            firsts = np.flatnonzero(_starts(cycles[kept]))
            readings[cycles[kept][firsts], index] = _apply(rule, values[kept], firsts)

    engines, steps = engines[starts], steps[starts]
    _, earliest, owners = np.unique(engines, return_index=True, return_inverse=True)
    first_steps = np.array([*map(sampling.first_step, steps[earliest].tolist())], np.int64)[owners]
    return Cycles(engines, cycle_number(steps, first_steps), readings, cycle_of[rank])


def _starts(*keys: Ints) -> Bools:
    """Where a run of equal rows starts, in arrays that are sorted together."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return starts


def _repeats(groups: Ints, channels: Sequence[Series]) -> Bools:
    """(samples,) which ones have both the group and all the readings of an earlier one."""
    groups, unused = groups.copy(), len(groups) + 1
    shared = np.bincount(groups)[groups] > 1
    # Each channel splits the groups by its readings, until only equal samples share one.
    for series in channels:
        open_ = shared[series.samples] & ~np.isnan(series.values)
        samples = series.samples[open_]
        pairs = groups[samples] + 1j * series.values[open_]
        _, part, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        groups[samples], shared[samples] = unused + part, sizes[part] > 1
        unused += len(sizes)
    repeats = np.ones(len(groups), bool)
    repeats[np.unique(groups, return_index=True)[1]] = False
    return repeats


def _apply(rule: Rule, values: Floats, firsts: Ints) -> Floats:
    """One value for each run of `values`. The runs start at the indices `firsts`."""
    lengths = np.diff(firsts, append=len(values))
    if rule is Rule.LAST:
        return values[firsts + lengths - 1]
    if rule is not Rule.MEAN:
        return (np.minimum if rule is Rule.LEAST else np.maximum).reduceat(values, firsts)
    # Averaging the offsets from the first keeps a constant exact, so a stuck sensor stays stuck.
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = values - np.repeat(values[firsts], lengths)
        means: Floats = values[firsts] + np.add.reduceat(offsets, firsts) / lengths
    return means
