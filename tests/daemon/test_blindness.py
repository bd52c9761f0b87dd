"""The daemon says so when it cannot see an engine well: sensors, anomalies, outdated figures."""

import shlex

import pytest

from rulwatch_daemon.store import quarantine
from rulwatch_daemon.web import tables
from rulwatch_daemon.web.overview import Query, overview
from tests.daemon.bench import changed, implausible, life, named, shifted
from tests.daemon.test_alerts import CRITICAL, RAISED

CLEARED, ACKNOWLEDGED = ("cleared", "warning"), ("acknowledged", "warning")
FAULTS = {
    "missing": lambda cycle: changed(cycle, T50=None),
    "wild": lambda cycle: changed(cycle, T50=named(cycle)["T50"] * 10),
    "stuck": lambda cycle: changed(cycle, T50=1403.0),
    "shifted": lambda cycle: changed(cycle, T50=named(cycle)["T50"] + 100),
}


def acknowledge(bench, kind: str) -> None:
    bench.obey("ack", kind=kind, revision=bench.retained(f"alert/{kind}")["revision"], by="ada")


def test_risk_is_taken_at_the_fleets_threshold_and_agrees_with_the_lower_bound(make_bench):
    bench = make_bench(thresholds={"south": {"threshold": 60}})
    for engine, threshold in (("north/17", 30), ("south/17", 60)):
        bench.send(life(), engine=engine)
        said = bench.on("prediction", engine)
        assert {one["threshold"] for one in said} == {threshold}
        assert [one["risk"] > 0.05 for one in said] == [one["lower"] < threshold for one in said]
        assert said[0]["risk"] < 0.05 < 0.5 < said[-1]["risk"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sensor_that_stays_faulty_is_named_until_it_is_back(bench, fault):
    cycles = life(1)
    bench.send(*cycles[:30], *map(FAULTS[fault], cycles[30:50]))
    alert = bench.retained("alert/data_quality")
    assert (alert["state"], alert["sensors"]) == ("raised", {"T50": fault})
    assert f"T50 is {fault}" in alert["detail"]
    bench.send(*cycles[50:])
    assert bench.changes("data_quality") == [RAISED, CLEARED]


def test_a_sensor_that_comes_and_goes_makes_one_alert(bench):
    cycles = life()[:100]
    bench.send(*(cycle if cycle["cycle"] % 25 == 0 else FAULTS["stuck"](cycle) for cycle in cycles))
    assert bench.changes("data_quality") == [RAISED]


def test_another_faulty_sensor_reopens_the_alert_and_one_fewer_does_not(bench):
    cycles = [changed(cycle, T50=None) for cycle in life()[:60]]
    bench.send(*cycles[:10])
    acknowledge(bench, "data_quality")
    bench.send(*cycles[10:20], *(changed(cycle, T24=None, Nf=None) for cycle in cycles[20:30]))
    acknowledge(bench, "data_quality")
    bench.send(*cycles[30:37])
    bench.restart()
    bench.send(*cycles[37:])
    alerts = bench.on("alert/data_quality")
    assert bench.changes("data_quality") == [RAISED, ACKNOWLEDGED] * 2 + [ACKNOWLEDGED]
    assert [len(alert["sensors"]) for alert in alerts] == [1, 1, 3, 3, 1]
    assert (alerts[-1]["by"], len({alert["id"] for alert in alerts})) == ("ada", 1)


def test_an_acknowledged_sensor_does_not_hide_rejections(bench):
    cycles = [changed(cycle, T50=None) for cycle in life()[:40]]
    bench.send(*cycles[:10])
    acknowledge(bench, "data_quality")
    for cycle in cycles[10:20]:
        bench.send(b"x", cycle)
    bench.send(*cycles[20:])
    assert bench.changes("data_quality") == [RAISED, ACKNOWLEDGED, RAISED, RAISED]
    reasons = [alert["reason"] for alert in bench.on("alert/data_quality")]
    assert reasons == [None, None, "not_json", None]


def test_a_site_can_say_that_it_never_sends_a_sensor(bench):
    cycles = [changed(cycle, T50=None) for cycle in life()[:30]]
    bench.send(*cycles[:10])
    bench.restart(columns={"T50": "ignore", "EGT": "T50"})
    bench.tend()
    assert bench.changes("data_quality") == [RAISED]
    bench.restart(columns={"T50": "ignore"})
    bench.tend()
    assert bench.changes("data_quality") == [RAISED, CLEARED]
    bench.send(*(changed(cycle, T24=None) for cycle in cycles[10:]))
    assert bench.retained("alert/data_quality")["sensors"] == {"T24": "missing"}


@pytest.mark.parametrize("spoil", [implausible, lambda cycle: cycle | {"cycle": "x"}])
def test_arrays_that_are_mostly_rejected_raise_data_quality(bench, spoil):
    cycles = life()[:60]
    for start in range(0, 40, 10):
        bench.send([*map(spoil, cycles[start : start + 9]), cycles[start + 9]])
        assert bench.changes("data_quality") == [RAISED]
    assert not bench.retained()["outdated"]
    bench.send(cycles[40:])
    assert bench.changes("data_quality") == [RAISED, CLEARED]


def test_a_bad_stretch_long_ago_in_an_array_raises_nothing(bench):
    cycles = life()[:60]
    bench.send([*cycles[:10], *map(implausible, cycles[10:30]), *cycles[30:]][::-1])
    assert bench.changes("data_quality") == bench.changes("anomaly") == []


def test_a_sound_engine_that_cannot_be_judged_is_an_anomaly_until_it_long_can(bench):
    cycles = life()[:70]
    bench.send(cycles[:20], cycles[21:50], *map(implausible, cycles[50:52]))
    assert bench.changes("anomaly") == []
    bench.send(implausible(cycles[52]), cycles[20])  # a late cycle is no sign of life
    assert bench.changes("anomaly") == bench.changes("data_quality") == [CRITICAL]
    assert bench.retained("alert/anomaly")["reason"] == "implausible_readings"
    bench.send(*cycles[53:57], implausible(cycles[57]), *cycles[58:62])
    assert bench.changes("anomaly") == [CRITICAL]
    bench.send(cycles[62])
    assert bench.changes("anomaly") == [CRITICAL, ("cleared", "critical")]


def test_a_sound_backlog_does_not_end_the_alerts_about_the_cycles_after_it(bench):
    cycles = life()[:70]
    bench.send(cycles[:50], *map(implausible, cycles[60:63]), *cycles[50:60])
    assert bench.changes("anomaly") == bench.changes("data_quality") == [CRITICAL]
    assert (bench.retained()["cycle"], bench.retained()["outdated"]) == (60, True)
    bench.send(*cycles[63:])
    assert bench.retained("alert/anomaly")["state"] == "cleared"


def test_reprocess_does_not_count_bad_cycles_that_good_ones_followed(bench):
    bench.send([*map(implausible, life()[:4]), *life()[4:10]])
    bench.obey("reprocess")
    assert (bench.changes("data_quality"), bench.retained()["outdated"]) == ([], False)


def test_neither_garbage_nor_an_engine_that_never_was_sound_is_an_anomaly(bench):
    bench.send(*map(implausible, life()[:5]), life()[5], b"x", b"x", b"x")
    assert bench.changes("anomaly") == []
    assert bench.retained()["outdated"]


def test_a_prediction_is_outdated_from_the_first_newer_cycle_to_the_next_good_one(bench):
    cycles = life()[:60]
    bench.send(cycles[:50], changed(cycles[9], T50=1410.0))
    current = bench.retained()
    assert not current["outdated"]
    bench.send(*map(implausible, cycles[50:55]))
    assert bench.on("prediction")[50:] == [current | {"outdated": True, "revised": True}]
    bench.restart(threshold=40)
    bench.tend()
    bench.obey("amend", cycle=49, void=True)
    bench.obey("reprocess")
    bench.obey("move", to="south/3")
    assert [one["outdated"] for one in bench.on("prediction")[50:]] == [True] * 3
    assert bench.retained(engine="south/3")["outdated"]
    bench.send(cycles[55], engine="south/3")
    assert not bench.retained(engine="south/3")["outdated"]


def test_an_outdated_prediction_is_listed_above_every_healthy_one_and_never_like_one(bench):
    bench.send(life(), engine="north/worn")
    bench.send(life()[: bench.until_warning(life()) - 1], engine="north/ageing")
    bench.send(life(1)[:40], implausible(life(1)[40]), engine="north/unseen")
    listed = overview(bench.store, Query())
    assert [one.engine for one in listed.engines] == ["worn", "unseen", "ageing"]
    assert listed.counts["blind"] == 1
    assert [row[2] == "outdated" for row in tables.terminal_rows(listed)] == [False, True, False]
    header, *rows = tables.csv_rows(listed.engines)
    assert [row[header.index("outdated")] for row in rows] == [False, True, False]


def overhauled_unreported(bench, engine: str = "north/17") -> tuple[list[dict], int]:
    """Send a whole life and the start of the next. Return that one, and the counter's offset."""
    old, new = life(), life(1)
    bench.send(*old, *shifted(new[:20], len(old)), engine=engine)
    return new, len(old)


def test_a_recovery_asks_about_an_overhaul_and_explains_why_low_rul_clears(bench):
    new, offset = overhauled_unreported(bench)
    (asked,) = bench.on("alert/anomaly")
    assert (asked["severity"], asked["reason"]) == ("warning", "recovered")
    assert offset < asked["cycle"] <= offset + 5
    cleared = bench.retained("alert/low_rul")
    assert cleared["state"] == "cleared"
    assert asked["remedy"] in asked["detail"]
    assert asked["remedy"] in cleared["detail"]

    acknowledge(bench, "anomaly")
    bench.restart()
    bench.send(*shifted(new[20:], offset))
    assert bench.changes("anomaly") == [RAISED, ACKNOWLEDGED]
    assert bench.changes()[-2:] == [RAISED, CRITICAL]  # the new life is warned of afresh
    assert {entry.life for entry in bench.history("cycle")} == {1}


@pytest.mark.parametrize("name", ["north/17", "-it's/a b"])
def test_the_command_in_the_alert_records_the_overhaul_even_after_a_move(
    bench, cli, monkeypatch, name
):
    def send_command(settings, engine, fields, wait):
        bench.obey(fields.pop("action"), engine, **fields)

    monkeypatch.setattr("rulwatch_daemon.mqtt.remote.send_command", send_command)
    new, offset = overhauled_unreported(bench, "south/3")
    bench.obey("move", "south/3", to=name)
    asked = bench.retained("alert/anomaly", name)
    assert asked["remedy"] in asked["detail"]
    assert cli(*shlex.split(asked["remedy"])[1:]).exit_code == 0
    bench.send(*shifted(new[20:40], offset), engine=name)
    assert bench.changes("anomaly", name) == [RAISED, CLEARED]
    late = asked["cycle"] - offset - 1
    bench.assert_follows(shifted(new[late:40], -late), name, offset + late)


def test_voiding_what_read_like_new_withdraws_the_question(bench):
    _, offset = overhauled_unreported(bench)
    for number in range(offset + 20, offset, -1):
        bench.obey("amend", cycle=number, void=True)
    assert bench.changes("anomaly") == [RAISED, CLEARED]
    assert bench.changes()[-1] == CRITICAL


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("old", [life(4), life(4)[:100]], ids=["longer", "shorter"])
def test_an_overhaul_adopts_a_new_life_whose_first_cycles_were_lost(bench, old, as_array):
    new = life(1)[3:170]
    bench.send(old)
    bench.send(*([new] if as_array else new))
    assert bench.retained("alert/data_quality")["state"] == "raised"
    assert (bench.retained()["cycle"], bench.retained()["outdated"]) == (len(old), True)
    bench.obey("overhaul")
    bench.assert_follows(new)
    assert not bench.history("held")


def test_corrections_and_the_last_wild_readings_of_a_life_stay_out_of_the_next(bench):
    old = life()
    bench.send(old[:-4], *(changed(cycle, T50=1410.0) for cycle in old[20:24]))
    bench.send(*map(implausible, old[-4:]))
    assert "8 stay in quarantine" in bench.command("overhaul")["detail"]
    assert {entry.life for entry in bench.history("held")} == {1}
    assert bench.retained("alert/anomaly")["state"] == "cleared"
    assert bench.retained("alert/data_quality")["state"] == "cleared"


@pytest.mark.parametrize("action", ["overhaul", "undo"])
def test_no_command_leaves_the_daemon_quiet_about_cycles_that_it_still_cannot_use(bench, action):
    bench.send(life()[:50])
    bench.obey("retire")
    bench.send(*map(implausible, life(1)[:5]))
    bench.obey("retire", undo=True) if action == "undo" else bench.obey(action)
    alert = bench.retained("alert/data_quality")
    assert (alert["state"], alert["reason"]) == ("raised", "implausible_readings")


@pytest.mark.parametrize("with_current", [False, True])
def test_a_merge_keeps_a_straggler_in_its_own_life(bench, with_current):
    old, new = life()[:60], [cycle | {"life": 2} for cycle in life(1)[:25]]
    bench.send(old[:-1])
    bench.obey("overhaul")
    bench.send(new[:20])
    bench.send(*new[20:] * with_current, old[-1] | {"life": 1}, engine="south/3")
    bench.obey("move", to="south/3", merge=True)
    bench.assert_follows(new if with_current else new[:20], "south/3")
    stored = [one for one in bench.history("cycle", "south/3") if not one.content["superseded"]]
    assert [one.life for one in stored if one.cycle == 60] == [1]


def test_a_merge_reports_the_cycles_that_do_not_fit(bench):
    bench.send(life()[:100])
    bench.send(life(1)[:10], engine="south/3")
    bench.obey("move", to="south/3", merge=True)
    assert bench.reasons("south/3") == ["conflict"] * 10
    assert bench.changes("data_quality", "south/3") == [CRITICAL]
    bench.obey("overhaul", "south/3")
    bench.assert_follows(life(1)[:10], "south/3")


@pytest.mark.parametrize("obstacle", ["other engines", "its own garbage", "size"])
def test_an_engine_is_believed_after_a_gap_whatever_is_in_the_quarantine(
    bench, monkeypatch, obstacle
):
    monkeypatch.setattr(quarantine, "MAX_HELD", 20)
    cycles = life()[:10] + life()[100:103]
    bench.send(cycles[:10])
    if obstacle == "other engines":
        bench.send([*map(implausible, life()[:30])], engine="north/other")
    elif obstacle == "its own garbage":
        bench.send(*(life()[0] | {"cycle": 1000 * n} for n in range(1, 40)))
    extra = {"blob": "x" * quarantine.MAX_HELD_BYTES} if obstacle == "size" else {}
    bench.send(*(cycle | extra for cycle in cycles[10:]))
    bench.assert_follows(cycles)
    assert quarantine.count_held(bench.store) <= 20 + quarantine.RESERVE
