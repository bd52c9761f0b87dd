"""A decoded cycle, as inputs give it to the core and as the store keeps it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import isnan
from typing import Any, NamedTuple, Protocol

import numpy as np

from rulwatch_models.arrays import Floats


@dataclass(frozen=True)
class UnusableError(Exception):
    """Why some input gives no prediction."""

    reason: str
    detail: str
    keep: bool = True  # whether it might be usable later, and so belongs in quarantine


class Form(IntEnum):
    """How far a cycle's `source` has been read, and so what a fresh reading must still do."""

    SENT = 0  # JSON, as it was sent
    OURS = 1  # in our names, so that no column map applies
    SELECTED = 2  # a record that `select`, a sensor's own topic or Sparkplug gave
    BYTES = 3  # a payload that is not JSON, as text with a character for each byte


class Arrival(NamedTuple):
    """When a cycle first came. One that goes back into quarantine keeps its place in the order."""

    received: float
    follows: int  # the id of the last cycle stored before it
    quarantine_id: int | None = None
    rejections: int = -1  # how many its engine had had; -1 if it was not rejected itself


@dataclass(slots=True)
class Cycle:
    """A cycle, or a sample, which has no number. Either may instead have a problem."""

    source: Any  # the JSON that it was read from
    number: int | None = None
    life: int | None = None
    time: str | None = None
    readings: bytes = b""  # as the policy's `ChannelSet` packs them; empty if unreadable
    unread: str | None = None  # JSON of the fields that matched no channel
    problem: UnusableError | None = None
    held: Arrival | None = None  # set if it comes from the quarantine or the archive
    form: Form = Form.SENT
    fleet: str | None = None  # these two, where the payload gives them in place of the topic
    engine: str | None = None
    label: tuple[str, str] | None = None  # an unmapped field like `serial`, and its value
    # A sample's place on the clock or counter, its own time, both in ticks, and its `readings`.
    position: int | None = None
    moment: int | None = None
    row: list[float] | None = None
    channels: tuple[str, ...] = ()  # those that it has, and `row` is of, if not just the bundle's
    others: Mapping[str, float] | None = None  # a cycle's readings that the bundle has no place for

    @property
    def was_quarantined(self) -> bool:
        """If so, it was reported when it first came."""
        return bool(self.held and self.held.quarantine_id)


class Reader(Protocol):
    """Reads a held or corrected cycle afresh, with today's bundle and column map."""

    def read_one(self, source: Any, form: Form = Form.SENT) -> Cycle: ...

    def read_again(self, held: Cycle) -> list[Cycle]: ...


def stack(readings: Sequence[bytes], width: int) -> Floats:
    """Cycles' readings as one array, (len(readings), width)."""
    return np.frombuffer(b"".join(readings)).reshape(len(readings), width)


def by_name(channels: Sequence[str], readings: bytes) -> dict[str, float | None]:
    pairs = zip(channels, np.frombuffer(readings).tolist(), strict=True)
    return {channel: None if isnan(reading) else reading for channel, reading in pairs}


def in_our_names(
    number: int | None, time: str | float | None, values: Mapping[str, float | None]
) -> dict[str, Any]:
    """The JSON of a cycle that needs no column map."""
    return {"cycle": number, "time": time, "values": values}
