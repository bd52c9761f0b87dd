"""What the daemon keeps in memory about each engine. The store can give all of it back."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, NamedTuple

from rulwatch_daemon.messages import Alert, AlertKind
from rulwatch_daemon.store import Store
from rulwatch_daemon.topics import REPLAY_PREFIX
from rulwatch_models.features.state import State

# SQL conditions on the `engines` table.
WATCHED = "status IN ('running', 'parked')"
REPLAYED = f"fleet GLOB '{REPLAY_PREFIX}*'"

_CHANGING = (
    *("status", "moved_to", "life", "first_cycle", "earliest", "newest"),
    *("heard", "heard_watch", "strikes", "troubles", "calm_cycles"),
)
_SELECT = f"SELECT id, fleet, name, {', '.join(_CHANGING)} FROM engines WHERE fleet=? AND name=?"
_UPDATE = f"UPDATE engines SET {' = ?, '.join(_CHANGING)} = ? WHERE id = ?"


@dataclass(slots=True, eq=False)
class Engine:
    """A row of the `engines` table, and what is derived for it."""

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
    heard_watch: float
    strikes: int
    troubles: int
    calm_cycles: int
    alerts: dict[AlertKind, Alert] = field(default_factory=dict)  # the open ones
    summary: State | None = None  # window and life summary; None until rebuilt from the cycles
    may_hold_wild: bool = True  # spares most cycles a look into the quarantine

    def __str__(self) -> str:
        return f"{self.fleet}/{self.name}"

    @property
    def watched(self) -> bool:
        return self.status in ("running", "parked")

    @property
    def replayed(self) -> bool:
        return self.fleet.startswith(REPLAY_PREFIX)

    def age(self, cycle: int) -> int:
        """Which cycle of this life it is, counting from 1. The models know only ages."""
        return cycle - self.first_cycle + 1


class Census(NamedTuple):
    watched: int
    any_real: bool  # whether any of those is not part of a replay


class Engines:
    """Loads an engine when it is first needed, so that a start costs the same for any store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: dict[tuple[str, str], Engine] = {}
        self._touched: dict[int, Engine] = {}
        self._census: Census | None = None

    def find(self, fleet: str, name: str) -> Engine | None:
        """The engine of this name, whose changes `save` will write."""
        engine = self._loaded.get((fleet, name)) or self._load(fleet, name)
        if engine:
            self._touched[engine.id] = engine
        return engine

    def where(self, condition: str, *parameters: object, limit: int) -> list[Engine]:
        """The engines that meet an SQL condition now, with this transaction's changes."""
        self._write()
        query = f"SELECT fleet, name FROM engines WHERE {condition} LIMIT {limit}"
        names = self._store.execute(query, parameters).fetchall()
        return [engine for fleet, name in names if (engine := self.find(fleet, name))]

    def create(self, fleet: str, name: str, now: float, watch: float) -> Engine:
        count, any_real = self.census()
        self._store.execute(
            "INSERT INTO engines (fleet, name, heard, heard_watch) VALUES (?, ?, ?, ?)",
            (fleet, name, now, watch),
        )
        engine = self.find(fleet, name)
        assert engine
        self._census = Census(count + 1, any_real or not engine.replayed)
        return engine

    def rename(self, engine: Engine, fleet: str, name: str) -> None:
        self._store.execute(
            "UPDATE engines SET fleet = ?, name = ? WHERE id = ?", (fleet, name, engine.id)
        )
        self._loaded[fleet, name] = self._loaded.pop((engine.fleet, engine.name))
        engine.fleet, engine.name = fleet, name

    def delete(self, engine: Engine) -> None:
        """Remove an engine and all its record."""
        for table in ("alerts", "quarantine", "cycles", "predictions", "events", "ended_lives"):
            self._store.execute(f"DELETE FROM {table} WHERE engine = ?", (engine.id,))
        self._store.execute("DELETE FROM engines WHERE id = ?", (engine.id,))
        del self._loaded[engine.fleet, engine.name], self._touched[engine.id]
        self.recount()

    def census(self) -> Census:
        if self._census is None:
            self._write()
            query = f"SELECT count(*), max(NOT {REPLAYED}) FROM engines WHERE {WATCHED}"
            count, any_real = self._store.execute(query).fetchone()
            self._census = Census(count, bool(any_real))
        return self._census

    def recount(self) -> None:
        """Call this when an engine starts or stops being watched."""
        self._census = None

    def save(self) -> None:
        """End a transaction: write the engines it touched, and let go of those that have left."""
        self._write()
        for engine in self._touched.values():
            if not engine.watched:
                del self._loaded[engine.fleet, engine.name]
        self._touched.clear()

    def _write(self) -> None:
        if self._touched:
            rows = map(attrgetter(*_CHANGING, "id"), self._touched.values())
            self._store.executemany(_UPDATE, rows)

    def _load(self, fleet: str, name: str) -> Engine | None:
        if not (row := self._store.execute(_SELECT, (fleet, name)).fetchone()):
            return None
        engine = self._loaded[fleet, name] = Engine(*row)
        query = "SELECT kind, message FROM alerts WHERE engine = ? AND state != 'cleared'"
        for kind, message in self._store.execute(query, (engine.id,)):
            engine.alerts[kind] = Alert.model_validate_json(message)
        return engine
