"""The table of engines, and of the lives that they have ended."""

import json
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import NamedTuple

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind
from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_daemon.store.database import Store
from rulwatch_models.cycles.names import engine_name

# Conditions on the `engines` table, for the queries of this package.
WATCHED = "status IN ('running', 'parked')"
REPLAYED = f"fleet GLOB '{REPLAY_PREFIX}*'"

_RECORD = (
    *("alerts", "quarantine", "steps", "cycles", "predictions", "events", "ended_lives"),
    *("scores", "trials", "late_cycles", "jobs"),
)
_COLUMNS = [column.name for column in fields(Engine)][:-3]
_READ = f"SELECT {', '.join(_COLUMNS)} FROM engines WHERE fleet = ? AND name = ?"
# The columns that most messages change, and those that are written only when one has changed.
_OFTEN = ["earliest", "newest", "heard", "heard_online", "counter", "sampled", "sample_time"]
_SELDOM = [name for name in _COLUMNS[_COLUMNS.index("status") :] if name not in _OFTEN]
_often_changing = attrgetter(*_OFTEN, "id")
_plain_seldom = attrgetter(*_SELDOM[:-1])  # the last, `sound_for`, is kept as JSON


def _seldom_changing(engine: Engine) -> tuple[object, ...]:
    sound_for = json.dumps(engine.sound_for) if engine.sound_for else None
    return *_plain_seldom(engine), sound_for, engine.id


class Census(NamedTuple):
    watched: int
    any_real: bool  # whether any of those is not part of a replay


