"""Comparing a candidate with the running bundle."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import structlog
from typer.testing import CliRunner

from rulwatch.fates import count_fates
from rulwatch.main import app
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.errors import RulwatchError
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay.simulate import turbofans
from rulwatch_training.data.runs import runs_of, table_of
from rulwatch_training.evaluation import comparison_summary
from rulwatch_training.evaluation.comparison import _extreme_guesses, compare
from rulwatch_training.evaluation.removals import failing_later, left_at_removal
from tests.daemon.bench import Bench, life

LITE = load_bundle("lite")
SAMPLED = 'bundle = "lite"\ncycle_from = "time"\ncycle_step = "1h"\ncycle_rules = {s4 = "most"}'


def lite_with(**changes):
    return replace(LITE, manifest=LITE.manifest.model_copy(update=changes))


def trained_on(runs):
    known = tuple(run.fingerprint(LITE.manifest) for run in runs)
    return lite_with(provenance=LITE.manifest.provenance.model_copy(update={"fitted_on": known}))


def vague():
    calibration = LITE.manifest.calibration
    factors = {name: 4 * each for name, each in calibration.factors.items()}
    return lite_with(calibration=calibration.model_copy(update={"factors": factors}))


@pytest.fixture(scope="module")
def runs():
    *failed, last = runs_of(turbofans(15, seed=3))
    return [*failed, replace(last.keeping(last.ages <= 50), end=50.0, failed=False)]


def test_each_engine_that_the_running_bundle_does_not_know_is_held_out_once(runs):
    held_out = []
    running = Predictor(trained_on(runs[:4]))
    result = compare(running, 30, runs, lambda names: held_out.extend(names) or LITE)
    assert sorted(held_out) == sorted(run.name for run in runs[4:])
    assert (result.verdict, result.seen, result.failures, result.censored) == ("unclear", 4, 10, 1)
    assert vars(result.running) == pytest.approx(vars(result.candidate), abs=1e-3)


def test_wider_intervals_hold_more_and_are_still_worse(runs):
    worse = compare(Predictor(LITE), 30, runs, lambda _: vague())
    assert worse.candidate.coverage > worse.running.coverage
    assert "WORSE" in comparison_summary.describe_verdict(worse)
    assert compare(Predictor(vague()), 30, runs, lambda _: LITE).verdict == "better"


def removed(runs, cycles_early):
    return [
        replace(run.keeping(run.rul >= cycles_early), end=run.end - cycles_early, failed=False)
        for run in runs
    ]


def test_a_life_removed_on_an_alert_is_learnt_as_failing_when_it_was_expected_to(runs):
    worn, sound = removed(runs[:10], 20), removed(runs[10:14], 100)
    left = left_at_removal(Predictor(LITE), 30, worn + sound)
    assert list(left) == [run.name for run in worn]
    assert sum(left.values()) / len(left) == pytest.approx(20, abs=4)
    table = table_of(worn + sound, LITE.manifest.channels)
    table = replace(table, statuses=dict.fromkeys(table.names, "removed"))
    taught = [(run.failed, run.rul[-1]) for run in runs_of(failing_later(table, left))]
    assert taught == [(True, cycles) for cycles in left.values()] + [(False, 0)] * 4


def test_cycles_too_worn_to_be_predicted_use_up_what_a_removed_life_had_left(runs):
    (earlier,), (run,) = removed(runs[:1], 20), removed(runs[:1], 12)
    run = replace(run, readings=np.where((run.ages > earlier.end)[:, None], np.nan, run.readings))
    before, after = (left_at_removal(Predictor(LITE), 30, [one]) for one in (earlier, run))
    assert after[run.name] == before[run.name] - 8


def test_each_removed_life_is_guessed_at_on_its_own():
    old = pd.DataFrame({"run": [0, 1], "truth": 0.0, "rul": 40.0, "lower": 30.0, "upper": 50.0})
    new = old.assign(lower=[0.0, 70.0], upper=[10.0, 80.0])
    worst, best = _extreme_guesses(old, new, 80, 0.9)
    assert worst[0] >= 50 and worst[1] <= 30
    assert best[0] == 0 and best[1] >= 70


def test_a_verdict_must_hold_whatever_the_removed_lives_had_left(runs):
    def verdict(worn):
        left = left_at_removal(running, 30, worn)
        result = compare(running, 30, [*runs, *worn], lambda _: LITE, left)
        assert result.candidate.alerted_removals == len(worn)
        return comparison_summary.describe_verdict(result)

    running = Predictor(vague())
    worn = [replace(run, name=f"r{run.name}") for run in removed(runs_of(turbofans(9, seed=4)), 15)]
    assert verdict(worn).startswith("No verdict")
    fresh = replace(worn[0].keeping(worn[0].rul < 3), name="briefly seen")
    assert verdict([fresh]).startswith("The candidate is better")


@pytest.mark.parametrize(("unseen", "words"), [(4, "too few to compare"), (9, "It takes 10")])
def test_too_few_failures_give_no_verdict(runs, unseen, words):
    result = compare(Predictor(trained_on(runs[unseen:])), 30, runs, lambda _: vague())
    assert (result.verdict, bool(result.gain)) == ("too_few", unseen >= 5)
    assert words in comparison_summary.describe_verdict(result)


def test_the_command_writes_a_candidate_and_leaves_the_store_alone(tmp_path, request):
    def candidate(*words):
        options = ("--state", tmp_path / "state", "--output", tmp_path / "next", "--effort", 0.05)
        words = map(str, ("candidate", "--json", *options, *words))
        return CliRunner().invoke(app, list(words), catch_exceptions=False).stdout

    request.addfinalizer(structlog.reset_defaults)
    with closing(Bench(tmp_path / "state")) as bench:
        for number in range(4):
            bench.send(life(number), engine=f"north/{number}")
            bench.obey("retire", f"north/{number}", failed=number < 3)
        bench.send(life(4)[:-45])
        bench.send(life(5)[:40], engine="north/young")
        bench.obey("retire", "north/young")
        before = list(bench.store.connection.iterdump())
        with pytest.raises(RulwatchError, match="last run with the bundle lite@"):
            candidate()
        (config := tmp_path / "site.toml").write_text(SAMPLED)
        report = json.loads(candidate("--config", config))
        assert list(bench.store.connection.iterdump()) == before
    written = load_bundle(tmp_path / "next")
    assert (report["running"], report["candidate"]) == (LITE.label, written.label)
    assert (report["failures"], report["censored"], report["removed_on_alert"]) == (3, 3, 1)
    assert report["removed_otherwise"] == 1
    assert report["comparison"]["verdict"] == "too_few"
    assert written.manifest.provenance.failures == 4
    assert "with 1 removed under low_rul" in next(iter(written.manifest.provenance.data))
    assert written.manifest.channels == LITE.manifest.channels
    assert written.manifest.sampling.model_dump() == {"step": "1h", "rules": {"T50": "most"}}
    # Three failures give wide intervals, which alert sooner.
    assert [one["engine"] for one in report["preview"]["changes"]] == ["17"]


def test_an_engine_of_whole_numbers_is_known_although_it_has_run_on_since(runs):
    coarse = [replace(run, readings=run.readings.round()) for run in runs]
    running = Predictor(trained_on([run.keeping(run.ages <= 40) for run in coarse[:12]]))
    assert compare(running, 30, coarse, lambda _: LITE).seen == 12


def test_one_engine_is_spoken_of_in_the_singular(runs):
    assert count_fates(runs[:1]).startswith("Of 1 engine, 1 is taken as failed and 0 as censored")
