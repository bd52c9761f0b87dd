"""How an acknowledgement gets from the web process to the daemon's main loop.

It crosses a pair of sockets that only these two processes hold, so it needs neither the broker nor
a right in the broker's ACL. The main loop obeys it like any command, and puts the response on
record. The web process reads it there, so what it tells the operator is what was committed.
"""

import socket
from typing import Annotated, Self
from uuid import uuid4

from pydantic import ConfigDict, Field, StringConstraints

from rulwatch_daemon.core.monitor import CommandIn
from rulwatch_daemon.messages import Ack, AlertKind, Message
from rulwatch_daemon.settings import Name

MAX_BYTES = 2**15  # of a request, and of a datagram; the longest texts allowed need half of it


class AckRequest(Message):
    """Posted to `/api/ack`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    fleet: Name
    engine: Name
    kind: AlertKind
    alert: Annotated[str, Field(max_length=400)]
    """With `revision`, what the operator saw. If the alert has changed since, it is refused."""
    revision: int
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    note: Annotated[str, Field(max_length=1000)] | None = None


class AddressedAck(Message):
    """One datagram. It can hold no other kind of command."""

    fleet: Name
    engine: Name
    command: Ack

    @classmethod
    def of(cls, request: AckRequest) -> Self:
        command = Ack(id=f"page-{uuid4().hex}", **request.model_dump(exclude={"fleet", "engine"}))
        return cls(fleet=request.fleet, engine=request.engine, command=command)


class PageCommands:
    """The pair of sockets. A datagram arrives whole or not at all, so neither side ever waits."""

    def __init__(self) -> None:
        self.page_end, self._daemon_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._daemon_end.setblocking(False)

    def take(self) -> CommandIn | None:
        """The oldest command that waits, if one does."""
        try:
            sent = AddressedAck.model_validate_json(self._daemon_end.recv(MAX_BYTES))
        except BlockingIOError:
            return None
        return CommandIn(sent.fleet, sent.engine, sent.command)

    def close(self) -> None:
        self.page_end.close()
        self._daemon_end.close()


def send(page_end: socket.socket, ack: AddressedAck) -> None:
    """Raise OSError if the daemon is gone, or has left too many waiting."""
    page_end.send(ack.model_dump_json().encode(), socket.MSG_DONTWAIT)
