import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.data.disturbances import disturb_all
from rulwatch_training.data.runs import runs_of
from rulwatch_training.evaluation.age_only import with_age_only
from rulwatch_training.evaluation.backtest import AlertChange, backtest
from rulwatch_training.evaluation.costs import Costs
from rulwatch_training.evaluation.evaluate import outcomes


@pytest.fixture(scope="module")
def lite():
    return Predictor(load_bundle("lite"))


def life(length, lower, *, first=1, last=None, failed=True):
    """An engine seen from cycle `first` to `last`, whose lower bound is `lower(cycles left)`."""
    cycles = np.arange(first, (last or length) + 1)
    truth = (length - cycles).astype(float)
    columns = {"truth": truth, "lower": lower(truth), "rul": truth, "last": cycles == cycles[-1]}
    return pd.DataFrame({"cycle": cycles, "failed": failed, **columns})


def at_30(lite, *lives):
    frame = pd.concat(one.assign(run=run, engine=f"e{run}") for run, one in enumerate(lives))
    result = backtest(lite, frame, 30, Costs(lead=15, failure=10), seen=0)
    return result, next(each for each in result.policies if each.threshold == 30)


def test_a_backtest_matches_hand_computed_values(lite):
    result, policy = at_30(
        lite,
        life(200, lambda truth: truth - 6),
        life(300, lambda truth: np.where(truth == 150, 0, truth)),
        life(100, lambda truth: truth + 25),
        life(200, lambda truth: truth + 50),
    )
    assert policy.notice == [35, 150, 4, 0]
    assert (policy.warned, policy.never, policy.false_alarms) == (3, 1, 0)
    assert (policy.late, policy.needless, policy.twice) == (2, 1, 1)
    assert policy.life_unused == pytest.approx((20 + 135) / 800, abs=1e-4)
    assert result.fixed_age == 99
    assert policy.relative_cost == pytest.approx(22 / (180 + 165 + 100 + 200) * 99, abs=1e-3)
    assert [(change.cycle, change.to) for change in result.alerts if change.engine == "e1"] == [
        *((150, "critical"), (155, "cleared"), (271, "warning"), (291, "critical"))
    ]


def test_a_false_alarm_costs_a_replacement_and_a_quiet_survivor_gives_free_service(lite):
    result, policy = at_30(
        lite,
        life(100, lambda truth: truth),
        life(300, lambda truth: 0 * truth + 125, failed=False),
        life(300, lambda truth: np.where(truth <= 200, 20, 125), failed=False),
        life(50, lambda truth: np.where(truth <= 2, 20, 125), failed=False),
    )
    assert (result.failures, result.censored, policy.notice) == (1, 3, [29])
    assert (policy.warned, policy.never, policy.late) == (1, 0, 0)
    assert (policy.false_alarms, policy.false_alarms_recent) == (2, 1)
    assert AlertChange("e2", 100, "warning") in result.alerts
    assert result.fixed_age == 99
    ours, fixed = 3 / (86 + 300 + 115 + 50), 3 / (3 * 99 + 50)
    assert policy.relative_cost == pytest.approx(ours / fixed, abs=1e-3)


def test_where_failures_are_rare_the_yardstick_is_running_to_failure(lite):
    survivors = [life(300, lambda truth: 0 * truth + 125, failed=False)] * 30
    result, policy = at_30(lite, life(100, lambda truth: truth), *survivors)
    assert result.fixed_age is None
    assert policy.relative_cost == pytest.approx((1 / 9086) / (10 / 9100), abs=1e-3)


def test_an_engine_first_seen_in_mid_life_serves_only_from_then(lite):
    result, policy = at_30(
        lite,
        life(1100, lambda truth: truth, first=1001),
        life(1200, lambda truth: truth, first=1196),
    )
    assert (policy.notice, policy.late, result.seen_too_late) == ([29, 4], 1, 1)
    assert policy.life_unused == pytest.approx(14 / 100, abs=1e-4)
    assert result.fixed_age == 1099
    assert policy.relative_cost == pytest.approx((1 / 86) / (1 / 99), abs=1e-3)


