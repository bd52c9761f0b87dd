from dataclasses import replace

import numpy as np
import pytest
import torch

from rulwatch_models.bundles.manifest import Provenance
from rulwatch_replay import simulate
from rulwatch_training.data.describe import Shape, describe
from rulwatch_training.data.runs import runs_of
from rulwatch_training.data.samples import Mix, sample
from rulwatch_training.fit.bayesian import Bayesian
from rulwatch_training.fit.loop import Fitter, Lesson, TrainingError, Workshop
from rulwatch_training.fit.stages import fit_model
from rulwatch_training.recipes import RECIPES, Stage


@pytest.fixture
def fitter(tmp_path):
    fleet, recipe = simulate.turbofans(8, seed=0), RECIPES["paper-bayesian-ensemble"]
    runs, origin = runs_of(fleet), Provenance(recipe="", seed=0, data={})
    manifest = describe("paper", fleet.channels, runs, Shape(), recipe, origin)
    samples = sample(manifest, runs, Mix(), 300, np.random.default_rng(0))
    lesson = Lesson(samples, np.minimum(samples.rul / manifest.cap, 1))
    return Fitter(manifest, Workshop(tmp_path, effort=0.02), lesson)


def fit(fitter, recipe):
    (plan,) = RECIPES[recipe].plans
    return fit_model(fitter, plan, life_summary=False, start=None)


def test_transferred_means_do_not_move_and_their_variances_do(fitter):
    ensemble = fit(fitter, "paper-bayesian-ensemble")
    for member in ("lstm", "cnn", "sae"):
        for name, mean in fit(fitter, f"paper-source-{member}").mean.items():
            site = f"members.{member}.{name}"
            np.testing.assert_array_equal(ensemble.mean[site], mean)
            if not name.startswith("readout"):
                start = 0.05 * np.sqrt(np.mean(mean**2))
                assert np.abs(ensemble.sigma[site] / start - 1).max() > 5e-4
    assert "readout.rul.weight" in ensemble.sigma
    assert np.abs(ensemble.mean["score"]).max() > 0


@pytest.mark.parametrize("name", ["paper-bilstm", "paper-bilstm-attention", "paper-gru"])
def test_an_ablation_leaves_out_its_layers(fitter, name):
    sites = " ".join(fit(fitter, name).mean)
    assert ("attention" in sites) == ("attention" in name)
    assert ("reverse" in sites) == ("bilstm" in name)


def test_the_best_epoch_on_the_validation_engines_is_kept(fitter):
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)

    def loss(batch):  # fitting pulls the weight towards 10, a tenth in each epoch
        return (line.weight.sum() - (10 if line.training else 0.3)).square()

    stage = Stage(rate=0.1, batch=10_000, epochs=8, one_cycle=False)
    workshop = replace(fitter.workshop, effort=1)
    replace(fitter, validation=fitter.lesson, workshop=workshop).fit(
        "line", stage, line, [line.weight], loss
    )
    assert line.weight.item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("failures", "cap", "steps"),
    [(3, 125, 20), (135, 125, 30), (240, 125, 40 + 40), (240, 50, 40), (2000, 25, 80 + 40)],
)
def test_a_stage_takes_more_steps_with_more_failures(fitter, failures, cap, steps):
    samples = replace(fitter.lesson.samples[np.zeros(failures, int)], engine=np.arange(failures))
    line, totals = torch.nn.Linear(1, 1), set()
    workshop = replace(fitter.workshop, effort=1, progress=lambda _, done, total: totals.add(total))
    stage = Stage(rate=0.1, batch=1, steps=20, extra_steps=1)
    manifest = fitter.manifest.model_copy(update={"cap": cap})
    fitter = Fitter(manifest, workshop, Lesson(samples, samples.rul))
    fitter.fit("line", stage, line, [line.weight], lambda _: line.weight.sum())
    assert totals == {steps}


@pytest.mark.parametrize("validated", [False, True])
def test_a_model_that_is_not_finite_is_refused(fitter, validated):
    fitter.lesson.samples.window[:] = np.nan
    with pytest.raises(TrainingError, match="diverged"):
        fit(replace(fitter, validation=fitter.lesson if validated else None), "paper-gru")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_checkpoint_that_was_cut_short_is_trained_again(fitter, kept):
    fit(fitter, "paper-gru")
    (checkpoint,) = fitter.workshop.checkpoints.iterdir()
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[: int(kept * len(whole))])
    fit(fitter, "paper-gru")
    assert checkpoint.read_bytes() == whole


def test_the_divergence_is_that_of_two_gaussians():
    layer = torch.nn.Linear(3, 2)
    bayesian, centre = (
        Bayesian(layer, ["weight"], prior=0.5, start=0.1),
        layer.weight.detach().clone(),
    )
    layer.weight.data += 0.2
    size, normal = centre.square().mean().sqrt(), torch.distributions.Normal
    expected = torch.distributions.kl_divergence(
        normal(layer.weight, 0.1 * size), normal(centre, 0.5 * size)
    )
    torch.testing.assert_close(bayesian.divergence(), expected.sum())
