"""The scorecard of a real monitor, on simulated engines."""

import json
import shutil
from datetime import datetime

from rulwatch_daemon.admin.transfer import import_table
from rulwatch_daemon.admin.upkeep import prune
from rulwatch_daemon.core import scorekeeper
from rulwatch_daemon.web.scorecard import ScoreQuery, metrics_text, scorecard
from tests.daemon.bench import as_table, implausible, life, named, shifted
from tests.daemon.test_format_1 import STORE
from tests.daemon.test_samples import HOURLY, samples


def scores(bench, fleet=""):
    return scorecard(bench.store, ScoreQuery(fleet=fleet)).scores


def score(bench, fleet=""):
    (only,) = scores(bench, fleet)
    return only


def fates(one):
    return {fate: count for fate, count in one.lives.items() if count}


def counted(one):
    it = one.coverage
    return it.held + it.failed_early + it.outlived + it.undecided


def told(bench, engine="north/17"):
    return [(one["state"], one["reason"]) for one in bench.on("alert/scorecard", engine)]


def run_past_warning(bench, cycles, engine="north/17"):
    """Send a life so that the alert comes on time. Return the notice."""
    warning = bench.until_warning(cycles)
    bench.send(cycles[:warning], engine=engine)
    bench.send(cycles[warning:], engine=engine)
    return len(cycles) - warning


def fail_early(bench, engine, number=0):
    bench.send(life(number % 8)[:70], engine=engine)
    return bench.command("retire", engine, failed=True)


def fail_until_objection(bench, fleet="north", first=0):
    for number in range(first, first + 10):
        fail_early(bench, engine := f"{fleet}/{number}", number)
        if told(bench, engine)[-1][1] == "too_optimistic":
            return engine
    raise AssertionError("no objection")


def test_a_failure_is_scored_against_what_was_published(bench):
    notice = run_past_warning(bench, life())
    bench.obey("retire", failed=True)
    said = [
        (one["lower"], min(len(life()) - one["cycle"], 125), one["upper"])
        for one in bench.on("prediction")
    ]
    it = score(bench)
    assert it.coverage.held == sum(lower <= truth <= upper for lower, truth, upper in said)
    assert it.coverage.failed_early == sum(truth < lower for lower, truth, _ in said)
    assert (counted(it), it.coverage.undecided, it.coverage.promised) == (len(life()), 0, 0.9)
    assert it.coverage.high - it.coverage.low > 0.7  # one life is one observation
    assert (fates(it), it.notice.least, it.false_alarms) == ({"warned": 1}, notice, 0)
    assert (it.objections, told(bench)) == ({}, [])


def test_an_alert_that_came_with_the_last_cycles_gave_no_notice(bench):
    bench.send(*life())
    bench.obey("retire", failed=True)
    assert score(bench).notice.least == 0


def test_an_engine_removed_on_its_alert_is_neither_a_failure_nor_a_false_alarm(bench):
    run_past_warning(bench, life()[:-15])
    bench.obey("overhaul")
    it = score(bench)
    assert (fates(it), it.false_alarms, it.coverage.failed_early) == ({"removed_on_alert": 1}, 0, 0)
    assert it.coverage.undecided > 50


def test_a_survivor_is_scored_as_it_outlives_its_intervals_and_its_alert(bench):
    run_past_warning(bench, life())
    bench.tend()
    before = score(bench)
    for start in range(10, 110, 10):
        bench.send(shifted(life()[-10:], start))
    bench.tend()
    after = score(bench)
    assert (fates(after), before.false_alarms, after.false_alarms) == ({"running": 1}, 0, 1)
    assert after.coverage.outlived > before.coverage.outlived + 50
    assert (after.trials["upper"].missed, after.coverage.failed_early) == (1, 0)


