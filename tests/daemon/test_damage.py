"""Damage in the store costs only what it touches, and those who have lost something are told."""

import random
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin.doctor import check_store
from rulwatch_daemon.admin.recovery import check_sound, repair
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.errors import DamageError
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import FILE_NAME, read_store
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.damage import find_damage
from rulwatch_daemon.store.losses import open_losses
from rulwatch_daemon.store.packing import unpack_readings
from rulwatch_daemon.store.writer import REPAIR_REQUEST
from tests.daemon.bench import Bench, life
from tests.daemon.test_losses import STATUS, follow, send, until_online

PAGE = 4096
ENGINES = {"north/17": life(0)[:-5], "north/18": life(1)[:100], "north/19": life(2)[:100]}
DAMAGED = "rul/north/17/alert/damaged"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with closing(Bench(folder := tmp_path_factory.mktemp("sound"))) as bench:
        for engine, cycles in ENGINES.items():
            bench.send(cycles, engine=engine)
        bench.send(b"not JSON")
        bench.tend()
    return folder


@pytest.fixture
def state(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "main")


def sql(state, statement: str) -> list:
    with closing(sqlite3.connect(state / FILE_NAME)) as connection, connection:
        return connection.execute(statement).fetchall()


def overwrite(state, offset: int, content: bytes) -> None:
    with (state / FILE_NAME).open("r+b") as file:
        file.seek(offset)
        file.write(content)