def test_an_engine_whose_rows_stop_early_is_neither_missed_nor_a_false_alarm(lite):
    stopped = (life(200, lambda truth: truth, last=last) for last in (100, 180))
    result, policy = at_30(lite, *stopped)
    assert (policy.warned, policy.never, policy.undecided, policy.false_alarms) == (1, 0, 1, 0)
    assert (policy.notice, result.cheapest) == ([29], None)


def test_survivors_alone_give_false_alarms_and_a_report(rulwatch, tmp_path):
    simulate.turbofans(2, seed=0).to_frame().assign(status="running").to_csv(tmp_path / "in.csv")
    output = rulwatch("backtest", "in.csv", "--bundle", "lite", "--report", "out").stdout
    assert "0 of 0 failures and missed 0, with false alarms on 2 of 2 survivors" in output
    assert (tmp_path / "out/backtest.html").read_text().count("<img") == 2


def test_the_cheapest_threshold_follows_the_lead_time_and_not_the_threshold(rulwatch, tmp_path):
    simulate.turbofans(10, seed=0).to_frame().to_csv(tmp_path / "in.csv")
    low, high = (
        json.loads(
            rulwatch("backtest", "in.csv", "--bundle", "lite", "--json", "--threshold", n).stdout
        )
        for n in (30, 90)
    )
    assert low["cheapest"] == high["cheapest"]
    by_lead = [each["threshold"] for each in low["cheapest_by_lead"]]
    assert by_lead == sorted(set(by_lead))
    assert len(by_lead) == 4


def test_the_report_explains_itself_and_keeps_names_as_text(rulwatch, tmp_path):
    frame = simulate.turbofans(3, seed=0).to_frame()
    names = {"1": "北京一号", "2": "north-plant-" * 8, "3": "<b>$x^2$"}
    frame.assign(engine=frame["engine"].map(names)).to_csv(tmp_path / "fleet.csv")
    options = ("--bundle", "lite", "--confidence", 0.8, "--disturb", "spikes", "--report", "out")
    before = date.today()
    result = rulwatch("backtest", "fleet.csv", *options)
    page = (tmp_path / "out/backtest.html").read_text("utf-8")
    for text in (page, result.stdout):
        assert str(before) in text or str(date.today()) in text
        for fact in ("fleet.csv", "80%", "--disturb spikes", "Survivors with an alert", "--lead"):
            assert fact in text
        assert "held out only if you chose nothing" in text
    assert page.count('<tr class="best">') == page.count("<td>cheapest</td>") == 1
    for name in (names["1"], names["2"], "&lt;b&gt;$x^2$"):
        assert f"<figcaption>Engine {name}</figcaption>" in page
    assert "Warning" not in result.stderr


def test_engines_that_the_bundle_was_trained_on_are_not_called_held_out(rulwatch, nasa):
    output = rulwatch("backtest", nasa / "train_FD001.txt", "--bundle", "lite").stdout
    assert "trained on 100 of these engines" in output
    assert "held out" not in output


def test_age_alone_is_of_the_scored_cycles_when_an_earlier_life_comes_first(lite):
    manifest = lite.bundle.manifest
    runs = disturb_all(manifest, runs_of(simulate.turbofans(4, seed=0)), "overhaul")

    def by_age(runs):
        return with_age_only(outcomes(lite, runs), runs, manifest, 0.9, 30)

    scored, whole = by_age(runs), by_age([replace(run, begins=0) for run in runs])
    both = scored.merge(whole, on=["run", "cycle"])
    assert len(both) == len(scored) < len(whole)
    np.testing.assert_array_equal(both["age_only_rul_x"], both["age_only_rul_y"])
