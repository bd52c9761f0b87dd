"""A checksum on each stored cycle, which SQLite lacks, so that no changed one is predicted from."""

import sqlite3
from array import array
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from rulwatch_daemon.store.database import Store

COVERED = ("engine", "life", "cycle", "time", "received", "layout", "readings")

_SELECT = f"SELECT {', '.join(COVERED)}, checksum, id, superseded FROM cycles WHERE "


def checksum(
    engine: int, life: int, cycle: int, time: str | None, received: float, layout: int, row: bytes
) -> int:
    """Of the columns `COVERED`, as they are stored. It is signed, to fit in four bytes.

    The engine and the life are only added, so that SQL alone can hand a cycle to others.
    """
    heading = array("d", (cycle, received, layout)).tobytes() + (time or "").encode()
    return crc32(heading + row) - 2**31 + engine + life


def checked_cycles(store: Store, condition: str, parameters: tuple[int, ...]) -> Iterator[Any]:
    """Each as its id, life, cycle, time, readings, superseded, received and layout."""
    rows = store.execute(_SELECT + condition, parameters).fetchall()
    for engine, life, cycle, time, received, layout, row, stored, id_, superseded in rows:
        if checksum(engine, life, cycle, time, received, layout, row) != stored:
            raise sqlite3.DatabaseError("a row of `cycles` does not match its checksum")
        yield id_, life, cycle, time, row, superseded, received, layout
