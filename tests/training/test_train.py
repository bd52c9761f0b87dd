from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rulwatch_models.bundles.bundle import WEIGHTS, load_bundle
from rulwatch_models.errors import DataError
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.data.runs import runs_of
from rulwatch_training.evaluation.evaluate import outcomes
from rulwatch_training.train import Job, train

QUICK = Job("quick", "lite", effort=0.05)


@pytest.fixture(scope="module")
def fleet():
    return simulate.turbofans(14, seed=0)


def test_an_interrupted_run_resumes_and_gives_the_bundle_of_its_seed(fleet, tmp_path):
    def interrupt(stage, done, total):
        if stage == "export":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train([("fleet", fleet)], QUICK, tmp_path / "broken", interrupt)
    resumed, whole = [], []
    one = train([("fleet", fleet)], QUICK, tmp_path / "broken", lambda *r: resumed.append(r[0]))
    other = train([("fleet", fleet)], QUICK, tmp_path / "whole", lambda *r: whole.append(r[0]))
    assert resumed.count("small networks") == 1
    assert whole.count("small networks") > 10
    assert one.label == other.label


def test_the_default_recipe_gives_both_models_from_every_engine(fleet, tmp_path):
    running = dict.fromkeys(fleet.names[:2], "running")
    twice = [("fleet", replace(fleet, statuses=running))] * 2
    bundle = train(twice, Job("both", effort=0.02), tmp_path)
    origin = bundle.manifest.provenance
    assert list(bundle.manifest.models) == ["bilstm_gru_attention", "bayesian_ensemble"]
    everyone = {run.fingerprint(bundle.manifest) for run in runs_of(fleet)}
    assert {*origin.fitted_on} == {*origin.calibrated_on} == everyone
    assert (len(origin.fitted_on), origin.failures) == (14, 12)

    with pytest.raises(DataError, match="was fitted on engine 1"):
        train(twice, Job("again", base=bundle), tmp_path)


def test_where_the_sensors_tell_nothing_a_bundle_is_no_worse_than_age(fleet, tmp_path):
    noise = replace(fleet, readings=np.random.default_rng(0).permutation(fleet.readings))
    scores = train([("noise", noise)], QUICK, tmp_path).manifest.provenance.validation
    assert scores["fused"]["rmse"] <= scores["age_only"]["rmse"]


def test_too_few_failures_is_an_error_that_says_how_many(fleet, tmp_path):
    young = replace(fleet, statuses=dict.fromkeys(fleet.names[2:], "running"))
    with pytest.raises(DataError, match="at least 3 engines that failed, and 2 of these 14 did"):
        train([("fleet", young)], QUICK, tmp_path)


def test_a_bundle_of_format_1_can_still_be_adapted(tmp_path):
    base = load_bundle(Path(__file__).parents[1] / "fixtures/bundles-1/lite")
    job = Job("mine", base=base, effort=0.3)
    adapted = train([("mine", simulate.turbofans(25, seed=1))], job, tmp_path / "work")
    adapted.save(tmp_path / "mine")
    frame = outcomes(Predictor(load_bundle(tmp_path / "mine")), runs_of(simulate.turbofans(20, 2)))
    near = frame[frame["truth"] < 100]
    assert near["truth"].between(near["lower"], near["upper"]).mean() > 0.8


@pytest.mark.parametrize("freeze", [False, True])
def test_adapting_recalibrates_and_tunes_the_means_unless_they_are_frozen(tmp_path, freeze):
    base = load_bundle("lite")
    job = Job("mine", base=base, freeze_means=freeze)
    adapted = train([("mine", simulate.turbofans(25, seed=1))], job, tmp_path)
    before, after = (load_weights(b.files[WEIGHTS])["summary_mlp"].mean for b in (base, adapted))
    assert all(np.array_equal(before[name], after[name]) for name in before) == freeze
    assert adapted.manifest.provenance.adapted_from == base.label

    frame = outcomes(Predictor(adapted), runs_of(simulate.turbofans(40, seed=2)))
    near = frame[frame["truth"] < 100]
    assert near["truth"].between(near["lower"], near["upper"]).mean() > 0.85


def test_train_never_overwrites_a_bundle(rulwatch, tmp_path):
    load_bundle("lite").save(tmp_path / "live")
    result = rulwatch("train", "any.csv", "--output", "live", check=False)
    assert result.returncode == 1
    assert "is not empty" in result.stderr
