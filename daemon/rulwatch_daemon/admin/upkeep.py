"""Backing the store up, restoring it and pruning it."""

from datetime import datetime
from pathlib import Path

from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store.archive import prune_ended_lives
from rulwatch_daemon.store.files import FILE_NAME, find_store, open_store, read_file

REVISIONS_SKIPPED = 1000


def backup(state: Path, target: Path) -> None:
    """Copy the store as it is at one moment, whether or not a daemon is writing to it."""
    if target.exists():
        raise StoreError(f"{target} exists already; name a new file")
    with read_file(find_store(state), migrate=False) as store:
        store.copy_to(target)


def restore(source: Path, state: Path) -> None:
    """Make a backup the store of a folder that has none."""
    if any(state.glob(f"{FILE_NAME}*")):
        raise StoreError(f"{state} has a store already; move the folder aside first")
    if not source.is_file():
        raise StoreError(f"there is no backup {source}")
    with read_file(source, migrate=False) as store:
        store.check_integrity()
        state.mkdir(parents=True, exist_ok=True)
        store.copy_to(state / FILE_NAME)
    # Subscribers saw revisions that the backup lacks, and would drop new ones of those numbers.
    with open_store(state) as store, store.transaction():
        store.remember("revisions", (store.recall("revisions") or 0) + REVISIONS_SKIPPED)


def prune(state: Path, before: datetime) -> int:
    """Drop the cycles and predictions of lives that ended before a date. Return how many cycles.

    Alerts and commands stay: they are small, and they are what an audit asks for.
    """
    find_store(state)  # a mistyped folder must not get a new, empty store
    with open_store(state) as store:
        return prune_ended_lives(store, before.timestamp())
