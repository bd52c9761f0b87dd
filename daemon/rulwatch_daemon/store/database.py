"""A connection to the store, and its transactions."""

import json
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from rulwatch_daemon.errors import DamageError, StoreError

DAMAGE_ADVICE = "stop the daemon and run `rulwatch repair`, or restore a backup"
ROWS_AT_A_TIME, MOST_WAITING = 32, 1024  # of `write_later`: in one statement, and for one query

_TABLE = re.compile(r"(?:INTO|UPDATE|FROM|JOIN)[A-Z ]* ([a-z_]+)")
_UNREADABLE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_READ", "SQLITE_IOERR_CORRUPTFS")
_MAKE_ROOM = "make room on its disk, and delete none of the store's own files"
# By how the name of SQLite's error begins. Waiting can cure all of these.
_ADVICE = {
    "SQLITE_FULL": _MAKE_ROOM,
    "SQLITE_IOERR_SHMSIZE": _MAKE_ROOM,
    "SQLITE_IOERR": "check that its disk works and has room",
    "SQLITE_READONLY": "run as the daemon's user, and check that its disk is not read-only",
    "SQLITE_CANTOPEN": "check its folder, its permissions, and that its disk is not read-only",
    "SQLITE_BUSY": "close the other program that has it open",
    "SQLITE_PROTOCOL": "close the other program that has it open",
}


def disk_advice(error: BaseException) -> str | None:
    """What to do about an error of the disk or of permissions. None for any other."""
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(_UNREADABLE):
        return None
    return next((advice for start, advice in _ADVICE.items() if name.startswith(start)), None)


def sync(path: Path) -> None:
    """Make a file's content, or the names in a folder, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@cache
def _with_rows(query: str, width: int, count: int) -> str:
    return query.format(", ".join([f"({', '.join('?' * width)})"] * count))


@lru_cache(maxsize=1024)
def _may_meet(query: str, other: str) -> bool:
    """Whether `other` names a table of `query`. No view, trigger or cascade hides one."""
    return any(table in other for table in _TABLE.findall(query))


class Store:
    """Only the modules of this package use `connection`, and the methods that take a query."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._use(connection)

    def _use(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._after_commit: list[Callable[[], object]] = []
        self._counts: dict[Callable[[int], object], int] = defaultdict(int)
        self._waiting: dict[str, dict[int, Sequence[object]]] = defaultdict(dict)  # by query

    def execute(self, query: str, parameters: Any = ()) -> sqlite3.Cursor:
        if self._waiting:
            self._write_waiting(before=query)
        return self.connection.execute(query, parameters)

    def executemany(self, query: str, rows: Iterable[Any]) -> sqlite3.Cursor:
        self._write_waiting(before=query)
        return self.connection.executemany(query, rows)

    def write_many(self, query: str, rows: Sequence[Sequence[object]]) -> None:
        """Where `query` has `VALUES {}`, many rows share a statement, which halves their cost."""
        whole = len(rows) - len(rows) % ROWS_AT_A_TIME if "{}" in query else 0
        for start in range(0, whole, ROWS_AT_A_TIME):
            values = list(chain(*rows[start : start + ROWS_AT_A_TIME]))
            self.execute(_with_rows(query, len(rows[0]), ROWS_AT_A_TIME), values)
        if whole < len(rows):
            self.executemany(_with_rows(query, len(rows[0]), 1), rows[whole:])

    def write_later(self, query: str, row: Sequence[object], key: int | None = None) -> None:
        """Gather rows for `write_many`, until another query names its table or the commit.

        Two such queries must not share a table, since their rows would lose their order. If a
        query's rows have a `key`, each replaces a waiting one with the same.
        """
        rows = self._waiting[query]
        rows[len(rows) if key is None else key] = row
        if len(rows) >= MOST_WAITING or not self.connection.in_transaction:
            self._write_waiting(before=query)

    def _write_waiting(self, before: str | None = None) -> None:
        """Write the rows that this query might see or change, or else all of them."""
        for query in list(self._waiting):
            if (not before or _may_meet(query, before)) and (rows := self._waiting.pop(query, {})):
                self.write_many(query, list(rows.values()))

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        row = self.execute(query, parameters).fetchone()
        return row and row[0]

    def recall(self, key: str) -> Any:
        """What `remember` kept in the table `meta`, or None."""
        return json.loads(self.value("SELECT value FROM meta WHERE key = ?", key) or "null")

    def remember(self, key: str, value: object) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def after_commit(self, action: Callable[[], object]) -> None:
        """Put off a log line until what it reports is true."""
        self._after_commit.append(action)

    def count(self, add: Callable[[int], object], amount: int = 1) -> None:
        """The same for a metric. `add` is called once, with the transaction's total."""
        self._counts[add] += amount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On leaving, all of it is on disk. After an exception, none of it is."""
        self._after_commit, self._counts = [], defaultdict(int)
        try:
            with self.connection:
                self.execute("BEGIN IMMEDIATE")
                yield
                self._write_waiting()
        except sqlite3.OperationalError as error:
            if advice := disk_advice(error):
                raise StoreError(f"cannot write to the store: {error}; {advice}") from error
            raise
        finally:
            self._waiting.clear()
        for add, total in self._counts.items():
            add(total)
        for action in self._after_commit:
            action()

    def check_integrity(self) -> None:
        if (found := self.value("PRAGMA quick_check(1)")) != "ok":
            raise DamageError(f"the store is damaged ({' '.join(found.split())}); restore a backup")

    def copy_to(self, target: Path) -> None:
        """Write the store, as it is at one moment, to a file. Only a whole copy gets its name."""
        partial = target.with_name(f".{target.name}.partial")
        partial.unlink(missing_ok=True)  # a kill may have left one
        try:
            with closing(sqlite3.connect(partial)) as copy:
                self.connection.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # one file, fit for read-only media
            partial.replace(target)
            sync(target.parent)
        except sqlite3.OperationalError as error:
            advice = disk_advice(error) or "check its folder and disk"
            raise StoreError(f"cannot write {target}: {error}; {advice}") from error
        finally:
            partial.unlink(missing_ok=True)
