"""Opening a store's file, and bringing one of an older format up to date.

A new store is made by schema.sql. migrations/N.sql turns a store of format N - 1 into format N.
"""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store.database import Store

FILE_NAME = "rulwatch.db"
FORMAT = 3
APPLICATION_ID = int.from_bytes(b"RULW")
OLDEST_SQLITE = (3, 37)  # for STRICT tables


@contextmanager
def open_store(state: Path) -> Iterator[Store]:
    """Open the store in the folder `state` as its only writer. Create or migrate it if need be."""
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
            found = 0 if is_new else _format_of(store, state / FILE_NAME)
            store.execute("PRAGMA journal_mode = WAL")
            store.execute("PRAGMA synchronous = FULL")
            # Room for the index pages that a large fleet touches on every round, in KiB and pages.
            store.execute("PRAGMA cache_size = -32768")
            store.execute("PRAGMA wal_autocheckpoint = 8192")
            store.execute(f"PRAGMA journal_size_limit = {2**26}")
            if 0 < found < FORMAT:
                store.check_integrity()  # a rebuilt table would look sound, without its lost rows
                store.copy_to(state / f"format-{found}-backup.db")
            if found < FORMAT:
                _migrate(store, found)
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
def read_file(path: Path, *, migrate: bool = True) -> Iterator[Store]:
    """The file is never changed: one of an older format is read from a migrated, temporary copy."""
    with _connect(path, "ro") as store:
        store.execute("BEGIN")
        if (found := _format_of(store, path)) == FORMAT or not migrate:
            yield store
            return
        with closing(sqlite3.connect("", isolation_level=None)) as temporary:
            store.connection.backup(temporary)
            _migrate(copy := Store(temporary), found)
            yield copy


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


def _format_of(store: Store, path: Path) -> int:
    if store.value("PRAGMA application_id") != APPLICATION_ID:
        raise StoreError(f"{path} is not a rulwatch store; give another --state")
    if (found := int(store.value("PRAGMA user_version"))) > FORMAT:
        raise StoreError(
            f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade rulwatch"
        )
    return found


def _migrate(store: Store, found: int) -> None:
    """Go from the format `found`, or from an empty file if it is 0, in a single transaction."""
    steps = (
        [f"migrations/{n}.sql" for n in range(found + 1, FORMAT + 1)] if found else ["schema.sql"]
    )
    script = "\n".join((Path(__file__).parent / step).read_text("utf-8") for step in steps)
    store.connection.executescript(
        f"BEGIN IMMEDIATE; {script}"
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT"
    )
