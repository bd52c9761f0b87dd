"""Backing the store up and pruning it."""

import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from rulwatch_daemon.admin.recovery import check_no_loss, check_sound
from rulwatch_daemon.checkup import BACKUP_FAILED
from rulwatch_daemon.errors import DamageError, StoreError
from rulwatch_daemon.store import open_store
from rulwatch_daemon.store.archive import prune_ended_lives
from rulwatch_daemon.store.damage import UNREADABLE
from rulwatch_daemon.store.database import sync
from rulwatch_daemon.store.files import find_store, read_file, timestamp
from rulwatch_daemon.store.mark import Mark
from rulwatch_daemon.store.writer import REPAIR_REQUEST

ROOM_FOR_DAEMON = 100 * 10**6  # bytes that a scheduled backup leaves free on the store's disk
_SCHEDULED = f"rulwatch-{'[0-9]' * 8}T{'[0-9]' * 6}Z.db"


def backup(state: Path, target: Path) -> None:
    """Copy the store as it is at one moment, whether or not a daemon is writing to it."""
    if target.exists():
        advice = "name a new file" + ", or add --keep" * target.is_dir()
        raise StoreError(f"{target} exists already; {advice}")
    with read_file(find_store(state), migrate=False) as store:
        store.copy_to(target)
    try:
        check_sound(target)
    except DamageError as error:  # on a dying disk, a damaged copy is better than none
        raise DamageError(f"wrote {target}, but {error}") from None


def backup_in_rotation(state: Path, folder: Path, keep: int) -> Path:
    """Add a checked backup to a folder, and only then delete those before the newest `keep`.

    Nobody watches a scheduled command, so a failure makes the daemon unhealthy until one works.
    """
    try:
        target = _add_backup(state, folder, keep)
    except Exception as error:
        with suppress(OSError):
            (state / BACKUP_FAILED).write_text(f"{error}\n", "utf-8", "replace")
        raise
    with suppress(OSError):
        (state / BACKUP_FAILED).unlink()
    return target


def _add_backup(state: Path, folder: Path, keep: int) -> Path:
    source = find_store(state)
    try:
        check_no_loss(state)
    except StoreError as error:
        raise StoreError(f"no backup is made, lest it displace a good one: {error}") from None
    folder.mkdir(parents=True, exist_ok=True)
    shares_disk = folder.stat().st_dev == source.stat().st_dev
    needed = source.stat().st_size + ROOM_FOR_DAEMON * shares_disk
    if shutil.disk_usage(folder).free < needed:
        raise StoreError(f"a backup needs {needed / 1e6:,.0f} MB free in {folder}; make room")
    unchecked, target = folder / ".unchecked.db", folder / f"rulwatch-{timestamp()}.db"
    try:
        with read_file(source, migrate=False) as store:
            store.copy_to(unchecked)
        check_sound(unchecked)
        unchecked.replace(target)
        sync(folder)
    except DamageError:  # in rows that the daemon seldom reads, it would stop all backups unseen
        with suppress(OSError):
            (state / REPAIR_REQUEST).touch()
        raise
    finally:
        unchecked.unlink(missing_ok=True)
    # By name alone, a clock that was set back would make the new one look the oldest.
    _rotate([target, *sorted(set(folder.glob(_SCHEDULED)) - {target}, reverse=True)], keep)
    return target


def _rotate(newest_first: list[Path], keep: int) -> None:
    """The last backup before a loss or a restore stays, as it may be the only copy of some rows.

    It is known by the store's id, which changes at either, even if nobody has noticed the loss.
    """
    ids: set[str] = set()
    for place, file in enumerate(newest_first):
        id_ = _store_id(file)
        if place >= keep and (not id_ or id_ in ids):
            file.unlink()
        ids.add(id_)


def _store_id(file: Path) -> str:
    """Empty for a file that cannot be read, or whose store had yet to take anything."""
    with suppress(StoreError, *UNREADABLE), read_file(file, migrate=False) as store:
        return Mark.of(store).store
    return ""


def prune(state: Path, before: datetime) -> int:
    """Drop the cycles and predictions of lives that ended before a date. Return how many cycles.

    Alerts and commands stay: they are small, and they are what an audit asks for.
    """
    find_store(state)  # a mistyped folder must not get a new, empty store
    with open_store(state) as store:
        return prune_ended_lives(store, before.timestamp())
