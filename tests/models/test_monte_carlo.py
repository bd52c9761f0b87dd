import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from rulwatch_models.bundles.bundle import WEIGHTS
from rulwatch_models.errors import BundleError, RulwatchError
from rulwatch_models.inference.draws import balanced_draws, load_weights
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.onnx_backend import OnnxBackend
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_replay import simulate
from rulwatch_training.data.runs import runs_of
from rulwatch_training.data.samples import Mix, sample

MODELS = ("bilstm_gru_attention", "bayesian_ensemble")
GPU = torch.cuda.is_available()


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def cycles(estimate):
    return 125 * estimate.centre.clip(0, 1) ** 2


@pytest.fixture(scope="module")
def weights(default):
    return load_weights(default.bundle.files[WEIGHTS])


@pytest.fixture(scope="module")
def estimate(default, weights):
    manifest = default.bundle.manifest
    samples = sample(
        manifest, runs_of(simulate.turbofans(3, 0)), Mix(), 60, np.random.default_rng(0)
    )
    samples = samples[np.flatnonzero(samples.rul < 110)]

    def estimate(backend=None, passes=None):
        monte_carlo = MonteCarlo(manifest, weights, backend or OnnxBackend(default.bundle), passes)
        return monte_carlo.estimate(samples.window, samples.summary)

    return estimate


@pytest.mark.parametrize("passes", [None, 3])
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not GPU, reason="needs a GPU"))]
)
def test_the_graphs_agree_with_torch(default, weights, estimate, device, passes):
    graphs = estimate(passes=passes)
    networks = estimate(TorchBackend(default.bundle.manifest, weights, device), passes)
    for name in MODELS:
        np.testing.assert_allclose(graphs[name].centre, networks[name].centre, atol=4e-5)
        np.testing.assert_allclose(graphs[name].scale, networks[name].scale, atol=4e-5)


def test_both_models_spread_and_fast_passes_match_plain_ones(estimate):
    fast, plain = estimate(), estimate(passes=120)
    for name in MODELS:
        assert plain[name].spread.min() > 0.001
        assert 0.6 < fast[name].spread.mean() / plain[name].spread.mean() < 1.6
        assert rms(cycles(fast[name]) - cycles(plain[name])) < 1


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        ("bilstm_gru_attention", "trunk.layers.0."),  # the BiLSTM
        ("bilstm_gru_attention", "trunk.layers.1."),  # the GRU
        ("bilstm_gru_attention", "trunk.attention."),
        ("bayesian_ensemble", "members.lstm.trunk."),
        ("bayesian_ensemble", "members.cnn.trunk."),
        ("bayesian_ensemble", "members.sae.trunk."),
    ],
)
def test_shuffling_any_of_the_papers_networks_ruins_the_answers(
    default, weights, estimate, model, layers
):
    rng, mean = np.random.default_rng(0), weights[model].mean
    shuffled = {
        name: rng.permutation(tensor.ravel()).reshape(tensor.shape)
        for name, tensor in mean.items()
        if name.startswith(layers)
    }
    broken = weights | {model: replace(weights[model], mean=mean | shuffled)}
    sound, ruined = estimate(), estimate(TorchBackend(default.bundle.manifest, broken, "cpu"))
    assert rms(cycles(ruined[model]) - cycles(sound[model])) > 8
    assert rms(cycles(ruined["fused"]) - cycles(sound["fused"])) > 4


def test_the_networks_read_nothing_but_the_buffer(default):
    assert not any(model.life_summary for model in default.bundle.manifest.models.values())
    assert tuple(default.bundle.manifest.models) == MODELS


def test_the_variances_have_moved_from_where_they_started(weights):
    ensemble = weights["bayesian_ensemble"]
    widths = np.concatenate(
        [(sigma / rms(ensemble.mean[name])).ravel() for name, sigma in ensemble.sigma.items()]
    )
    narrow, wide = np.quantile(widths, [0.001, 0.9])
    assert narrow < 0.03 < 0.06 < wide


def test_the_fusion_is_an_equal_mixture(estimate):
    made = estimate()
    one, other = (made[name] for name in MODELS)
    np.testing.assert_allclose(made["fused"].centre, (one.centre + other.centre) / 2)
    variance = (one.scale**2 + other.scale**2) / 2 + ((one.centre - other.centre) / 2) ** 2
    np.testing.assert_allclose(made["fused"].scale ** 2, variance)


@pytest.mark.parametrize("name", MODELS)
def test_balanced_draws_average_to_the_mean(default, weights, name):
    model = default.bundle.manifest.models[name]
    draws = balanced_draws(weights[name], model.sampled, model.passes, seed=5)
    assert draws
    for site, drawn in draws.items():
        np.testing.assert_allclose(drawn.mean(axis=0), weights[name].mean[site], atol=1e-5)
        assert drawn.std(axis=0).min() > 0


def test_higher_confidence_nests_the_lower(lite, live, readings):
    narrow, wide = (
        live(readings, predictor=Predictor(lite.bundle, level)) for level in (0.8, 0.95)
    )
    assert (wide.lower <= narrow.lower).all()
    assert (narrow.lower <= narrow.rul).all()
    assert (narrow.rul <= narrow.upper).all()
    assert (narrow.upper <= wide.upper).all()
    assert (wide.upper - wide.lower).mean() > 1.2 * (narrow.upper - narrow.lower).mean()


def test_an_unsupported_confidence_is_refused(lite):
    with pytest.raises(BundleError, match=r"0\.999: choose one from 0\.5 to 0\.99"):
        Predictor(lite.bundle, confidence=0.999)


def test_a_missing_gpu_is_an_error_unless_the_device_is_auto(lite, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RulwatchError, match="no GPU"):
        Predictor(lite.bundle, device="cuda")
    assert Predictor(lite.bundle, device="auto").device == "cpu"


def test_a_gpu_that_fails_its_trial_batch_is_not_trusted(lite, monkeypatch, caplog):
    def no_kernels(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nand much more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(TorchBackend, "__init__", lambda self, *_: setattr(self, "batch", 64))
    monkeypatch.setattr(TorchBackend, "run", no_kernels)
    assert Predictor(lite.bundle, device="auto").device == "cpu"
    assert "a trial batch failed on the GPU (CUDA error: no kernel image" in caplog.text
    with pytest.raises(RulwatchError, match="trial batch failed"):
        Predictor(lite.bundle, device="cuda")


@pytest.mark.parametrize(("error", "device"), [(0, "cuda"), (0.01, "cpu")])
def test_a_gpu_is_trusted_only_if_it_gives_the_processors_answers(
    default, monkeypatch, error, device
):
    build, run = TorchBackend.__init__, TorchBackend.run
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(TorchBackend, "__init__", lambda self, m, w, _: build(self, m, w, "cpu"))
    monkeypatch.setattr(TorchBackend, "run", lambda *arguments: run(*arguments) + error)
    assert Predictor(default.bundle, device="auto").device == device


def test_predicting_needs_no_torch_and_sends_no_telemetry():
    program = (
        "import os, sys, rulwatch; rulwatch.load();"
        "print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 1\n"
