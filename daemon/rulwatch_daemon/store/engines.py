"""The table of engines, and of the lives that they have ended."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_daemon.store.database import Store

# Conditions on the `engines` table, for the queries of this package.
WATCHED = "status IN ('running', 'parked')"
REPLAYED = f"fleet GLOB '{REPLAY_PREFIX}*'"

Names = list[tuple[str, str]]  # fleet and engine


@dataclass(slots=True, eq=False)
class EngineRow:
    """The columns that the core keeps in memory. schema.sql says what they hold."""

    id: int
    fleet: str
    name: str
    status: Literal["running", "parked", "retired", "moved"]
    moved_to: int | None
    life: int
    first_cycle: int
    earliest: int | None
    newest: int | None
    heard: float
    heard_online: float
    consecutive_rejections: int
    recent_unusable: int
    calm_cycles: int


E = TypeVar("E", bound=EngineRow)
_COLUMNS = [column.name for column in fields(EngineRow)]
_CHANGING = _COLUMNS[_COLUMNS.index("status") :]


def load_engine(store: Store, fleet: str, name: str, as_: type[E]) -> E | None:
    query = f"SELECT {', '.join(_COLUMNS)} FROM engines WHERE fleet = ? AND name = ?"
    row = store.execute(query, (fleet, name)).fetchone()
    return as_(*row) if row else None


class Census(NamedTuple):
    watched: int
    any_real: bool  # whether any of those is not part of a replay


@dataclass(frozen=True)
class EngineTable:
    _store: Store

    def save(self, engines: Iterable[EngineRow]) -> None:
        update = f"UPDATE engines SET {' = ?, '.join(_CHANGING)} = ? WHERE id = ?"
        self._store.executemany(update, map(attrgetter(*_CHANGING, "id"), engines))

    def add(self, fleet: str, name: str, heard: float, heard_online: float) -> None:
        insert = "INSERT INTO engines (fleet, name, heard, heard_online) VALUES (?, ?, ?, ?)"
        self._store.execute(insert, (fleet, name, heard, heard_online))

    def rename(self, engine: EngineRow, fleet: str, name: str) -> None:
        update = "UPDATE engines SET fleet = ?, name = ? WHERE id = ?"
        self._store.execute(update, (fleet, name, engine.id))

    def delete(self, engine: EngineRow) -> None:
        """Remove an engine and all its record."""
        for table in ("alerts", "quarantine", "cycles", "predictions", "events", "ended_lives"):
            self._store.execute(f"DELETE FROM {table} WHERE engine = ?", (engine.id,))
        self._store.execute("DELETE FROM engines WHERE id = ?", (engine.id,))

    def hand_over_record(self, giver: EngineRow, taker: EngineRow) -> None:
        """Make one engine's record part of another's current life."""
        for table in ("cycles", "predictions", "events"):
            update = f"UPDATE {table} SET engine = ?, life = ? WHERE engine = ?"
            self._store.execute(update, (taker.id, taker.life, giver.id))

    def census(self) -> Census:
        query = f"SELECT count(*), max(NOT {REPLAYED}) FROM engines WHERE {WATCHED}"
        count, any_real = self._store.execute(query).fetchone()
        return Census(count, bool(any_real))

    def mark_all_stale(self) -> None:
        self._store.execute(f"UPDATE engines SET stale = 1, drift = NULL WHERE {WATCHED}")

    def mark_judged(self, engine: EngineRow) -> None:
        self._store.execute("UPDATE engines SET stale = 0 WHERE id = ?", (engine.id,))

    def stale(self, limit: int) -> Names:
        return self._names("stale", limit)

    def newly_silent(self, online_seconds: float, limit: int) -> Names:
        """Running engines last heard before this much time online, with no `silent` alert yet."""
        condition = (
            f"status = 'running' AND heard_online < ? AND NOT {REPLAYED} AND NOT EXISTS (SELECT 1"
            " FROM alerts WHERE engine = engines.id AND kind = 'silent' AND state != 'cleared')"
        )
        return self._names(condition, online_seconds, limit)

    def old_replays(self, heard_before: float, limit: int) -> Names:
        return self._names(f"{REPLAYED} AND heard < ?", heard_before, limit)

    def end_life(self, engine: EngineRow, now: float, *, failed: bool) -> None:
        """A life that has ended already, as a retired engine's has, keeps its first outcome."""
        row = (engine.id, engine.life, engine.first_cycle, now, "failed" if failed else "removed")
        self._store.execute("INSERT OR IGNORE INTO ended_lives VALUES (?, ?, ?, ?, ?)", row)

    def reopen_life(self, engine: EngineRow) -> None:
        delete = "DELETE FROM ended_lives WHERE engine = ? AND life = ?"
        self._store.execute(delete, (engine.id, engine.life))

    def has_ended_life(self, engine: EngineRow) -> bool:
        return bool(self._store.value("SELECT 1 FROM ended_lives WHERE engine = ?", engine.id))

    def _names(self, condition: str, *parameters: object) -> Names:
        query = f"SELECT fleet, name FROM engines WHERE {condition} LIMIT ?"
        return self._store.execute(query, parameters).fetchall()
