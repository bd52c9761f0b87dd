"""The stored cycles, which are the truth about every engine."""

import json
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from rulwatch_daemon.channels import ChannelSet, Layout, OtherColumns, as_row
from rulwatch_daemon.cycle import Arrival, Cycle, Form, in_our_names
from rulwatch_daemon.store.checksums import COVERED, checked_cycles, checksum
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.packing import pack_readings, unpack_readings
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.renaming import into_channels

_IN_LIFE = "engine = ? AND life = ? AND superseded IS NULL"
_ADD = (
    f"INSERT OR FAIL INTO cycles ({', '.join(COVERED)}, unread, life_stated, checksum) VALUES {{}}"
)


class Stored(NamedTuple):
    id: int
    life: int
    number: int
    time: str | None
    readings: bytes
    superseded: float | None
    received: float = 0.0
    layout: int = 0


def layouts(store: Store) -> dict[int, list[str]]:
    """The channels that cycles were stored with, by the id of their layout."""
    rows = store.execute("SELECT id, channels FROM layouts")
    return {id_: json.loads(names) for id_, names in rows}


def find_layout(store: Store, id_: int) -> Layout:
    query = "SELECT channels, applied FROM layouts WHERE id = ?"
    names, applied = store.execute(query, (id_,)).fetchone()
    return Layout(tuple(json.loads(names)), applied)


def as_stored(store: Store, engine: int, life: int) -> Iterator[tuple[int, int, "array[float]"]]:
    """One life as corrected, in order: each cycle's number, its layout's id, and its row."""
    rows = checked_cycles(store, f"{_IN_LIFE} ORDER BY cycle", (engine, life))
    for _, _, number, _, readings, _, _, layout in rows:
        yield number, layout, array("d", unpack_readings(readings))


def prune_ended_lives(store: Store, before: float) -> int:
    """Drop the cycles and predictions of lives that ended before a time. Count the cycles."""
    ended = "(engine, life) IN (SELECT engine, life FROM ended_lives WHERE ended < ?)"
    with store.transaction():
        store.execute(f"DELETE FROM predictions WHERE {ended}", (before,))
        cycles = store.execute(f"DELETE FROM cycles WHERE {ended}", (before,))
    store.execute("VACUUM")
    return cycles.rowcount


