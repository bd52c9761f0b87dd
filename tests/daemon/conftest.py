from contextlib import ExitStack, closing

import pytest
import structlog
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_daemon import service
from rulwatch_daemon.settings import Settings
from tests.daemon.bench import Bench, Daemon


@pytest.fixture(autouse=True)
def logs(monkeypatch):
    """The daemon's log events. No test sees the developer's own settings."""
    for key in ("config", *Settings.model_fields):
        monkeypatch.delenv(f"RULWATCH_{key.upper()}", raising=False)
    with structlog.testing.capture_logs() as events:
        yield events
    structlog.reset_defaults()


@pytest.fixture
def make_bench(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            closing(Bench(tmp_path_factory.mktemp("state"), **settings))
        )


@pytest.fixture
def bench(make_bench) -> Bench:
    return make_bench()


@pytest.fixture
def make_daemon(tmp_path, monkeypatch, mosquitto_installed):
    """Daemons of one name share a state folder, as one daemon does across restarts."""
    monkeypatch.setattr(service, "MAX_WAIT", 0.01)
    monkeypatch.setattr(service, "HEARTBEAT", 0.05)
    with ExitStack() as stack:

        def make(broker, folder=None, /, **settings) -> Daemon:
            folder = tmp_path / (folder or settings.get("name", "main"))
            return stack.enter_context(closing(Daemon(broker, folder, **settings)))

        yield make


@pytest.fixture
def cli():
    """Runs a command in this process, which spares an interpreter's start. Errors are raised."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
