"""The fleet's outlook, from arrays, from a store and from a running daemon."""

import time
from contextlib import closing
from datetime import UTC, datetime
from math import comb

import numpy as np
import pytest

from rulwatch_daemon import prospect, replacements
from rulwatch_daemon.web.outlook import OutlookQuery, outlook
from rulwatch_models.cycles.pace import DAY, Timing
from rulwatch_models.inference.distribution import Distributions
from tests.daemon.bench import Bench, changed, implausible, life

NOW = datetime(2027, 1, 13, 12, tzinfo=UTC).timestamp()  # a Wednesday


def alike(engines: int, centre: float, deviation: float) -> prospect.Prospects:
    quantiles = (centre + deviation * prospect.SCORES).clip(0, 125).astype("<f4")
    return prospect.unpack([prospect.pack(Timing(0, 1, 0), 125, centre, quantiles)] * engines)


def daily(cycles: list[dict], last: float = NOW, days: float = 1) -> list[dict]:
    newest = cycles[-1]["cycle"]
    return [one | {"time": last - (newest - one["cycle"]) * days * DAY} for one in cycles]


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.now = NOW
        yield bench


def test_the_stored_quantiles_are_the_distributions_own():
    levels = np.array([0.0001, 0.1, 0.5, 0.9, 0.9999])
    made = Distributions(levels, np.array([[0.0, 10, 20, 60, 100]]), np.zeros(1), 125)
    (stored,) = prospect.quantiles_at_scores(made)
    by_score = dict(zip(prospect.SCORES.tolist(), stored.tolist(), strict=True))
    expected = [made.quantile(level)[0] for level in (0.158655, 0.5, 0.97725)]
    assert [by_score[score] for score in (-1, 0, 2)] == pytest.approx(expected, abs=0.01)


def test_independent_engines_give_a_binomial_count():
    counts = replacements.draw_counts(alike(10, 50, 10), np.array([50.0]), correlation=0)
    shares = np.bincount(counts[:, 0], minlength=11) / len(counts)
    assert shares == pytest.approx([comb(10, n) / 1024 for n in range(11)], abs=0.02)


def test_the_range_of_a_large_fleet_is_that_of_the_error_which_its_engines_share():
    counts = replacements.draw_counts(alike(10_000, 50, 10), np.array([50.0]), correlation=0.5)
    # With this correlation, the share that fails before its median is uniform between 0 and 1.
    assert np.ravel(replacements.summarise(counts, 0.9)) == pytest.approx(
        [5000, 500, 9500], abs=120
    )


def test_an_engine_at_the_cap_is_never_counted():
    assert not replacements.draw_counts(alike(5, 125, 0), np.array([100.0, 1e9])).any()


def test_a_remote_chance_of_a_long_life_does_not_put_a_worn_engine_out_of_sight():
    worn = alike(1, 4, 1).copy()
    worn["quantiles"][:, prospect.SCORES > 2.3] = 125  # one chance in a hundred
    assert not replacements.may_outlast_sight(worn)
    assert replacements.may_outlast_sight(alike(1, 100, 10))


def test_each_engine_falls_in_the_weeks_of_its_own_dates(bench):
    bench.send(daily(life()[:-12], days=0.5), engine="north/fast")
    bench.send(daily(life()[:-12], days=7), engine="south/slow")
    for engine in ("north/fast", "south/slow"):
        due = bench.retained(engine=engine)["due"]
        made = outlook(bench.store, OutlookQuery(fleet=engine[:5], periods=40), NOW)
        earliest, latest = (datetime.fromisoformat(due[key]) for key in ("earliest", "latest"))
        within = [one for one in made.periods if one.end > earliest and one.start < latest]
        assert sum(one.engines.expected for one in within) >= 0.8  # rounded to a tenth
        assert dict(made.periods[-1].cumulative) == {"expected": 1, "lower": 1, "upper": 1}
        assert (made.counted, made.periods[-1].unseen) == (1, 0)
    assert made.periods[0].start == datetime(2027, 1, 11, tzinfo=UTC)


