"""Messages that never reach the daemon, and a backup that fails, make it unhealthy."""

import json
import random
import time

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin.recovery import restore
from rulwatch_daemon.admin.upkeep import backup, backup_in_rotation
from rulwatch_daemon.mqtt import session
from rulwatch_daemon.mqtt.remote import temporary_link
from rulwatch_daemon.store import missed
from rulwatch_daemon.store.packets import PACKET_IDS
from tests.daemon.bench import life

STATUS = "rul/daemon/main/status"
VERSIONS = pytest.mark.parametrize("version", ["5", "3.1.1"])


@pytest.fixture(autouse=True)
def ask_often(monkeypatch):
    monkeypatch.setattr(session, "ASK_INTERVAL", 0.02)


def send(settings, count):
    """One cycle of each of so many engines. The broker confirms them all."""
    with temporary_link(settings) as link:
        for engine in range(count):
            link.publish(f"rul/north/{engine}/cycle", json.dumps({"cycle": 1, "flow": 1}))
        assert link.wait(lambda: len(link.receipts) == count, 120)
        assert not link.refusal


def engines(daemon):
    return daemon.store.value("SELECT count(*) FROM engines")


def says(words):
    return any(words in problem for problem in health.problems())


@VERSIONS
def test_a_default_mosquitto_that_drops_the_last_cycles_of_an_absence_is_found_out(
    broker, subscribe, make_daemon, cli, tmp_path, version
):
    client, settings = subscribe(broker, STATUS), {"bundle": "none", "mqtt_version": version}
    (daemon := make_daemon(broker, **settings).until_online(client)).close()
    send(daemon.settings, 1001)
    daemon = make_daemon(broker, **settings)
    daemon.until(lambda: says("max_queued_messages"))
    assert engines(daemon) <= 1000
    daemon.close()

    daemon = make_daemon(broker, **settings)
    daemon.until(lambda: says("max_queued_messages"))
    backup_in_rotation(daemon.settings.state, tmp_path / "backups", 1)  # the store itself is whole
    assert "dropped" in cli("accept-loss", "--state", daemon.settings.state).output
    daemon.until(lambda: not health.problems())


def test_so_is_one_that_drops_while_the_daemon_is_slow(make_broker, subscribe, make_daemon):
    broker = make_broker("max_queued_messages 10")
    daemon = make_daemon(broker, bundle="none", mqtt_version="3.1.1")
    daemon.until_online(subscribe(broker, STATUS))
    send(daemon.settings, 100)
    daemon.until(lambda: says("dropped"))
    assert engines(daemon) < 100


@VERSIONS
def test_a_queue_that_holds_all_raises_no_alarm_across_restarts(make_broker, make_daemon, version):
    broker = make_broker(persistence=True)
    for count in (0, 50, 100):
        daemon = make_daemon(broker, bundle="none", mqtt_version=version)

        def has_asked_and_heard(store=daemon.store, count=count):
            return (store.recall("counted_id") or 0) > count and not health.problems()

        daemon.until(has_asked_and_heard)
        daemon.until(lambda daemon=daemon, count=count: engines(daemon) == count)
        assert not missed.current(daemon.store)
        daemon.close()
        send(daemon.settings, count + 50)
        broker.restart()


def take_without_alarm(daemon, count):
    daemon.until(lambda: not health.problems() or missed.current(daemon.store))
    send(daemon.settings, count)
    daemon.until(lambda: engines(daemon) == count)
    assert not missed.current(daemon.store)
    daemon.close()


def test_going_back_to_an_earlier_broker_raises_no_alarm(make_broker, make_daemon):
    first, second = make_broker(), make_broker()
    for count, broker in [(10, first), (30, second), (40, first)]:
        take_without_alarm(make_daemon(broker, bundle="none"), count)


def test_a_restore_leaves_no_filter_behind_that_would_use_up_ids(broker, make_daemon, tmp_path):
    """Under MQTT 3.1.1, Mosquitto takes an id for each filter that matches, and sends one copy."""
    settings, state = {"bundle": "none", "mqtt_version": "3.1.1"}, tmp_path / "main"
    take_without_alarm(make_daemon(broker, **settings), 5)
    backup(state, tmp_path / "backup.db")
    take_without_alarm(make_daemon(broker, **settings, fleets=["north"]), 10)
    restore(tmp_path / "backup.db", state, replace=True)
    take_without_alarm(make_daemon(broker, **settings), 15)


@pytest.mark.parametrize("seed", range(20))
def test_only_a_skipped_id_is_a_gap_whatever_is_redelivered(bench, seed):
    rng = random.Random(seed)
    number = first = PACKET_IDS - rng.randrange(300)  # so that the ids start again
    with bench.store.transaction():
        missed.count_ids(bench.store, on=True)
        for _ in range(50):
            skipped = rng.choice([0, 0, 1, 500, 65_000]) * (number > first)
            again = range(max(first, number - rng.choice([0, 20])), number)
            new = range(number + skipped, number := number + skipped + rng.randint(1, 30))
            packets = [(n % PACKET_IDS + 1, n in again) for n in (*again, *new)]
            assert missed.follow_ids(bench.store, packets) == bool(skipped)


@VERSIONS
def test_a_lost_session_is_reported_and_a_kept_or_first_one_is_not(
    broker, subscribe, make_daemon, version
):
    client = subscribe(broker)
    for times in (1, 2):
        make_daemon(broker, mqtt_version=version).until_online(client, times).close()
    assert [one["problems"] for one in client.payloads(STATUS, state="online")] == [[], []]

    broker.restart()
    client = subscribe(broker)
    for times in (1, 2):  # a restart does not end it
        make_daemon(broker, mqtt_version=version).until_online(client, times).close()
    for status in client.payloads(STATUS, state="online"):
        assert "lost the daemon's session" in status["problems"][0]


def test_it_ends_after_a_day_once_every_engine_has_reported_or_is_silent(bench):
    for engine in ("north/1", "north/2", "north/parked", "replay-1/1"):
        bench.send(life()[0], engine=engine)
    bench.obey("park", "north/parked")
    with bench.store.transaction():
        missed.record(bench.store, "a cause", start := bench.now)

    def review(days):
        missed.review(bench.store, start + days * 86_400)
        return missed.current(bench.store)

    assert review(0.9).unheard is None
    assert review(1.1).unheard == "north/1"
    bench.tend(days=5)
    bench.send(life()[1], engine="north/1")
    assert review(5).unheard == "north/2"
    bench.tend(days=3)
    assert bench.changes("silent", "north/2")
    assert review(8) is None


def test_a_short_notice_does_not_cut_a_longer_one_short(bench):
    with bench.store.transaction():
        missed.record(bench.store, "cycles", now := time.time())
        missed.record(bench.store, "samples", now + 1, missed.SAMPLES_SHOWN_FOR)
    assert missed.current(bench.store)[:3] == ("cycles", now + 1, now + missed.SHOWN_FOR)


def test_a_failed_backup_is_unhealthy_until_one_works(broker, subscribe, make_daemon, tmp_path):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    (folder := tmp_path / "backups").write_text("not a folder")
    with pytest.raises(FileExistsError):
        backup_in_rotation(daemon.settings.state, folder, 7)
    daemon.until(lambda: says("backup failed") and says(str(folder)))
    folder.unlink()
    backup_in_rotation(daemon.settings.state, folder, 7)
    daemon.until(lambda: not health.problems())