def zero_page_of_cycle_50(state) -> None:
    ((readings,),) = sql(state, "SELECT readings FROM cycles WHERE engine = 1 AND cycle = 50")
    overwrite(state, (state / FILE_NAME).read_bytes().index(readings) // PAGE * PAGE, bytes(PAGE))


def flip_a_digit_of_cycle_50(state) -> None:
    """The readings still unpack, and one differs only in its last digit."""
    ((readings,),) = sql(state, "SELECT readings FROM cycles WHERE engine = 1 AND cycle = 50")
    place = readings.hex().rindex("b") - 1  # in half bytes, before the last comma
    flipped = bytearray(readings)
    flipped[place // 2] ^= 1 if place % 2 else 16
    assert len(unpack_readings(bytes(flipped))) == len(unpack_readings(readings))
    overwrite(state, (state / FILE_NAME).read_bytes().index(readings), flipped)


def spoil(table: str, change: str, where: str = "engine = 1"):
    return lambda state: sql(state, f"UPDATE {table} SET {change} WHERE {where}")


HARMS = {
    "page": zero_page_of_cycle_50,
    "digit": flip_a_digit_of_cycle_50,
    "blob": spoil("cycles", "readings = x'0102'", "engine = 1 AND cycle = 50"),
    "layout": spoil("cycles", "layout = 99", "engine = 1 AND cycle = 50"),
    "alert": spoil("alerts", "message = '{\"id\":'"),
    "text": spoil("alerts", "message = CAST(x'ff' AS TEXT)"),
    "engine": spoil("engines", "sound_for = '{'", "id = 1"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_one_engines_damage_alerts_on_it_and_stops_no_other(
    state, broker, subscribe, make_daemon, cli, harm
):
    HARMS[harm](state)
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    client.publish("rul/north/17/cycle", life(0)[-5])
    send(daemon, client, life(1)[100:101], "north/18")
    daemon.until(lambda: client.on(DAMAGED) and client.payloads("rul/north/17/prediction"))
    assert [m.topic for m in client.on("rul/+/+/alert/damaged")] == [DAMAGED]
    assert client.payloads(DAMAGED)[0]["severity"] == "critical"
    assert len(list(state.glob("damaged-*.db"))) == 1
    daemon.close()

    daemon = make_daemon(broker)
    (problem,) = until_online(daemon, client)
    send(daemon, client, life(0))
    assert daemon.store.value("SELECT count(*) FROM cycles WHERE engine = 1") == len(life(0))
    assert daemon.store.value("SELECT state FROM alerts WHERE kind = 'low_rul'") == "raised"
    assert not client.payloads(DAMAGED, state="cleared")
    follow(cli, problem, "accept-loss")
    daemon.until(lambda: client.payloads(DAMAGED, state="cleared"))
    assert health.problems() == ()
    assert "3 engines" in check_store(daemon.settings)


def test_going_back_to_a_backup_clears_the_alert_and_keeps_what_came_meanwhile(
    state, sound, broker, subscribe, make_daemon, cli
):
    zero_page_of_cycle_50(state)
    daemon = make_daemon(broker).until_online(client := subscribe(broker))
    send(daemon, client, life(0)[-5:])
    daemon.until(lambda: client.on(DAMAGED))
    (problem,) = health.problems()
    daemon.close()
    follow(cli, problem, "restore", sound / FILE_NAME)
    daemon = make_daemon(broker)
    assert until_online(daemon, client) == []
    daemon.until(lambda: client.payloads(DAMAGED, state="cleared"))
    assert daemon.store.value("SELECT count(*) FROM cycles WHERE engine = 1") == len(life(0))


@pytest.mark.parametrize("table", ["meta", "engines", "outbox", "packets", "cycles", "layouts"])
def test_damage_that_all_engines_share_does_not_keep_the_daemon_down(
    state, broker, subscribe, make_daemon, table
):
    ((root,),) = sql(state, f"SELECT rootpage FROM sqlite_schema WHERE name = '{table}'")
    overwrite(state, (root - 1) * PAGE, bytes(PAGE))
    client, daemon = subscribe(broker), make_daemon(broker)
    daemon.until_online(client)
    send(daemon, client, life(1)[100:101], "north/18")
    assert "found damaged" in health.problems()[0]
    if table in ("engines", "cycles", "layouts"):
        daemon.until(lambda: len(client.on("rul/+/+/alert/damaged")) >= len(ENGINES))


def test_damage_that_would_silence_every_alert_is_found_at_the_start(
    state, broker, subscribe, make_daemon
):
    spoil("subscriptions", "kind = 'alerv'", "kind = 'alert'")(state)
    daemon = make_daemon(broker).until_online(client := subscribe(broker))
    client.publish("rul/north/18/cycle", life(1))
    daemon.until(lambda: client.on("rul/north/18/alert/low_rul"))


def test_the_daemon_repairs_what_only_a_scheduled_backup_has_come_across(
    state, broker, subscribe, make_daemon, cli, tmp_path
):
    spoil("predictions", "figures = x'01'", "engine = 1 AND cycle = 9")(state)
    daemon = make_daemon(broker).until_online(client := subscribe(broker))
    with pytest.raises(DamageError):
        cli("backup", tmp_path / "backups", "--keep", 1, "--state", state)
    daemon.until(lambda: client.on(DAMAGED) and client.payloads(STATUS)[-1]["problems"])
    assert "1 of predictions" in client.payloads(DAMAGED)[0]["detail"]
    assert not (state / REPAIR_REQUEST).exists()


def test_an_error_that_is_not_damage_is_not_hidden(state, broker, make_daemon, monkeypatch):
    daemon = make_daemon(broker)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Monitor, "keep_house", lambda *_: 1 / 0)
        daemon.until(lambda: False)
    assert not list(state.glob("damaged-*"))


@pytest.mark.parametrize(
    ("harm", "words"),
    [("alert", ["status"]), ("digit", ["export"]), ("page", ["history", "north/17"])],
)
def test_a_command_that_meets_damage_names_a_remedy_that_works(state, cli, harm, words):
    HARMS[harm](state)
    with pytest.raises(DamageError, match="`rulwatch repair`"):
        cli(*words, "--state", state)
    assert "1 engine has" in cli("repair", "--state", state).stdout
    assert cli(*words, "--state", state).exit_code == 0
    assert "not damaged" in cli("repair", "--state", state).stdout


def test_an_engine_that_lost_its_newest_cycle_does_not_pass_for_up_to_date(state, bench):
    spoil("cycles", "readings = x''", "engine = 2 AND cycle = 100")(state)
    repair(state)
    bench.restart(state=state)
    bench.tend()
    prediction = bench.retained(engine="north/18")
    assert (prediction["cycle"], prediction["outdated"]) == (99, True)


def test_after_any_page_is_ruined_the_repair_is_sound_and_names_all_who_lost_a_cycle(
    sound, tmp_path
):
    def cycles(store) -> set:
        query = "SELECT name, cycle, readings FROM cycles JOIN engines ON engines.id = engine"
        return set(store.execute(query))

    with read_store(sound) as store:
        before, pages = cycles(store), store.value("PRAGMA page_count")
    chance, losses = random.Random(0), []
    for page in chance.sample(range(1, pages), 30):
        state = shutil.copytree(sound, tmp_path / str(page))
        overwrite(state, page * PAGE, chance.choice([bytes(PAGE), chance.randbytes(PAGE)]))
        repair(state)  # which finds nothing if the page was free
        check_sound(state / FILE_NAME)
        with read_store(state) as store:
            if "gone" in dict(open_losses(store)):  # the page was of the list of tables
                continue
            after, told = cycles(store), {name for _, name, _ in store.recall("damaged") or ()}
        assert after <= before
        assert {name for name, *_ in before - after} <= told
        losses.append(len(before - after))
    assert len(losses) > 25
    # A page holds up to 40 of these cycles. Only the few that lead to others can cost more.
    assert 0 < sorted(losses)[-3] <= 40


@pytest.mark.parametrize(
    "change",
    [
        "engine = 3",
        "life = 0",
        "cycle = 306",
        "time = '2027-01-01T00:00:00+00:00'",
        "received = received + 1e-6",
        "superseded = 0",
    ],
)
def test_a_plausible_change_to_a_cycle_is_damage_and_goes_no_further(state, change):
    spoil("cycles", change, "engine = 1 AND cycle = 50")(state)
    assert "1 engine has" in repair(state)
    assert sql(state, "SELECT count(*) FROM cycles") == [(sum(map(len, ENGINES.values())) - 1,)]


def test_merging_engines_leaves_sound_cycles_sound_and_damaged_ones_damaged(bench):
    bench.send(*life()[:5])
    bench.send(*life()[5:8], engine="north/18")
    bench.obey("move", "north/18", to="north/17", merge=True)
    assert (len(bench.recorded()), find_damage(bench.store)) == (8, None)
    bench.store.execute("UPDATE cycles SET received = received + 1 WHERE cycle = 2")
    Archive(bench.store, bench.policy.channels).hand_over(1, 7, 2)
    assert find_damage(bench.store) == "a row of `cycles` cannot be read"


def test_doctor_finds_a_bad_value_that_sqlite_does_not(state, broker):
    HARMS["blob"](state)
    with pytest.raises(DamageError, match="`cycles`"):
        check_store(Settings(state=state, broker=broker.url))


def test_a_requested_repair_waits_for_room_while_monitoring_goes_on(
    state, broker, subscribe, make_daemon, monkeypatch
):
    spoil("predictions", "figures = x'01'", "engine = 1 AND cycle = 9")(state)
    (state / REPAIR_REQUEST).touch()
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(state)._replace(free=(state / FILE_NAME).stat().st_size // 2)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        daemon = make_daemon(broker)
        (problem,) = until_online(daemon, client := subscribe(broker))
        send(daemon, client, life(1)[100:101], "north/18")
    assert "MB are free" in problem
    daemon.until(lambda: client.on(DAMAGED))
    assert not any("MB are free" in problem for problem in health.problems())


def test_ctrl_c_during_a_check_is_not_taken_for_damage(state, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    class Interrupted(sqlite3.Connection):
        """Python handles a signal at its next step, which in a long query is SQLite's callback."""

        def set_progress_handler(self, handler, _):
            super().set_progress_handler(handler and interrupt, 10)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Interrupted))
    with pytest.raises(KeyboardInterrupt):
        repair(state)
    assert not list(state.glob("damaged-*"))


def test_a_damaged_layout_of_a_recording_costs_only_the_engines_that_have_it(make_bench):
    bench = make_bench(bundle="none")
    bench.send({"cycle": 1, "flow": 2.5})
    bench.send({"cycle": 1, "speed": 7}, engine="north/18")
    bench.close()
    spoil("layouts", "applied = '{'", "channels LIKE '%flow%'")(state := bench.settings["state"])
    assert "1 engine has" in repair(state)
    bench.restart()
    assert find_damage(bench.store) is None
    bench.send({"cycle": 2, "flow": 3})
    assert (bench.recorded(), bench.recorded("north/18")) == ([{"flow": 3}], [{"speed": 7}])


def test_a_ruined_page_of_the_scorecard_costs_only_that_page(state):
    """The scores of pruned lives are nowhere else."""
    sql(
        state,
        "WITH RECURSIVE n(life) AS (SELECT 1000 UNION SELECT life + 1 FROM n WHERE life < 1999)"
        " INSERT INTO scores SELECT 1, life, 'south', 'old', 9, 'warned', life, 0, 1, 0, 0, 0, 0.9"
        " FROM n",
    )
    row = b"southoldwarned" + (1500).to_bytes(2)  # as the table, and no index, has it
    overwrite(state, (state / FILE_NAME).read_bytes().index(row) // PAGE * PAGE, bytes(PAGE))
    assert "rows of scores are lost" in repair(state)
    ((left, first, last),) = sql(
        state, "SELECT count(*), min(life), max(life) FROM scores WHERE fleet = 'south'"
    )
    assert (880 < left < 1000, first, last) == (True, 1000, 1999)


def test_the_scorecard_comes_through_a_repair_and_a_restore_whole(state, sound, cli):
    def scorecard(folder):
        return [sql(folder, f"SELECT * FROM {name}") for name in ("scores", "series", "trials")]

    assert all(scorecard(sound))
    zero_page_of_cycle_50(state)
    repair(state)
    assert scorecard(state) == scorecard(sound)
    cli("restore", sound / FILE_NAME, "--state", state)
    assert scorecard(state) == scorecard(sound)


def test_a_new_series_does_not_inherit_the_trials_of_a_lost_one(state):
    ((root,),) = sql(state, "SELECT rootpage FROM sqlite_schema WHERE name = 'series'")
    overwrite(state, (root - 1) * PAGE, bytes(PAGE))
    assert "rows of series are lost" in repair(state)
    assert sql(state, "SELECT * FROM trials") == []
