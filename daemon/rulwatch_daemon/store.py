"""The SQLite file that holds all the daemon knows. schema.sql describes it."""

import fcntl
import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from rulwatch_daemon.errors import StoreError

FILE_NAME = "rulwatch.db"
VERSION = 1
APPLICATION_ID = int.from_bytes(b"RULW")
OLDEST_SQLITE = (3, 37)  # for STRICT tables


class Store:
    """A connection to the store. Its users write their own SQL."""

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


@contextmanager
def open_store(state: Path) -> Iterator[Store]:
    """Open the store in the folder `state` as its only writer, creating it if need be."""
    if state.is_file():
        raise StoreError(f"{state} is a file; --state names the folder that holds the store")
    state.mkdir(parents=True, exist_ok=True)
    # The kernel drops this lock with the process, so a crash leaves nothing to clean up.
    with (state / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another rulwatch is using the store in {state}; stop it, or give another --state"
            ) from None
        with _connect(state / FILE_NAME, "rwc") as store:
            is_new = not store.value("SELECT count(*) FROM sqlite_schema")
            if not is_new:
                _check_version(store, state / FILE_NAME)
            store.execute("PRAGMA journal_mode = WAL")
            store.execute("PRAGMA synchronous = FULL")
            # Room for the index pages that a large fleet touches on every round, in KiB and pages.
            store.execute("PRAGMA cache_size = -32768")
            store.execute("PRAGMA wal_autocheckpoint = 8192")
            store.execute(f"PRAGMA journal_size_limit = {2**26}")
            if is_new:
                store.connection.executescript(
                    f"BEGIN; {files(__package__).joinpath('schema.sql').read_text()}"
                    f"PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {VERSION}; COMMIT"
                )
            yield store


def find_store(state: Path) -> Path:
    """The file of the store in the folder `state`, which must have one."""
    if not (state / FILE_NAME).exists():
        raise StoreError(f"there is no store in {state}; give the daemon's --state or --config")
    return state / FILE_NAME


def read_store(state: Path) -> AbstractContextManager[Store]:
    """One consistent view of the store in the folder `state`, whether or not a daemon runs."""
    return read_file(find_store(state))


@contextmanager
def read_file(path: Path) -> Iterator[Store]:
    with _connect(path, "ro") as store:
        store.execute("BEGIN")
        _check_version(store, path)
        yield store


def check_sqlite() -> None:
    """An older library would call a sound store malformed."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"the store needs SQLite {'.'.join(map(str, OLDEST_SQLITE))}, and this Python has "
            f"{sqlite3.sqlite_version}; use a Python with a newer one"
        )


@contextmanager
def _connect(path: Path, mode: str) -> Iterator[Store]:
    check_sqlite()
    try:
        uri = f"{path.resolve().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            yield Store(connection)
    except sqlite3.DatabaseError as error:
        raise StoreError(
            f"cannot use {path}: {error}; check its disk and permissions, or restore a backup"
        ) from error


def _check_version(store: Store, path: Path) -> None:
    if store.value("PRAGMA application_id") != APPLICATION_ID:
        raise StoreError(f"{path} is not a rulwatch store; give another --state")
    if (version := store.value("PRAGMA user_version")) > VERSION:
        raise StoreError(
            f"{path} has format {version}, and this release reads up to {VERSION}; upgrade rulwatch"
        )
