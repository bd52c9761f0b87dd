"""The channels that the daemon keeps: a bundle's, or without one, whichever come.

The core never looks into `Cycle.readings`. It needs only that equal readings are equal bytes, and
the `ChannelSet` in force packs and unpacks them.
"""

import json
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

from pydantic_core import from_json, to_json

from rulwatch_daemon.cycle import UnusableError, by_name
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import numbered_kind
from rulwatch_models.cycles.renaming import by_position, into_channels, into_own_names

MAX_CHANNELS = 1000  # in one life, where no bundle says which there are

Values = Mapping[str, float | None]  # by name. None and NaN are both a missing reading.


class Layout(NamedTuple):
    """The names of stored readings."""

    names: tuple[str, ...]
    # If no bundle gave the names: JSON of the part of `columns` that was applied to them.
    applied: str | None = None


class ChannelSet(ABC):
    known: Channels  # those that are known before any message has come
    used: Channels  # those of them that a bundle reads

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.columns = columns
        self._sources = lru_cache(maxsize=1024)(self._find_sources)

    @abstractmethod
    def pack(self, values: Values) -> bytes: ...

    @abstractmethod
    def unpack(self, readings: bytes) -> dict[str, float | None]: ...

    @abstractmethod
    def layout(self, names: Iterable[str]) -> Layout:
        """How to store the readings of a life that has had these channels."""

    def sources(self, layout: Layout, row: Sequence[float]) -> Mapping[str, str]:
        """For each of our channels that a stored row has a reading of, its name in the layout."""
        pairs = zip(layout.names, row, strict=True)
        return self._sources(tuple(name for name, one in pairs if not isnan(one)), layout.applied)

    def adopt(self, layout: Layout, row: Sequence[float]) -> dict[str, float]:
        """A row that was stored under any bundle, or none, by our names."""
        values = dict(zip(layout.names, row, strict=True))
        return {ours: values[name] for ours, name in self.sources(layout, row).items()}

    def rename(self, names: tuple[str, ...], applied: str | None = None) -> Mapping[str, str]:
        """As `sources`, for a row that has them all."""
        return self._sources(names, applied)

    @abstractmethod
    def _find_sources(self, names: tuple[str, ...], applied: str | None) -> dict[str, str]: ...


class BundleChannels(ChannelSet):
    """Readings are a float64 for each of the bundle's channels, NaN where one is missing."""

    def __init__(self, known: Channels, used: Channels, columns: Mapping[str, str]) -> None:
        super().__init__(columns)
        self.known, self.used = known, used

    def pack(self, values: Values) -> bytes:
        return as_row(self.known.names, values).tobytes()

    def unpack(self, readings: bytes) -> dict[str, float | None]:
        return by_name(self.known.names, readings)

    def layout(self, names: Iterable[str]) -> Layout:
        return Layout(self.known.names)

    def _find_sources(self, names: tuple[str, ...], applied: str | None) -> dict[str, str]:
        found = into_channels(names, json.loads(applied or "null"), self.known, self.columns)
        placed = by_position(names, self.known) if applied else {}
        return placed if found.items() < placed.items() else found


class AnyChannels(ChannelSet):
    """Readings are JSON of those that are not missing, sorted by name."""

    known = used = Channels((), ())

    def __init__(self, columns: Mapping[str, str]) -> None:
        super().__init__(columns)
        self._places = {new: old for old, new in columns.items() if numbered_kind(old)}

    def pack(self, values: Values) -> bytes:
        given = {name: one for name, one in values.items() if not (one is None or isnan(one))}
        return to_json({name: given[name] + 0.0 for name in sorted(given)})

    def unpack(self, readings: bytes) -> dict[str, float | None]:
        return dict(from_json(readings))

    def layout(self, names: Iterable[str]) -> Layout:
        own = set(names)
        applied = {old: new for old, new in sorted(self.columns.items()) if new in own}
        return Layout(tuple(sorted(own, key=self._order)), json.dumps(applied))

    def _order(self, name: str) -> tuple[list[str | int], str]:
        """`sensor_2` before `sensor_10`, even if renamed: lists rely on a bundle's order."""
        parts = re.split(r"([0-9]+)", self._places.get(name, name).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    def _find_sources(self, names: tuple[str, ...], applied: str | None) -> dict[str, str]:
        return into_own_names(names, json.loads(applied or "null"), self.columns)


class OtherColumns:
    """Lays out a stored row as the bundle's readings, and after them those of other channels."""

    def __init__(self, known: tuple[str, ...]) -> None:
        self._known = known
        # They only grow, so that a missing reading makes no new layout.
        self._others: tuple[str, ...] = ()

    def join(self, readings: bytes, others: Values) -> tuple[Layout, bytes]:
        new = sorted(others.keys() - {*self._others, *self._known})
        self._others = (*self._others, *new)[:MAX_CHANNELS]
        return Layout(self._known + self._others), readings + as_row(self._others, others).tobytes()

    def fits(self, layout: Layout) -> bool:
        """Whether it begins with the bundle's channels."""
        known = self._known
        return bool(known) and not layout.applied and layout.names[: len(known)] == known

    def own(self, row: bytes) -> bytes:
        """The bundle's readings in a row that fits."""
        return row[: len(self._known) * array("d").itemsize]

    def parts(self, row: Sequence[float]) -> list[Sequence[float]]:
        """A sample's row as two of its width: the bundle's readings, and the others.

        Folded apart, a sample that was imported without the others is still known as a repeat.
        """
        width = len(self._known)
        if not 0 < width < len(row):
            return [row]
        parts = [*row[:width], *[nan] * (len(row) - width)], [*[nan] * width, *row[width:]]
        return [part for part in parts if not all(map(isnan, part))]

    def others(self, layout: Layout, row: Sequence[float]) -> dict[str, float]:
        """The rest of it, without those that are missing."""
        pairs = list(zip(layout.names, row, strict=True)) if self.fits(layout) else []
        return {name: one for name, one in pairs[len(self._known) :] if not isnan(one)}


def as_row(names: Sequence[str], values: Values) -> "array[float]":
    """A reading for each of `names`, NaN where there is none."""
    return array("d", [nan if (one := values.get(name)) is None else one for name in names])


def check_room(known: Collection[str], names: Iterable[str]) -> None:
    """A gateway that puts a time or a serial number in its names would add channels for ever."""
    new = sorted(set(names).difference(known))
    if new and len(known) + len(new) > MAX_CHANNELS:
        detail = (
            f"a life has at most {MAX_CHANNELS} channels; this one has {len(known)}, and "
            f"{len(new)} more came, such as {new[0][:80]!r}"
        )
        raise UnusableError("too_many_channels", detail)