def test_a_missed_failure_is_told_at_once_and_until_someone_has_seen_it(bench):
    assert "failed at cycle 70 with no low_rul" in fail_early(bench, "north/17")["detail"]
    assert [(one.engine, one.life) for one in score(bench).missed_failures] == [("17", 1)]
    bench.obey("overhaul")
    bench.obey("retire")
    assert told(bench) == [("raised", "missed_failure")]
    bench.obey("ack", kind="scorecard", revision=1, by="ada")
    assert [state for state, _ in told(bench)] == ["raised", "cleared"]  # so one notification
    assert bench.retained("alert/scorecard")["by"] == "ada"
    assert fates(score(bench)) == {"missed": 1}


def test_each_missed_failure_of_one_engine_is_told(bench):
    for number in range(2):
        bench.send(life(number)[:70])
        bench.obey("overhaul", failed=True)
    raised = [one for one in bench.on("alert/scorecard") if one["state"] == "raised"]
    assert [one["life"] for one in raised] == [1, 2]


def test_too_many_early_failures_raise_one_critical_alert_and_more_once_it_was_seen(bench):
    engine = fail_until_objection(bench)
    assert bench.changes("scorecard", engine) == [("raised", "critical")]
    for number in range(10, 16):
        bench.restart()
        fail_early(bench, f"north/{number}", number)
        assert told(bench, f"north/{number}") == [("raised", "missed_failure")]
    bench.obey("ack", engine, kind="scorecard", revision=1)
    assert list(score(bench).objections) == ["too_optimistic"]
    fail_until_objection(bench, first=20)


def test_failures_reported_together_are_weighed_against_the_engines_that_run_on(bench):
    for number in range(120):
        bench.send(life(number % 8)[:2], engine=f"north/{number}")
    for number in range(0, 120, 20):  # 5% of them, as the intervals allow, and 1% by their risk
        bench.obey("retire", f"north/{number}", failed=True)
    it = score(bench)
    assert (it.trials["lower"].missed, it.trials["lower"].allowed, it.objections) == (6, 6, {})


def test_undoing_a_retirement_takes_back_the_failure_and_the_objection(bench):
    engine = fail_until_objection(bench)
    before = score(bench)
    bench.obey("retire", "north/0", undo=True)
    after = score(bench)
    assert fates(after) == {"running": 1, "missed": before.lives["missed"] - 1}
    assert after.objections == {}
    assert told(bench, engine)[-1][0] == told(bench, "north/0")[-1][0] == "cleared"
    bench.obey("retire", "north/0", failed=True)
    assert told(bench, "north/0")[-1] == ("raised", "too_optimistic")
    assert score(bench).coverage == before.coverage


def test_an_undone_retirement_costs_no_notice_and_is_no_false_alarm(bench):
    notice = run_past_warning(bench, life()[:-5])
    bench.obey("retire")
    bench.obey("retire", undo=True)
    bench.send(life()[-5:])
    bench.obey("retire", failed=True)
    it = score(bench)
    assert (it.notice.least, it.false_alarms, counted(it)) == (notice + 5, 0, len(life()))


def test_imported_revised_and_late_predictions_are_not_scored(bench):
    for name, cycles in (("17", life()[:60]), ("old", life())):
        import_table(bench.store, bench.policy, as_table(cycles, name), "north")
    bench.restart()
    bench.obey("retire", "north/old", failed=True)
    bench.send(*life()[61:70], life()[60])
    bench.restart(confidence=0.8)
    bench.tend()
    assert len(bench.history("prediction")) > 70
    assert (counted(score(bench)), fates(score(bench))) == (9, {"running": 1, "unscored": 1})
    assert told(bench, "north/old") == []


def test_a_life_is_scored_in_each_fleet_and_bundle_and_fails_only_once(bench):
    bench.send(life()[:20])
    bench.obey("move", to="south/3")
    bench.send(life()[20:50], engine="south/3")
    bench.restart(bundle="default")
    bench.send(life()[50:54], engine="south/3")
    bench.obey("retire", "south/3", failed=True)
    found = [(one.fleet, one.bundle[:4], counted(one), fates(one)) for one in scores(bench)]
    assert found == [
        ("north", "lite", 20, {"continued": 1}),
        ("south", "defa", 4, {"missed": 1}),
        ("south", "lite", 30, {"continued": 1}),
    ]


