"""Small servers on loopback: a reverse proxy, and the page with no daemon behind it."""

import socket
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import uvicorn

from rulwatch_daemon.web.app import Pages
from rulwatch_daemon.web.commands import PageCommands
from rulwatch_daemon.web.config import Vitals, WebConfig
from rulwatch_replay.mosquitto import HOST
from tests.web.fleet import Answer, ask

PATH = "/plant/rulwatch/"


class Proxy(ThreadingHTTPServer):
    """Serves the page at `port` under PATH, and nothing elsewhere. Without a port it gives 502."""

    port: int | None = None

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Forwarder)
        self.url = f"http://{HOST}:{self.server_port}{PATH}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def handle_error(self, *_) -> None:
        """A browser hangs up whenever it leaves a page."""


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = Answer(404, {"Content-Type": "text/html"}, b"<h1>Another site</h1>")
        if self.path.startswith(PATH):
            answer = Answer(502, {"Content-Type": "text/html"}, b"<h1>Bad gateway</h1>")
            if port := self.server.port:
                path = "/" + self.path.removeprefix(PATH)
                answer = ask(port, path, self.command, self.headers, body or None)
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def do_POST(self) -> None:
        self.do_GET()


def vitals(*problems: str) -> Vitals:
    return Vitals(heartbeat=time.time() + 3600, problems=problems, metrics="")


@contextmanager
def page_alone(state: Path, token: str | None = None, operator_token: str | None = None):
    """Serve a store from this process. Give the `Pages`, whose vitals a test may set."""
    with socket.create_server((HOST, 0)) as listener, closing(PageCommands()) as commands:
        port = listener.getsockname()[1]
        config = WebConfig(
            name="main",
            state=state,
            host=HOST,
            port=port,
            token=token,
            operator_token=operator_token,
        )
        pages = Pages(config, vitals(), commands.page_end)
        server = uvicorn.Server(
            uvicorn.Config(pages.app(), log_config=None, lifespan="off", ws="none")
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield pages
        finally:
            server.should_exit = True
            thread.join()
