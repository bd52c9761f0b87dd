"""Backing the store up, restoring it and pruning it."""

import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store import FILE_NAME, Store, find_store, open_store, read_file, read_store

REVISIONS_SKIPPED = 1000


def backup(state: Path, target: Path) -> None:
    """Copy the store as it is at one moment, whether or not a daemon is writing to it."""
    if target.exists():
        raise StoreError(f"{target} exists already; name a new file")
    with read_store(state) as store:
        _copy(store, target)


def restore(source: Path, state: Path) -> None:
    """Make a backup the store of a folder that has none."""
    if any(state.glob(f"{FILE_NAME}*")):
        raise StoreError(f"{state} has a store already; move the folder aside first")
    if not source.is_file():
        raise StoreError(f"there is no backup {source}")
    with read_file(source) as store:
        check_integrity(store)
        state.mkdir(parents=True, exist_ok=True)
        _copy(store, state / FILE_NAME)
    # Subscribers saw revisions that the backup lacks, and would drop new ones of those numbers.
    with open_store(state) as store, store.transaction():
        store.remember("revisions", (store.recall("revisions") or 0) + REVISIONS_SKIPPED)


def check_integrity(store: Store) -> None:
    if (verdict := store.value("PRAGMA quick_check(1)")) != "ok":
        raise StoreError(f"the store is damaged ({' '.join(verdict.split())}); restore a backup")


def prune(state: Path, before: datetime) -> int:
    """Drop the cycles and predictions of lives that ended before a date. Return how many cycles.

    Alerts and commands stay: they are small, and they are what an audit asks for.
    """
    ended = "(engine, life) IN (SELECT engine, life FROM ended_lives WHERE ended < ?)"
    find_store(state)  # a mistyped folder must not get a new, empty store
    with open_store(state) as store:
        with store.transaction():
            store.execute(f"DELETE FROM predictions WHERE {ended}", (before.timestamp(),))
            cycles = store.execute(f"DELETE FROM cycles WHERE {ended}", (before.timestamp(),))
        store.execute("VACUUM")
        return cycles.rowcount


def _copy(store: Store, target: Path) -> None:
    # Only a whole copy ever has the target's name.
    partial = target.with_name(f".{target.name}.partial")
    try:
        with closing(sqlite3.connect(partial)) as copy:
            store.connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # one file, readable on read-only media
        partial.replace(target)
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot write {target}: {error}; check its folder and disk") from error
    finally:
        partial.unlink(missing_ok=True)
