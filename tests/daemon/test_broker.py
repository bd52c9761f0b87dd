"""The promise, against a real Mosquitto that restarts, forgets and refuses."""

import json
import signal
import subprocess

import pytest
from paho.mqtt import publish
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from rulwatch_daemon.admin.doctor import check_broker
from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.mqtt import link
from rulwatch_daemon.outputs import mqtt
from rulwatch_daemon.settings import Settings
from tests.daemon.bench import life

CYCLE, PREDICTION = "rul/north/17/cycle", "rul/north/17/prediction"
ALERT, STATUS = "rul/north/17/alert/low_rul", "rul/daemon/main/status"
VERSIONS = pytest.mark.parametrize("version", ["5", "3.1.1"])


def said(logs, text: str) -> bool:
    return any(text in str(event) for event in logs)


def cycles_of(client, topic: str = PREDICTION) -> list[int]:
    return [prediction["cycle"] for prediction in client.payloads(topic)]


@VERSIONS
def test_cycles_in_and_predictions_and_alerts_out(broker, subscribe, make_daemon, version):
    client = subscribe(broker)
    daemon = make_daemon(broker, mqtt_version=version).until_online(client)
    assert not client.payloads(STATUS)[-1]["real_engines"]
    for payload in (b"\xff", *life()):
        client.publish(CYCLE, payload)
    daemon.until(lambda: len(client.on(PREDICTION)) == len(life()) and not daemon.outbox())
    assert cycles_of(client) == [cycle["cycle"] for cycle in life()]
    assert [alert["revision"] for alert in client.payloads(ALERT)] == [1, 2]
    assert client.payloads("rul/north/17/rejected")[0]["reason"] == "not_json"
    daemon.close()
    assert client.wait_for(STATUS, state="offline")[0]["real_engines"]
    latecomer = subscribe(broker, PREDICTION)
    assert latecomer.wait_for(PREDICTION)[0]["cycle"] == len(life())


@VERSIONS
def test_cycles_sent_while_the_daemon_is_down_wait_for_it(broker, subscribe, make_daemon, version):
    client = subscribe(broker)
    make_daemon(broker, mqtt_version=version).until_online(client).close()
    for cycle in life()[:30]:
        client.publish(CYCLE, cycle)
    make_daemon(broker, mqtt_version=version).until(lambda: len(client.on(PREDICTION)) == 30)
    assert cycles_of(client) == list(range(1, 31))


def test_it_starts_before_the_broker_and_restores_what_the_broker_lost(
    broker, subscribe, make_daemon, logs
):
    broker.stop()
    daemon = make_daemon(broker)
    daemon.until(lambda: said(logs, "is the broker running?"))
    broker.start()
    client = subscribe(broker)
    daemon.until_online(client)
    client.publish(CYCLE, life())
    daemon.until(lambda: client.on(ALERT) and not daemon.outbox())
    broker.restart(kill=True)
    witness = subscribe(broker)
    daemon.until(lambda: witness.on(PREDICTION) and witness.on(ALERT) and witness.on(STATUS))
    latecomer = subscribe(broker)
    assert latecomer.wait_for(ALERT) == client.payloads(ALERT)[:1]
    assert latecomer.wait_for(PREDICTION)[0]["cycle"] == len(life())


def test_an_alert_goes_ahead_of_predictions(broker, subscribe, make_daemon):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(CYCLE, life())
    daemon.until(lambda: client.on(PREDICTION))
    assert next(m.topic for m in client.messages if m.topic in (ALERT, PREDICTION)) == ALERT


@VERSIONS
def test_an_alert_stays_in_the_outbox_until_the_broker_provably_has_it(
    make_broker, subscribe, make_daemon, tmp_path, logs, monkeypatch, version
):
    monkeypatch.setattr(mqtt, "FIRST_RETRY", 0.2)
    acl = tmp_path / "acl"
    acl.write_text("topic read #\ntopic write rul/+/+/+\n")
    broker = make_broker(f"acl_file {acl}")
    client = subscribe(broker)
    daemon = make_daemon(broker, mqtt_version=version).until_online(client)
    for cycle in life():
        client.publish(CYCLE, cycle)
    daemon.until(lambda: len(client.on(PREDICTION)) >= len(life()) and said(logs, "ACL"))
    daemon.until(lambda: not daemon.outbox("prediction"))
    assert (daemon.outbox("alert"), client.on(ALERT)) == (2, [])

    acl.write_text("topic readwrite #\n")
    broker.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: not daemon.outbox())
    assert client.wait_for(ALERT, revision=1)
    assert subscribe(broker, ALERT).wait_for(ALERT)[0]["revision"] == 2


