"""The daemon's health in its state folder, where `rulwatch status` finds it with no port or broker.

The daemon keeps the file locked, and the kernel drops the lock however the process ends.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rulwatch_daemon import health
from rulwatch_daemon.store.watch import inode

FILE_NAME = "health.json"
INTERVAL = 10  # seconds between two writes, if only the time has changed
# The file is padded to this many bytes and overwritten in place, which works on a full disk too.
SIZE = 16_384
READS = 20  # a read that meets a write may see half of each

NOT_RUNNING = "the daemon is not running"


@contextmanager
def health_file(state: Path) -> Iterator[Callable[[], None]]:
    """Yield the function that the main loop calls at each turn."""
    path = state / FILE_NAME
    file, written, written_at = _open_locked(path), None, 0.0

    def update() -> None:
        nonlocal file, written, written_at
        problems, now = health.problems(), time.time()
        if problems != written or abs(now - written_at) > INTERVAL:
            written, written_at = problems, now
            text = json.dumps({"heartbeat": now, "problems": problems}).ljust(SIZE)
            with suppress(OSError):  # the file then grows old, which counts as unhealthy too
                if inode(path) != os.fstat(file.fileno()).st_ino:  # it was deleted or replaced
                    old, file = file, _open_locked(path, fcntl.LOCK_NB)
                    old.close()
                os.pwrite(file.fileno(), text.encode(), 0)

    try:
        yield update
    finally:
        file.close()


def _open_locked(path: Path, flags: int = 0) -> BinaryIO:
    with ExitStack() as on_failure:
        file = on_failure.enter_context(path.open("wb"))
        fcntl.flock(file, fcntl.LOCK_EX | flags)
        on_failure.pop_all()
    return file


def read_verdict(state: Path) -> str | None:
    """What is wrong with the daemon whose state folder this is, or None."""
    try:
        with (state / FILE_NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return NOT_RUNNING
    except (FileNotFoundError, NotADirectoryError):
        return NOT_RUNNING
    except BlockingIOError:
        pass
    for _ in range(READS):
        with suppress(ValueError):
            report, _ = json.JSONDecoder().raw_decode((state / FILE_NAME).read_text())
            return health.verdict(report["heartbeat"], report["problems"])
        time.sleep(0.01)
    return "the daemon is starting, or cannot write in its state folder"
