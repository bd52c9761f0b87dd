"""The daemon's side of the web page: keeping its process alive, and told how the daemon is.

A thread would share the interpreter's lock with the main loop, so that every request would slow
monitoring. A process shares only the store, which it reads, a pipe for the vitals, and the sockets
of commands.py.
"""

import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import structlog
from prometheus_client import generate_latest

from rulwatch_daemon import health
from rulwatch_daemon.metrics import REGISTRY
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.web.commands import PageCommands
from rulwatch_daemon.web.config import Vitals, WebConfig

# All in seconds.
REPORT_INTERVAL = 0.5  # between two reports of the daemon's vitals
RETRY = 2.0  # after a busy port, or the death of the web process

log = structlog.get_logger()


@contextmanager
def web_page(settings: Settings) -> Iterator[PageCommands | None]:
    """Serve the page for as long as this lasts. Only unsafe settings make it raise.

    It gives the commands that come from the page, if the settings allow any.
    """
    if settings.http == "off":
        yield None
        return
    config, stop = WebConfig.of(settings), threading.Event()
    with closing(PageCommands()) as commands:
        keeper = threading.Thread(target=_keep_serving, args=(config, commands, stop), daemon=True)
        keeper.start()
        try:
            yield commands if config.operator_token else None
        finally:
            stop.set()
            keeper.join(RETRY)


def _keep_serving(config: WebConfig, commands: PageCommands, stop: threading.Event) -> None:
    logged = None
    while not stop.is_set():
        try:
            with _listen(config) as listener:
                logged = None
                _serve(config, listener, commands, stop)
        except (OSError, UnicodeError) as error:
            reason = "its process ended" if isinstance(error, BrokenPipeError) else str(error)
            if reason != logged:
                log.warning("no web page for now; monitoring goes on", reason=reason)
            logged = reason
            stop.wait(RETRY)


def _listen(config: WebConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    return socket.create_server((config.host, config.port), family=family)


def _serve(
    config: WebConfig, listener: socket.socket, commands: PageCommands, stop: threading.Event
) -> None:
    sockets = [listener.fileno(), commands.page_end.fileno()]
    # -P keeps the working folder off the import path, and a group of its own keeps Ctrl-C away.
    command = [sys.executable, "-P", "-m", "rulwatch_daemon.web", *map(str, sockets)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, pass_fds=sockets, process_group=0
    ) as process:
        assert process.stdin
        host = f"[{config.host}]" if ":" in config.host else config.host
        log.info("web page", url=f"http://{host}:{listener.getsockname()[1]}/", pid=process.pid)
        try:
            process.stdin.write(f"{config.model_dump_json()}\n".encode())
            while not stop.is_set():
                process.stdin.write(f"{_vitals().model_dump_json()}\n".encode())
                process.stdin.flush()
                stop.wait(REPORT_INTERVAL)
        finally:
            process.kill()  # it has nothing to save


def _vitals() -> Vitals:
    return Vitals(
        heartbeat=REGISTRY.get_sample_value("rulwatch_heartbeat_timestamp_seconds") or 0,
        metrics=generate_latest(REGISTRY).decode(),
        problems=health.problems(),
    )
