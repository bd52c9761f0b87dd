import subprocess
import sys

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
        np.testing.assert_allclose(graphs[name].mean, networks[name].mean, atol=0.01)
        np.testing.assert_allclose(graphs[name].scale, networks[name].scale, atol=0.01)


def test_both_models_spread_and_fast_passes_match_plain_ones(estimate):
    tuned, plain = estimate(), estimate(passes=120)
    for name in MODELS:
        assert plain[name].spread.min() > 0.02
        assert 0.6 < tuned[name].spread.mean() / plain[name].spread.mean() < 1.6
        assert np.sqrt(np.mean((tuned[name].mean - plain[name].mean) ** 2)) < 1


def test_the_fusion_is_an_equal_mixture(estimate):
    made = estimate()
    one, other = (made[name] for name in MODELS)
    np.testing.assert_allclose(made["fused"].mean, (one.mean + other.mean) / 2)
    variance = (one.scale**2 + other.scale**2) / 2 + ((one.mean - other.mean) / 2) ** 2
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
    with pytest.raises(BundleError, match=r"0\.999: choose one of .*0\.95"):
        Predictor(lite.bundle, confidence=0.999)


def test_a_missing_gpu_is_an_error_unless_the_device_is_auto(lite, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RulwatchError, match="no GPU"):
        Predictor(lite.bundle, device="cuda")
    assert Predictor(lite.bundle, device="auto").device == "cpu"


def test_predicting_needs_no_torch_and_sends_no_telemetry():
    program = (
        "import os, sys, rulwatch; rulwatch.load();"
        "print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 1\n"
