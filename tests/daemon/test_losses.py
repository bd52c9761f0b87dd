"""A store that has lost something is noticed, and each remedy that is named then works."""

import os
import re
import shlex
import shutil
import sqlite3
from contextlib import closing

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin.doctor import check_store
from rulwatch_daemon.admin.recovery import check_no_loss
from rulwatch_daemon.admin.transfer import import_table
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.safekeeping import Safekeeping
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import FILE_NAME, kept, losses, open_store
from rulwatch_daemon.store.mark import MARK_NAME, read_mark
from rulwatch_daemon.web import commands as page_commands
from tests.daemon.bench import as_table, life, message

CYCLE, PREDICTION = "rul/north/17/cycle", "rul/north/17/prediction"
ALERT, STATUS = "rul/north/17/alert/low_rul", "rul/daemon/main/status"
NOBODY = 65534
WAL = f"{FILE_NAME}-wal"


def follow(cli, advice: str, command: str, backup=None) -> str:
    """Run a command exactly as a message gives it."""
    (words,) = re.findall(f"`rulwatch ({command}[^`]*)`", advice)
    result = cli(*(backup if word == "BACKUP" else word for word in shlex.split(words)))
    assert result.exit_code == 0, result.output
    return result.stdout


def as_killed(state, target):
    """The folder as `kill -9` would leave it now."""
    return shutil.copytree(state, target, ignore=shutil.ignore_patterns("*-shm"))


def flip(file, offset: int) -> None:
    content = bytearray(file.read_bytes())
    content[offset] ^= 1
    file.write_bytes(content)


def loss_at_start(state) -> list[str]:
    with open_store(state) as store:
        store.check_integrity()
        return [loss.kind for loss in losses.open_losses(store)]


def send(daemon, client, cycles, engine="north/17") -> None:
    topic = f"rul/{engine}/prediction"
    before = len(client.payloads(topic, cycle=cycles[-1]["cycle"]))
    client.publish(f"rul/{engine}/cycle", cycles)
    daemon.until(lambda: len(client.payloads(topic, cycle=cycles[-1]["cycle"])) > before)


def numbers(daemon) -> list[int]:
    return [n for (n,) in daemon.store.execute("SELECT cycle FROM cycles ORDER BY cycle")]


def until_online(daemon, client):
    """Return the problems in the status that it comes online with."""
    topic = daemon.settings.topics.of_daemon("status")
    daemon.until_online(client, len(client.payloads(topic, state="online")) + 1)
    return client.payloads(topic, state="online")[-1]["problems"]


MISHAPS = {
    "deleted": (lambda state, _: (state / FILE_NAME).unlink(), "gone"),
    "emptied": (lambda state, _: (state / FILE_NAME).write_bytes(b""), "gone"),
    "overwritten": (lambda state, _: (state / FILE_NAME).write_bytes(b"x" * 99_999), "gone"),
    "no WAL": (lambda state, _: (state / WAL).unlink(), "behind"),
    "a flipped bit": (lambda state, _: flip(state / WAL, 100), "behind"),
    "an old copy": (lambda state, old: shutil.copyfile(old, state / FILE_NAME), "behind"),
}


@pytest.fixture
def killed(bench, tmp_path):
    """A folder with 40 cycles in the main file and 20 in the WAL, and a backup of the first 20."""
    bench.send(life()[:20])
    bench.store.copy_to(tmp_path / "old.db")
    bench.send(life()[20:40])
    bench.store.checkpoint()
    bench.send(life()[40:60])
    return as_killed(bench.settings["state"], tmp_path / "a killed daemon's")


