from dataclasses import replace

import numpy as np
import pytest

from rulwatch_models.bundles.bundle import WEIGHTS, load_bundle
from rulwatch_models.errors import DataError
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from rulwatch_training.data.runs import runs_of
from rulwatch_training.evaluation.evaluate import outcomes
from rulwatch_training.fit.loop import TrainingError
from rulwatch_training.train import Job, train

QUICK = Job("quick", "lite", effort=0.05)


@pytest.fixture(scope="module")
def fleet():
    return simulate.turbofans(14, seed=0)


def test_an_interrupted_run_resumes_and_gives_the_bundle_of_its_seed(fleet, tmp_path):
    def interrupt(stage, done, total):
        if stage.startswith("summary_mlp 1"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train([("fleet", fleet)], QUICK, tmp_path / "broken", interrupt)
    reports = []
    resumed = train([("fleet", fleet)], QUICK, tmp_path / "broken", lambda *r: reports.append(r[0]))
    assert reports.count("summary_mlp 0: life summary") == 1
    assert reports.count("summary_mlp 1: life summary") > 10
    assert resumed.label == train([("fleet", fleet)], QUICK, tmp_path / "whole").label


def test_the_default_recipe_gives_both_models_from_disjoint_engines(fleet, tmp_path):
    running = dict.fromkeys(fleet.names[:2], "running")
    twice = [("fleet", replace(fleet, statuses=running))] * 2
    bundle = train(twice, Job("both", effort=0.03), tmp_path)
    origin = bundle.manifest.provenance
    assert list(bundle.manifest.models) == ["bilstm_gru_attention", "bayesian_ensemble"]
    assert (len(origin.fitted_on), len(origin.calibrated_on)) == (3, 9)
    failed = {run.fingerprint(bundle.manifest) for run in runs_of(fleet) if run.name not in running}
    assert {*origin.fitted_on, *origin.calibrated_on} == failed
    assert bundle.manifest.calibration.confidences[-1] == 0.9


def test_a_model_that_learnt_nothing_is_refused(fleet, tmp_path):
    # Engines that all seem to fail at one healthy moment or another, for no visible reason.
    rng = np.random.default_rng(0)
    ends = rng.permutation(np.linspace(3, 100, len(fleet.names)))
    cut = fleet.take(fleet.cycles <= ends[fleet.engines])
    noise = replace(cut, readings=rng.permutation(cut.readings), cycles=cut.cycles + 400)
    with pytest.raises(TrainingError, match="collapsed"):
        train([("noise", noise)], QUICK, tmp_path)


def test_too_few_engines_is_an_error_that_says_how_many(fleet, tmp_path):
    with pytest.raises(DataError, match=r"0\.95 needs at least 22 engines.*there are 14"):
        train([("fleet", fleet)], replace(QUICK, confidence=0.95), tmp_path)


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
