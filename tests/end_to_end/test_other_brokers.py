"""The real commands on RabbitMQ, NATS and aedes. `make test-brokers` runs these."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from benchmarks import fault_run
from rulwatch_replay.simulate import turbofans
from tests.broker import wait_until
from tests.conftest import other_broker
from tests.daemon.bench import life

pytestmark = pytest.mark.other_brokers

EXAMPLE = Path(__file__).parents[2] / "docs/examples/subscriber.py"
DENIED = "secret"  # an engine on whose topics nobody may publish
CANNOT_CARRY = {"RabbitMQ": ".*", "Nats": " .>", "Aedes": ""}


@pytest.fixture(scope="module", params=["rabbitmq", "nats", "aedes"])
def broker(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with other_broker(request.param, folder, DENIED) as running:
        yield running


@pytest.fixture
def configure(broker, tmp_path):
    """Each test's daemon has a session of its own."""
    name = uuid4().hex[:8]

    def configure(**settings) -> str:
        usual = {"broker": broker.url, "mqtt_version": broker.mqtt_version, "name": name}
        usual |= {"bundle": "lite", "state": "state", "http": "off"}
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in (usual | settings).items()]
        (tmp_path / "rulwatch.toml").write_text("".join(lines))
        return (usual | settings)["name"]

    return configure


CONFIG = ("--config", "rulwatch.toml")


def test_kills_change_no_prediction_and_no_alert(broker):
    fleet = turbofans(4, seed=0)
    figures = fault_run.compare(
        broker, fault_run.Stream(fleet, "lite"), kills=3, restarts=0, seed=0
    )
    assert fault_run.failures(figures) == []
    assert figures["predictions"] == len(fleet)
    assert figures["low_rul revisions"] >= len(fleet.names)


def test_following_doctors_advice_a_site_works_from_end_to_end(
    broker, configure, rulwatch, subscribe, tmp_path
):
    configure()
    report, kind = rulwatch("doctor", *CONFIG).stdout, type(broker).__name__
    escapes = CANNOT_CARRY[kind]
    assert (f'set topic_escapes = "{escapes}"' in report) == bool(escapes)
    assert "/mark" not in report
    assert ("set repeat_seconds" in report) == (kind == "RabbitMQ")

    name = configure(topic_escapes=escapes, repeat_seconds=1 if kind == "RabbitMQ" else 600)
    client = subscribe(broker, "rul/#")
    daemon = rulwatch.start("run", *CONFIG)
    client.wait_for(f"rul/daemon/{name}/status", state="online")
    frame = turbofans(2, seed=0).to_frame()
    frame["engine"] = "pump no. " + frame["engine"].astype(str)
    frame.to_csv(tmp_path / "fleet.csv", index=False)
    replay = ("replay", "fleet.csv", *CONFIG, "--check", "--fleet", "north", "--force")
    rulwatch(*replay)
    assert "already" in rulwatch(*replay, check=False).stderr
    rulwatch("ack", "north/pump no. 1", *CONFIG)

    output = tmp_path / "printed"
    command = [sys.executable, EXAMPLE, broker.host, str(broker.port), name]
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as example:
        try:
            for line in (
                f"{name} is online",
                "no. 1: low_rul acknowledged",
                "no. 2: low_rul raised",
            ):
                wait_until(lambda line=line: line in output.read_text(), line)
            daemon.kill()
            wait_until(lambda: f"{name} is offline" in output.read_text(), "the will")
        finally:
            example.kill()

    if escapes:  # the store now has names that need them
        configure()
        assert (
            "pump no. 1 cannot be published on" in rulwatch("doctor", *CONFIG, check=False).stdout
        )


def test_one_denied_engine_stops_no_other_and_makes_the_daemon_unhealthy(
    broker, configure, rulwatch, subscribe
):
    name = configure(fleets=["south"], cycle_topic="in/cycles", columns="unit=engine")
    client, status = subscribe(broker, "rul/#"), f"rul/daemon/{name}/status"
    rulwatch.start("run", *CONFIG)
    client.wait_for(status, state="online")
    client.publish("in/cycles", {"unit": DENIED, "cycle": 1, "sensors": "none"})
    for engine in (DENIED, "17"):
        client.publish("in/cycles", [cycle | {"unit": engine} for cycle in life()])
    client.wait_for("rul/south/17/alert/low_rul", severity="critical")
    client.wait_for("rul/south/17/prediction", cycle=len(life()))
    wait_until(lambda: "refuses alerts" in str(client.payloads(status)[-1]["problems"]))
    assert not client.on(f"rul/south/{DENIED}/#")


def test_the_mark_tells_of_an_old_copy_of_the_folder_under_a_name_that_needs_escapes(
    broker, configure, rulwatch, subscribe, tmp_path
):
    escapes = CANNOT_CARRY[type(broker).__name__] or "."
    configure(name="hall.2", fleets=["east"], topic_escapes=escapes)
    client, ours = subscribe(broker, "rul/#"), "rul/daemon/hall%2E2"

    def run_once(cycle: dict) -> list[str]:
        """Return the problems that the daemon came online with."""
        before = len(client.payloads(f"{ours}/status", state="online"))
        daemon = rulwatch.start("run", *CONFIG)
        status = client.wait_for(f"{ours}/status", before + 1, state="online")[before]
        client.publish("rul/east/17/cycle", cycle)
        client.wait_for("rul/east/17/prediction", cycle=cycle["cycle"])
        daemon.terminate()
        assert daemon.wait() == 0
        return status["problems"]

    assert run_once(life()[0]) == []
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    assert run_once(life()[1]) == []
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "copy").rename(tmp_path / "state")
    assert "the store ends at" in rulwatch("doctor", *CONFIG, check=False).stdout
    assert "the store ends at" in run_once(life()[1])[0]
