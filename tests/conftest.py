import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rulwatch_daemon import health
from rulwatch_replay.mosquitto import Mosquitto, find_mosquitto
from rulwatch_training.data.download import data_folder, has_data
from tests.broker import Command, Subscriber
from tests.other_brokers import OTHER_BROKERS

# Tests run side by side, and torch's threads crawl when they have to share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def need(present: object, reason: str) -> None:
    """Skip on a developer's machine. CI has everything, so there a skip would hide a fault."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def no_problems_yet(monkeypatch):
    """A process has one daemon's health, and each test is a new daemon."""
    monkeypatch.setattr(health, "_problems", {})


@pytest.fixture(scope="session")
def nasa() -> Path:
    """The folder with NASA's twelve C-MAPSS files."""
    folder = data_folder().resolve()
    need(has_data(folder), "needs NASA's data: run `rulwatch data fetch`, or set RULWATCH_DATA")
    return folder


@pytest.fixture(scope="session")
def mosquitto_installed() -> None:
    need(find_mosquitto(), "needs Mosquitto: install the package `mosquitto`")


@pytest.fixture
def make_broker(mosquitto_installed, tmp_path_factory):
    """`make_broker("max_queued_messages 10", persistence=True)` starts a real Mosquitto."""
    with ExitStack() as stack:

        def make(*lines: str, persistence: bool = False) -> Mosquitto:
            folder = tmp_path_factory.mktemp("broker")
            return stack.enter_context(Mosquitto(folder, lines, persistence=persistence))

        yield make


def other_broker(name: str, folder: Path, denied: str = ""):
    """RabbitMQ, NATS or aedes, not yet started."""
    kind = OTHER_BROKERS[name]
    need(kind.find(), f"needs {name}: {kind.install}")
    return kind(folder, denied)


@pytest.fixture
def make_other_broker(tmp_path_factory):
    """`make_other_broker("aedes", denied="rejected")` starts one."""
    with ExitStack() as stack:
        yield lambda name, denied="": stack.enter_context(
            other_broker(name, tmp_path_factory.mktemp(name), denied)
        )


@pytest.fixture
def broker(make_broker) -> Mosquitto:
    return make_broker()


@pytest.fixture
def subscribe():
    """`subscribe(broker, "rul/#")` makes a `Subscriber` that is closed after the test."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(closing(Subscriber(*args, **kwargs)))


@pytest.fixture
def rulwatch(tmp_path):
    """`rulwatch("predict", path)` runs the command; `rulwatch.start("run")` leaves it running."""
    with closing(Command(tmp_path)) as command:
        yield command
