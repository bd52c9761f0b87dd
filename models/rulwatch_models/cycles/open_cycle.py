"""A cycle that takes its samples one at a time, by the rules in `samples.py`, in bounded space.

    cycle = OpenCycle.empty(len(rules))    # one for each engine and step
    cycle.add(Sample(position, readings), sampling, rules)
    cycle.readings()

Store `to_json()` in the transaction that takes the sample. To take late samples, keep it after the
cycle has closed, and add to it as before.

No record of bounded size can tell every repeat from every late sample. This one knows its `RECENT`
newest arrivals exactly. Of the older ones it keeps, for each channel, at most `SPANS` stretches of
time that hold them all, and a reading from within a stretch is taken for a repeat. When there is
one stretch too many the narrowest gap is closed, so the holes that an outage left stay open.

So nothing is counted twice, and the cycle is that of `make_cycles`, to rounding error:

- in any order, if a channel has readings at no more than `SPANS` times or counter values;
- at any size, if the samples come evenly spaced, forwards or backwards, with fewer than `SPANS`
  holes that are filled later.

Beyond that a late reading may be left out. Samples that have neither a time nor a moving counter
can be told only by their readings, so one of those is known again only among the `RECENT`.
"""

import json
from array import array
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from math import isnan, nan
from operator import sub
from typing import Self

from pydantic_core import to_json

from rulwatch_models.cycles.samples import Rule, Sampling

RECENT = 64
SPANS = 32


@dataclass(frozen=True)
class Sample:
    """Positions and times are in ticks: see `samples.TICKS`."""

    position: int
    readings: Sequence[float]  # one for each channel, NaN where the sample has none
    time: int | None = None  # tells apart the samples of one counter value, if they have a time


@dataclass
class _Tally:
    """The readings counted so far. In this module a set of channels is an int, a bit for each."""

    values: list[float]
    counts: list[int]
    newest: list[list[int]]  # the position and time of each `last` value

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls([nan] * channels, [0] * channels, [[] for _ in range(channels)])

    def add(self, sample: Sample, rules: Sequence[Rule], channels: int) -> None:
        values, counts = self.values, self.counts
        for index, reading in enumerate(sample.readings):
            if not channels >> index & 1:
                continue
            counts[index] += 1
            rule, so_far = rules[index], values[index] if counts[index] > 1 else reading
            if rule is Rule.MEAN:
                values[index] = so_far + (reading - so_far) / counts[index]
            elif rule is not Rule.LAST:
                values[index] = (min if rule is Rule.LEAST else max)(so_far, reading)
            elif (when := [sample.position, sample.time or 0]) >= self.newest[index]:
                values[index], self.newest[index] = reading, when

    def take(self, places: Sequence[int | None], restarted: Collection[int]) -> "_Tally":
        taken = _Tally.empty(len(places))
        for new, old in enumerate(places):
            if old is not None:
                taken.values[new], taken.counts[new] = self.values[old], self.counts[old]
                taken.newest[new] = self.newest[old]
            if new in restarted:
                taken.counts[new], taken.newest[new] = min(taken.counts[new], 1), []
        return taken


@dataclass
class _Spans:
    """The stretches in which each channel has been read. Channels that come together share them.

    Bounds alternate: [3, 5, 9, 10] covers 3, 4 and 9.
    """

    bounds: dict[int, list[int]] = field(default_factory=dict)  # by sets that do not overlap

    def covering(self, moment: int) -> int:
        """The channels that have a stretch around this moment."""
        return sum(group for group, ends in self.bounds.items() if bisect_right(ends, moment) % 2)

    def cover(self, moment: int, channels: int) -> None:
        if new := channels & ~sum(self.bounds):
            self.bounds[new] = []
        for group in [group for group in self.bounds if group & channels]:
            ends = self.bounds[group]
            if (place := bisect_right(ends, moment)) % 2:
                continue
            if others := group & ~channels:
                self.bounds[others] = ends.copy()
                self.bounds[group & channels] = self.bounds.pop(group)
            ends[place:place] = moment, moment + 1
            if len(ends) > 2 * SPANS:
                gaps = list(map(sub, ends[2::2], ends[1::2]))
                narrowest = 2 * gaps.index(min(gaps)) + 1
                del ends[narrowest : narrowest + 2]

    def take(self, places: Sequence[int | None]) -> "_Spans":
        moved = {
            sum(
                1 << new for new, old in enumerate(places) if old is not None and group >> old & 1
            ): ends
            for group, ends in self.bounds.items()
        }
        return _Spans({group: ends for group, ends in moved.items() if group})


