"""A mail server and a web server on loopback, which keep what they are sent."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from rulwatch_replay.mosquitto import free_port

SECRET = "hunter2secret"


class MailServer:
    def __init__(self) -> None:
        self.mails, self.recipients, self.answer = [], [], "250 OK"
        port = free_port()
        self.url = f"mailto://127.0.0.1:{port}?from=rulwatch@example.org&to={SECRET}@example.org"
        self._controller = Controller(
            self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60
        )
        self._controller.start()

    async def handle_DATA(self, server, session, envelope) -> str:  # noqa: N802
        if self.answer == "250 OK":
            self.recipients += envelope.rcpt_tos
            self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return self.answer

    def close(self) -> None:
        self._controller.stop()


class WebServer:
    """It answers a POST with `status`. While `answering` is clear, it reads and then hangs."""

    def __init__(self) -> None:
        self.bodies, self.status, self.answering = [], 200, threading.Event()
        self.answering.set()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                outer.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
                outer.answering.wait()
                self.answer(outer.status)

            def do_GET(self) -> None:
                self.answer(200)

            def answer(self, status: int) -> None:
                self.send_response(status)
                self.send_header("Location", "/login")
                self.end_headers()
                self.wfile.write(self.path.encode())  # as many error pages do, secret and all

            def log_message(self, *_) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that was killed
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/hook/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def posts(self) -> list[dict]:
        return [json.loads(body) for body in self.bodies[:]]

    def close(self) -> None:
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