def test_merged_cycles_are_not_scored_under_two_engines(bench):
    bench.send(life()[:20])
    bench.send(life()[20:25], engine="north/3")
    bench.tend()
    bench.obey("move", to="north/3", merge=True)
    assert (fates(score(bench)), counted(score(bench))) == ({"running": 1}, 20)


def test_an_overhaul_reported_late_is_scored_as_if_it_had_been_reported_at_once(make_bench):
    prompt, late, cycles = make_bench(), make_bench(), life(2)
    for bench in (prompt, late):
        run_past_warning(bench, cycles)
    late.send(*shifted(life(1)[:60], len(cycles)))
    late.tend()
    assert (score(late).false_alarms, score(late).trials["upper"].missed) == (1, 1)
    for bench in (prompt, late):
        bench.obey("overhaul", at_cycle=len(cycles) + 1, failed=True)
    assert score(late).model_dump(exclude={"trials"}) == score(prompt).model_dump(
        exclude={"trials"}
    )
    assert (fates(score(late)), score(late).trials["upper"].missed) == ({"warned": 1}, 0)


def test_corrections_and_stragglers_move_the_failure(bench):
    notice = run_past_warning(bench, life()[:-5])
    bench.obey("overhaul", failed=True)
    bench.obey("amend", life=1, cycle=len(life()) - 5, void=True)
    assert (score(bench).notice.least, counted(score(bench))) == (notice - 1, len(life()) - 6)
    bench.send([cycle | {"life": 1} for cycle in life()[-5:]])
    bench.tend()
    assert (score(bench).notice.least, fates(score(bench))) == (notice + 5, {"warned": 1})


def test_last_cycles_that_could_not_be_judged_were_still_run(bench):
    notice = run_past_warning(bench, life()[:-6])
    bench.send(*map(implausible, life()[-6:]))
    bench.obey("retire", failed=True)
    assert score(bench).notice.least == notice + 6


def test_predictions_under_numbers_that_have_since_moved_up_are_not_scored(make_bench):
    bench, rows = make_bench(**HOURLY), samples(20, each=1)
    bench.send(*rows[3:10])
    bench.tend()
    assert counted(score(bench)) == 6
    bench.send(rows[0])
    bench.obey("reprocess", trust=True)
    bench.send(*rows[10:14])
    bench.tend()
    assert counted(score(bench)) == 4


def test_a_store_of_format_1_is_scored_from_its_upgrade(bench, tmp_path):
    shutil.copy(STORE, tmp_path)
    bench.restart(state=tmp_path, bundle=str(STORE.parents[1] / "bundles-1/lite"))
    bench.tend()
    bench.obey("retire", "north/quiet", failed=True)
    found = scores(bench)
    assert [sum(one.lives[fate] for one in found) for fate in ("unscored", "missed")] == [0, 1]
    assert not any(map(counted, found))


def test_a_pruned_life_keeps_its_score(bench):
    fail_early(bench, "north/17")
    before = score(bench)
    bench.close()
    assert prune(bench.settings["state"], datetime(2100, 1, 1)) == 70
    bench.restart()
    bench.obey("overhaul")
    bench.send(life()[70] | {"life": 1})
    bench.tend()
    assert score(bench) == before


def test_a_replay_stays_apart_and_leaves_nothing_behind(bench):
    engine = fail_until_objection(bench, "replay-1")
    assert bench.retained("alert/scorecard", engine)["replay"]
    assert (scores(bench), list(score(bench, "replay-1").objections)) == ([], ["too_optimistic"])
    assert "replay" not in metrics_text(bench.store)
    bench.tend(days=2)
    for table in ("scores", "trials", "series"):
        assert bench.store.value(f"SELECT count(*) FROM {table}") == 0


