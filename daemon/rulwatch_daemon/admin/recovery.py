"""Finding a loss or damage, and the three ways on: restore a backup, repair, or accept the loss."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from rulwatch_daemon.errors import BrokerError, DamageError, InUseError, SettingsError, StoreError
from rulwatch_daemon.mqtt.mark import fetch_mark
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store, Writer, kept, losses, open_store, read_store
from rulwatch_daemon.store.damage import UNREADABLE, Table, find_damage
from rulwatch_daemon.store.database import DAMAGE_ADVICE
from rulwatch_daemon.store.files import (
    FILE_NAME,
    change_store,
    explained,
    find_store,
    format_of,
    read_file,
    replace_store,
)
from rulwatch_daemon.store.losses import Loss
from rulwatch_daemon.store.mark import MARK_NAME, Mark, read_mark, write_mark
from rulwatch_daemon.store.migration import FORMAT
from rulwatch_daemon.store.outbox import Event, post
from rulwatch_daemon.store.writer import LOCK_NAME, lock_folder


@dataclass
class Restored:
    until: int = 0  # Unix time of the backup's last change, or 0 if an earlier release made it
    replaced: Path | None = None  # where the folder's earlier store is now
    kept: int = 0  # messages that came since the loss, which the daemon will take again
    kept_all: bool = True
    has_loss: bool = False  # whether the backup was itself made while a loss was open


def check_sound(path: Path) -> None:
    with read_file(path, migrate=False) as store:
        if format_of(store, path) < FORMAT:
            store.check_integrity()
        elif damage := find_damage(store):
            raise DamageError(f"the store is damaged ({damage}); {DAMAGE_ADVICE}")


def check_no_loss(state: Path, brokers: Mark | None = None) -> None:
    """Raise what the daemon says, or would say at its start."""
    beside = read_mark(state)  # before the store, or a running daemon could put it ahead
    own, settled, found = Mark(), list[str](), list[Loss]()
    if (path := state / FILE_NAME).exists() and path.stat().st_size:
        with read_file(path, migrate=False) as store:
            own, settled = Mark.of(store), losses.settled_stores(store)
            found = losses.open_losses(store)
    new = losses.compare(own, settled, beside) or losses.compare_with_broker(own, settled, brokers)
    if problem := losses.describe([*found, new] if new else found, state):
        raise StoreError(problem)


def check_nothing_lost(settings: Settings) -> None:
    """`check_no_loss`, with the broker's mark if it can be had."""
    brokers = None
    with suppress(BrokerError, SettingsError):
        brokers = fetch_mark(settings)
    check_no_loss(settings.state, brokers)


def accept_loss(state: Path) -> list[Loss]:
    """Go on with the store as it is, whether or not the daemon runs. Return what was accepted."""
    try:
        with _leaving_to_owner(state), open_store(state) as store, store.transaction():
            losses.settle(store, losses.ANY)  # the broker may know of more
            return losses.accept(store)
    except InUseError:
        with change_store(state) as beside:
            return losses.accept(beside)


def repair(state: Path) -> str | None:
    """Return what the daemon will now say, or None if the store was sound."""
    path = find_store(state)
    with _leaving_to_owner(state), explained(path), closing(Writer(state)) as store:
        return losses.describe(losses.open_losses(store), state) if store.repair() else None


def restore(source: Path, state: Path, *, replace: bool = False) -> Restored:
    """Make a backup the folder's store. One that is there is set aside, and never deleted."""
    if not source.is_file():
        raise StoreError(f"there is no backup {source}")
    if not replace and _has_sound_store(state):
        raise StoreError(
            f"{state} has a store already, with no loss; add --replace to set it aside"
        )
    try:
        check_sound(source)
    except DamageError:
        raise DamageError(f"{source} is damaged; restore a backup from before it") from None
    restored = Restored()
    # It is made ready apart, so that a crash cannot leave a backup that passes for a live store.
    with (
        _leaving_to_owner(state),
        lock_folder(state),
        TemporaryDirectory(dir=state, prefix=".restoring-") as folder,
    ):
        with read_file(source, migrate=False) as backup:
            backup.copy_to(ready := Path(folder, FILE_NAME))
        with open_store(Path(folder)) as store:
            restored.until, restored.has_loss = store.mark.at, bool(losses.open_losses(store))
            with store.transaction():
                replaced = _carry_over(state, store, restored)
                losses.start_anew(store, read_mark(state), replaced)
                losses.settle(store, losses.ANY)
            mark = Mark.of(store)
        restored.replaced = replace_store(state / FILE_NAME, ready, "replaced")
        write_mark(state, mark, durably=True)
    return restored


@contextmanager
def _leaving_to_owner(state: Path) -> Iterator[None]:
    """Under a plain `sudo`, new files would be root's, and the daemon could not open them."""
    try:
        yield
    finally:
        for name in (FILE_NAME, MARK_NAME, LOCK_NAME) if os.geteuid() == 0 else ():
            with suppress(OSError):
                folder = state.stat()
                os.chown(state / name, folder.st_uid, folder.st_gid, follow_symlinks=False)


def _has_sound_store(state: Path) -> bool:
    try:
        check_sound(find_store(state))
        check_no_loss(state)
    except StoreError:
        return False
    return True


def _carry_over(state: Path, store: Store, restored: Restored) -> Mark | None:
    """Take what the folder's present store has to hand on, as far as it can be read."""
    mark = None
    with suppress(StoreError, *UNREADABLE), read_store(state) as old:
        restored.kept_all = not kept.is_full(old)
        restored.kept = kept.hand_over(store, (table := Table(old, "kept")).rows())
        restored.kept_all &= not table.has_holes
        kept.hand_over_refusals(store, Table(old, "commands").sound_rows())
        mark = Mark.of(old)
        losses.settle(store, *losses.settled_stores(old))
        # The broker's session has these, and the daemon must end any that it no longer wants.
        if filters := old.recall("filters"):
            store.remember("filters", sorted({*filters, *(store.recall("filters") or ())}))
        # The backup knows nothing of these, so they would stay raised on the broker for ever.
        for alert in losses.damaged_alerts(old):
            change = {"state": "cleared", "revision": alert.revision + 1, "by": None, "note": None}
            news = {"detail": "a backup was restored", "issued": datetime.now(UTC)}
            message = alert.model_copy(update=change | news).model_dump_json()
            post(store, Event("alert", alert.fleet, alert.engine, alert.kind, message, latest=True))
    return mark
