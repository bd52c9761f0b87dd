"""Copies all that can be read of a damaged store into a new one, and says who has lost what."""

import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from rulwatch_daemon.store.damage import UNREADABLE, Row, Table, raise_unless_damage, table_names
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import WATCHED
from rulwatch_daemon.store.outbox import Outbox

# An engine is worth more than any one of its values. These take the place of bad ones.
_STAND_INS = {"status": "running", "prediction": None, "sound_for": None}
_CURRENT = "FROM cycles WHERE engine = engines.id AND life = engines.life AND superseded IS NULL"


class Salvage:
    """Run it within a transaction of `new`, which must be empty."""

    def __init__(self, old: Store, new: Store) -> None:
        self._old, self._new = old, new
        self._lost: dict[int, Counter[str]] = defaultdict(Counter)  # by engine, rows by table
        self._incomplete: set[str] = set()  # tables
        self._owners_unknown: set[str] = set()  # those whose lost rows may be any engine's

    def run(self) -> str:
        """Return what was lost, in words. Engines that need an alert go to meta's `damaged`."""
        for name in table_names(self._new):
            self._copy(Table(self._old, name))
        for name in table_names(self._new, with_rowid=False):
            self._copy_from_both_ends(name)
        self._keep_ids_unique()
        damaged = self._rejudge()
        self._new.remember("damaged", [*(self._new.recall("damaged") or ()), *damaged])
        if "outbox" in self._incomplete:
            Outbox(self._new, "mqtt").repost(everything=True)
        if not self._incomplete:
            return "no row was found missing"
        tables = ", ".join(sorted(self._incomplete))
        engines = "1 engine has" if len(damaged) == 1 else f"{len(damaged)} engines have"
        return f"rows of {tables} are lost, and {engines} a `damaged` alert"

    def _copy(self, table: Table) -> None:
        for row in table.rows():
            self._add(table, row)
        if table.has_holes:
            self._incomplete.add(table.name)
        owner = "id" if table.name == "engines" else "engine"
        if table.name != "outbox" and owner in table.columns:
            try:
                self._look_up_missing(table, owner)
            except UNREADABLE as error:
                raise_unless_damage(error)
                if table.has_holes:
                    self._owners_unknown.add(table.name)

    def _add(self, table: Table, row: Row) -> None:
        values = dict(zip([*table.columns, "rowid"], row, strict=True))
        if (bad := table.bad_columns(row)) and table.name == "engines":
            self._note(table.name, values["id"])
            values |= {column: _STAND_INS[column] for column in bad}
        elif bad:
            table.has_holes = True
            return
        try:
            self._insert(table.name, values)
        except sqlite3.IntegrityError:  # a value of the wrong type, or a key that is taken
            table.has_holes = True

    def _look_up_missing(self, table: Table, owner: str) -> None:
        """An index lies on other pages than its table, and still knows whose each row was."""
        query = "SELECT name FROM pragma_index_list(?) WHERE NOT partial ORDER BY seq DESC"
        index = self._old.value(query, table.name)
        names = ", fleet, name" if table.name == "engines" else ""
        has = f"SELECT 1 FROM {table.name} WHERE rowid = ? AND {owner} = ?"
        entries = f"SELECT rowid, {owner}{names} FROM {table.name} INDEXED BY {index}"
        for rowid, engine, *name in self._old.execute(entries):
            if not self._new.value(has, rowid, engine) and (row := table.row(rowid)):
                self._add(table, row)  # a garbled rowid can make a scan pass over sound rows
            if not self._new.value(has, rowid, engine):
                self._note(table.name, engine)
                if name:
                    self._enrol_again(engine, *name)

    def _enrol_again(self, id_: int, fleet: str, name: str) -> None:
        """Its life is not known until the cycles are copied, so 0 stands for it until then."""
        row = {"id": id_, "fleet": fleet, "name": name, "life": 0}
        with suppress(sqlite3.IntegrityError):
            self._insert("engines", row | {"heard": time.time(), "heard_online": 0})

    def _copy_from_both_ends(self, name: str) -> None:
        """Without rowids there is no stepping over damage, so read up to it from either side."""
        query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        key = [column for (column,) in self._new.execute(query, (name,))]
        for direction in ("ASC", "DESC"):
            order = ", ".join(f"{column} {direction}" for column in key)
            try:
                for row in self._old.execute(f"SELECT * FROM {name} ORDER BY {order}"):
                    self._new.execute(
                        f"REPLACE INTO {name} VALUES (?{', ?' * (len(row) - 1)})", row
                    )
            except UNREADABLE as error:
                raise_unless_damage(error)
                self._incomplete.add(name)
            else:
                return

    def _keep_ids_unique(self) -> None:
        """A new engine must not inherit a lost one's cycles, nor a new series its trials."""
        ids = "SELECT max(engine) AS id FROM cycles UNION SELECT id FROM engines"
        highest = self._new.value(f"SELECT max(id) FROM ({ids})") or 0
        self._new.execute("DELETE FROM sqlite_sequence WHERE name = 'engines'")
        self._new.execute("INSERT INTO sqlite_sequence VALUES ('engines', ?)", (highest,))
        self._new.execute("DELETE FROM trials WHERE series NOT IN (SELECT id FROM series)")

    def _rejudge(self) -> list[tuple[str, str, str]]:
        """Fit each engine that has lost rows to what is left. Return its names, and the loss."""
        new = self._new
        # These two statements complete the rows that `_enrol_again` has made.
        new.execute(
            """
            UPDATE engines SET heard_online = ?, life = max(
                (SELECT coalesce(max(life), 1) FROM cycles WHERE engine = engines.id),
                (SELECT coalesce(max(life), 0) + 1 FROM ended_lives WHERE engine = engines.id)
            ), first_cycle = 0 WHERE life = 0
            """,
            (new.recall("online_seconds") or 0,),
        )
        first = f"iif(life = 1, 1, (SELECT max(coalesce(min(cycle), 1), 1) {_CURRENT}))"
        new.execute(f"UPDATE engines SET first_cycle = {first} WHERE first_cycle = 0")
        damaged = []
        watched = new.execute(f"SELECT id, fleet, name FROM engines WHERE {WATCHED}").fetchall()
        for id_, fleet, name in watched:
            lost = [f"{count} of {table}" for table, count in self._lost[id_].items()]
            if lost := lost + [
                f"perhaps some of {table}" for table in sorted(self._owners_unknown)
            ]:
                damaged.append((fleet, name, ", ".join(lost)))
                # Without its newest cycle it would look healthier than it is, so it is `behind`.
                newest = f"(SELECT max(cycle) {_CURRENT})"
                new.execute(
                    f"UPDATE engines SET behind = behind OR coalesce({newest} < newest, 0),"
                    f" earliest = (SELECT min(cycle) {_CURRENT}), newest = {newest}, stale = 1"
                    " WHERE id = ?",
                    (id_,),
                )
        return damaged

    def _insert(self, table: str, values: dict[str, Any]) -> None:
        places = ", ".join("?" * len(values))
        insert = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({places})"
        self._new.execute(insert, tuple(values.values()))

    def _note(self, table: str, engine: int) -> None:
        self._incomplete.add(table)
        self._lost[engine][table] += 1