def test_it_says_how_far_the_bundle_can_see(bench):
    bench.send(daily(life()[:15]), engine="north/daily")
    bench.send(daily(life()[:15], days=2), engine="north/slower")
    made = outlook(bench.store, OutlookQuery(by="month", periods=13), NOW)
    assert made.horizon.timestamp() == NOW + replacements.SIGHT * 125 * DAY
    assert [(one.start.month, one.start.day) for one in made.periods] == [
        (n % 12 + 1, 1) for n in range(13)
    ]
    assert [one.unseen == 0 for one in made.periods] == [
        one.end <= made.horizon for one in made.periods
    ]
    assert made.periods[-1].unseen == 2
    assert outlook(bench.store, OutlookQuery(), NOW).periods[-1].end > made.horizon


def test_every_watched_engine_is_counted_or_left_out_with_a_reason(bench):
    young = life()[:15]
    for name in ("sound", "parked", "retired"):
        bench.send(daily(young), engine=f"north/{name}")
    bench.send(daily(young), engine="replay-a/1")
    bench.send(daily(young, NOW - 30 * DAY), engine="north/idle")
    bench.send(daily(young, NOW - 30 * DAY), implausible(life()[15]), engine="north/outdated")
    bench.send(daily(life(), NOW - 7 * DAY), engine="north/overdue")
    bench.send(life(), engine="north/undated")
    bench.send(b"x", engine="north/garbled")
    bench.obey("park", "north/parked")
    bench.obey("retire", "north/retired")
    made = outlook(bench.store, OutlookQuery(), NOW)
    assert made.counted == 3
    assert dict(made.left_out) == {"no_prediction": 1, "no_pace": 1, "stopped": 2}
    assert made.doubtful.model_dump(exclude_defaults=True) == {"outdated": 1, "overdue": 1}
    assert made.periods[0].engines.lower == 1
    assert outlook(bench.store, OutlookQuery(fleet="replay-a"), NOW).counted == 1

    bench.obey("overhaul", "north/overdue")
    bench.restart(threshold=20)
    bench.deliver([])
    made = outlook(bench.store, OutlookQuery(), NOW)
    assert (made.left_out.no_prediction, made.doubtful.overdue, made.doubtful.stale) == (2, 0, 1)


def test_the_route_answers_for_an_empty_fleet_and_a_worn_one_and_refuses_a_bad_query(start):
    daemon = start()
    empty = daemon.get("/api/outlook").json
    assert (empty["counted"], empty["horizon"], empty["periods"]) == (0, None, [])
    daemon.send("north/17", daily(life()[:-5], time.time()))
    found = daemon.get("/api/outlook?fleet=north&by=month&periods=3").json
    assert found["periods"][2]["cumulative"] == {"expected": 1, "lower": 1, "upper": 1}
    for query in ("by=day", "periods=0", "periods=121", "show=all"):
        answer = daemon.get(f"/api/outlook?{query}")
        assert answer.status == 400
        assert query.partition("=")[0] in answer.body.decode()


def test_it_names_the_most_urgent_of_those_left_out_and_doubts_an_engine_with_an_alert(bench):
    for number in range(25):
        bench.send(life()[0], engine=f"north/new-{number}")
    bench.send(daily(life()[:-5], NOW - 30 * DAY), engine="north/idle")
    faulty = [changed(one, T50=None) for one in life()[20:35]]
    bench.send(daily(life()[:20] + faulty), engine="north/faulty")
    made = outlook(bench.store, OutlookQuery(), NOW)
    assert (made.left_out_low_rul, len(made.left_out_engines), made.doubtful.alerted) == (1, 20, 1)
    first = made.left_out_engines[0]
    assert (first.engine, first.reason, first.low_rul) == ("idle", "stopped", "critical")


def test_what_an_earlier_bundle_said_is_not_counted_once_none_predicts(bench):
    bench.send(daily(life()[:-5]))
    bench.restart(bundle="none")
    bench.deliver([])
    made = outlook(bench.store, OutlookQuery(), NOW)
    assert (made.counted, made.left_out.no_prediction, made.periods) == (0, 1, [])
