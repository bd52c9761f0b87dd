"""Who gets an answer, and what the web page can and cannot do to monitoring."""

import base64
import os
import signal
import socket
import time
from contextlib import ExitStack

import pytest

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.web.config import Vitals, WebConfig
from rulwatch_replay.mosquitto import HOST
from tests.broker import wait_until
from tests.web.fleet import life

PATHS = ("/", "/main.js", "/api/fleet", "/api/fleet.csv", "/api/sensors", "/healthz", "/metrics")
TOKEN = "0123456789abcdef:x"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example:80", "[", ""])
def test_a_foreign_host_header_is_refused(daemon, host):
    assert {daemon.get(path, Host=host).status for path in PATHS} == {400}


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "[::1]:9000"])
def test_a_tunnel_from_loopback_is_served(daemon, host):
    assert daemon.get("/", Host=host).status == 200


def test_nothing_can_be_changed_or_read_beyond_the_page(daemon):
    assert daemon.get("/api/fleet", "POST").status >= 400
    assert daemon.get("/../app.py").status == 404
    assert "default-src 'self'" in daemon.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.7", "monitor.example"])
def test_serving_beyond_loopback_needs_a_token(tmp_path, host):
    with pytest.raises(SettingsError, match="set http_token_file"):
        WebConfig.of(Settings(http=f"{host}:1"))
    (tmp_path / "token").write_text(TOKEN + "\n")
    assert (
        WebConfig.of(Settings(http=f"{host}:1", http_token_file=tmp_path / "token")).token == TOKEN
    )


@pytest.mark.parametrize("token", ["", "short", "two words that are long enough"])
def test_a_weak_token_is_refused(tmp_path, token):
    (tmp_path / "token").write_text(token)
    with pytest.raises(SettingsError, match="16 to 512"):
        WebConfig.of(Settings(http=f"{HOST}:1", http_token_file=tmp_path / "token"))


def test_with_a_token_every_path_needs_it(start, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    daemon = start(http_token_file=str(tmp_path / "token"))
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Bearer é", "Basic é", f"Basic {TOKEN}"):
        assert {daemon.get(path, Authorization=wrong).status for path in PATHS} == {401}
    for right in (f"Bearer {TOKEN}", f"Basic {basic}"):
        assert daemon.get("/api/fleet", Authorization=right).status == 200
    assert TOKEN not in (tmp_path / "rulwatch.log").read_text()


@pytest.mark.parametrize(
    ("fault", "problem"), [({"heartbeat": 0}, "main loop"), ({"problems": ["the store"]}, "store")]
)
def test_a_daemon_that_hangs_or_cannot_write_is_not_healthy(fault, problem):
    well = {"heartbeat": time.time()}
    assert Vitals(**well, metrics="").problem() is None
    assert problem in Vitals(**well | fault, metrics="").problem()


def test_nothing_that_befalls_the_page_stops_monitoring(start):
    with socket.create_server((HOST, 0)) as squatter:
        daemon = start(port=squatter.getsockname()[1])
        daemon.send("north/busy-port", life()[:2])
        [warning] = wait_until(lambda: daemon.logged("no web page"))
        assert "in use" in warning["reason"]
    [page] = wait_until(lambda: daemon.logged("web page"))
    wait_until(lambda: daemon.get("/healthz").status == 200)

    with ExitStack() as stack:
        for request in (b"GET / HT", b"GET /api/fleet HTTP/1.1\r\nHost: localhost\r\n\r\n") * 10:
            stack.enter_context(socket.create_connection((HOST, daemon.port))).sendall(request)
        daemon.send("north/slow-browsers", life()[:2])
        assert daemon.get("/api/fleet").json["matching"] == 2

    os.kill(page["pid"], signal.SIGSTOP)
    try:
        daemon.send("north/frozen-page", life()[:2])
    finally:
        os.kill(page["pid"], signal.SIGKILL)
    daemon.send("north/dead-page", life()[:2])
    wait_until(lambda: len(daemon.logged("web page")) == 2)
    assert daemon.get("/api/fleet").json["matching"] == 4

    daemon.process.kill()
    wait_until(lambda: not is_listening(daemon.port), "the page to end with its daemon")


def test_a_token_saved_on_windows_is_read(tmp_path):
    (file := tmp_path / "token").write_text("0123456789abcdef\r\n", "utf-8-sig")
    settings = Settings(state=tmp_path, http_operator_token_file=file)
    assert WebConfig.of(settings).operator_token == "0123456789abcdef"
