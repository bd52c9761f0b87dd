"""The web process. Its input is a WebConfig, then Vitals.

Its arguments are two sockets: one that listens, and one for commands to the daemon.
"""

import os
import socket
import sys
import threading

import uvicorn

from rulwatch_daemon.web.app import Pages
from rulwatch_daemon.web.config import Vitals, WebConfig

NICENESS = 10  # when the processor is short, monitoring goes first


def main() -> None:
    config, vitals = sys.stdin.buffer.readline(), sys.stdin.buffer.readline()
    if not vitals:
        return
    listener, daemon = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    pages = Pages(WebConfig.model_validate_json(config), Vitals.model_validate_json(vitals), daemon)
    os.nice(NICENESS)
    threading.Thread(target=_follow_daemon, args=(pages,), daemon=True).start()
    options = uvicorn.Config(
        pages.app(), log_level="error", lifespan="off", ws="none", server_header=False
    )
    uvicorn.Server(options).run([listener])


def _follow_daemon(pages: Pages) -> None:
    try:
        for line in sys.stdin.buffer:
            pages.vitals = Vitals.model_validate_json(line)
    finally:
        # The pipe closes however the daemon ends. Its page must not outlive it, or keep its port.
        os._exit(0)


if __name__ == "__main__":
    main()
