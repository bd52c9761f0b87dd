"""The daemon's side of systemd's `Type=notify`."""

import os
import socket
from contextlib import suppress


def notify(*lines: str) -> None:
    """Tell systemd how we are, as in sd_notify(3). Without systemd, do nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        # If notices cannot be sent, the watchdog restarts us. There is no need to stop here.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)
