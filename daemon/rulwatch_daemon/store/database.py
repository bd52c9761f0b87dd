"""A connection to the store, and its transactions."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rulwatch_daemon.errors import StoreError


class Store:
    """Only the modules of this package use `connection`, `execute`, `executemany` and `value`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.executemany = connection.executemany
        self._after_commit: list[Callable[[], object]] = []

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
        """Put off a log line or a count until what it reports is true."""
        self._after_commit.append(action)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On leaving, all of it is on disk. After an exception, none of it is."""
        self._after_commit = []
        try:
            with self.connection:
                self.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.OperationalError as error:
            raise StoreError(f"cannot write to the store: {error}; check the disk") from error
        for action in self._after_commit:
            action()

    def check_integrity(self) -> None:
        if (found := self.value("PRAGMA quick_check(1)")) != "ok":
            raise StoreError(f"the store is damaged ({' '.join(found.split())}); restore a backup")

    def copy_to(self, target: Path) -> None:
        """Write the store, as it is at one moment, to a file. Only a whole copy gets its name."""
        partial = target.with_name(f".{target.name}.partial")
        partial.unlink(missing_ok=True)  # a kill may have left one
        try:
            with closing(sqlite3.connect(partial)) as copy:
                self.connection.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # one file, fit for read-only media
            partial.replace(target)
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"cannot write {target}: {error}; check its folder and disk"
            ) from error
        finally:
            partial.unlink(missing_ok=True)
