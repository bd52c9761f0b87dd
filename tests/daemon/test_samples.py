"""Samples become the cycles that a file of them gives, whatever happens on the way."""

import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rulwatch_daemon import service
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.store import read_store
from rulwatch_daemon.store.packing import unpack_readings
from rulwatch_daemon.store.steps import KEPT_STEPS
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import CycleStep
from rulwatch_models.cycles.samples import Sampling
from rulwatch_models.cycles.turbofan import CHANNELS
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import table_from_frame
from tests.broker import wait_until
from tests.daemon.bench import life, message, named, shifted

HOUR, START = 3600, 1_798_761_600  # 2027-01-01, two weeks before the bench's clock
HOURLY = {"cycle_from": "time", "cycle_step": "1h"}
METER = {"cycle_from": "hours", "cycle_step": 10}
SPLIT = {"cycle_from": "cycle", "cycle_step": 1}


def samples(cycles, each=4, start=START, engine=0, meter=0):
    """So many for each hour, scattered about a simulated cycle. The meter adds 10 an hour."""
    noise, rows = random.Random(1), []
    for index, cycle in enumerate(life(engine)[:cycles]):
        for part in range(each):
            scattered = {"T50": named(cycle)["T50"] + noise.uniform(-2, 2)}
            place = {"time": start + HOUR * (index + part / each)}
            rows.append(
                place | {"hours": meter + 10 * (index + part / each)} | named(cycle) | scattered
            )
    return rows


def from_file(rows, cycle_from="time", cycle_step="1h", cycle_rules=None):
    sampling = Sampling.parse(cycle_from, cycle_step, cycle_rules)
    table = table_from_frame(
        pd.DataFrame(rows).assign(engine="17"), channels=CHANNELS, sampling=sampling
    )
    pairs = zip(table.cycles.tolist(), table.readings.tolist(), strict=True)
    return [{"cycle": n, "settings": row[:3], "sensors": row[3:]} for n, row in pairs]


def stored(store):
    query = (
        "SELECT cycle, readings FROM cycles JOIN engines ON engines.id = engine"
        " WHERE superseded IS NULL AND cycles.life = engines.life ORDER BY cycle"
    )
    width = len(CHANNELS.names)  # the meter, which the bundle lacks, is stored after these
    rows = store.execute(query)
    return np.array([[n, *np.frombuffer(unpack_readings(row))[:width]] for n, row in rows])


def assert_same(store, cycles):
    expected = [[cycle["cycle"], *named(cycle).values()] for cycle in cycles]
    np.testing.assert_allclose(stored(store), expected, rtol=1e-12, atol=1e-12)


def assert_as_file(bench, rows, engine="north/17", **settings):
    bench.wait(86_400)
    assert_same(bench.store, cycles := from_file(rows, **settings))
    bench.assert_follows(cycles, engine)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("settings", [HOURLY | {"cycle_rules": {"T50": "most"}}, METER])
def test_repeats_disorder_waits_and_restarts_give_the_cycles_of_a_file(make_bench, settings, seed):
    bench, dice = make_bench(**settings), random.Random(seed)
    rows = [row for row in samples(12) if not 5 <= (row["time"] - START) / HOUR < 6]  # a gap
    sent = sorted(rows + dice.sample(rows, 15), key=lambda row: row["time"] + dice.uniform(0, 9e3))
    bench.send(rows[0])
    while sent:
        batch, sent = sent[: (size := dice.randint(1, 9))], sent[size:]
        bench.send(*batch)
        if dice.random() < 0.3:
            bench.wait(3 * HOUR)
        if dice.random() < 0.15:
            bench.restart()
    assert not bench.reasons()
    assert_as_file(bench, rows, **settings)


def test_a_topic_for_each_sensor_by_the_time_of_arrival(make_bench):
    bench = make_bench(
        cycle_topic="p/{fleet}/{engine}/{channel}", columns={"up": "ignore"}, **HOURLY
    )
    for cycle in life()[:3]:
        readings = named(cycle) | {"up": 1}
        bench.deliver([message(f"p/north/17/{name}", value) for name, value in readings.items()])
        bench.deliver([Delivery("p/north/17/T50", b"1300", retained=True)])
        bench.now += HOUR
    bench.wait(61)
    assert not bench.reasons()
    bench.assert_follows(life()[:3])


