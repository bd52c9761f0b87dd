"""The stored cycles, which are the truth about every engine."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulwatch_daemon.cycle import Arrival, Cycle, Form, by_name, in_our_names
from rulwatch_daemon.store.database import Store

_IN_LIFE = "engine = ? AND life = ? AND superseded IS NULL"


class Stored(NamedTuple):
    id: int
    life: int
    number: int
    time: str | None
    readings: bytes
    superseded: float | None
    received: float = 0.0


def layouts(store: Store) -> dict[int, list[str]]:
    """The channels that cycles were stored with, by the id of their layout."""
    return {id_: json.loads(names) for id_, names in store.execute("SELECT * FROM layouts")}


def prune_ended_lives(store: Store, before: float) -> int:
    """Drop the cycles and predictions of lives that ended before a time. Count the cycles."""
    ended = "(engine, life) IN (SELECT engine, life FROM ended_lives WHERE ended < ?)"
    with store.transaction():
        store.execute(f"DELETE FROM predictions WHERE {ended}", (before,))
        cycles = store.execute(f"DELETE FROM cycles WHERE {ended}", (before,))
    store.execute("VACUUM")
    return cycles.rowcount


class Archive:
    """Reads and writes cycles in one bundle's channels, whichever bundle stored them."""

    def __init__(self, store: Store, channels: Sequence[str]) -> None:
        self._store = store
        self._channels = list(channels)
        self._layouts = layouts(store)
        ours = (id_ for id_, names in self._layouts.items() if names == self._channels)
        self._layout = next(ours, None)

    def add(self, engine: int, life: int, cycle: Cycle, now: float) -> None:
        if self._layout is None:
            insert = "INSERT INTO layouts (channels) VALUES (?)"
            self._layout = self._store.execute(insert, (json.dumps(self._channels),)).lastrowid
        received = cycle.held.received if cycle.held else now
        heading = (engine, life, cycle.number, cycle.time, received)
        insert = "INSERT INTO cycles VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)"
        content = (self._layout, cycle.readings, cycle.unread)
        self._store.execute(insert, (*heading, *content, cycle.life and 1))

    def numbered(self, engine: int, number: int) -> list[Stored]:
        """Every version of the cycles of this number, in every life."""
        return self._select("engine = ? AND cycle = ?", (engine, number))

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
        update = "UPDATE cycles SET superseded = ? WHERE id = ? RETURNING received, unread"
        received, unread = self._store.execute(update, (now, stored.id)).fetchone()
        number, time, readings = stored.number, stored.time, stored.readings
        source = in_our_names(self._channels, number, time, readings)
        held = Arrival(received, stored.id)
        return Cycle(source, number, None, time, readings, unread, held=held, form=Form.OURS)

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
        columns = "id, life, cycle, time, readings, layout, superseded, received"
        rows = self._store.execute(f"SELECT {columns} FROM cycles WHERE {condition}", parameters)
        return [
            Stored(id_, life, number, time, self._convert(readings, layout), *rest)
            for id_, life, number, time, readings, layout, *rest in rows
        ]

    def _convert(self, readings: bytes, layout: int) -> bytes:
        if layout == self._layout:
            return readings
        values = by_name(self._layouts[layout], readings)
        return np.array([values.get(channel) for channel in self._channels], float).tobytes()
