"""The life cycle of alerts."""

import pytest

from rulwatch_daemon.core.monitor import DAY
from rulwatch_daemon.messages import Alert
from tests.daemon.bench import implausible, life, message, shifted

RAISED, CRITICAL = ("raised", "warning"), ("raised", "critical")


def recovering(bench) -> tuple[list[dict], int]:
    """An engine that reaches a warning and then reads like new, and where it does so."""
    worn = life()[: bench.until_warning(life())]
    return worn + shifted(life()[:40], len(worn)), len(worn)


def test_low_rul_is_raised_on_the_first_cycle_below_the_threshold_and_escalates(bench):
    bench.send(*life())
    first = next(p for p in bench.on("prediction") if p["lower"] < 30)
    warning, critical = map(Alert.model_validate, bench.on("alert/low_rul"))
    assert warning.id == critical.id == f"north/17/1/low_rul/{first['cycle']}"
    assert (warning.revision, warning.lower, warning.threshold) == (1, first["lower"], 30)
    assert (critical.revision, critical.severity) == (2, "critical")
    assert critical.lower < 10
    assert len(warning.evidence) == 3
    assert not warning.replay


def test_escalation_reopens_an_acknowledged_alert_and_a_delayed_ack_cannot_silence_it(bench):
    warned = bench.until_warning(life())
    bench.send(*life()[:warned])
    bench.obey("ack", revision=1, by="ada", note="slot booked")
    assert bench.retained("alert/low_rul")["by"] == "ada"
    bench.restart()
    bench.send(*life()[warned:])
    assert "revision 3" in bench.command("ack", revision=1)["error"]
    assert not bench.command("ack", revision=3, alert="north/17/1/low_rul/2")["ok"]
    assert bench.changes() == [RAISED, ("acknowledged", "warning"), CRITICAL]
    assert bench.retained("alert/low_rul")["by"] is None


def test_low_rul_clears_on_the_fifth_calm_cycle_in_a_row(bench):
    cycles, _ = recovering(bench)
    bench.send(*cycles)
    cleared = next(alert for alert in bench.on("alert/low_rul") if alert["state"] == "cleared")
    calm = [p["lower"] >= 45 for p in bench.on("prediction")][: cleared["cycle"]]
    assert calm[-6:] == [False, True, True, True, True, True]


def test_an_array_raises_only_what_is_not_over(make_bench):
    single, array, failing = make_bench(), make_bench(), make_bench()
    cycles, _ = recovering(single)
    single.send(*cycles)
    raised, *_, (state, _) = single.changes()  # the sudden change may escalate it on the way
    assert (raised, state) == (RAISED, "cleared")
    array.send(cycles)
    assert array.changes() == []
    assert len(array.on("prediction")) == len(cycles)
    failing.send(life())
    assert failing.changes() == [CRITICAL]
    assert failing.retained("alert/low_rul")["id"] == single.retained("alert/low_rul")["id"]


def test_a_new_threshold_raises_without_waiting_for_a_cycle_and_only_in_its_fleet(bench):
    cycles = life()[: bench.until_warning(life()) - 1]
    bench.send(cycles)
    bench.send(cycles, engine="south/17")
    bench.restart(thresholds={"south": {"threshold": 60}})
    bench.tend()
    assert (bench.changes(), bench.changes(engine="south/17")) == ([], [RAISED])
    assert bench.retained("alert/low_rul", "south/17")["threshold"] == 60


def test_a_new_threshold_never_clears_an_alert_that_nobody_has_seen(bench):
    cycles, warned = recovering(bench)
    bench.send(*cycles[:warned])
    bench.restart(threshold=5, critical=1)
    bench.tend()
    bench.send(*cycles[warned:-1])
    assert bench.changes() == [RAISED]
    bench.obey("ack", revision=1)
    bench.send(cycles[-1])
    assert bench.changes()[-1] == ("cleared", "warning")


def test_data_quality_is_raised_by_three_rejections_in_a_row_and_cleared_by_a_good_cycle(bench):
    cycles = life()
    bench.send(cycles[0], b"x", b"x", cycles[1], b"x", b"x")
    assert bench.changes("data_quality") == []
    bench.send(b"x", b"x")
    assert bench.changes("data_quality") == [CRITICAL]
    bench.send(cycles[2])
    assert bench.changes("data_quality") == [CRITICAL, ("cleared", "critical")]


def test_data_quality_warns_of_rejections_that_keep_coming_between_good_cycles(bench):
    cycles = life()
    for cycle in cycles[:4]:
        bench.send(b"x", cycle)
    assert bench.changes("data_quality") == []
    for cycle in cycles[4:20]:
        bench.send(b"x", cycle)
    bench.send(*cycles[20:28])
    assert bench.changes("data_quality") == [RAISED]
    bench.send(cycles[28])
    assert bench.changes("data_quality") == [RAISED, ("cleared", "warning")]


def test_noise_neither_puts_off_nor_ends_a_silence_until_data_quality_is_raised(bench):
    bench.send(life()[0])
    bench.tend(days=6)
    bench.send(b"x")
    bench.tend(days=2)
    bench.send(b"x")
    assert (bench.changes("silent"), bench.changes("data_quality")) == ([RAISED], [])
    bench.send(b"x")
    assert bench.changes("silent") == [RAISED, ("cleared", "warning")]
    assert bench.changes("data_quality") == [CRITICAL]


