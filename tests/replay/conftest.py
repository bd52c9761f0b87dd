from contextlib import closing
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_replay.mosquitto import Mosquitto
from rulwatch_replay.simulate import stop_early, turbofans
from tests.broker import Command, Subscriber


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """Four simulated engines, of which two stop early, in a file and with their truth."""
    folder = tmp_path_factory.mktemp("fleet")
    table, ruls = stop_early(turbofans(4, seed=3), seed=3, share=0.5)
    table.to_frame().to_csv(folder / "fleet.csv", index=False)
    (folder / "truth.txt").write_text("".join(f"{rul}\n" for rul in ruls))
    return SimpleNamespace(table=table, file=folder / "fleet.csv", truth=folder / "truth.txt")


@pytest.fixture(scope="session")
def served(mosquitto_installed, tmp_path_factory):
    """A broker in its default limits, with a daemon that sees nothing but replays."""
    folder = tmp_path_factory.mktemp("served")
    with Mosquitto(folder) as broker, closing(Command(folder)) as command:
        command.start("run", "--broker", broker.url, "--bundle", "lite", "--http", "off")
        with closing(Subscriber(broker)) as subscriber:
            subscriber.wait_for("rul/daemon/+/status", state="online")
        yield broker


@pytest.fixture
def invoke():
    """Run a subcommand in this process, which spares each test the start of Python."""

    def invoke(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return invoke