def test_an_engine_that_lives_on_again_and_again_is_told_of_quietly(bench, logs):
    for number in range(6):
        bench.send(life()[-10:], shifted(life()[-10:], 10), engine=f"north/{number}")
        bench.send(
            *(shifted(life()[-10:], by) for by in range(20, 130, 10)), engine=f"north/{number}"
        )
    bench.tend()
    assert list(score(bench).objections) == ["too_pessimistic"]
    assert any("outlive" in entry["event"] for entry in logs)
    assert not [topic for topic, _, _ in bench.published if topic.endswith("scorecard")]


def test_housekeeping_takes_busy_engines_in_turn(bench, monkeypatch):
    monkeypatch.setattr(scorekeeper, "CYCLES_AT_A_TIME", 1)
    for round_ in range(3):
        for name in "abc":
            bench.send(life()[round_], engine=f"north/{name}")
        bench.tend()
        assert fates(score(bench)) == {"running": round_ + 1}


def test_the_command_and_the_metrics_agree_and_read_no_prediction(bench, cli):
    state = ("--state", bench.settings["state"])
    assert "Nothing is scored yet" in cli("scorecard", *state).stdout
    fail_until_objection(bench)
    it = score(bench)
    assert "TOO OPTIMISTIC" in cli("scorecard", *state).stdout
    assert json.loads(cli("scorecard", "--json", *state).stdout)["scores"] == [
        it.model_dump(mode="json")
    ]
    for table in ("predictions", "cycles", "events"):
        bench.store.execute(f"DROP TABLE {table}")
    text, names = metrics_text(bench.store), f'bundle="{it.bundle}"'
    assert f'objection{{{names},finding="too_optimistic",fleet="north"}} 1.0' in text
    assert f'lives{{{names},fate="missed",fleet="north"}} {it.lives["missed"]}.0' in text


def test_an_alert_that_the_report_of_the_failure_brought_about_is_no_warning(make_bench):
    bench = make_bench(**HOURLY)
    rows = samples(len(life()), each=1)
    lower = bench.offline(life())["lower"].tolist()
    last = next(n for n in range(100, len(lower)) if lower[n] < min(lower[:n]) - 2)
    bench.restart(threshold=lower[last] + 1)
    bench.send([row | named(cycle) for row, cycle in zip(rows, life()[: last + 1], strict=False)])
    assert not bench.changes()  # the last step is still open
    bench.obey("overhaul", failed=True)
    assert [state for state, _ in bench.changes()] == ["raised", "cleared"]
    assert (fates(score(bench)), told(bench)) == ({"missed": 1}, [("raised", "missed_failure")])


def test_a_failure_just_after_the_first_bundle_called_the_engine_sound_is_a_miss(make_bench):
    bench = make_bench(bundle="none")
    bench.send(life()[:70])
    bench.reload(bundle="lite")
    assert bench.retained()["lower"] > 50
    bench.obey("retire", failed=True)
    assert (fates(score(bench)), told(bench)) == ({"missed": 1}, [("raised", "missed_failure")])
    assert counted(score(bench)) == 0


def test_the_terminal_does_not_say_that_none_run_or_failed_while_none_is_predicted(make_bench, cli):
    bench = make_bench(bundle="none")
    bench.send(life()[:5])
    bench.obey("overhaul", failed=True)
    said = cli("scorecard", "--state", bench.settings["state"]).stdout
    assert said.splitlines()[-1].split(None, 1) == ["Lives", "1 ended while not predicted"]


def test_a_low_rul_that_no_bundle_judges_has_no_due_date(make_bench):
    bench = make_bench(**HOURLY)
    bench.send(samples(len(life()) - 5, each=1))
    assert bench.retained("alert/low_rul")["due"]
    bench.reload(bundle="none")
    alert = bench.retained("alert/low_rul")
    assert (alert["state"], alert["due"]) == ("raised", None)
    assert "out of date" in alert["detail"]
