"""A decoded cycle, as inputs give it to the core and as the store keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple, Protocol

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.readings import NamedReadings


@dataclass(frozen=True)
class UnusableError(Exception):
    """Why some input gives no prediction."""

    reason: str
    detail: str
    keep: bool = True  # whether it might be usable later, and so belongs in quarantine


class Arrival(NamedTuple):
    """When a cycle first came. One that goes back into quarantine keeps its place in the order."""

    received: float
    follows: int  # the id of the last cycle stored before it
    quarantine_id: int | None = None
    rejections: int = -1  # how many its engine had had; -1 if it was not rejected itself


@dataclass(slots=True)
class Cycle:
    source: Any  # the JSON that it was read from
    number: int | None = None
    life: int | None = None
    time: str | None = None
    readings: bytes = b""  # float64 for each of the bundle's channels; empty if unreadable
    unread: str | None = None  # JSON of the fields that matched no channel
    problem: UnusableError | None = None
    held: Arrival | None = None  # set if it comes from the quarantine or the archive
    mapped: bool = False  # whether `source` is in our names, so that no column map applies

    @property
    def was_quarantined(self) -> bool:
        """If so, it was reported when it first came."""
        return bool(self.held and self.held.quarantine_id)


class Reader(Protocol):
    """Reads a held or corrected cycle afresh, with today's bundle and column map."""

    named: NamedReadings

    def read_one(self, source: Any, *, mapped: bool = False) -> Cycle: ...


def stack(readings: Sequence[bytes], width: int) -> Floats:
    """Cycles' readings as one array, (len(readings), width)."""
    return np.frombuffer(b"".join(readings)).reshape(len(readings), width)


def by_name(channels: Sequence[str], readings: bytes) -> dict[str, float | None]:
    pairs = zip(channels, np.frombuffer(readings).tolist(), strict=True)
    return {channel: None if isnan(reading) else reading for channel, reading in pairs}


def in_our_names(
    channels: Sequence[str], number: int | None, time: str | None, readings: bytes
) -> dict[str, Any]:
    """The JSON of a cycle that needs no column map."""
    return {"cycle": number, "time": time, "values": by_name(channels, readings)}
