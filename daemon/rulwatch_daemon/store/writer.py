"""The store as its one writer has it: locked, marked at each commit, and with a bounded WAL."""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from math import ceil
from pathlib import Path
from typing import IO, TypeVar

from rulwatch_daemon.errors import DamageError, InUseError, MovedError, StoreError, TooNewError
from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_daemon.store import files, losses
from rulwatch_daemon.store.damage import UNREADABLE
from rulwatch_daemon.store.database import Store, disk_advice
from rulwatch_daemon.store.files import FILE_NAME, connect, explained, wal_of
from rulwatch_daemon.store.losses import Loss
from rulwatch_daemon.store.mark import Mark, read_mark, write_mark
from rulwatch_daemon.store.migration import FORMAT, Tell, migrate_from, tell_stderr, upgrade
from rulwatch_daemon.store.repair import repair_file, set_stray_wal_aside
from rulwatch_daemon.store.watch import FileWatch, inode

LOCK_NAME = "lock"
REPAIR_REQUEST = "repair-requested"  # a file by which a reader tells the daemon of damage
CHECKPOINT_INTERVAL = 5.0  # seconds
# In bytes. The most is room for the index pages that a large fleet touches on every round.
MIN_WAL, MAX_WAL = 2**17, 2**25
WAL_SHARE = 1 / 16  # of the free space, on a disk that is too small for MAX_WAL
STUCK_WAL = 8  # times its limit; then something has long kept checkpoints from finishing

# If these have moved, the transaction has added to the record, and so counts in the mark.
_RECORD_ENDS = "SELECT (SELECT max(id) FROM cycles), (SELECT max(id) FROM events)"
# Two ranges of the index, since a pattern would read every engine of a large replay.
_ANY_REAL = "SELECT 1 FROM engines WHERE fleet < ?1 OR fleet > ?1 || char(0x10FFFF) LIMIT 1"

T = TypeVar("T")


@contextmanager
def open_store(state: Path, tell: Tell = tell_stderr) -> Iterator["Writer"]:
    """Open the store in the folder `state` as its only writer. Create or migrate it if need be."""
    with explained(state / FILE_NAME), closing(Writer(state, tell)) as store:
        store.open()
        yield store


def lock_folder(state: Path) -> IO[str]:
    """Become the only writer, until the file that this returns is closed."""
    if state.is_file():
        raise StoreError(f"{state} is a file; --state names the folder that holds the store")
    state.mkdir(parents=True, exist_ok=True)
    # The kernel drops this lock with the process, so a crash leaves nothing to clean up.
    lock = (state / LOCK_NAME).open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise InUseError(
            f"another rulwatch is using the store in {state}; stop it, or give another --state"
        ) from None
    return lock