@dataclass
class OpenCycle:
    """What has been folded of one engine's step."""

    # Which tally counts is known only once the counter has moved, so both are kept until then.
    _of_samples: _Tally  # of every sample
    _of_positions: _Tally  # of the first reading at each value of a counter
    _first_position: int | None = None
    _moved: bool = False
    _positions: _Spans = field(default_factory=_Spans)
    _times: _Spans = field(default_factory=_Spans)  # of the samples that are no longer recent
    _recent: dict[str, tuple[int | None, int]] = field(default_factory=dict)  # time and channels

    @classmethod
    def empty(cls, channels: int) -> Self:
        return cls(_Tally.empty(channels), _Tally.empty(channels))

    def add(self, sample: Sample, sampling: Sampling, rules: Sequence[Rule]) -> bool:
        """Fold in a sample of this step. False means that the record has not changed."""
        channels = sum(1 << i for i, reading in enumerate(sample.readings) if not isnan(reading))
        if sampling.by_clock:
            return self._add_sample(sample, rules, channels, sample.position)
        before = self._first_position, self._moved
        if self._first_position is None:
            self._first_position = sample.position
        self._moved |= sample.position != self._first_position
        if first := channels & ~self._positions.covering(sample.position):
            self._positions.cover(sample.position, first)
            self._of_positions.add(sample, rules, first)
        counted = not self._moved and self._add_sample(sample, rules, channels, sample.time)
        return counted or bool(first) or before != (self._first_position, self._moved)

    def readings(self) -> list[float]:
        """One for each channel, NaN where no sample had one."""
        return list((self._of_positions if self._moved else self._of_samples).values)

    def rearrange(self, places: Sequence[int | None], restarted: Collection[int] = ()) -> None:
        """Go on with other channels. `places` has the index that each had, or None for a new one.

        The channels at the indices `restarted` have another rule, and go on as from one reading.
        """
        width = len(self._of_samples.values)
        if [*places[:width]] != [*range(width)]:  # the keys of recent samples would not fit
            while self._recent:
                self._forget_oldest()
        self._of_samples = self._of_samples.take(places, restarted)
        self._of_positions = self._of_positions.take(places, restarted)
        self._positions, self._times = self._positions.take(places), self._times.take(places)

    def to_json(self) -> str:
        """Python's JSON, which has NaN."""
        return to_json(vars(self), fallback=vars, inf_nan_mode="constants").decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        for name in ("_of_samples", "_of_positions"):
            fields[name] = _Tally(**fields[name])
        for name in ("_positions", "_times"):
            fields[name] = _Spans({int(key): ends for key, ends in fields[name]["bounds"].items()})
        return cls(**fields)

    def _add_sample(
        self, sample: Sample, rules: Sequence[Rule], channels: int, time: int | None
    ) -> bool:
        # Adding zero turns -0.0 into 0.0, so that equal readings are equal bytes.
        given = array("d", [reading + 0.0 for reading in sample.readings if not isnan(reading)])
        key = blake2b(f"{time} {channels} ".encode() + given.tobytes(), digest_size=8).hexdigest()
        if time is not None:
            channels &= ~self._times.covering(time)
        if not channels or key in self._recent:
            return False
        self._of_samples.add(sample, rules, channels)
        self._recent[key] = time, channels
        if len(self._recent) > RECENT:
            self._forget_oldest()
        return True

    def _forget_oldest(self) -> None:
        """From now on it is known only by its time."""
        time, channels = self._recent.pop(next(iter(self._recent)))
        if time is not None:
            self._times.cover(time, channels)