@pytest.mark.parametrize("remedy", ["restore", "accept-loss"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_loss_is_noticed_at_every_start_until_its_remedy(killed, tmp_path, cli, mishap, remedy):
    harm, kind = MISHAPS[mishap]
    harm(killed, tmp_path / "old.db")
    if mishap != "an old copy":  # under another file's WAL, only the start can tell
        with pytest.raises(StoreError):
            check_no_loss(killed)
    assert loss_at_start(killed) == loss_at_start(killed) == [kind]
    with pytest.raises(StoreError) as complaint:
        check_no_loss(killed)
    follow(cli, str(complaint.value), remedy, tmp_path / "old.db")
    check_no_loss(killed)
    assert loss_at_start(killed) == []


@pytest.mark.parametrize("remedy", ["restore", "accept-loss"])
def test_doctors_remedies_work_before_the_daemon_has_noticed(killed, tmp_path, cli, broker, remedy):
    (killed / FILE_NAME).unlink()
    with pytest.raises(StoreError, match="missing or empty") as complaint:
        check_store(Settings(state=killed, broker=broker.url))
    follow(cli, str(complaint.value), remedy, tmp_path / "old.db")
    assert loss_at_start(killed) == []


def test_whatever_a_power_cut_leaves_of_the_mark_is_no_alarm(bench, tmp_path):
    state, versions = bench.settings["state"], []
    for cycle in life()[:12]:
        versions.append((state / MARK_NAME).read_bytes())
        bench.send(cycle)
        if cycle["cycle"] % 5 == 0:
            bench.store.checkpoint()
    newest = (state / MARK_NAME).read_bytes()
    torn = [versions[9][:cut] + newest[cut:] for cut in range(0, 140, 10)]
    for n, content in enumerate([*versions, *torn, b"", bytes(256)]):
        (as_killed(state, tmp_path / str(n)) / MARK_NAME).write_bytes(content)
        assert loss_at_start(tmp_path / str(n)) == []


def test_the_mark_does_not_move_before_the_commit_or_after_a_failed_one(bench):
    bench.send(life()[0])
    before = read_mark(bench.settings["state"])
    bench.store.connection.set_authorizer(
        lambda action, what, *_: (action, what) == (sqlite3.SQLITE_TRANSACTION, "COMMIT")
    )
    with pytest.raises(sqlite3.DatabaseError, match="not authorized"):
        bench.send(life()[1])
    assert read_mark(bench.settings["state"]) == before


def test_a_flipped_bit_costs_nothing_that_a_checkpoint_has_moved(bench, tmp_path):
    bench.send(life()[:20])
    bench.send(life()[20:40])
    bench.store.checkpoint()
    size = (bench.settings["state"] / WAL).stat().st_size
    for offset in range(100, size, size // 10):
        flip(as_killed(bench.settings["state"], copy := tmp_path / str(offset)) / WAL, offset)
        assert loss_at_start(copy) == []


def test_a_file_that_was_never_ours_is_left_alone(tmp_path):
    (tmp_path / FILE_NAME).write_text("somebody's notes " * 99)
    with pytest.raises(StoreError), open_store(tmp_path):
        pass
    assert (tmp_path / FILE_NAME).read_text().startswith("somebody's")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_the_broker_tells_of_a_lost_folder_and_a_restore_keeps_what_came_meanwhile(
    broker, subscribe, make_daemon, cli, tmp_path, monkeypatch, version
):
    monkeypatch.setattr("rulwatch_daemon.mqtt.order.WAIT", 0)  # for cycles 1 to 100, in vain
    client, cycles = subscribe(broker), life()
    daemon = make_daemon(broker, mqtt_version=version).until_online(client)
    send(daemon, client, cycles[:100])
    cli("backup", tmp_path / "backup.db", "--state", daemon.settings.state)
    daemon.close()
    shutil.rmtree(daemon.settings.state)
    with pytest.raises(StoreError, match="missing or empty"):
        check_store(daemon.settings)

    for part in (cycles[100:110], cycles[110:]):  # it stays unhealthy, and monitors all the same
        daemon = make_daemon(broker, mqtt_version=version)
        (problem,) = until_online(daemon, client)
        send(daemon, client, part)
        daemon.close()
    seen = client.wait_for(ALERT)
    said = follow(cli, problem, "restore", tmp_path / "backup.db")
    assert "again the messages since the loss (2)" in said

    daemon = make_daemon(broker, mqtt_version=version)
    assert until_online(daemon, client) == []
    assert numbers(daemon) == [cycle["cycle"] for cycle in cycles]
    assert daemon.store.value("SELECT count(*) FROM kept") == 0
    daemon.until(lambda: client.payloads(ALERT)[-1] not in seen)
    assert client.payloads(ALERT)[-1]["revision"] > max(alert["revision"] for alert in seen)
    daemon.close()
    assert until_online(make_daemon(broker, mqtt_version=version), client) == []


def test_an_old_copy_of_the_whole_folder_is_noticed_after_a_crash_and_reuses_no_revision(
    broker, subscribe, make_daemon, cli, tmp_path
):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    send(daemon, client, life()[:100])
    as_killed(daemon.settings.state, tmp_path / "snapshot")
    send(daemon, client, life()[100:])
    daemon.until(lambda: client.payloads("rul/daemon/main/mark", changes=daemon.store.mark.changes))
    daemon.service._connection.link._client.socket().close()  # the will, and no last mark
    daemon.service._connection = None

    daemon = make_daemon(broker, "snapshot")
    (problem,) = until_online(daemon, client)
    assert "the store ends at" in problem
    send(daemon, client, life()[100:])
    first, second = client.wait_for(ALERT, 2)
    assert first["id"] == second["id"]
    assert first["revision"] < second["revision"]
    follow(cli, problem, "accept-loss")  # while it runs
    daemon.until(lambda: client.payloads(STATUS)[-1]["problems"] == [])
    assert daemon.store.value("SELECT count(*) FROM kept") == 0


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_under_an_acl_without_the_mark_it_carries_on_and_the_session_tells_of_a_lost_folder(
    make_broker, subscribe, make_daemon, cli, tmp_path, logs, version
):
    leaves = ("cycle", "prediction", "status", "alert/+")
    (tmp_path / "acl").write_text("".join(f"topic rul/+/+/{leaf}\n" for leaf in leaves))
    client = subscribe(broker := make_broker(f"acl_file {tmp_path / 'acl'}"))
    for cycle in life()[:2]:
        daemon = make_daemon(broker, mqtt_version=version)
        assert until_online(daemon, client) == []
        send(daemon, client, [cycle])
        daemon.close()
    assert [log["topic"] for log in logs if "topic" in log] == ["rul/daemon/main/mark"] * 2
    (problem,) = until_online(daemon := make_daemon(broker, "new", mqtt_version=version), client)
    daemon.close()
    follow(cli, problem, "accept-loss")
    assert until_online(make_daemon(broker, "new", mqtt_version=version), client) == []


def test_a_new_store_is_no_alarm_after_mere_replays_or_when_accepted_beforehand(
    broker, subscribe, make_daemon, cli, tmp_path
):
    client = subscribe(broker)
    daemon = make_daemon(broker, "trial").until_online(client)
    send(daemon, client, life()[:3], "replay-1/1")
    daemon.close()
    daemon = make_daemon(broker, "real")
    assert until_online(daemon, client) == []
    send(daemon, client, life()[:3])
    daemon.close()
    cli("accept-loss", "--state", tmp_path / "afresh")
    for _ in range(2):
        daemon = make_daemon(broker, "afresh")
        assert until_online(daemon, client) == []
        daemon.close()
    assert until_online(make_daemon(broker, "real"), client) != []  # it was accepted only once


@pytest.mark.parametrize(
    ("harm", "left"),
    [
        (lambda state, _: shutil.rmtree(state), 60),
        (lambda state, _: (state / WAL).unlink(), 60),
        (lambda state, old: old.rename(state / FILE_NAME), 60),
        (lambda state, old: shutil.copyfile(old, state / FILE_NAME), 20),
        (lambda state, _: (state / FILE_NAME).write_bytes(b""), 0),
        (lambda state, _: (state / WAL).write_bytes(b""), 40),
    ],
    ids=["folder deleted", "WAL deleted", "replaced", "overwritten", "emptied", "WAL emptied"],
)
def test_a_loss_under_the_running_daemon_is_noticed_before_it_acknowledges_more(
    broker, subscribe, make_daemon, cli, tmp_path, harm, left
):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    send(daemon, client, life()[:20])
    daemon.store.copy_to(tmp_path / "old.db")
    send(daemon, client, life()[20:40])
    daemon.store.checkpoint()
    send(daemon, client, life()[40:60])
    harm(daemon.settings.state, tmp_path / "old.db")
    send(daemon, client, life()[60:70])
    (problem,) = health.problems()
    assert ("written them back" in problem) == (left == 60)
    with pytest.raises(StoreError, match="another rulwatch"), open_store(daemon.settings.state):
        pass
    daemon.close()

    daemon = make_daemon(broker)
    assert until_online(daemon, client) == [problem]
    assert numbers(daemon) == [*range(1, left + 1), *range(61, 71)]
    follow(cli, problem, "accept-loss")
    daemon.until(lambda: not health.problems())


def test_touching_the_files_or_checkpointing_from_outside_is_no_loss(
    broker, subscribe, make_daemon
):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    state = daemon.settings.state
    send(daemon, client, life()[:5])
    with closing(sqlite3.connect(state / FILE_NAME)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    send(daemon, client, life()[5:10])
    (state / "lock").unlink()
    (state / MARK_NAME).unlink()
    send(daemon, client, life()[10:15])
    assert (health.problems(), len(numbers(daemon))) == ((), 15)
    assert read_mark(state).changes == daemon.store.mark.changes


def test_a_stop_writes_back_a_store_that_was_just_deleted(broker, subscribe, make_daemon):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    send(daemon, client, life()[:5])
    shutil.rmtree(daemon.settings.state)
    daemon.close()
    assert len(numbers(make_daemon(broker))) == 5


def test_restore_says_so_if_too_much_came_meanwhile(
    killed, broker, subscribe, make_daemon, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(kept, "MAX_KEPT_BYTES", 10)
    (killed / FILE_NAME).unlink()
    daemon = make_daemon(broker, killed.name).until_online(client := subscribe(broker))
    send(daemon, client, life()[60:62])
    send(daemon, client, life()[62:64])
    daemon.close()
    said = cli("restore", tmp_path / "old.db", "--state", killed).stdout
    assert "only some of the messages since the loss (1)" in said
    assert str(next(killed.glob("replaced-*.db"))) in said


def test_one_backup_restored_twice_gives_no_revision_twice(killed, cli, tmp_path):
    floors = []
    for _ in range(2):
        cli("restore", tmp_path / "old.db", "--replace", "--state", killed)
        with open_store(killed) as store:
            floors.append(store.recall("revisions"))
    assert floors[1] >= floors[0] + losses.REVISIONS_SKIPPED


def test_an_import_into_an_old_copy_of_the_folder_does_not_hide_what_it_lacks(
    broker, subscribe, make_daemon, make_bench, tmp_path
):
    daemon = make_daemon(broker).until_online(client := subscribe(broker))
    send(daemon, client, life()[:5])
    as_killed(daemon.settings.state, tmp_path / "snapshot")
    send(daemon, client, life()[5:10])
    daemon.close()
    (bench := make_bench()).restart(state=tmp_path / "snapshot")
    for fleet in ("east", "south", "west"):
        import_table(bench.store, bench.policy, as_table(life()[:3]), fleet)
    assert bench.store.mark.changes >= daemon.store.mark.changes
    bench.close()
    (problem,) = until_online(make_daemon(broker, "snapshot"), client)
    assert "had taken messages until" in problem


def test_an_acknowledgement_on_the_page_during_a_loss_outlasts_the_restore(
    bench, broker, subscribe, make_daemon, cli, tmp_path
):
    bench.send(life())
    bench.store.copy_to(tmp_path / "backup.db")
    bench.store.record_loss(losses.Loss("behind", "it lacks something"))
    seen, state = bench.retained("alert/low_rul"), bench.settings["state"]
    bench.close()
    daemon = make_daemon(broker, state).until_online(client := subscribe(broker))
    fields = {key: seen[key] for key in ("fleet", "engine", "kind", "revision")}
    request = page_commands.AckRequest(alert=seen["id"], by="Ana", **fields)
    with closing(page_commands.PageCommands()) as page:
        page_commands.send(page.page_end, page_commands.AddressedAck.of(request))
        daemon.service.turn(page)
    daemon.until(lambda: client.payloads(ALERT, state="acknowledged"))
    daemon.close()
    cli("restore", tmp_path / "backup.db", "--state", state)
    daemon = make_daemon(broker, state)
    until_online(daemon, client)
    assert daemon.store.value("SELECT state FROM alerts") == "acknowledged"


@pytest.fixture
def restored_after(bench, cli, tmp_path):
    """Loses a store of 20 cycles, takes each message at its time, and restores the store."""

    def run(*timed_messages) -> None:
        bench.send(life()[:20])
        bench.store.copy_to(tmp_path / "backup.db")
        bench.close()
        (bench.settings["state"] / FILE_NAME).unlink()
        bench.restart()
        with closing(Safekeeping(bench.store, bench.policy.settings)) as safekeeping:
            for now, leaf, payload in timed_messages:
                with bench.monitor.transaction(now, 0):
                    bench.receiver.take(batch := [message(f"rul/north/17/{leaf}", payload)])
                    safekeeping.taking(batch, now)
        bench.close()
        cli("restore", tmp_path / "backup.db", "--state", bench.settings["state"])
        bench.restart()
        safekeeping = Safekeeping(bench.store, bench.policy.settings)
        while safekeeping.take_kept(bench.receiver, lambda now: bench.monitor.transaction(now, 0)):
            pass

    return run


def test_kept_messages_keep_their_order_when_the_clock_was_set_back(bench, restored_after):
    restored_after(
        (2e9, "cycle", life()[20:22]),
        (1.9e9, "command", {"id": "shop", "action": "overhaul"}),
        (1.8e9, "cycle", life(1)[:3]),
    )
    query = "SELECT life, count(*) FROM cycles WHERE superseded IS NULL GROUP BY life"
    assert bench.store.execute(query).fetchall() == [(1, 22), (2, 3)]


def test_a_command_that_was_refused_during_the_loss_stays_refused(bench, restored_after):
    restored_after((2e9, "command", {"id": "shop", "action": "overhaul"}))  # "there is no engine"
    bench.obey("overhaul")
    assert bench.store.value("SELECT life FROM engines") == 2


@pytest.mark.parametrize("words", [["status"], ["export"], ["history", "north/17"]])
def test_commands_that_read_the_store_warn_of_an_open_loss(killed, cli, words):
    (killed / WAL).unlink()
    loss_at_start(killed)
    follow(cli, cli(*words, "--state", killed).stderr, "accept-loss")
    assert "accept-loss" not in cli(*words, "--state", killed).stderr


def test_accepting_in_a_mistyped_folder_says_that_it_had_no_store(cli, tmp_path):
    assert "no store in" in cli("accept-loss", "--state", tmp_path / "mistyped").stdout


@pytest.mark.parametrize("remedy", ["restore", "repair", "accept-loss"])
def test_a_remedy_run_as_root_leaves_the_store_to_the_folders_owner(killed, cli, tmp_path, remedy):
    (killed / FILE_NAME).write_bytes(b"x" * 99_999)
    if os.geteuid() == 0:
        os.chown(killed, NOBODY, NOBODY)
    cli(remedy, *[tmp_path / "old.db"] * (remedy == "restore"), "--state", killed)
    owners = {(killed / name).stat().st_uid for name in (FILE_NAME, MARK_NAME, "lock")}
    assert owners == {killed.stat().st_uid}
