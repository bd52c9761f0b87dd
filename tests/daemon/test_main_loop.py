"""Where the store, the broker, long work and the daemon's health meet."""

import select
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin.doctor import check_broker
from rulwatch_daemon.core import jobs
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.health_file import health_file, read_verdict
from rulwatch_daemon.mqtt import connection, link
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.outputs import mqtt
from rulwatch_daemon.outputs.refusals import Refusals
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Writer
from rulwatch_daemon.store.outbox import Event, post
from tests.broker import DEADLINE, wait_until
from tests.daemon.bench import life

CYCLE, ALERT = "rul/north/17/cycle", "rul/north/17/alert/low_rul"
STATUS, MARK = "rul/daemon/main/status", "rul/daemon/main/mark"


def test_a_mark_that_the_broker_begins_to_refuse_by_hanging_up_stops_no_alert(
    make_other_broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(connection, "FIRST_DELAY", 0.005)
    broker = make_other_broker("aedes")
    daemon = make_daemon(broker, mqtt_version="3.1.1").until_online(subscribe(broker, STATUS))
    broker.denied = "mark"
    broker.restart()
    client = subscribe(broker, "rul/#")
    daemon.until_online(client)
    for cycles in (life()[:10], life()[10:]):
        client.publish(CYCLE, cycles)
    daemon.until(lambda: client.on(ALERT) and not daemon.outbox())
    assert not client.payloads(STATUS, state="offline")


def test_a_loss_that_could_not_be_written_down_at_first_is_not_forgotten(
    broker, subscribe, make_daemon, monkeypatch
):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(CYCLE, life()[0])
    daemon.until(lambda: client.payloads(MARK, real=True))
    daemon.close()

    def fail_once(*_):
        monkeypatch.setattr(Writer, "record_loss", record_loss)
        raise StoreError("cannot write to the store")

    record_loss = Writer.record_loss
    monkeypatch.setattr(Writer, "record_loss", fail_once)
    client.wait_for(STATUS, state="offline")
    make_daemon(broker, "new").until_online(
        client, len(client.payloads(STATUS, state="online")) + 1
    )
    assert "missing or empty" in str(client.payloads(STATUS, state="online")[-1]["problems"])


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_doctor_warns_of_an_acl_without_the_mark(make_broker, tmp_path, version):
    (tmp_path / "acl").write_text(f"topic readwrite #\ntopic deny {MARK}\n")
    broker = make_broker(f"acl_file {tmp_path / 'acl'}")
    report = check_broker(Settings(broker=broker.url, mqtt_version=version, state=tmp_path))
    assert f"read and write {MARK}" in report


def test_a_busy_daemon_does_not_take_an_alert_whose_echo_waits_for_refused(
    broker, subscribe, make_daemon, monkeypatch, logs
):
    """A batch that is not taken stands for one that waits for a long job."""
    client, take, is_busy = subscribe(broker), Receiver.take, False
    daemon = make_daemon(broker, mqtt_version="3.1.1").until_online(client)

    def take_one_then_none(self, batch, *_):
        nonlocal is_busy
        taken = 0 if is_busy else take(self, batch[:1])
        is_busy = is_busy or bool(taken)
        return taken

    with monkeypatch.context() as patch:
        patch.setattr(Receiver, "take", take_one_then_none)
        for payload in (life(), life()[0]):
            client.publish(CYCLE, payload)
        online = daemon.service._connection.link
        online.wait(lambda: len(online.inbox) == 2)
        daemon.until(lambda: is_busy)
        daemon.until(lambda: client.on(ALERT) and not daemon.outbox("prediction"))
        patch.setattr(mqtt, "time", Later(2 * mqtt.FIRST_RETRY))
        daemon.service.turn()
    daemon.until(lambda: not daemon.outbox())
    assert not [event for event in logs if event["log_level"] == "error"]
    assert len(client.on(ALERT)) == 1


def test_an_alert_that_comes_back_at_qos_1_is_acknowledged_and_not_rejected(
    broker, subscribe, make_daemon
):
    client = subscribe(broker)
    daemon = make_daemon(broker, mqtt_version="3.1.1").until_online(client)
    online, acknowledged = daemon.service._connection.link, []
    online.subscribe([ALERT], qos=1)  # aedes does so unasked, for what it kept while we were away
    online.acknowledge = acknowledged.extend
    client.publish(CYCLE, life())
    daemon.until(lambda: ALERT in [one.topic for one in acknowledged] and not daemon.outbox())
    client.publish("end", {})
    client.wait_for("end")
    assert not client.on("rul/daemon/main/rejected")


def test_an_echo_is_overdue_only_once_all_before_it_has_been_read(bench, monkeypatch):
    fake = SimpleNamespace(is_v5=False, ready=True, window=9, max_packet=999, has_backlog=True)
    fake.receipts, fake.echoes, fake.publish = [], [], lambda *_, **__: 1
    post(bench.store, Event("alert", "north", "17", "low_rul", "{}", True))
    sender = mqtt.MqttSender(bench.store, fake, bench.policy.settings.topics, Refusals())
    sender.send()
    fake.receipts = [(1, None)]
    monkeypatch.setattr(mqtt, "time", Later(2 * mqtt.FIRST_RETRY))
    sender.send()
    assert health.problems() == ()
    fake.has_backlog = False
    sender.send()
    assert "does not come back" in health.problems()[0]


class Later:
    """The module `time`, some seconds ahead."""

    def __init__(self, seconds: float) -> None:
        self.monotonic = lambda: time.monotonic() + seconds


def test_a_link_that_has_no_room_to_read_stays_connected(broker, subscribe, monkeypatch):
    monkeypatch.setattr(link, "MAX_INBOX", 1)
    with closing(link.Link(Settings(broker=broker.url), "test")) as full:
        full.subscribe([CYCLE])
        full.wait(lambda: full.ready)
        subscribe(broker).publish(CYCLE, {})
        full.wait(lambda: full.full)
        for periods in range(1, 5):
            clock = Later(periods * (link.KEEPALIVE + 1))
            monkeypatch.setattr("paho.mqtt.client.time_func", clock.monotonic)
            monkeypatch.setattr("rulwatch_daemon.mqtt.client.time", clock)
            full.pump(0)
        assert not full.lost
        unread = full._client.socket()
        select.select([unread], [], [], DEADLINE)
        wait_until(lambda: unread.recv(8, socket.MSG_PEEK) == b"\xd0\0" * 4, "four pings' answers")


def test_the_status_tells_of_a_command_that_holds_up_the_loop(
    broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(jobs, "MOST_BUDGET", 1000)  # so that a life takes several rounds
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(CYCLE, life())
    daemon.until(lambda: client.on(ALERT))
    monkeypatch.setattr(health, "STALLED", 0)
    client.publish("rul/north/17/command", {"id": "1", "action": "move", "to": "north/18"})
    daemon.until(lambda: client.payloads(STATUS, problems=[health.NOT_TURNING]))
    daemon.until(lambda: client.payloads(STATUS)[-1]["problems"] == [])


def test_a_stalled_loop_does_not_hide_what_was_reported():
    assert health.verdict(0, ["a repair"]) == f"a repair; and {health.NOT_TURNING}"
    assert health.verdict(0, [health.NOT_TURNING]) == health.NOT_TURNING


def test_predictions_that_are_left_over_are_made_while_the_broker_is_away(
    broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(jobs, "FIRST_BUDGET", 250)
    monkeypatch.setattr(jobs, "MOST_BUDGET", 250)
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(CYCLE, life())
    daemon.until(lambda: daemon.store.value("SELECT count(*) FROM cycles"))
    broker.stop(kill=True)
    daemon.until(lambda: health.problems())
    assert not daemon.outbox("alert")
    daemon.until(lambda: daemon.outbox("alert"))


def test_a_full_disk_is_logged_once_and_health_gives_the_remedy(
    broker, subscribe, make_daemon, monkeypatch, logs
):
    daemon, failures = make_daemon(broker).until_online(subscribe(broker)), []

    def fail(*_):
        failures.append(error := sqlite3.OperationalError("database or disk is full"))
        error.sqlite_errorname = "SQLITE_FULL"
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "tend", fail)
        patch.setattr(Writer, "checkpoint", lambda *_, **__: fail())
        daemon.until(lambda: len(failures) > 3)
        assert "make room on its disk" in health.problems()[0]
    assert [event["log_level"] for event in logs].count("error") == 1
    daemon.until(lambda: not health.problems())


def test_health_shows_again_in_a_state_folder_that_was_deleted(tmp_path):
    (state := tmp_path / "state").mkdir()
    with health_file(state) as update:
        update()
        shutil.rmtree(state)
        health.report("test", "the folder is gone")
        update()
        state.mkdir()
        health.report("test", "it was written back")
        update()
        health.report("test", None)
        assert read_verdict(state) == "it was written back"