def test_a_publish_too_large_for_the_broker_does_not_block_the_rest(
    make_broker, subscribe, make_daemon, logs
):
    broker = make_broker("max_packet_size 600")
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(f"rul/{'f' * 120}/{'e' * 120}/cycle", life()[0])
    client.publish(CYCLE, life()[0])
    daemon.until(lambda: client.on(PREDICTION))
    assert said(logs, "larger than the broker's limit")
    assert not said(logs, "offline")


def test_overload_is_pushed_back_to_the_broker_and_nothing_is_dropped(
    broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(link, "MAX_INBOX", 10)
    sizes, take = [], link.Link.take
    monkeypatch.setattr(link.Link, "take", lambda self: sizes.append(len(self.inbox)) or take(self))
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    for cycle in life():
        client.publish(CYCLE, cycle)
    daemon.until(lambda: len(client.on(PREDICTION)) == len(life()))
    assert 10 <= max(sizes) <= 30  # paho reads one more packet for each publish in flight


def test_what_was_read_on_a_lost_connection_is_not_acknowledged_on_the_next(
    broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(
        "rulwatch_daemon.service.MAX_TRANSACTION", 0
    )  # one message for each transaction
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    for cycle in life()[:20]:
        client.publish(CYCLE, cycle)
    daemon.until(lambda: daemon.store.value("SELECT count(*) FROM cycles"))
    broker.restart(kill=True)  # message ids start again
    client = subscribe(broker)
    daemon.until_online(client)
    for cycle in life()[20:40]:
        client.publish(CYCLE, cycle)
    daemon.until(lambda: 40 in cycles_of(client))
    assert daemon.store.value("SELECT count(*) FROM cycles") == 40


@VERSIONS
def test_what_was_committed_and_not_acknowledged_does_not_count_twice(
    broker, subscribe, make_daemon, monkeypatch, version
):
    client, rejected = subscribe(broker), "rul/north/17/rejected"
    daemon = make_daemon(broker, mqtt_version=version).until_online(client)
    with monkeypatch.context() as crash:
        crash.setattr(link.Link, "acknowledge", lambda *_: None)
        for cycle in life()[:3]:
            client.publish(CYCLE, b"x")
            client.publish(CYCLE, cycle)
        daemon.until(lambda: len(client.on(PREDICTION)) == 3 and not daemon.outbox())
        daemon.close()
    client.publish(CYCLE, life()[3])
    make_daemon(broker, mqtt_version=version).until(lambda: 4 in cycles_of(client))
    assert (len(client.on(rejected)), client.on("rul/+/+/alert/+")) == (3, [])


def test_a_property_that_paho_cannot_read_does_not_block_the_session(
    broker, subscribe, make_daemon, logs
):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("site", "\ufeffOslo" + "o" * 200)  # MQTT allows a byte order mark
    sent = [
        {"topic": CYCLE, "payload": json.dumps(life()[qos]), "qos": qos, "properties": properties}
        for qos in (0, 1)
    ]
    publish.multiple(sent, broker.host, broker.port, protocol=MQTTv5)
    daemon.until(lambda: len(client.on(PREDICTION)) == 2 or said(logs, "offline"))
    assert cycles_of(client) == [1, 2]


def test_a_store_that_fills_up_in_mid_batch_loses_nothing(broker, subscribe, make_daemon, logs):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    pages = daemon.store.value("PRAGMA page_count")
    daemon.store.execute(f"PRAGMA max_page_count = {pages + 10}")
    client.publish(CYCLE, life())
    daemon.until(lambda: client.payloads(STATUS, state="offline"))
    assert said(logs, "database or disk is full")
    assert daemon.store.value("SELECT count(*) FROM cycles") == 0

    daemon.store.execute(f"PRAGMA max_page_count = {2**30}")
    daemon.until(lambda: len(client.on(PREDICTION)) >= len(life()) and not daemon.outbox())
    assert cycles_of(client) == list(range(1, len(life()) + 1))
    assert [alert["severity"] for alert in client.payloads(ALERT)] == ["critical"]


def test_a_retained_command_is_obeyed_once(broker, subscribe, make_daemon):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish(CYCLE, life()[0])
    client.publish("rul/north/17/command", {"id": "1", "action": "overhaul"}, retain=True)
    daemon.until(lambda: client.on("rul/north/17/response"))
    daemon.close()
    daemon = make_daemon(broker)
    daemon.until(lambda: len(client.on("rul/north/17/response")) >= 2)
    assert daemon.store.value("SELECT life FROM engines") == 2


def test_two_daemons_share_a_broker_by_fleet(broker, subscribe, make_daemon):
    client = subscribe(broker)
    north = make_daemon(broker, name="n", fleets=["north"]).until_online(client)
    south = make_daemon(broker, name="s", fleets=["south"]).until_online(client)
    for fleet in ("north", "south"):
        client.publish(f"rul/{fleet}/17/cycle", life()[0])
    north.until(lambda: len(client.on("rul/+/17/prediction")) == 2, south)
    query = "SELECT group_concat(fleet) FROM engines"
    assert (north.store.value(query), south.store.value(query)) == ("north", "south")


def test_a_fleet_dropped_from_the_configuration_is_unsubscribed(broker, subscribe, make_daemon):
    client = subscribe(broker)
    make_daemon(broker).until_online(client).close()
    daemon = make_daemon(broker, fleets=["north"]).until_online(client, times=2)
    client.publish("rul/south/17/cycle", life()[0])
    client.publish(CYCLE, life()[0])
    daemon.until(lambda: client.on(PREDICTION) and not daemon.outbox())
    assert not client.on("rul/+/+/rejected")


def test_a_duplicate_client_id_is_named_as_the_cause(broker, make_daemon, logs):
    first, second = make_daemon(broker, "a"), make_daemon(broker, "b")
    first.until(lambda: said(logs, "client id rulwatch-main"), second)


def test_a_password_comes_from_a_systemd_credential_and_is_never_logged(
    make_broker, make_daemon, tmp_path, logs, monkeypatch
):
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "daemon", "right"], check=True)
    broker = make_broker("allow_anonymous false", f"password_file {passwords}")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "mqtt-password").write_text("hunter2\n")
    daemon = make_daemon(broker, username="daemon")
    daemon.until(lambda: said(logs, "check username and password_file"))
    (tmp_path / "mqtt-password").write_text("right\r\n", "utf-8-sig")  # as Windows saves it
    daemon.until(lambda: said(logs, "online"))
    assert not said(logs, "hunter2")


