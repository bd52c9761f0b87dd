"""Noticing that something else has deleted, replaced or overwritten the files of an open store.

SQLite does not: writes to a deleted file succeed, and are gone at the next start.
"""

import os
from pathlib import Path

from rulwatch_daemon.store.files import wal_of


class FileWatch:
    """Make it once the store is open. A check costs three system calls."""

    def __init__(self, path: Path, lock: Path) -> None:
        self._main, self._wal, self._lock = path, wal_of(path), lock
        self._inodes = (inode(self._main), inode(self._wal))
        self._lock_inode = inode(lock)
        self._written: tuple[int, int] | None = None  # the main file's size and time of change
        self.wal_size = 0
        self.note_checkpoint()

    def note_checkpoint(self) -> None:
        """Only a checkpoint writes to the main file, so any other change is somebody else's."""
        main = _stat(self._main)
        self._written = (main.st_size, main.st_mtime_ns) if main else None
        self.note_commit()

    def note_commit(self) -> None:
        self.wal_size = wal.st_size if (wal := _stat(self._wal)) else 0

    def is_gone(self) -> bool:
        """Whether a file that is open is no longer the one of its name."""
        return self._inodes != (inode(self._main), inode(self._wal))

    def is_untouched(self) -> bool:
        main, wal = _stat(self._main), _stat(self._wal)
        return bool(
            main
            and wal
            and (main.st_ino, wal.st_ino) == self._inodes
            and (main.st_size, main.st_mtime_ns) == self._written
            and wal.st_size >= self.wal_size
            and inode(self._lock) == self._lock_inode
        )


def inode(path: Path) -> int | None:
    return found.st_ino if (found := _stat(path)) else None


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None
