"""The web process. Its argument is a listening socket, and its input a Site and then Vitals."""

import os
import socket
import sys
import threading

import uvicorn

from rulwatch_daemon.web.app import Pages
from rulwatch_daemon.web.site import Site, Vitals

NICENESS = 10  # when the processor is short, monitoring goes first


def main() -> None:
    site, vitals = sys.stdin.buffer.readline(), sys.stdin.buffer.readline()
    if not vitals:
        return
    pages = Pages(Site.model_validate_json(site), Vitals.model_validate_json(vitals))
    os.nice(NICENESS)
    threading.Thread(target=_follow_daemon, args=(pages,), daemon=True).start()
    config = uvicorn.Config(
        pages.app(), log_level="error", lifespan="off", ws="none", server_header=False
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def _follow_daemon(pages: Pages) -> None:
    try:
        for line in sys.stdin.buffer:
            pages.vitals = Vitals.model_validate_json(line)
    finally:
        # The pipe closes however the daemon ends. Its page must not outlive it, or keep its port.
        os._exit(0)


if __name__ == "__main__":
    main()
