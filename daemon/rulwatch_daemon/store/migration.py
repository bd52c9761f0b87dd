"""Bringing a store of an older format up to date.

A new store is made by schema.sql. migrations/N.sql turns a store of format N - 1 into format N.
"""

import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from rulwatch_daemon.store.checksums import checksum
from rulwatch_daemon.store.damage import UNDECODABLE
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.packing import pack_message

FORMAT = 4
APPLICATION_ID = int.from_bytes(b"RULW")

Tell = Callable[[str], object]  # shows a line to whoever is waiting


def tell_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def upgrade(store: Store, found: int, state: Path, tell: Tell) -> None:
    """Migrate the store of the folder `state`, after keeping a copy there."""
    tell(f"migrating the store from format {found} to {FORMAT}; it is safe to stop and start again")
    start = time.monotonic()
    store.check_integrity()  # a rebuilt table would look sound, without its lost rows
    store.copy_to(state / f"format-{found}-backup.db")
    migrate_from(store, found)
    tell(f"migrated the store in {time.monotonic() - start:,.0f} s")


def migrate_from(store: Store, found: int) -> None:
    """Go from the format `found`, or from an empty file if it is 0, in a single transaction."""
    steps = (
        [f"migrations/{n}.sql" for n in range(found + 1, FORMAT + 1)] if found else ["schema.sql"]
    )
    script = "\n".join((Path(__file__).parent / step).read_text("utf-8") for step in steps)
    functions: dict[str, Callable[..., Any]] = {"packed": _packed, "checksum": _checksum}
    for name, function in functions.items():
        store.connection.create_function(name, -1, partial(_null_if_damaged, function))
    try:
        store.connection.executescript(
            f"BEGIN IMMEDIATE; {script}"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT"
        )
    except sqlite3.OperationalError as error:
        # This is all that sqlite3 says of any exception in a function. Ours raise only on Ctrl-C.
        if str(error) == "user-defined function raised exception":
            raise KeyboardInterrupt from None
        raise


# The scripts hand text to these as bytes, since sqlite3 itself would fail on any that is not UTF-8.
def _packed(message: bytes, nth: int) -> str | bytes:
    return _parts(message)[nth]


@lru_cache(maxsize=1)
def _parts(message: bytes) -> tuple[str, str, str, bytes]:
    return pack_message(message.decode(errors="replace"))


def _checksum(engine: int, life: int, cycle: int, time: bytes | None, *rest: Any) -> int:
    return checksum(engine, life, cycle, (time or b"").decode(errors="replace"), *rest)


def _null_if_damaged(function: Callable[..., Any], *arguments: object) -> Any:
    """A column then refuses the null, which is reported as damage."""
    with suppress(*UNDECODABLE):
        return function(*arguments)
    return None
