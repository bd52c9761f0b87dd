"""A mark says which store this is, and how far it has got.

The store holds its own. Copies lie in a file beside it and on the broker, and are written only
after the commit that they describe is on disk. So a copy can lag, as after a power cut, but one
that is ahead of the store proves that the store has lost something.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self
from zlib import crc32

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rulwatch_daemon.store.database import Store

MARK_NAME = "rulwatch.mark"
_FILE_SIZE = 256  # always, so that writing it again needs no room on the disk

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Mark(BaseModel):
    model_config = ConfigDict(frozen=True)

    store: Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")] = ""  # new at each loss or restore
    changes: _Count = 0  # commits that took messages or added to the record
    batches: _Count = 0  # only those that took messages, so an import cannot make up for them
    at: Annotated[int, Field(ge=0, lt=2**36)] = 0  # Unix time of the last change
    real: bool = False  # whether it ever had an engine that is not part of a replay
    revisions: _Count = 0  # after a loss or a restore, alerts' revisions start above this
    checkpointed: _Count = 0  # how many of the changes are known to have left the WAL

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls.model_validate(store.recall("mark") or {})

    @classmethod
    def parse(cls, text: bytes) -> Self | None:
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None

    def to_json(self) -> bytes:
        return self.model_dump_json().encode()


def read_mark(state: Path) -> Mark | None:
    """The copy in the state folder. None if there is none, or a power cut has torn it."""
    try:
        content = (state / MARK_NAME).read_bytes()
    except FileNotFoundError:
        return None
    checksum, _, text = content.rstrip().partition(b" ")
    return Mark.parse(text) if checksum == b"%08x" % crc32(text) else None


def write_mark(state: Path, mark: Mark, *, durably: bool = False) -> None:
    """A failure only leaves the copy behind, which is no reason to stop monitoring."""
    text = mark.to_json()
    with suppress(OSError):
        descriptor = os.open(state / MARK_NAME, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            os.write(descriptor, (b"%08x %s" % (crc32(text), text)).ljust(_FILE_SIZE - 1) + b"\n")
            if durably:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
