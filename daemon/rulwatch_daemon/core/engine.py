"""What the daemon keeps in memory about each engine. The store can give all of it back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rulwatch_daemon.messages import Alert, AlertKind
from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.engines import Census, EngineRow, EngineTable, load_engine
from rulwatch_daemon.store.record import Record
from rulwatch_models.features.state import State


@dataclass(slots=True, eq=False)
class Engine(EngineRow):
    alerts: dict[AlertKind, Alert] = field(default_factory=dict)  # the open ones
    state: State | None = None  # None until it is rebuilt from the stored cycles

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


class Engines:
    """Loads an engine when it is first needed, so that a start costs the same for any store."""

    def __init__(self, store: Store, catch_up: Callable[[Engine], None]) -> None:
        """`catch_up` makes the predictions that an engine still waits for."""
        self._store, self.table, self._catch_up = store, EngineTable(store), catch_up
        self._loaded: dict[tuple[str, str], Engine] = {}
        self._touched: dict[int, Engine] = {}
        self._census: Census | None = None

    def find(self, fleet: str, name: str, *, catch_up: bool = True) -> Engine | None:
        """The engine of this name, with no prediction outstanding. `save` writes its changes."""
        engine = self._loaded.get((fleet, name))
        if not engine and (engine := load_engine(self._store, fleet, name, Engine)):
            self._loaded[fleet, name] = engine
            engine.alerts = Record(self._store).open_alerts(engine)
        if engine:
            self._touched[engine.id] = engine
            if catch_up:
                self._catch_up(engine)
        return engine

    def find_all(self, search: Callable[[EngineTable], list[tuple[str, str]]]) -> list[Engine]:
        """The engines that a search of the table names, with this transaction's changes in it."""
        self.table.save(self._touched.values())
        return [engine for names in search(self.table) if (engine := self.find(*names))]

    def create(self, fleet: str, name: str, now: float, online_seconds: float) -> Engine:
        count, any_real = self.census()
        self.table.add(fleet, name, now, online_seconds)
        engine = self.find(fleet, name)
        assert engine
        self._census = Census(count + 1, any_real or not engine.replayed)
        return engine

    def rename(self, engine: Engine, fleet: str, name: str) -> None:
        self.table.rename(engine, fleet, name)
        self._loaded[fleet, name] = self._loaded.pop((engine.fleet, engine.name))
        engine.fleet, engine.name = fleet, name

    def delete(self, engine: Engine) -> None:
        self.table.delete(engine)
        del self._loaded[engine.fleet, engine.name], self._touched[engine.id]
        self.recount()

    def census(self) -> Census:
        if self._census is None:
            self.table.save(self._touched.values())
            self._census = self.table.census()
        return self._census

    def recount(self) -> None:
        """Call this when an engine starts or stops being watched."""
        self._census = None

    def save(self) -> None:
        """End a transaction: write the engines it touched, and let go of those that have left."""
        self.table.save(self._touched.values())
        for engine in self._touched.values():
            if not engine.watched:
                del self._loaded[engine.fleet, engine.name]
        self._touched.clear()