@pytest.mark.parametrize("engine", ["north/17", "replay-a/17"])
def test_housekeeping_knows_of_a_cycle_in_their_own_transaction(bench, engine):
    bench.send(life()[0], engine=engine)
    later = 8 * DAY
    with bench.monitor.transaction(bench.now + later, later):
        bench.receiver.take([message(f"rul/{engine}/cycle", life()[1])])
        bench.monitor.keep_house()
    assert (len(bench.history("cycle", engine)), bench.history("alert", engine)) == (2, [])


def test_a_late_cycle_raises_the_alert_that_it_would_have_raised_in_order(make_bench):
    cycles, dip = life(), len(life()) - 60
    cycles[dip] = cycles[-10] | {"cycle": dip + 1}  # it alone reads as if near failure
    lower = make_bench().offline(cycles)["lower"].tolist()
    bench = make_bench(threshold=lower[dip] + 0.1)
    bench.send(*cycles[:dip], cycles[dip + 1])
    assert bench.changes() == []
    bench.send(cycles[dip])
    assert [alert["id"] for alert in bench.on("alert/low_rul")] == [f"north/17/1/low_rul/{dip + 1}"]


def test_a_late_cycle_raises_no_alert_that_is_already_over(bench):
    cycles, warned = recovering(bench)
    bench.send(cycles[: warned - 1] + cycles[warned:])
    bench.send(cycles[warned - 1])
    assert bench.on("prediction")[-2]["lower"] < 30
    assert bench.changes() == []


def test_garbled_numbers_that_bear_each_other_out_do_not_hide_a_failure(bench):
    cycles = life()
    bench.send(cycles[:40], *shifted(cycles[40:46], 60_000), *cycles[46:52])
    assert "far below cycle 60041" in bench.retained("alert/data_quality")["detail"]
    assert bench.retained()["outdated"]
    bench.send(cycles[52:])
    assert bench.changes() == [CRITICAL]
    for number in range(60_041, 60_047):
        bench.obey("amend", cycle=number, void=True)
    bench.assert_follows(cycles[:40] + cycles[46:])
    assert not bench.retained()["outdated"]


@pytest.mark.parametrize(("overhaul", "field"), [({"at_cycle": 2100}, {}), ({}, {"life": 1})])
def test_cycles_that_keep_going_to_an_ended_life_raise_data_quality(bench, overhaul, field):
    bench.send(life()[:20])
    bench.obey("overhaul", **overhaul)
    bench.send(*(cycle | field for cycle in life()[20:23]))
    assert bench.changes("data_quality") == [CRITICAL]
    assert "a life that has ended" in bench.retained("alert/data_quality")["detail"]


def test_an_engine_that_never_sent_a_good_cycle_raises_data_quality(bench):
    bench.send(*(implausible(cycle) for cycle in life()[:3]))
    assert bench.changes("data_quality") == [CRITICAL]
    assert len(bench.history("held")) == 3


def test_silence_does_not_count_the_daemons_own_downtime_or_repeats(bench):
    bench.send(life()[0])
    bench.tend(days=30, online=False)
    bench.tend(days=6.9)
    assert bench.changes("silent") == []
    bench.send(life()[0])
    bench.tend(days=0.2)
    bench.tend(days=1)
    assert bench.changes("silent") == [RAISED]
    bench.send(life()[1])
    assert bench.changes("silent") == [RAISED, ("cleared", "warning")]


def test_a_parked_engine_is_not_silent_until_it_has_reported_again(bench):
    bench.send(life()[0])
    bench.obey("park")
    bench.tend(days=100)
    assert bench.changes("silent") == []
    bench.send(life()[1])
    bench.tend(days=8)
    assert bench.changes("silent") == [RAISED]


def test_two_episodes_that_begin_at_one_cycle_are_not_mistaken_for_repeats(bench):
    bench.send(life()[0])
    bench.tend(days=8)
    bench.send(b"x", b"x", b"x")
    bench.tend(days=8)
    alerts = bench.on("alert/silent")
    assert [alert["state"] for alert in alerts] == ["raised", "cleared", "raised"]
    assert len({(alert["id"], alert["revision"]) for alert in alerts}) == 3


def test_a_replay_is_marked_never_goes_silent_and_expires_with_its_retained_topics(make_bench):
    bench = make_bench(silent_days=0.1)
    bench.send(life(), engine="replay-a/1")
    assert bench.retained("alert/low_rul", "replay-a/1")["replay"]
    assert bench.monitor.engines.census() == (1, False)
    bench.tend(days=0.9)
    assert bench.changes("silent", "replay-a/1") == []
    bench.send(life()[0])
    bench.tend(days=0.2, online=False)
    assert bench.retained("alert/low_rul", "replay-a/1") is None
    assert bench.retained("prediction", "replay-a/1") is None
    assert bench.store.value("SELECT count(*) FROM cycles") == 1
    assert bench.monitor.engines.census() == (1, True)
