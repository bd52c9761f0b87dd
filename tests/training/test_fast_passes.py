from dataclasses import replace

import numpy as np
import pytest

from rulwatch_models.bundles.bundle import WEIGHTS, load_bundle
from rulwatch_models.bundles.manifest import ModelSpec
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_replay import simulate
from rulwatch_training.data.runs import runs_of
from rulwatch_training.data.samples import Mix, sample
from rulwatch_training.fit.fast_passes import choose_fast_passes

ENSEMBLE = "bayesian_ensemble"
BUNDLE = load_bundle("default")
UNCHOSEN = ModelSpec(architecture=ENSEMBLE, life_summary=False)


@pytest.fixture(scope="module")
def weights():
    return load_weights(BUNDLE.files[WEIGHTS])[ENSEMBLE]


@pytest.fixture(scope="module")
def probes():
    runs = runs_of(simulate.turbofans(3, 0))
    samples = sample(BUNDLE.manifest, runs, Mix(), 60, np.random.default_rng(0))
    return samples[np.flatnonzero(samples.rul < 110)]


def centres(model, weights, probes, passes=None):
    manifest = BUNDLE.manifest.model_copy(update={"models": {ENSEMBLE: model}})
    backend = TorchBackend(manifest, {ENSEMBLE: weights}, "cpu")
    monte_carlo = MonteCarlo(manifest, {ENSEMBLE: weights}, backend, passes)
    return 125 * monte_carlo.estimate(probes.window, probes.summary)[ENSEMBLE].centre ** 2


def test_fast_passes_skip_the_rows_that_the_lstm_forgets(weights, probes):
    chosen = choose_fast_passes(BUNDLE.manifest, UNCHOSEN, weights, probes, effort=0.01)
    whole = chosen.model_copy(update={"lstm_rows": None})
    moved = np.abs(centres(chosen, weights, probes) - centres(whole, weights, probes))
    assert chosen.lstm_rows < 20
    assert 0 < moved.mean() < 0.1


def test_an_lstm_that_forgets_nothing_reads_the_whole_buffer(weights, probes):
    # Torch orders an LSTM's gates as input, forget, cell and output.
    never_forgets = {
        name: bias + np.repeat(np.float32([-3, 20, 0, 0]), len(bias) // 4)
        for name, bias in weights.mean.items()
        if name.endswith("bias_hh_l0")
    }
    weights = replace(weights, mean=weights.mean | never_forgets)
    assert choose_fast_passes(BUNDLE.manifest, UNCHOSEN, weights, probes, 0.01).lstm_rows is None


def test_probes_at_the_cap_do_not_vouch_for_skipping_rows(weights):
    runs = runs_of(simulate.turbofans(20, 0))
    young = [run.keeping(run.rul > 170) for run in runs if run.end > 200]
    probes = sample(BUNDLE.manifest, young, Mix(), 40, np.random.default_rng(0))
    probes = probes[centres(UNCHOSEN, weights, probes) > 125]
    assert len(probes) >= 16
    assert choose_fast_passes(BUNDLE.manifest, UNCHOSEN, weights, probes, 0.01).lstm_rows is None


def test_plain_passes_read_the_whole_buffer(weights, probes):
    model = BUNDLE.manifest.models[ENSEMBLE]
    short, whole = (model.model_copy(update={"lstm_rows": rows}) for rows in (1, None))
    np.testing.assert_array_equal(
        centres(short, weights, probes, passes=2), centres(whole, weights, probes, passes=2)
    )
