"""Opening a store's file, and putting another in its place."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import count
from pathlib import Path

from rulwatch_daemon.errors import DamageError, StoreError, TooNewError
from rulwatch_daemon.store.damage import UNDECODABLE, UNREADABLE, find_damage
from rulwatch_daemon.store.database import DAMAGE_ADVICE, Store, disk_advice, sync
from rulwatch_daemon.store.migration import APPLICATION_ID, FORMAT, migrate_from

FILE_NAME = "rulwatch.db"
OLDEST_SQLITE = (3, 37)  # for STRICT tables

# These change no value. Without them, sqlite3 searches for an adapter of each such parameter, which
# takes three times as long as binding a number.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), lambda _: None)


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
    """The file is never changed: one of an older format is read from a migrated, temporary copy.

    While this lasts the daemon's WAL can only grow, so never wait for a pipe or a person in it.
    """
    with explained(path), closing(_connect_to_read(path)) as connection:
        store = Store(connection)
        store.execute("BEGIN")
        if (found := format_of(store, path)) == FORMAT or not migrate:
            try:
                yield store
            except UNDECODABLE as error:
                if found == FORMAT and (damage := find_damage(store)):
                    raise DamageError(f"{path} is damaged ({damage}); {DAMAGE_ADVICE}") from error
                raise
            return
        with closing(sqlite3.connect("", isolation_level=None)) as temporary:
            store.connection.backup(temporary)
            migrate_from(copy := Store(temporary), found)
            yield copy


@contextmanager
def change_store(state: Path) -> Iterator[Store]:
    """One small transaction beside a running daemon, on something that it does not cache."""
    path = find_store(state)
    with explained(path), closing(connect(path, "mode=rw")) as connection:
        store = Store(connection)
        store.execute("PRAGMA busy_timeout = 60000")
        store.execute("PRAGMA wal_autocheckpoint = 0")  # the main file is the daemon's to write
        with store.transaction():
            yield store


def wal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def set_aside(path: Path, why: str, *, only_wal: bool = False) -> Path | None:
    """Give a closed store a name such as `damaged-20270102T030405Z.db`, if there is one."""
    names = (f"{why}-{timestamp()}{f'-{n}' if n else ''}.db" for n in count())
    target = next(path.with_name(name) for name in names if not any(path.parent.glob(f"{name}*")))
    # The WAL goes first: left behind by a crash, it would be applied to the next store.
    moves = [(wal_of(path), wal_of(target))] + ([] if only_wal else [(path, target)])
    moved = [old.rename(new) for old, new in moves if old.exists() and old.stat().st_size]
    for rest in (wal_of(path), path.with_name(f"{path.name}-shm")):
        rest.unlink(missing_ok=True)
    sync(path.parent)
    return moved[-1] if moved else None


def replace_store(path: Path, file: Path, why: str) -> Path | None:
    """Put a file in the place of a closed store, and return where that one was set aside."""
    aside = set_aside(path, why)
    file.replace(path)
    sync(path.parent)
    return aside


def timestamp() -> str:
    """For file names, which then sort by age."""
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def check_sqlite() -> None:
    """An older library would call a sound store malformed."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"the store needs SQLite {'.'.join(map(str, OLDEST_SQLITE))}, and this Python has "
            f"{sqlite3.sqlite_version}; use a Python with a newer one"
        )


def connect(path: Path, options: str) -> sqlite3.Connection:
    check_sqlite()
    return sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True, isolation_level=None)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into ours, with the remedy."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if advice := disk_advice(error):
            raise StoreError(f"cannot use {path}: {error}; {advice}") from error
        raise DamageError(f"cannot use {path}: {error}; {DAMAGE_ADVICE}") from error


def _connect_to_read(path: Path) -> sqlite3.Connection:
    connection = connect(path, "mode=ro")
    try:
        connection.execute("PRAGMA user_version")
    except UNREADABLE as error:
        connection.close()
        if not disk_advice(error) or "BUSY" in getattr(error, "sqlite_errorname", ""):
            raise
    else:
        return connection
    # A reader shares an index of the WAL through a file, which it cannot make on a disk that is
    # read-only or full. No daemon runs without that file, so this reader needs no locks, and in
    # exclusive mode it keeps the index in its own memory.
    if not wal_of(path).exists():
        return connect(path, "immutable=1")
    connection = connect(path, "mode=ro&vfs=unix-none")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def format_of(store: Store, path: Path) -> int:
    if not store.value("PRAGMA page_count"):
        raise DamageError(f"{path} is empty; restore a backup")
    if store.value("PRAGMA application_id") != APPLICATION_ID:
        raise StoreError(f"{path} is not a rulwatch store; give another --state")
    if (found := int(store.value("PRAGMA user_version"))) > FORMAT:
        raise TooNewError(
            f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade rulwatch"
        )
    return found
