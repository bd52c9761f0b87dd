"""The shipped bundles keep the promises of docs/results.md on NASA's test engines."""

import numpy as np
import pytest

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.turbofan import SUBSETS
from rulwatch_models.files.reading import read_table, read_truth
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.data.disturbances import DISTURBANCES, disturb_all
from rulwatch_training.data.runs import runs_of
from rulwatch_training.evaluation.backtest import Costs, backtest
from rulwatch_training.evaluation.evaluate import outcomes

BEST_PUBLISHED = (10.61, 11.58, 10.52, 12.38)


@pytest.fixture(scope="module")
def subsets(nasa):
    tables = [read_table(nasa / f"test_{name}.txt") for name in SUBSETS]
    truths = [nasa / f"RUL_{name}.txt" for name in SUBSETS]
    return [(table, read_truth(path, table)) for table, path in zip(tables, truths, strict=True)]


@pytest.mark.parametrize("name", ["default", "lite"])
def test_a_shipped_bundle_beats_the_published_record_with_intervals_that_hold(subsets, name):
    predictor, covered = Predictor(load_bundle(name)), []
    for (table, truth), record in zip(subsets, BEST_PUBLISHED, strict=True):
        last, truth = predict_table(predictor, table, last=True), np.minimum(truth, 125)
        assert np.sqrt(np.mean((last["rul"].to_numpy() - truth) ** 2)) < record
        covered += ((last["lower"] <= truth) & (truth <= last["upper"])).tolist()
    assert np.mean(covered) >= 0.88


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_intervals_hold_near_failure_on_damaged_histories(subsets, disturbance):
    predictor = Predictor(load_bundle("lite"))
    runs = [run for table, truth in subsets for run in runs_of(table, truth) if run.rul[-1] <= 60]
    frame = outcomes(predictor, disturb_all(predictor.bundle.manifest, runs, disturbance))
    near = frame[frame["truth"] <= 60]
    assert near["truth"].between(near["lower"], near["upper"]).mean() > 0.85


@pytest.mark.parametrize("name", ["default", "lite"])
def test_simulated_engines_are_accepted_and_alerted_in_time(name):
    predictor = Predictor(load_bundle(name))
    frame = outcomes(predictor, runs_of(simulate.turbofans(15, seed=0)))
    result = backtest(predictor, frame, 30, Costs(lead=15, failure=10), seen=0)
    (policy,) = (each for each in result.policies if each.threshold == 30)
    assert (result.refused, policy.late, policy.needless) == (0, 0, 0)
