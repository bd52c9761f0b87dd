"""The shipped Mosquitto settings and ACL, on a real broker with a real daemon."""

import json
import subprocess
from pathlib import Path

import pytest

from rulwatch_daemon.admin.doctor import check_broker
from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.mqtt.remote import send_command, temporary_link
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import read_store
from tests.web.fleet import life

SHIPPED = Path(__file__).parents[2] / "systemd" / "mosquitto"
USERS = ("rulwatch", "gateway", "subscriber", "operator")

# For each topic: who may write it, and who may read it.
ACCESS = {
    "rul/north/17/cycle": ({"gateway"}, {"rulwatch"}),
    "rul/north/17/command": ({"operator"}, {"rulwatch"}),
    "rul/north/17/prediction": ({"rulwatch"}, {"subscriber", "operator"}),
    "rul/north/17/alert/low_rul": ({"rulwatch"}, {"rulwatch", "subscriber", "operator"}),
    "rul/north/17/rejected": ({"rulwatch"}, {"gateway", "operator"}),
    "rul/north/17/response": ({"rulwatch"}, {"operator"}),
    "rul/daemon/main/rejected": ({"rulwatch"}, {"gateway", "operator"}),
    "rul/daemon/main/mark": ({"rulwatch"}, {"rulwatch"}),
    "rul/daemon/main/probe": ({"rulwatch"}, {"rulwatch"}),
    "rul/daemon/main/status": ({"rulwatch"}, {"gateway", "subscriber", "operator"}),
    "elsewhere": (set(), set()),
}


@pytest.fixture
def broker(make_broker, tmp_path):
    """Only the port and the places of the files differ from the shipped settings."""
    passwords = tmp_path / "rulwatch.passwd"
    passwords.write_text("".join(f"{user}:{user}-secret\n" for user in USERS))
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
    for user in USERS:
        (tmp_path / user).write_text(f"{user}-secret\n")
    text = (SHIPPED / "rulwatch.conf").read_text()
    text = text.replace("/etc/mosquitto/rulwatch.passwd", str(passwords))
    text = text.replace("/etc/mosquitto/rulwatch.acl", str(SHIPPED / "rulwatch.acl"))
    return make_broker(*(line for line in text.splitlines() if not line.startswith("listener")))


@pytest.fixture
def settings_of(broker, tmp_path):
    return lambda user: Settings(broker=broker.url, username=user, password_file=tmp_path / user)


@pytest.fixture
def client_of(broker, subscribe):
    return lambda user, **options: subscribe(
        broker, prepare=lambda client: client.username_pw_set(user, f"{user}-secret"), **options
    )


@pytest.fixture
def start_daemon(broker, rulwatch, tmp_path):
    def start(mqtt_version: str = "5"):
        (tmp_path / "rulwatch.toml").write_text(
            f'broker = "{broker.url}"\nmqtt_version = "{mqtt_version}"\nbundle = "lite"\n'
            'username = "rulwatch"\npassword_file = "rulwatch"\nstate = "state"\nhttp = "off"\n'
        )
        return rulwatch.start("run", "--config", "rulwatch.toml")

    return start


def publish(link: Link, messages: list[tuple[str, str]]) -> set[str]:
    """Return the topics on which the broker took a message."""
    topics = {link.publish(topic, payload): topic for topic, payload in messages}
    assert link.wait(lambda: len(link.receipts) == len(messages), 120)
    return {topics[mid] for mid, refusal in link.receipts if not refusal}


def test_nobody_connects_without_a_password(broker):
    with pytest.raises(BrokerError, match="Not authorized"):
        temporary_link(Settings(broker=broker.url))


def test_each_role_writes_and_reads_only_its_own_topics(settings_of, client_of):
    readers = {user: client_of(user) for user in USERS}
    for user in USERS:
        with temporary_link(settings_of(user)) as link:
            taken = publish(link, [(topic, "{}") for topic in ACCESS])
        assert taken == {topic for topic, (writers, _) in ACCESS.items() if user in writers}
    # Everyone reads one of these, and by then has had all that was published before.
    with temporary_link(settings_of("rulwatch")) as link:
        publish(link, [(f"rul/daemon/main/{leaf}", '{"end": 1}') for leaf in ("probe", "status")])
    for user, reader in readers.items():
        reader.wait_for("#", end=1)
        heard = {message.topic for message in reader.messages}
        assert heard == {topic for topic, (_, allowed) in ACCESS.items() if user in allowed}


@pytest.mark.parametrize("mqtt_version", ["5", "3.1.1"])
def test_every_role_can_do_its_job(start_daemon, client_of, settings_of, tmp_path, mqtt_version):
    daemon = start_daemon(mqtt_version)
    gateway, subscriber = client_of("gateway"), client_of("subscriber")
    gateway.wait_for("rul/daemon/main/status", state="online")

    gateway.publish("rul/north/17/cycle", b"not JSON")
    gateway.wait_for("rul/north/17/rejected")
    gateway.publish("rul/north/17/cycle", life())
    subscriber.wait_for("rul/north/17/prediction", len(life()))
    subscriber.wait_for("rul/north/17/alert/low_rul", state="raised")
    send_command(settings_of("operator"), "north/17", {"action": "ack", "kind": "low_rul"}, 120)
    subscriber.wait_for("rul/north/17/alert/low_rul", state="acknowledged")
    assert "max_queued_messages" in check_broker(settings_of("rulwatch"))  # it may read $SYS

    daemon.terminate()
    assert daemon.wait() == 0
    with read_store(tmp_path / "state") as store:
        assert store.value("SELECT count(*) FROM outbox") == 0


def test_cycles_wait_for_a_stopped_daemon_across_a_broker_restart(
    broker, start_daemon, client_of, settings_of
):
    subscriber = client_of("subscriber", session="planning")
    daemon = start_daemon()
    subscriber.wait_for("rul/daemon/main/status", state="online")
    daemon.terminate()
    daemon.wait()

    # Mosquitto's default would keep only the first 1,000.
    cycles = [(f"rul/north/{n}/cycle", json.dumps(one)) for n in range(30) for one in life()[:20]]
    for fleet in ("north", "south"):
        with temporary_link(settings_of("gateway")) as link:
            publish(link, [(topic.replace("north", fleet), cycle) for topic, cycle in cycles])
        broker.restart()
    start_daemon()
    subscriber.wait_for("rul/+/+/prediction", 2 * len(cycles))