class Writer(Store):
    """It stays the same object when its file is repaired or written back."""

    def __init__(self, state: Path, tell: Tell = tell_stderr) -> None:
        super().__init__(sqlite3.connect(":memory:"))  # until it is opened
        self.state, self._path, self._tell = state, state / FILE_NAME, tell
        self._lock = lock_folder(state)
        self.mark = read_mark(state) or Mark()  # the furthest that this folder is known to have got
        self._wal_limit = MAX_WAL
        self._watch: FileWatch | None = None  # while it is open
        self._record_ends: object = None
        self._acknowledging = False
        self._checkpointed_at, self._rows_at_checkpoint = 0.0, 0

    def open(self) -> None:
        """Record a loss if the store is behind its mark. Repair it if it cannot be opened."""
        try:
            self._open()
        except (*UNREADABLE, StoreError) as error:
            # Without a mark, the file may be somebody else's. One of a later release is sound.
            is_ours = self.mark.changes and not isinstance(error, TooNewError)
            if disk_advice(error.__cause__ or error) or not (is_ours and self.repair()):
                raise

    def close(self) -> None:
        self._disconnect()
        self._lock.close()

    def acknowledging(self) -> None:
        """Say that the open transaction takes messages, which the broker will not send again."""
        self._acknowledging = True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._acknowledging = False
        watch = self.check_in_place()
        with super().transaction():
            yield
            ends = self.execute(_RECORD_ENDS).fetchone()
            advances = self._acknowledging or ends != self._record_ends
            mark = self._advance() if advances else None
            self.check_in_place()
        self._record_ends = ends
        if mark:
            self._set_mark(mark)
        watch.note_commit()
        if watch.wal_size > self._wal_limit:
            self.checkpoint()

    def record_loss(self, loss: Loss, *copies: Mark | None) -> None:
        with self.transaction():
            losses.record(self, loss, self.mark, *copies)
            self.acknowledging()

    def check_in_place(self) -> FileWatch:
        if not (self._watch and self._watch.is_untouched()):
            raise MovedError(f"{self._path} was deleted, replaced or changed by another program")
        return self._watch

    def tend(self) -> None:
        """Call this every second or so, between transactions."""
        self.check_in_place()
        if self._is_repair_due():
            raise DamageError("a scheduled backup has found damage in the store")
        is_due = time.monotonic() - self._checkpointed_at >= CHECKPOINT_INTERVAL
        if is_due and self.connection.total_changes != self._rows_at_checkpoint:
            self.checkpoint()

    def checkpoint(self, *, shrink: bool = False) -> None:
        """Move the WAL into the main file, as far as readers and the disk allow. Never wait."""
        with suppress(sqlite3.OperationalError, StoreError, OSError):
            watch = self.check_in_place()
            try:
                self._limit_wal()
                is_busy, frames, moved = self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                self._checkpointed_at = time.monotonic()
                if frames == moved and not is_busy:  # both are -1 during another's checkpoint
                    self._restart_wal(shrink=shrink)
            finally:
                watch.note_checkpoint()
                if shrink:
                    self._limit_wal()

    def wal_problem(self) -> str | None:
        if self._watch and self._watch.wal_size > STUCK_WAL * self._wal_limit:
            return (
                f"{wal_of(self._path)} keeps growing; make room on its disk, or close the program "
                "that has kept the store open"
            )
        return None

    def repair_problem(self) -> str | None:
        """Monitoring goes on meanwhile, since the damage is in rows that it has not needed."""
        if not (self.state / REPAIR_REQUEST).exists():
            return None
        needed = self._path.stat().st_size + self._wal_limit
        if shutil.disk_usage(self.state).free >= needed:
            return None
        return (
            "a scheduled backup has found damage in the store; the daemon will repair it once "
            f"{ceil(needed / 1e8) * 100:,} MB are free in {self.state}"
        )

    def recover_from(self, error: Exception) -> None:
        """Do what may let the store work again. Raise the error if the store is not its cause."""
        try:
            self.check_in_place()
        except MovedError:
            self.reopen()
            return
        if self._is_repair_due():
            self.repair()
            (self.state / REPAIR_REQUEST).unlink(missing_ok=True)
        elif isinstance(error, StoreError) or disk_advice(error):
            self.checkpoint(shrink=True)  # on a full disk, the WAL may have room to give
        elif not self.repair():
            raise error

    def repairing(self, action: Callable[[], T]) -> T:
        """Do something that reads the store. If it fails for damage, repair and try again."""
        try:
            return action()
        except UNREADABLE:
            if not self.repair():
                raise
        return action()

    def reopen(self) -> None:
        """After a MovedError. A deleted file can be read while it is open, so nothing is lost."""
        # If the folder cannot be made again, as in systemd's sandbox, the OSError ends the daemon.
        if inode(self.state / LOCK_NAME) != os.fstat(self._lock.fileno()).st_ino:
            lock, self._lock = self._lock, lock_folder(self.state)
            lock.close()
        rescued = self._rescue() if self._watch and self._watch.is_gone() else None
        self._disconnect()
        with explained(self._path):
            self.open()
        if rescued:
            self.record_loss(rescued)

    def repair(self) -> bool:
        """If the store is damaged, replace it with what can be read. Return whether it was."""
        self._disconnect()
        was_damaged = repair_file(self._path, self.mark)
        self._open()
        return was_damaged

    def _open(self) -> None:
        set_stray_wal_aside(self._path, self.mark)
        self._use(connect(self._path, "mode=rwc"))
        is_new = not self.value("SELECT count(*) FROM sqlite_schema")
        found = 0 if is_new else files.format_of(self, self._path)
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA cache_size = -32768")  # in KiB; see MAX_WAL
        self.execute("PRAGMA wal_autocheckpoint = 0")
        self._limit_wal()
        own, settled = (Mark.of(self), losses.settled_stores(self)) if found else (Mark(), [])
        # A store from before there were marks gets one at its first commit.
        self._record_ends = self.execute(_RECORD_ENDS).fetchone() if own.changes else (None, None)
        if not found:
            migrate_from(self, 0)
        elif found < FORMAT:
            upgrade(self, found, self.state, self._tell)
        self._watch = FileWatch(self._path, self.state / LOCK_NAME)
        self._checkpointed_at, self._rows_at_checkpoint = time.monotonic(), -1
        if loss := losses.compare(own, settled, self.mark):
            self.record_loss(loss)
        else:
            self._set_mark(own)

    def _is_repair_due(self) -> bool:
        return (self.state / REPAIR_REQUEST).exists() and not self.repair_problem()

    def _advance(self) -> Mark:
        mark = Mark.of(self)
        news = {
            "store": mark.store or losses.new_id(),
            "changes": mark.changes + 1,
            "batches": mark.batches + self._acknowledging,
            "at": int(time.time()),
            "real": mark.real or bool(self.value(_ANY_REAL, REPLAY_PREFIX)),
        }
        mark = mark.model_copy(update=news)
        self.remember("mark", mark.model_dump())
        return mark

    def _set_mark(self, mark: Mark, *, durably: bool = False) -> None:
        if mark.store != self.mark.store:
            durably = True  # with the old `checkpointed`, the next start would set our WAL aside
        elif mark.checkpointed < self.mark.checkpointed:
            mark = mark.model_copy(update={"checkpointed": self.mark.checkpointed})
        self.mark = mark
        write_mark(self.state, mark, durably=durably)

    def _limit_wal(self) -> None:
        room = shutil.disk_usage(self.state).free + (self._watch.wal_size if self._watch else 0)
        self._wal_limit = max(MIN_WAL, min(MAX_WAL, int(room * WAL_SHARE)))
        # SQLite cuts the file back to this when it starts over, so a larger one needs a checkpoint.
        self.execute(f"PRAGMA journal_size_limit = {self._wal_limit}")

    def _restart_wal(self, *, shrink: bool) -> None:
        """The WAL starts over only at the next write, so make one.

        Until then, a flipped bit in it would bring back old pages over the newer ones in the file.
        """
        mark = self.mark.model_copy(update={"checkpointed": self.mark.changes})
        self._set_mark(mark, durably=True)
        if shrink:
            self.execute("PRAGMA journal_size_limit = 0")
        self.remember("checkpoint", time.time())
        self._rows_at_checkpoint = self.connection.total_changes

    def _rescue(self) -> Loss | None:
        """Write the store back under its name, from the files that are still open."""
        copy = self.state / ".rescued.db"
        try:
            self.copy_to(copy)
        except sqlite3.DatabaseError:  # so the next opening finds the loss
            return None
        self._disconnect()
        found = files.replace_store(self._path, copy, "found")
        cause = (
            f"the store's files were deleted or replaced at {losses.moment(time.time())}, and the "
            "daemon has written them back from what it had open"
        )
        aside = f", keeping what it found as {found.name}" if found else ""
        return Loss("rescued", cause + aside)

    def _disconnect(self) -> None:
        """SQLite moves the WAL into the main file when its last connection closes.

        If another program has overwritten that file, this would jumble it. So a read-only
        connection, which cannot do that, is then the last to close.
        """
        with ExitStack() as stack:
            if self._watch and not self._watch.is_untouched():
                with suppress(*UNREADABLE):
                    reader = stack.enter_context(closing(connect(self._path, "mode=ro")))
                    reader.execute("PRAGMA user_version")
            self.connection.close()
        self._watch = None
