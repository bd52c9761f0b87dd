"""Every view of the daemon's health says the same."""

import json
import random
import signal
import socket
import time
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from rulwatch_daemon import checkup, health, metrics
from rulwatch_daemon.checkup import Ages, Checkup
from rulwatch_daemon.health_file import NOT_RUNNING, health_file, read_verdict
from rulwatch_daemon.store.outbox import Event, Outbox, post
from rulwatch_replay.mosquitto import free_port
from tests.broker import wait_until
from tests.daemon.bench import life

STATUS = "rul/daemon/main/status"


def healthz(port: int) -> str | None:
    try:
        response = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz")
    except HTTPError as error:
        response = error
    with response:
        problem = json.load(response)["problem"]
        assert response.status == (503 if problem else 200)
    return problem


@pytest.fixture
def systemd():
    with TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(f"{short}/notify")
        sock.setblocking(False)
        yield sock


def test_healthz_the_status_the_command_and_systemd_agree(
    make_broker, subscribe, rulwatch, cli, systemd, tmp_path
):
    acl, config, port = tmp_path / "acl", tmp_path / "rulwatch.toml", free_port()
    acl.write_text("topic readwrite #\ntopic deny rul/north/denied/prediction\n")
    broker = make_broker(f"acl_file {acl}")
    client, lines = subscribe(broker), [""]
    settings = f'broker = "{broker.url}"\nstate = "."\nbundle = "lite"\nhttp = "127.0.0.1:{port}"\n'
    config.write_text(settings + "max_engines = 1")
    daemon = rulwatch.start("run", "--config", config, env={"NOTIFY_SOCKET": systemd.getsockname()})

    def views() -> set:
        while True:
            try:
                lines.append(systemd.recv(9999).decode())
            except BlockingIOError:
                break
        unit = [line for line in lines if line.startswith("STATUS=")][-1]
        command = cli("status", "--config", config, "--check")
        assert command.exit_code == command.stderr.startswith("Unhealthy")
        return {
            healthz(port) or "",
            "; and ".join(client.payloads(STATUS)[-1]["problems"]),
            command.stderr.strip().removeprefix("Healthy").removeprefix("Unhealthy: "),
            unit.removeprefix("STATUS=online").removeprefix("STATUS=unhealthy: "),
        }

    def all_say(*words: str) -> bool:
        text, *others = views()
        return not others and all(word in text for word in words) and bool(text) == bool(words)

    client.wait_for(STATUS, state="online")
    wait_until(all_say)
    client.publish("rul/north/denied/cycle", life()[0])
    wait_until(lambda: all_say("refuses predictions", "rul/north/denied/prediction"))
    client.publish("rul/north/second/cycle", life()[0])
    wait_until(lambda: all_say("refuses predictions", "north/second are turned away"))

    acl.write_text("topic readwrite #\n")
    config.write_text(settings)
    broker.process.send_signal(signal.SIGHUP)
    daemon.send_signal(signal.SIGHUP)
    wait_until(all_say)
    daemon.kill()
    daemon.wait()
    assert wait_until(lambda: read_verdict(tmp_path)) == NOT_RUNNING


def test_a_loop_that_hangs_shows_in_the_state_folder(tmp_path, monkeypatch):
    assert read_verdict(tmp_path) == NOT_RUNNING
    with health_file(tmp_path) as update:
        health.report("long", "x" * 20_000)
        update()
        health.report("long", None)
        update()
        assert read_verdict(tmp_path) is None
        later = time.time() + health.STALLED + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert "main loop" in read_verdict(tmp_path)


def test_an_engine_that_was_turned_away_is_remembered_until_there_is_room(make_bench):
    bench = make_bench(max_engines=1)

    def problems() -> tuple:
        Checkup().run(bench.monitor)
        return health.problems()

    bench.send(life()[0])
    assert problems() == ()
    bench.send(life()[0], engine="north/18")
    bench.restart()
    assert "north/18" in problems()[0]
    bench.obey("retire")
    assert problems() == ()
    bench.send(life()[0], engine="north/18")
    assert problems() == ()


@pytest.mark.parametrize(("kind", "patience"), [("alert", 60), ("prediction", 300)])
def test_a_message_that_waits_is_unhealthy_and_a_busy_outbox_is_not(
    bench, monkeypatch, kind, patience
):
    Outbox(bench.store, "pager").subscribe([kind])  # which delivers nothing, and is not the broker
    watch, outbox = Checkup(), Outbox(bench.store, "mqtt")

    def age_at(second: int) -> float:
        post(bench.store, Event(kind, "north", "17", None, "{}", True))
        with monkeypatch.context() as patch:
            patch.setattr(checkup.time, "monotonic", lambda: second)
            watch.run(bench.monitor)
        return metrics.REGISTRY.get_sample_value("rulwatch_outbox_age_seconds")

    for second in range(0, 1000, 10):
        assert (age_at(second), health.problems()) == (0, ())
        outbox.remove([outbox.oldest(only_alerts=False)])
    age_at(1000)
    assert (age_at(1000 + patience), health.problems()) == (patience, ())
    age_at(1001 + patience)
    assert f"waited over {patience} s" in health.problems()[0]


def test_ages_are_right_to_a_hundredth_and_take_little_room_while_an_event_is_stuck():
    ages, dice = Ages(), random.Random(0)
    for second in range(1, 100_001):  # event n is posted at second n
        ages.note(1, second, second)
    assert ages.of(1, 100_000) == 99_999
    assert len(ages._notes) < 1000
    for id_ in dice.sample(range(1, 100_000), 100):
        assert 0 <= 100_000 - id_ - ages.of(id_, 100_000) <= 1011
