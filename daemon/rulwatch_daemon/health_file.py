"""The daemon's health in its state folder, where `rulwatch status` finds it with no port or broker.

The daemon keeps the file locked, and the kernel drops the lock however the process ends.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rulwatch_daemon import health

FILE_NAME = "health.json"
INTERVAL = 10  # seconds between two writes, if only the time has changed
# The file is padded to this many bytes and overwritten in place, which works on a full disk too.
SIZE = 16_384
READS = 20  # a read that meets a write may see half of each

NOT_RUNNING = "the daemon is not running"


@contextmanager
def health_file(state: Path) -> Iterator[Callable[[], None]]:
    """Yield the function that the main loop calls at each turn."""
    written, written_at = None, 0.0

    def update() -> None:
        nonlocal written, written_at
        problems, now = health.problems(), time.time()
        if problems != written or abs(now - written_at) > INTERVAL:
            written, written_at = problems, now
            text = json.dumps({"heartbeat": now, "problems": problems}).ljust(SIZE)
            with suppress(OSError):  # the file then grows old, which counts as unhealthy too
                os.pwrite(file.fileno(), text.encode(), 0)

    with (state / FILE_NAME).open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield update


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