class Archive:
    """Reads and writes cycles in one policy's channels, whichever policy stored them."""

    def __init__(self, store: Store, channels: ChannelSet) -> None:
        self._store, self._channels = store, channels
        self._fixed = channels.known.names  # empty if there is no bundle
        self._ours, self._wide = Layout(self._fixed), OtherColumns(self._fixed)
        self._layout = lru_cache(maxsize=1024)(partial(find_layout, store))
        self._id_of = lru_cache(maxsize=1024)(self._find_or_add)
        self._shared = lru_cache(maxsize=1024)(channels.layout)  # one object for many engines
        self._by_life: dict[tuple[int, int], Layout] = {}
        self._highest: dict[int, int] = {}  # by engine: no stored cycle has a higher number

    def add(self, engine: int, life: int, cycle: Cycle, now: float) -> None:
        layout, row = self._lay_out(engine, life, cycle.readings)
        if cycle.others:
            layout, row = self._wide.join(row, cycle.others)
        received = cycle.held.received if cycle.held else now
        number = cycle.number
        assert number is not None
        heading = (engine, life, number, cycle.time, received)
        covered = (*heading, self._id_of(layout), pack_readings(row))
        self._store.write_later(
            _ADD, (*covered, cycle.unread, cycle.life and 1, checksum(*covered))
        )
        if number > self._highest.get(engine, number):
            self._highest[engine] = number

    def empty_caches(self) -> None:
        self._by_life.clear()
        self._highest.clear()

    def channels_of(self, engine: int, life: int) -> tuple[str, ...]:
        """The bundle's, or without one, those that the life has had so far."""
        return self._fixed or self._layout_of(engine, life).names

    def has_readings(self, stored: Stored, readings: bytes) -> bool:
        """Whether a cycle is stored with these, perhaps under an earlier bundle's names."""
        if readings == stored.readings:
            return True
        if self._fixed or not stored.layout or (layout := self._layout(stored.layout)).applied:
            return False
        known = Channels((), layout.names)
        ours, theirs = self._channels.unpack(readings), self._channels.unpack(stored.readings)
        sources = into_channels([*ours], {}, known, {})
        return {channel: ours[name] for channel, name in sources.items()} == theirs

    def numbered(self, engine: int, number: int) -> list[Stored]:
        """Every version of the cycles of this number, in every life."""
        if engine not in self._highest:
            query = "SELECT coalesce(max(cycle), -1) FROM cycles WHERE engine = ?"
            self._highest[engine] = self._store.value(query, engine)
        if number > self._highest[engine]:
            return []
        return self._select("engine = ? AND cycle = ?", (engine, number))

    def hand_over(self, giver: int, taker: int, life: int) -> None:
        """Make one engine's cycles part of a life of another."""
        follows = "checksum = checksum - engine - life + ?1 + ?2"
        update = f"UPDATE cycles SET engine = ?1, life = ?2, {follows} WHERE engine = ?3"
        self._store.execute(update, (taker, life, giver))
        self._highest.pop(taker, None)

    def life(self, engine: int, life: int) -> list[Stored]:
        """One life as corrected, in order."""
        return self._select(f"{_IN_LIFE} ORDER BY cycle", (engine, life))

    def part_of_life(
        self, engine: int, life: int, first: int, last: int, limit: int
    ) -> list[Stored]:
        """The lowest `limit` cycles of a life from `first` to `last`, in order."""
        condition = f"{_IN_LIFE} AND cycle BETWEEN ? AND ? ORDER BY cycle LIMIT ?"
        return self._select(condition, (engine, life, first, last, limit))

    def span(self, engine: int, life: int) -> tuple[int | None, int | None]:
        """The lowest and highest cycle number of a life."""
        query = f"SELECT min(cycle), max(cycle) FROM cycles WHERE {_IN_LIFE}"
        earliest, newest = self._store.execute(query, (engine, life)).fetchone()
        return earliest, newest

    def reaches_back(self, engine: int, life: int, number: int) -> bool:
        """Whether a life has a cycle of this number or a lower one."""
        query = f"SELECT 1 FROM cycles WHERE {_IN_LIFE} AND cycle <= ? LIMIT 1"
        return bool(self._store.value(query, engine, life, number))

    def next_after(self, engine: int, life: int, number: int) -> int | None:
        """The lowest cycle number of a life that is above this one."""
        query = f"SELECT min(cycle) FROM cycles WHERE {_IN_LIFE} AND cycle > ?"
        following: int | None = self._store.value(query, engine, life, number)
        return following

    def supersede(self, stored: Stored, now: float) -> Cycle:
        """Take a cycle out of its life, and give it back as if it had just left quarantine."""
        update = (
            "UPDATE cycles SET superseded = ? WHERE id = ? RETURNING received, unread, readings"
        )
        received, unread, row = self._store.execute(update, (now, stored.id)).fetchone()
        number, time, readings = stored.number, stored.time, stored.readings
        source = in_our_names(number, time, self._channels.unpack(readings))
        held = Arrival(received, stored.id)
        cycle = Cycle(source, number, None, time, readings, unread, held=held, form=Form.OURS)
        whole = array("d", unpack_readings(row))
        cycle.others = self._wide.others(self._layout(stored.layout), whole)
        return cycle

    def supersede_all(self, engine: int, now: float, *, lives_known: bool) -> list[Cycle]:
        """`supersede` each cycle of every life. It keeps its life if that is known or was said."""
        query = "SELECT id FROM cycles WHERE engine = ? AND life_stated"
        stated = {id_ for (id_,) in self._store.execute(query, (engine,))}
        return [
            replace(self.supersede(row, now), life=row.life)
            if lives_known or row.id in stated
            else self.supersede(row, now)
            for row in self._select("engine = ? AND superseded IS NULL ORDER BY cycle", (engine,))
        ]

    def _select(self, condition: str, parameters: tuple[int, ...]) -> list[Stored]:
        rows = checked_cycles(self._store, condition, parameters)
        return [
            Stored(id_, life, number, time, self._convert(readings, layout), superseded, at, layout)
            for id_, life, number, time, readings, superseded, at, layout in rows
        ]

    def _convert(self, stored: bytes, id_: int) -> bytes:
        readings = unpack_readings(stored)
        if (layout := self._layout(id_)) == self._ours:
            return readings
        if self._wide.fits(layout):
            return self._wide.own(readings)
        return self._channels.pack(self._channels.adopt(layout, array("d", readings)))

    def _lay_out(self, engine: int, life: int, readings: bytes) -> tuple[Layout, bytes]:
        """Without a bundle a life's layout only grows, so a missing reading makes no new one."""
        if self._fixed:
            return self._ours, readings
        values, layout = self._channels.unpack(readings), self._layout_of(engine, life)
        if not values.keys() <= {*layout.names}:
            layout = self._by_life[engine, life] = self._shared(frozenset([*layout.names, *values]))
        return layout, as_row(layout.names, values).tobytes()

    def _layout_of(self, engine: int, life: int) -> Layout:
        """That of the life's last recorded cycle, under today's map."""
        if (engine, life) not in self._by_life:
            query = f"SELECT layout, max(id) FROM cycles WHERE {_IN_LIFE}"
            id_ = self._store.value(query, engine, life)
            last = self._layout(id_) if id_ else self._ours
            names = self._channels.rename(*last) if last.applied else ()
            self._by_life[engine, life] = self._shared(frozenset(names))
        return self._by_life[engine, life]

    def _find_or_add(self, layout: Layout) -> int:
        row = json.dumps(layout.names), layout.applied
        query = "SELECT id FROM layouts WHERE channels = ? AND applied IS ?"
        insert = "INSERT INTO layouts (channels, applied) VALUES (?, ?)"
        return int(
            self._store.value(query, *row) or self._store.execute(insert, row).lastrowid or 0
        )