def test_a_step_waits_for_its_end_and_for_silence(make_bench):
    bench = make_bench(**HOURLY)
    bench.send(*samples(1, start=bench.now))
    bench.wait(HOUR + 50)
    assert not bench.on("prediction")
    bench.wait(20)
    assert bench.retained()["time"] == "2027-01-15T08:00:00Z"


def test_an_idle_meter_ages_nothing_and_a_sample_without_it_takes_its_latest_value(make_bench):
    bench, rows = make_bench(**METER), samples(3)
    cold = [rows[5] | {"T50": 60.0, "time": rows[5]["time"] + n} for n in range(1, 50)]
    for row in rows[:6] + cold + rows[6:]:
        bench.send({"hours": row["hours"]}, {k: v for k, v in row.items() if k != "hours"})
    assert_as_file(bench, rows, **METER)


def test_a_counter_that_never_moves_still_gives_its_cycle(make_bench):
    bench = make_bench(**METER)
    for row in samples(1, each=26):
        bench.send(row | {"hours": 5})
        bench.wait(HOUR)
    assert bench.retained()["cycle"] == 1


def test_the_store_does_not_grow_with_the_samples_of_a_cycle(make_bench):
    bench, rows, sizes = make_bench(**HOURLY), samples(1, each=2000), []
    for first in range(0, len(rows), 200):
        bench.send(rows[first : first + 200])
        sizes.append(
            (
                bench.store.value("PRAGMA page_count"),
                bench.store.value("SELECT length(fold) FROM steps"),
            )
        )
    assert sizes[-1][0] == sizes[0][0]
    assert sizes[-1][1] < 1.05 * sizes[0][1]
    assert_as_file(bench, rows)


def test_slow_samples_make_few_revisions(make_bench):
    bench = make_bench(**HOURLY)
    for row in samples(1, each=40):
        bench.send(row)
        bench.wait(300)
    assert len(bench.on("prediction")) == 3  # after 1, 2 and 4 minutes
    assert_as_file(bench, samples(1, each=40))


def test_a_sample_for_a_step_that_is_forgotten_is_held_and_raises_nothing(make_bench):
    bench, rows = make_bench(**HOURLY), samples(KEPT_STEPS + 5, each=1)
    bench.send(*rows)
    bench.wait(HOUR)
    bench.send(*rows)
    assert bench.reasons() == ["too_late"] * 5
    assert bench.store.value("SELECT count(*) FROM steps") == KEPT_STEPS
    assert not bench.changes("data_quality")
    assert_as_file(bench, rows)
    assert bench.held() == 5
    bench.follow("reprocess --discard")
    assert not bench.held()


@pytest.mark.parametrize("cause", ["the clock jumped back", "life was not raised"])
def test_samples_that_are_all_too_late_raise_an_alert(make_bench, cause):
    bench, rows = make_bench(**HOURLY), samples(KEPT_STEPS + 5, each=1)
    bench.send(*rows)
    if cause == "life was not raised":
        bench.obey("overhaul")
        new = [row | {"life": 1} for row in samples(3, each=1, start=START + 99 * HOUR)]
    else:
        new = samples(3, each=1, start=START + 1, engine=1)
    bench.wait(3 * HOUR)
    bench.send(*new)
    assert bench.reasons() == ["too_late"] * 3
    assert bench.changes("data_quality") == [("raised", "critical")]


def test_samples_that_came_too_late_can_replace_their_cycle(make_bench):
    bench, rows = make_bench(**HOURLY), samples(KEPT_STEPS + 2, each=2)
    bench.send(*rows[1:])
    bench.wait(HOUR)
    bench.send(rows[0])
    bench.obey("amend", cycle=1, void=True)
    bench.follow("reprocess")
    assert_as_file(bench, rows[:1] + rows[2:])


