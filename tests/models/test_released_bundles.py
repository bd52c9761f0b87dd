"""Bundles that release 0.1.0 trained open whole, and predict as they did then."""

import json
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

from rulwatch import load
from rulwatch_models.bundles.bundle import WEIGHTS
from rulwatch_models.inference import predictor
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.torch_backend import TorchBackend

FOLDER = Path(__file__).parents[1] / "fixtures" / "bundles-1"
CYCLES = FOLDER / "cycles.csv"
LABELS = {
    "lite": "lite@1094a4",
    "default": "default@c2e5a9",
    "dropout": "dropout@30399c",
    "bayesian": "bayesian@5361c1",
    "deterministic": "deterministic@89ea02",
}
# Each is a bundle, the file of its predictions, and the options that they were made with.
RUNS = [
    *((name, name, {}) for name in LABELS),
    *((name, f"{name}-confidence", {"confidence": 0.7}) for name in LABELS),
    *((name, f"{name}-passes", {"passes": 5}) for name in ("default", "dropout", "bayesian")),
]
every_run = pytest.mark.parametrize(("name", "run", "options"), RUNS, ids=[run[1] for run in RUNS])


def assert_as_released(written: str, run: str):
    """Later releases may add columns. Another processor may round a last digit the other way."""
    released = pd.read_csv(FOLDER / "predictions" / f"{run}.csv")
    found = pd.read_csv(StringIO(written))[released.columns]
    pd.testing.assert_frame_equal(found, released, rtol=0, atol=0.021)


def predict(name, options):
    return load(FOLDER / name, **options).predict(pd.read_csv(CYCLES)).to_csv(index=False)


@pytest.mark.parametrize("name", LABELS)
def test_a_bundle_keeps_its_label(name):
    assert load(FOLDER / name).bundle == LABELS[name]


@every_run
def test_python_predicts_as_released(name, run, options):
    assert_as_released(predict(name, options), run)


@every_run
def test_torch_predicts_as_released(name, run, options, monkeypatch):
    def torch_on_the_cpu(bundle):
        return TorchBackend(bundle.manifest, load_weights(bundle.files[WEIGHTS]), "cpu")

    monkeypatch.setattr(predictor, "OnnxBackend", torch_on_the_cpu)
    assert_as_released(predict(name, options), run)


@pytest.mark.parametrize("name", ["lite", "default"])
def test_the_command_predicts_as_released(name, rulwatch):
    assert_as_released(rulwatch("predict", CYCLES, "--bundle", FOLDER / name).stdout, name)


@pytest.mark.parametrize("name", LABELS)
def test_the_command_shows_all_that_the_manifest_holds(name, rulwatch):
    released = json.loads((FOLDER / name / "manifest.json").read_bytes())
    shown = json.loads(rulwatch("bundle", "show", FOLDER / name, "--json").stdout)
    assert {key: shown[key] for key in released} == released


def test_the_cycles_hold_each_kind_of_damage():
    flags = pd.read_csv(FOLDER / "predictions" / "lite.csv")["flags"].dropna()
    damage = {"joined_late", "gap", "missing_sensor", "stuck_sensor", "outlier"}
    assert {*damage, "implausible_readings"} <= set(flags.str.split().explode())
