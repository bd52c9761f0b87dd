"""A broker that refuses a publish by hanging up, as aedes does."""

import random
from types import SimpleNamespace

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.mqtt import connection
from rulwatch_daemon.outputs import mqtt, refusals
from rulwatch_daemon.outputs.refusals import Publication, Refusals
from tests.daemon.bench import life

STATUS = "rul/daemon/main/status"


@pytest.fixture
def site(make_other_broker, subscribe, make_daemon, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_DELAY", 0.005)

    def start(denied: str):
        broker = make_other_broker("aedes", denied)
        client = subscribe(broker, "rul/#")
        daemon = make_daemon(broker, mqtt_version="3.1.1")
        daemon.until(lambda: "broker" not in health._problems)
        return broker, client, daemon

    return start


def hang_ups(logs) -> int:
    return sum(event["event"] == "offline" for event in logs)


def test_denied_rejections_stop_no_alert_however_many_engines_cause_them(site, logs):
    _, client, daemon = site("rejected")
    for engine in range(40):
        client.publish(f"rul/north/bad-{engine}/cycle", b"not JSON")
    client.publish("rul/north/17/cycle", life())
    daemon.until(lambda: client.payloads("rul/north/17/prediction", cycle=len(life())))
    daemon.until(lambda: not daemon.outbox())
    assert client.payloads("rul/north/17/alert/low_rul")
    assert len({one["cycle"] for one in client.payloads("rul/+/17/prediction")}) == len(life())
    assert hang_ups(logs) <= 3 * refusals.MANY
    assert "client id" not in str(logs)
    assert any(event.get("topic") == "rul/north/bad-0/rejected" for event in logs)
    assert health.problems() == ()


@pytest.mark.parametrize(
    ("denied", "other"), [("prediction", "alert/low_rul"), ("alert", "prediction")]
)
def test_what_must_arrive_waits_and_makes_the_daemon_unhealthy_until_it_is_allowed(
    site, subscribe, monkeypatch, denied, other
):
    monkeypatch.setattr(mqtt, "FIRST_RETRY", 0.1)
    monkeypatch.setattr(refusals, "FIRST_TRIAL", 0.2)
    broker, client, daemon = site(denied)
    client.publish("rul/north/17/cycle", life())
    daemon.until(
        lambda: client.on(f"rul/north/17/{other}") and daemon.outbox() == daemon.outbox(denied)
    )
    daemon.until(lambda: f"refuses {denied}s" in str(client.payloads(STATUS)[-1]["problems"]))
    assert daemon.outbox(denied)

    broker.denied = ""
    broker.restart()
    daemon.until(lambda: not daemon.outbox())
    assert "refuses" not in str(health.problems())
    latecomer = subscribe(broker, "rul/north/17/#")
    assert latecomer.wait_for("rul/north/17/prediction")[0]["cycle"] == len(life())
    assert latecomer.wait_for("rul/north/17/alert/low_rul")[0]["severity"] == "critical"


def test_a_denied_status_stops_no_alert(site):
    _, client, daemon = site("status")
    client.publish("rul/north/17/cycle", life())
    daemon.until(lambda: client.on("rul/north/17/alert/low_rul") and not daemon.outbox())
    assert "refuses the status" in str(health.problems())


def test_one_loss_with_a_message_alone_in_flight_may_be_chance():
    known, one = Refusals(), Publication(1, "response", "a", "", False, ("north", "response"))
    assert not known.hung_up([one], alone=False)
    assert known.goes_alone(one)
    assert not known.hung_up([one], alone=True)
    assert known.allows(one)
    known.answered(one)
    assert not known.goes_alone(one)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_denied_all_else_gets_out_and_hang_ups_grow_rare(monkeypatch, seed):
    """A simulated day, in which the outbox is gone through every 5 minutes and after each loss."""
    dice, clock = random.Random(seed), SimpleNamespace(now=0.0)
    monkeypatch.setattr(refusals, "time", SimpleNamespace(monotonic=lambda: clock.now))
    outbox = [Publication(n, "alert", f"t{n}", "", True, ("north", "alert")) for n in range(30)]
    share = dice.choice([0.05, 0.5, 0.9, 1])
    denied, known = {one for one in outbox if dice.random() < share}, Refusals()

    def go_through() -> bool:
        known.starting_over()
        for one in filter(known.allows, outbox[:]):
            if one in denied:
                alone = known.goes_alone(one)
                known.hung_up([one] if alone else outbox[outbox.index(one) :], alone=alone)
                return False
            known.answered(one)
            outbox.remove(one)
        return True

    def run(rounds: int) -> int:
        losses = 0
        for _ in range(rounds):
            while not go_through():
                losses += 1
                assert losses < 1000
            clock.now += 301
        return losses

    run(144)
    assert set(outbox) == denied
    assert run(144) <= 144
    denied.clear()
    run(4)
    assert not outbox