def test_samples_that_came_too_late_stay_out_of_the_next_life(make_bench):
    bench, rows = make_bench(**METER), samples(KEPT_STEPS + 2, each=1)
    bench.send(*rows)
    bench.wait(3 * HOUR)
    bench.send(rows[0])
    bench.obey("overhaul")
    bench.obey("reprocess", trust=True)
    bench.send(*samples(2, start=START + 99 * HOUR, engine=1, meter=600))
    assert bench.held() == 1
    assert_as_file(bench, samples(2, engine=1), **METER)


@pytest.mark.parametrize("first", [0, 1, 2, 100, 400])
def test_cycles_in_several_messages_keep_their_numbers(make_bench, first):
    bench, cycles = make_bench(**SPLIT), shifted(life()[99:105], first - 100)
    halves = [[*named(cycle).items()][half::2] for cycle in cycles for half in (0, 1)]
    rows = [{"cycle": first + index // 2, **dict(half)} for index, half in enumerate(halves)]
    bench.send(*rows)
    bench.wait(61)
    bench.assert_follows(cycles)
    assert from_file(rows, **SPLIT) == cycles
    assert not bench.held()


def test_an_old_meter_is_not_taken_for_a_new_engine_until_an_overhaul(make_bench):
    bench, rows = make_bench(**METER), samples(5, meter=9000)
    bench.send(*rows)
    assert_as_file(bench, rows, **METER)
    assert bench.retained()["cycle"] == 904
    assert "joined_late" in bench.retained()["flags"]

    bench.obey("overhaul")
    new = samples(8, start=START + 9 * HOUR, engine=1, meter=9050)
    bench.send(*new[:12])
    bench.send(*new[12:], engine="south/3")
    bench.obey("move", to="south/3", merge=True)
    assert_as_file(bench, samples(8, engine=1), "south/3", **METER)
    assert "joined_late" not in bench.retained(engine="south/3")["flags"]


def test_a_late_sample_does_not_undo_a_correction(make_bench):
    bench, rows = make_bench(**HOURLY), samples(3)
    bench.send(*rows[2:])
    bench.obey("amend", cycle=1, values={"T50": 1400.0})
    for row in rows[:2]:
        bench.send(row)
        bench.wait(HOUR)
    assert stored(bench.store)[0, 1 + CHANNELS.names.index("T50")] == 1400
    assert not bench.reasons()


def test_a_cycle_that_closed_half_made_is_completed_and_leaves_nothing_held(make_bench):
    bench, (row,) = make_bench(**HOURLY), samples(1, each=1)
    bench.send({"time": row["time"], "T50": row["T50"]})
    bench.wait(61)
    assert bench.reasons() == ["too_many_missing"]
    bench.send(row)
    assert_as_file(bench, [row])
    assert not bench.held()


def test_a_sample_from_before_the_first_step_is_held_until_it_is_trusted(make_bench):
    bench, rows = make_bench(**HOURLY), samples(8)
    bench.send(*rows[16:20], *rows[12:16], *rows[20:], *rows[:12])  # the first swap is harmless
    assert bench.reasons() == ["went_back"] * 12
    assert bench.retained()["cycle"] == 4
    bench.follow("reprocess --trust")
    assert_as_file(bench, rows)


@pytest.mark.parametrize("reset_to", [0, 500])
def test_a_meter_that_was_reset_raises_an_alert_and_an_overhaul_adopts_its_samples(
    make_bench, reset_to
):
    bench = make_bench(**METER)
    bench.send(*samples(9, meter=500))
    bench.wait(HOUR)
    new = samples(3, start=START + 99 * HOUR, engine=1)
    bench.send(*[row | {"hours": row["hours"] + reset_to} for row in new])
    assert set(bench.reasons()) == {"went_back"}
    assert bench.changes("data_quality") == [("raised", "critical")]
    bench.follow("overhaul")
    assert_as_file(bench, new, **METER)
    assert (bench.retained()["life"], bench.changes("data_quality")[-1][0]) == (2, "cleared")


def test_an_overhaul_closes_the_open_step_and_the_next_sample_is_cycle_1(make_bench):
    bench, old, new = make_bench(**HOURLY), samples(3), samples(2, start=START + 9 * HOUR, engine=1)
    bench.send(*old)
    bench.obey("overhaul")
    assert [p["cycle"] for p in bench.on("prediction")] == [1, 2, 3]
    bench.send(old[-1], old[0], *new)
    assert bench.reasons() == ["went_back"] * 2
    assert_as_file(bench, new)


def test_numbers_run_on_through_an_overhaul_at_a_cycle(make_bench):
    bench, rows = make_bench(**HOURLY), samples(8)
    bench.send(*rows[:22])
    bench.obey("overhaul", at_cycle=4)
    bench.send(*rows[22:])
    bench.wait(HOUR)
    assert_same(bench.store, from_file(rows)[3:])


def test_a_merge_puts_the_new_names_cycles_in_their_steps(make_bench):
    bench, rows = make_bench(**HOURLY), samples(7)
    bench.send(*rows[:12])
    bench.send(*rows[12:20], engine="south/3")
    bench.obey("move", to="south/3", merge=True)
    bench.send(*rows[20:], engine="south/3")
    assert_as_file(bench, rows, "south/3")


def test_bad_samples_alert_only_once_the_good_ones_stop(make_bench):
    bench, rows = make_bench(**HOURLY), samples(2)
    bad = [rows[0] | {"time": when} for when in (bench.now + 3 * 86_400, 946_684_800, "soon")]
    bench.send(*rows, *bad, {"time": START, "EGT": 1})
    assert bench.reasons() == ["wild_time", "wild_time", "invalid", "unmapped"]
    assert not bench.changes("data_quality")
    assert_as_file(bench, rows)
    bench.send(*[{"EGT": 1}] * 3)
    assert bench.changes("data_quality") == [("raised", "critical")]


def test_samples_follow_numbered_cycles_and_a_replay_still_sends_those(bench):
    bench.send(*life()[:3])
    bench.restart(**HOURLY)
    bench.send(*[{"time": START + HOUR * n, **named(life()[n])} for n in (3, 4)])
    bench.send(*life()[:2], engine="replay-a/1")
    bench.wait(61)
    bench.assert_follows(life()[:5])
    bench.assert_follows(life()[:2], "replay-a/1")


def test_a_cycle_that_was_held_before_sampling_began_stays_held(bench):
    bench.send(*life()[:2], life()[1] | {"sensors": life()[2]["sensors"]}, life()[99])
    bench.restart(**HOURLY)
    assert "--set" in bench.command("amend", cycle=2, held=True)["error"]
    bench.send(*[{"time": START + HOUR * n, **named(life()[n])} for n in (2, 100, 101, 102)])
    bench.wait(61)
    assert bench.retained()["cycle"] == 103
    assert bench.held() == 2


def test_a_sample_whose_time_is_right_after_all_is_taken_on_trust(make_bench):
    bench, rows = make_bench(**HOURLY), samples(2, start=946_684_800)
    bench.send(*rows)
    bench.follow("reprocess --trust")
    assert_as_file(bench, rows)


def test_new_rules_carry_on_from_an_open_step_and_a_new_step_is_refused(make_bench):
    bench, rows = make_bench(**HOURLY), samples(1)
    bench.send(*rows[:2])
    bench.restart(cycle_rules={"T50": "last"})
    bench.send(*rows[2:])
    assert_as_file(bench, rows, cycle_rules={"T50": "last"})
    bench.restart(cycle_step="60min")
    bench.policy.check_intended(bench.store)
    bench.restart(cycle_step="1d")
    with pytest.raises(SettingsError, match='cycle_step = "1h"'):
        bench.policy.check_intended(bench.store)


@pytest.mark.parametrize("live_first", [False, True])
@pytest.mark.parametrize("settings", [HOURLY, METER])
def test_live_samples_and_imported_ones_make_one_life(
    make_bench, cli, tmp_path, settings, live_first
):
    bench, rows = make_bench(**settings), samples(9)
    cut = 20 if live_first else 18  # within a step
    pd.DataFrame(rows[:cut]).to_csv(file := tmp_path / "17.csv", index=False)
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    (config := tmp_path / "rulwatch.toml").write_text("\n".join(['bundle = "lite"', *lines]))
    options = ["--fleet", "north", "--config", config, "--state", bench.settings["state"]]
    bench.send(*rows[cut:] * live_first)
    bench.close()
    for _ in range(2):
        assert cli("import", file, *options).exit_code == 0
    with pytest.raises(DataError, match="its settings apply"):
        cli("import", file, *options, "--cycle-from", "time", "--cycle-step", "2h")
    bench.restart()
    bench.send(*rows[cut - 1 :])
    assert not bench.reasons()
    assert_as_file(bench, rows, **settings)


def test_a_bundle_trained_from_samples_gives_its_step_and_refuses_another(
    make_bench, cli, tmp_path
):
    lite, step = load_bundle("lite"), CycleStep(step="1h", rules={"T50": "most"})
    replace(
        lite, manifest=lite.manifest.model_copy(update={"sampling": step}), older_manifest=None
    ).save(tmp_path / "b")
    bench, rows = make_bench(bundle=str(tmp_path / "b"), cycle_from="time"), samples(3)
    bench.send(*rows)
    assert_as_file(bench, rows, cycle_rules={"T50": "most"})
    with pytest.raises(DataError, match="make the cycle step 1h"):
        bench.restart(cycle_step="1d")

    pd.DataFrame(rows).to_csv(file := tmp_path / "17.csv", index=False)
    command = ["predict", file, "--bundle", tmp_path / "b", "--cycle-from", "time", "--cycle-step"]
    assert cli(*command, "1h").output == cli(*command, "60min", "--cycle-rules", "s4=most").output
    with pytest.raises(DataError, match="make the cycle step 1h"):
        cli(*command, "1d")
    with pytest.raises(DataError, match="trained with T50=most"):
        cli(*command, "1h", "--cycle-rules", "T50=last")


def recent(cycles):
    return samples(cycles, each=10, start=(pd.Timestamp.now().timestamp() // HOUR - 99) * HOUR)


def test_the_service_closes_a_step_after_the_wait(broker, subscribe, make_daemon, monkeypatch):
    monkeypatch.setattr(service, "BACKLOG_TIME", 0)
    client = subscribe(broker)
    daemon = make_daemon(broker, cycle_wait="0.05s", **HOURLY).until_online(client)
    client.publish("rul/north/17/cycle", rows := recent(1))
    daemon.until(lambda: client.payloads("rul/north/17/prediction"))
    assert_same(daemon.store, from_file(rows))


def test_a_kill_in_mid_cycle_changes_nothing(broker, subscribe, rulwatch, tmp_path):
    (config := tmp_path / "rulwatch.toml").write_text(
        f'broker = "{broker.url}"\nstate = "state"\nbundle = "lite"\nhttp = "off"\n'
        'cycle_from = "time"\ncycle_step = "1h"\ncycle_wait = "1h"\n'
    )
    client, rows = subscribe(broker, "rul/+/+/prediction"), recent(7)[:61]
    status = subscribe(broker, "rul/daemon/main/status")
    daemon = rulwatch.start("run", "--config", config)
    status.wait_for("#", state="online")

    def newest_on_disk():
        with read_store(tmp_path / "state") as store:
            return (store.value("SELECT sample_time FROM engines") or 0) / 1e6

    for index, row in enumerate(rows):
        client.publish("rul/north/17/cycle", row)
        if index == 26:  # three samples of this step are on disk, and four more anywhere on the way
            wait_until(lambda: newest_on_disk() >= rows[22]["time"])
            daemon.kill()
            daemon.wait()
            daemon = rulwatch.start("run", "--config", config)
    predictions = client.wait_for("#", cycle=6) and client.payloads("#")
    assert {(p["cycle"], p["revised"]) for p in predictions} == {(n, False) for n in range(1, 7)}
    with read_store(tmp_path / "state") as store:
        assert_same(store, from_file(rows[:60]))
