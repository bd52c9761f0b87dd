"""Putting right the files of a closed store. Whatever is replaced is set aside, and not deleted."""

import time
from contextlib import closing
from pathlib import Path

from rulwatch_daemon.errors import StoreError, TooNewError
from rulwatch_daemon.store import files, losses
from rulwatch_daemon.store.damage import UNREADABLE, find_damage, raise_unless_damage
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.losses import Loss
from rulwatch_daemon.store.mark import Mark
from rulwatch_daemon.store.migration import FORMAT, migrate_from
from rulwatch_daemon.store.salvage import Salvage


def repair_file(path: Path, mark: Mark) -> bool:
    """If a store is damaged, replace it with what can be read, and record the loss in that.

    Return whether it was. One of an older format is left as it is.
    """
    repaired = path.with_name(".repaired.db")
    repaired.unlink(missing_ok=True)  # a kill may have left one
    try:
        with files.explained(path), closing(files.connect(path, "mode=ro")) as connection:
            found = _format_or_none(old := Store(connection), path)
            if found and (found != FORMAT or not find_damage(old)):
                return False
            _write_repaired(old if found else None, repaired, mark)
        files.replace_store(path, repaired, "damaged")
    finally:
        repaired.unlink(missing_ok=True)
    return True


def set_stray_wal_aside(path: Path, mark: Mark) -> None:
    """SQLite applies a WAL to any file of its name, which would jumble an older copy put there."""
    if not (mark.checkpointed and path.exists() and files.wal_of(path).exists()):
        return
    try:
        with closing(files.connect(path, "immutable=1")) as without_wal:
            changes = Mark.of(Store(without_wal)).changes
    except UNREADABLE:  # as after a crash within a checkpoint, which the WAL will finish
        return
    if changes < mark.checkpointed:
        files.set_aside(path, "stray", only_wal=True)


def _write_repaired(old: Store | None, target: Path, mark: Mark) -> None:
    with closing(files.connect(target, "mode=rwc")) as connection:
        new = Store(connection)
        new.execute("PRAGMA journal_mode = MEMORY")
        migrate_from(new, 0)
        with new.transaction():
            lost = Salvage(old, new).run() if old else "none of it could be read"
            # The mark may show a loss of its own, which the store's new id would hide.
            own, settled = Mark.of(new), losses.settled_stores(new)
            if own.changes and (behind := losses.compare(own, settled, mark)):
                losses.record(new, behind, mark)
            cause = f"the store was found damaged at {losses.moment(time.time())}: {lost}"
            losses.record(new, Loss("damaged" if old else "gone", cause), mark)


def _format_or_none(store: Store, path: Path) -> int | None:
    """None if not even the list of tables can be read."""
    try:
        store.value("SELECT count(*) FROM sqlite_schema")
        return files.format_of(store, path)
    except TooNewError:
        raise
    except (*UNREADABLE, StoreError) as error:
        raise_unless_damage(error)
        return None
