import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.faults import FAULTS
from rulwatch_models.errors import DataError
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.evaluation.evaluate import evaluate


@pytest.fixture(scope="module")
def lite():
    return Predictor(load_bundle("lite"))


@pytest.fixture
def command(tmp_path):
    """Run a subcommand on a frame, in this process, and return its JSON."""

    def command(name, frame, *options):
        frame.to_csv(path := tmp_path / "in.csv", index=False)
        arguments = [name, path, "--bundle", "lite", "--json", *options]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return json.loads(result.stdout)

    return command


def scored(lite, frame):
    models = {f"summary_mlp_{name}": frame[name] for name in ("rul", "lower", "upper")}
    return evaluate(lite, frame.assign(**models), ["file"] * frame["run"].nunique(), 0, 30)


def test_an_evaluation_matches_hand_computed_values(lite):
    bounds = {"rul": [60.0, 112.0], "lower": [55.0, 100.0], "upper": [65.0, 125.0]}
    known = {"truth": [50.0, 142.0], "last": True, "failed": True}
    result = scored(lite, pd.DataFrame({"run": [0, 1], "risk": [0.02, 0], **bounds, **known}))
    scores = result.last_cycle["all"]
    assert scores.rmse.value == pytest.approx(math.sqrt((100 + 169) / 2), abs=1e-3)
    assert (scores.rmse.low, scores.rmse.high) == (10, 13)
    assert scores.rmse_uncapped.value == pytest.approx(math.sqrt((100 + 900) / 2), abs=1e-3)
    assert scores.score.value == pytest.approx(2 * (math.e - 1), abs=1e-3)
    assert (scores.coverage.value, scores.width.value) == (0.5, 17.5)
    assert (result.risk["all"].mean_risk, result.risk["all"].observed.value) == (0.01, 0)


def test_scores_with_survivors_are_near_those_that_their_hidden_failures_would_give(lite):
    rng, count = np.random.default_rng(0), 3000
    rul, in_view = rng.integers(0, 250, count), rng.integers(0, 200, count)
    guess = {"rul": 30.0, "lower": 0.0, "upper": 60.0, "risk": 0.12}
    whole = pd.DataFrame({"run": range(count), "truth": rul, "failed": True, "last": True, **guess})
    seen = whole.assign(truth=np.minimum(rul, in_view), failed=rul <= in_view)
    true, found, naive = (
        scored(lite, each)
        for each in (whole, seen, whole[seen["failed"]].assign(run=lambda f: range(len(f))))
    )

    assert (found.censored, found.last_cycle) == ((rul > in_view).sum(), {})
    for measure in (
        lambda result: result.all_cycles["all"].rmse.value,
        lambda result: result.all_cycles["all"].coverage.value,
        lambda result: result.risk["all"].observed.value,
    ):
        assert measure(found) == pytest.approx(measure(true), rel=0.05)
        assert measure(naive) != pytest.approx(measure(true), rel=0.2)


def test_engines_that_ran_to_failure_need_no_truth(command):
    fleet = simulate.turbofans(3, seed=0)
    result = command("evaluate", fleet.to_frame())
    assert (result["failures"], result["all_cycles"]["all"]["cycles"]) == (3, len(fleet))
    assert result["risk"]["all"]["observed"]["value"] == pytest.approx(90 / len(fleet), abs=1e-5)
    assert "every engine is taken to have failed at its last row" in result["fates"][0]


@pytest.mark.parametrize("name", ["evaluate", "backtest"])
def test_running_engines_without_a_status_are_not_scored_as_failures(command, name):
    frame = simulate.stop_early(simulate.turbofans(30, seed=0), seed=0)[0].to_frame()
    with pytest.raises(DataError, match=r"\.csv: the engines without a status do not look"):
        command(name, frame)
    young = simulate.turbofans(3, seed=0).to_frame().query("cycle <= 130")
    assert command(name, young)["censored"] == 3
    assert command(name, young, "--all-failed")["failures"] == 3


def test_a_rul_column_does_what_a_truth_file_does(command, tmp_path):
    fleet, ruls = simulate.stop_early(simulate.turbofans(3, seed=0), seed=0)
    np.savetxt(truth := tmp_path / "truth.txt", ruls, "%d")
    frame = fleet.to_frame().assign(status="running")
    left = (fleet.last_cycles() + ruls)[fleet.engines] - fleet.cycles
    expected = command("evaluate", frame, "--truth", truth)
    assert command("evaluate", frame.assign(RUL=left))["last_cycle"] == expected["last_cycle"] != {}
    capped = command("evaluate", fleet.to_frame().assign(RUL=left.clip(max=125)), "--all-failed")
    assert "column RUL does not fall by one in each cycle" in capped["fates"][0]


def test_survivors_that_were_hardly_watched_cannot_be_scored(command):
    frame = simulate.turbofans(1, seed=0).to_frame().head(20).assign(status="running")
    with pytest.raises(DataError, match="no predicted cycle has a known RUL"):
        command("evaluate", frame)


@pytest.mark.parametrize("name", ["evaluate", "backtest"])
@pytest.mark.parametrize("column", ["failure", "status"])
def test_a_fails_soon_label_never_turns_survivors_into_failures(command, name, column):
    fleet, ruls = simulate.stop_early(simulate.turbofans(4, seed=0), seed=0, share=0.5)
    soon = (ruls == 0)[fleet.engines] & (fleet.last_cycles()[fleet.engines] - fleet.cycles < 30)
    frame = fleet.to_frame().assign(**{column: 1 * soon})
    with pytest.raises(DataError, match=f"{column}=status if .* or {column}=ignore if"):
        command(name, frame)
    assert command(name, frame, "--columns", f"{column}=status")["censored"] == 2
    assert command(name, frame, "--columns", f"{column}=ignore", "--all-failed")["censored"] == 0


@pytest.mark.parametrize("name", ["evaluate", "backtest", "replay"])
def test_an_unknown_disturbance_is_refused_with_the_known_ones(name):
    result = CliRunner().invoke(app, [name, "any.csv", "--disturb", "help"])
    assert result.exit_code == 2
    assert all(fault in result.output for fault in FAULTS)


@pytest.mark.parametrize("fault", FAULTS)
def test_every_fault_can_be_evaluated_and_is_in_the_docs(command, fault):
    frame = simulate.turbofans(3, seed=0).to_frame()
    result = command("evaluate", frame, "--disturb", fault)
    assert result["disturb"] == fault
    assert result["all_cycles"] != command("evaluate", frame)["all_cycles"]
    assert f"`{fault}`" in (Path(__file__).parents[2] / "docs/evaluating.md").read_text()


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
    assert ("<img" in page, "&lt;b&gt;.csv" in page, "<b>" in page) == (True, True, False)
    assert "--disturb outage" in page