class Engines:
    """Loads an engine when it is first needed, so that a start costs the same for any store."""

    def __init__(self, store: Store, catch_up: Callable[[Engine], None] = lambda _: None) -> None:
        """`catch_up` makes the predictions that an engine still waits for."""
        self._store, self._catch_up = store, catch_up
        self._loaded: dict[tuple[str, str], Engine] = {}
        self._touched: dict[int, Engine] = {}  # handed out in this transaction, so maybe changed
        self._stored: dict[int, tuple[object, ...]] = {}  # what the table has of `_SELDOM`
        self._census: Census | None = None
        self._older_names: dict[tuple[str, str], str] | None = None

    def find(self, fleet: str, name: str, *, catch_up: bool = True) -> Engine | None:
        """The engine of this name, with no prediction outstanding. `save` writes its changes."""
        if engine := self._named(fleet, name) or self._named_otherwise(fleet, name):
            self._touched[engine.id] = engine
            if catch_up:
                self._catch_up(engine)
        return engine

    def create(self, fleet: str, name: str, heard: float, heard_online: float) -> Engine:
        count, any_real = self.census()
        name = engine_name(name) or name
        insert = "INSERT INTO engines (fleet, name, heard, heard_online) VALUES (?, ?, ?, ?)"
        self._store.execute(insert, (fleet, name, heard, heard_online))
        engine = self._load_row(fleet, name)
        assert engine
        self._touched[engine.id] = engine
        self._census = Census(count + 1, any_real or not engine.replayed)
        return engine

    def rename(self, engine: Engine, fleet: str, name: str) -> None:
        name = engine_name(name) or name
        update = "UPDATE engines SET fleet = ?, name = ? WHERE id = ?"
        self._store.execute(update, (fleet, name, engine.id))
        self._loaded[fleet, name] = self._loaded.pop((engine.fleet, engine.name))
        engine.fleet, engine.name = fleet, name

    def delete(self, engine: Engine) -> None:
        """Remove an engine and all its record."""
        for table in _RECORD:
            self._store.execute(f"DELETE FROM {table} WHERE engine = ?", (engine.id,))
        self._store.execute("DELETE FROM engines WHERE id = ?", (engine.id,))
        if engine.replayed:  # the next replay may have the same name
            self._store.execute(
                "DELETE FROM series WHERE fleet = ?1"
                " AND NOT EXISTS (SELECT 1 FROM engines WHERE fleet = ?1)",
                (engine.fleet,),
            )
        del self._loaded[engine.fleet, engine.name], self._touched[engine.id]
        del self._stored[engine.id]
        self.recount()

    def save(self) -> None:
        """End a transaction: write the engines it touched, and let go of those that have left."""
        self._write()
        for engine in self._touched.values():
            if not engine.watched:
                del self._loaded[engine.fleet, engine.name], self._stored[engine.id]
        self._touched.clear()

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

    def mark_all_stale(self) -> None:
        self._store.execute(f"UPDATE engines SET stale = 1, drift = NULL WHERE {WATCHED}")

    def mark_judged(self, engine: Engine) -> None:
        self._store.execute("UPDATE engines SET stale = 0 WHERE id = ?", (engine.id,))

    def stale(self, limit: int) -> list[Engine]:
        return self._where("stale", limit=limit)

    def newly_silent(self, online_seconds: float, limit: int) -> list[Engine]:
        """Running engines last heard before this much time online, with no `silent` alert yet."""
        condition = (
            f"status = 'running' AND heard_online < ? AND NOT {REPLAYED} AND NOT EXISTS (SELECT 1"
            " FROM alerts WHERE engine = engines.id AND kind = 'silent' AND state != 'cleared')"
        )
        return self._where(condition, online_seconds, limit=limit)

    def old_replays(self, heard_before: float, limit: int) -> list[Engine]:
        return self._where(f"{REPLAYED} AND heard < ?", heard_before, limit=limit)

    def with_open_alert(
        self, fleet: str, kind: AlertKind, reason: str, bundle: str
    ) -> list[Engine]:
        condition = (
            "fleet = ? AND EXISTS (SELECT 1 FROM alerts WHERE engine = engines.id AND kind = ?"
            " AND state != 'cleared' AND json_extract(message, '$.reason') = ?"
            " AND json_extract(message, '$.bundle') = ?)"
        )
        return self._where(condition, fleet, kind, reason, bundle, limit=-1)

    def hand_over_record(self, giver: Engine, taker: Engine) -> None:
        """Make one engine's record part of another's current life. `Archive` moves its cycles."""
        # They were made from only a part of the life, whose cycles may now get other numbers.
        self._store.execute("UPDATE predictions SET timely = 0 WHERE engine = ?", (giver.id,))
        for table in ("predictions", "events"):
            update = f"UPDATE {table} SET engine = ?, life = ? WHERE engine = ?"
            self._store.execute(update, (taker.id, taker.life, giver.id))

    def end_life(self, engine: Engine, now: float, *, failed: bool) -> None:
        """A life that has ended already, as a retired engine's has, keeps its first outcome."""
        row = (engine.id, engine.life, engine.first_cycle, now, "failed" if failed else "removed")
        self._store.execute("INSERT OR IGNORE INTO ended_lives VALUES (?, ?, ?, ?, ?)", row)

    def reopen_life(self, engine: Engine) -> None:
        delete = "DELETE FROM ended_lives WHERE engine = ? AND life = ?"
        self._store.execute(delete, (engine.id, engine.life))

    def has_ended_life(self, engine: Engine) -> bool:
        return bool(self._store.value("SELECT 1 FROM ended_lives WHERE engine = ?", engine.id))

    def _named(self, fleet: str, name: str) -> Engine | None:
        return self._loaded.get((fleet, name)) or self._load(fleet, name)

    def _named_otherwise(self, fleet: str, name: str) -> Engine | None:
        """The engine whose name reads the same. Release 0.1.0 stored names byte for byte."""
        plain = engine_name(name)
        if plain != name and (engine := self._named(fleet, plain)):
            return engine
        if self._older_names is None:
            odd = self._store.execute("SELECT fleet, name FROM engines WHERE name GLOB '*[^!-~]*'")
            self._older_names = {(its, engine_name(old)): old for its, old in odd}
        older = self._older_names.get((fleet, plain))
        return self._named(fleet, older) if older else None

    def _load(self, fleet: str, name: str) -> Engine | None:
        if engine := self._load_row(fleet, name):
            query = "SELECT kind, message FROM alerts WHERE engine = ? AND state != 'cleared'"
            for kind, message in self._store.execute(query, (engine.id,)):
                engine.alerts[kind] = Alert.model_validate_json(message)
        return engine

    def _load_row(self, fleet: str, name: str) -> Engine | None:
        if not (row := self._store.execute(_READ, (fleet, name)).fetchone()):
            return None
        engine = self._loaded[fleet, name] = Engine(*row)
        engine.behind = bool(engine.behind)
        engine.sound_for = json.loads(row[-1]) if row[-1] else {}
        self._stored[engine.id] = _seldom_changing(engine)
        return engine

    def _write(self) -> None:
        if not self._store.connection.in_transaction:
            return  # any changes are those of a transaction that failed
        changed = {
            id_: row
            for id_, engine in self._touched.items()
            if (row := _seldom_changing(engine)) != self._stored[id_]
        }
        self._update(_SELDOM, list(changed.values()))
        self._stored.update(changed)
        self._update(_OFTEN, list(map(_often_changing, self._touched.values())))

    def _update(self, columns: list[str], rows: list[tuple[object, ...]]) -> None:
        if rows:
            update = f"UPDATE engines SET {' = ?, '.join(columns)} = ? WHERE id = ?"
            self._store.executemany(update, rows)

    def _where(self, condition: str, *parameters: object, limit: int) -> list[Engine]:
        self._write()  # so that the search sees this transaction's changes
        query = f"SELECT fleet, name FROM engines WHERE {condition} LIMIT ?"
        found = self._store.execute(query, (*parameters, limit)).fetchall()
        return [engine for fleet, name in found if (engine := self.find(fleet, name))]
