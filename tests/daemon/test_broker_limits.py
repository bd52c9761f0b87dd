"""What a broker may forget or limit: the daemon says so, and `doctor` finds it beforehand."""

import socket
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin import broker_checks
from rulwatch_daemon.admin.doctor import check_broker
from rulwatch_daemon.errors import BrokerError, SettingsError
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.mqtt.remote import send_command
from rulwatch_daemon.settings import Settings, load_settings
from tests.daemon.bench import life

STATUS = "rul/daemon/main/status"


@pytest.fixture
def strict_broker():
    """A mock of an MQTT 5 broker that grants sessions of 2 s, and one filter in a SUBSCRIBE."""
    server, filters = socket.create_server(("127.0.0.1", 0)), []

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=server.accept()[:1], daemon=True).start()

    def serve(client: socket.socket) -> None:
        with suppress(OSError), client, client.makefile("rb") as stream:
            while first := stream.read(1):
                length, shift, byte = 0, 0, 128
                while byte & 128:
                    byte = stream.read(1)[0]
                    length, shift = length | (byte & 127) << shift, shift + 7
                body, kind = stream.read(length), first[0] >> 4
                if kind == 1:  # CONNECT: Session Expiry Interval 2, Server Keep Alive 10
                    client.sendall(bytes.fromhex("20 0b 00 00 08 11 00000002 13 000a"))
                elif kind == 8:  # SUBSCRIBE: id, no properties, a filter's length, it, its QoS
                    if len(body) != 6 + int.from_bytes(body[3:5]):
                        return
                    filters.append(body[5:-1].decode())
                    client.sendall(b"\x90\x04" + body[:2] + b"\x00\x01")
                elif kind == 3 and first[0] & 0b110:  # PUBLISH at QoS 1: the id follows the topic
                    start = 2 + int.from_bytes(body[:2])
                    client.sendall(b"\x40\x02" + body[start : start + 2])

    threading.Thread(target=accept, daemon=True).start()
    with server:
        yield SimpleNamespace(url=f"mqtt://127.0.0.1:{server.getsockname()[1]}", filters=filters)


def test_many_fleets_are_subscribed_to_and_a_short_session_is_unhealthy(
    strict_broker, make_daemon, logs
):
    daemon = make_daemon(strict_broker, fleets=list("abcde"))
    daemon.until(lambda: any(event["event"] in ("online", "offline") for event in logs))
    assert (
        len(
            {
                one
                for one in strict_broker.filters
                if one.startswith("rul/") and "/daemon/" not in one
            }
        )
        == 10
    )
    [problem] = health.problems()
    assert "only 2 s" in problem


def test_a_brokers_shorter_keepalive_is_obeyed(strict_broker):
    with closing(Link(Settings(broker=strict_broker.url), "test")) as link:
        assert link._client.keepalive == 10


def test_open_alerts_and_the_status_can_be_repeated_for_those_who_get_no_retained_ones(
    broker, subscribe, make_daemon
):
    client, alert = subscribe(broker), "rul/north/17/alert/low_rul"
    daemon = make_daemon(broker, repeat_seconds=0.05).until_online(client)
    client.publish("rul/north/17/cycle", life())
    daemon.until(lambda: len(client.on(alert)) >= 3 and len(client.on(STATUS)) >= 5)
    assert len({one.payload for one in client.on(alert)}) == 1


def test_escaped_names_are_plain_everywhere_but_in_topics(broker, subscribe, make_daemon):
    client = subscribe(broker)
    daemon = make_daemon(broker, topic_escapes=". ", fleets=["site 1"]).until_online(client)
    client.publish("rul/site%201/pump%2E7/cycle", life()[0])
    [prediction] = daemon.until(lambda: client.payloads("rul/site%201/pump%2E7/prediction"))
    assert (prediction["fleet"], prediction["engine"]) == ("site 1", "pump.7")
    answers = []
    park = (daemon.settings, "site 1/pump.7", {"action": "park"}, 120)
    threading.Thread(target=lambda: answers.append(send_command(*park))).start()
    daemon.until(lambda: answers)
    assert daemon.store.value("SELECT status FROM engines") == "parked"
    with pytest.raises(SettingsError, match="topic_escapes"):
        load_settings(None, topic_escapes="%")


OPEN = "topic readwrite rul/daemon/#\ntopic read #\ntopic write rul/+/+/prediction\n"


@pytest.mark.parametrize(
    ("line", "acl", "version", "cause"),
    [
        ("retain_available false", "", "5", "needs retained messages"),
        ("retain_available false", "", "3.1.1", "needs retained messages"),
        ("max_qos 0", "", "5", "was refused"),
        ("", OPEN, "5", "alert/low_rul was refused"),
        ("", OPEN, "3.1.1", "alert/low_rul did not come back"),
        ("", OPEN + "topic write rul/+/+/alert/+", "5", "rejected was refused"),
    ],
)
def test_doctor_finds_a_broker_that_the_daemon_cannot_use(
    make_broker, tmp_path, monkeypatch, line, acl, version, cause
):
    if cause.endswith("come back"):
        monkeypatch.setattr(broker_checks, "ANSWER_TIMEOUT", 1.5)
    (tmp_path / "acl").write_text(acl or "topic readwrite #")
    broker = make_broker(line, f"acl_file {tmp_path / 'acl'}")
    with pytest.raises(BrokerError, match=cause):
        check_broker(Settings(broker=broker.url, mqtt_version=version, state=tmp_path))


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_doctor_has_no_warning_for_mosquitto_and_leaves_nothing_retained(
    broker, subscribe, tmp_path, version
):
    report = check_broker(Settings(broker=broker.url, mqtt_version=version, state=tmp_path))
    assert "warning" not in report
    latecomer = subscribe(broker)
    latecomer.publish("end", {})
    latecomer.wait_for("end")
    assert len(latecomer.messages) == 1