def certificate(folder, name: str):
    """A self-signed certificate for loopback, and its key."""
    crt, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
        "-addext subjectAltName=IP:127.0.0.1 -days 1"
    )
    subprocess.run([*command.split(), "-out", crt, "-keyout", key], check=True, capture_output=True)
    return crt, key


def test_tls_verifies_the_broker_and_presents_a_client_certificate(
    make_broker, subscribe, make_daemon, tmp_path
):
    (server, server_key), (mine, my_key) = (certificate(tmp_path, n) for n in ("server", "mine"))
    broker = make_broker(
        f"certfile {server}", f"keyfile {server_key}", f"cafile {mine}", "require_certificate true"
    )
    url = broker.url.replace("mqtt:", "mqtts:")
    good = {"broker": url, "ca_file": server, "cert_file": mine, "key_file": my_key}
    for wrong, cause in [
        ({"ca_file": None}, "not trusted"),
        ({"broker": url.replace("127.0.0.1", "localhost")}, "not valid for 'localhost'"),
        ({"cert_file": None, "key_file": None}, "cert_file"),
    ]:
        with pytest.raises(BrokerError, match=cause):
            check_broker(Settings(**good | wrong))

    client = subscribe(broker, prepare=lambda paho: paho.tls_set(server, mine, my_key))
    daemon = make_daemon(broker, **good).until_online(client)
    client.publish(CYCLE, life())
    daemon.until(lambda: len(client.on(PREDICTION)) == len(life()))


def test_doctor_passes_a_sound_site_and_names_what_is_wrong_with_another(
    make_broker, cli, tmp_path
):
    options = ("--state", tmp_path / "state", "--bundle", "lite")
    sound = cli("doctor", "--broker", make_broker().url, *options)
    assert (sound.exit_code, sound.stdout.count("ok  ")) == (0, 4)

    (tmp_path / "acl").write_text("topic read #\n")
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "rulwatch.db").write_text("not a database " * 100)
    forbidding = make_broker(f"acl_file {tmp_path / 'acl'}")
    broken = cli("doctor", "--broker", forbidding.url, *options, "--bundle", "nowhere")
    assert (broken.exit_code, broken.stdout.count("FAILED")) == (1, 3)
    assert "check the ACL" in broken.stdout
