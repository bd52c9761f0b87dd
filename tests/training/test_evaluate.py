import json
import math
import typing

import numpy as np
import pandas as pd
import pytest

from rulwatch.commands.evaluate import Disturbance
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.data.disturbances import DISTURBANCES
from rulwatch_training.evaluation.backtest import Costs, backtest
from rulwatch_training.evaluation.evaluate import evaluate


@pytest.fixture(scope="module")
def lite():
    return Predictor(load_bundle("lite"))


def life(run, length, lower):
    """An engine whose lower bound is `lower(true RUL)`."""
    truth = np.arange(length - 1, -1, -1.0)
    columns = {"truth": truth, "lower": lower(truth), "rul": truth, "last": truth == 0}
    return pd.DataFrame({"run": run, "cycle": length - truth, **columns})


def test_a_backtest_matches_hand_computed_values(lite):
    frame = pd.concat(
        [
            life(0, 200, lambda truth: truth - 6),
            life(1, 300, lambda truth: np.where(truth == 150, 0, truth)),
            life(2, 100, lambda truth: truth + 25),
            life(3, 200, lambda truth: truth + 50),
        ]
    )
    result = backtest(lite, frame, 30, Costs(lead=15, failure=10), seen=0)
    (policy,) = (each for each in result.policies if each.threshold == 30)
    assert policy.notice == [35, 150, 4, 0]
    assert (policy.late, policy.never, policy.needless, policy.twice) == (2, 1, 1, 1)
    assert policy.life_unused == pytest.approx((20 + 135) / 800, abs=1e-4)
    assert result.fixed_age == 99
    assert policy.relative_cost == pytest.approx(
        (22 / (180 + 165 + 100 + 200)) / (1 / 99), abs=1e-3
    )


def test_an_evaluation_matches_hand_computed_values(lite):
    bounds = {"rul": [60.0, 112.0], "lower": [55.0, 100.0], "upper": [65.0, 125.0]}
    models = {f"summary_mlp_{name}": values for name, values in bounds.items()}
    frame = pd.DataFrame({"run": [0, 1], "truth": [50.0, 142.0], "last": True, **bounds, **models})
    scores = evaluate(lite, frame, ["file", "file"], seen=0).last_cycle["all"]
    assert scores.rmse.value == pytest.approx(math.sqrt((100 + 169) / 2), abs=1e-3)
    assert (scores.rmse.low, scores.rmse.high) == (10, 13)
    assert scores.rmse_uncapped.value == pytest.approx(math.sqrt((100 + 900) / 2), abs=1e-3)
    assert scores.score.value == pytest.approx(2 * (math.e - 1), abs=1e-3)
    assert (scores.coverage.value, scores.width.value) == (0.5, 17.5)


def test_the_command_offers_every_disturbance():
    assert set(typing.get_args(Disturbance)) == set(DISTURBANCES)


def test_evaluate_writes_json_and_a_report_in_which_names_stay_text(rulwatch, tmp_path):
    fleet, ruls = simulate.stop_early(simulate.turbofans(8, seed=0), seed=0)
    fleet.to_frame().to_csv(tmp_path / "<b>.csv", index=False)
    fleet.to_frame().to_csv(tmp_path / "other.csv", index=False)
    np.savetxt(tmp_path / "truth.txt", ruls, "%d")
    truths = ["--truth", "truth.txt"] * 2
    options = ["--bundle", "lite", "--json", "--report", "out", "--disturb", "outage"]
    result = json.loads(rulwatch("evaluate", "<b>.csv", "other.csv", *truths, *options).stdout)
    assert [each["engines"] for each in result["last_cycle"].values()] == [16, 8, 8]
    page = (tmp_path / "out/evaluation.html").read_text()
    assert (page.count("<img"), "&lt;b&gt;.csv" in page, "<b>" in page) == (2, True, False)


def test_backtest_says_when_the_bundle_was_trained_on_the_engines(rulwatch, nasa, tmp_path):
    file = nasa / "train_FD001.txt"
    output = rulwatch("backtest", file, "--bundle", "lite", "--report", "out").stdout
    assert "trained on 100 of these engines" in output
    assert (tmp_path / "out/backtest.html").read_text().count("<img") == 2
