"""What only a real GPU can show. These are the tests that may skip in CI."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from rulwatch import load
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_replay import simulate
from rulwatch_training.train import Job, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RELEASED = sorted(
    p.parent for p in Path(__file__).parent.glob("fixtures/bundles-1/*/manifest.json")
)
FIGURES = ["rul", "lower", "upper"]


def assert_same(found, expected):
    """Figures have two decimals, and the last may round the other way."""
    pd.testing.assert_frame_equal(found[FIGURES], expected[FIGURES], rtol=0, atol=0.021)


@pytest.fixture(scope="module")
def fleet():
    return simulate.turbofans(25, seed=0)


@pytest.mark.parametrize("passes", [None, 3])
@pytest.mark.parametrize("bundle", ["default", "lite", *RELEASED], ids=lambda b: str(b)[-16:])
def test_a_gpu_predicts_as_the_processor_does(fleet, bundle, passes):
    frame = fleet.to_frame()
    on_gpu = load(bundle, device="cuda", passes=passes).predict(frame)
    assert_same(on_gpu, load(bundle, passes=passes).predict(frame))


def test_an_answer_does_not_depend_on_its_batch(fleet):
    model, frame = load(device="cuda"), fleet.to_frame()
    engine, life = model.engine(), frame[frame["engine"] == fleet.names[0]]
    alone = pd.DataFrame([engine.feed(row["cycle"], row) for row in life.to_dict("records")])
    assert_same(alone, model.predict(frame).loc[life.index])


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "lite"},
        {"recipe": "default"},
        {"recipe": "paper-bilstm-gru-attention"},
        {"recipe": "paper-bayesian-ensemble"},
        {"base": "lite"},
        {"base": "default"},
    ],
    ids=str,
)
def test_a_bundle_that_a_gpu_trained_serves_on_either_device(fleet, tmp_path, settings):
    settings = {key: load_bundle(v) if key == "base" else v for key, v in settings.items()}
    torch.cuda.reset_peak_memory_stats()
    job = Job("mine", device="cuda", effort=0.03, **settings)
    train([("fleet", fleet)], job, tmp_path / "work").save(tmp_path / "mine")
    assert torch.cuda.max_memory_allocated() > 0

    frame = simulate.turbofans(3, seed=1).to_frame()
    on_cpu = load(tmp_path / "mine").predict(frame)
    assert on_cpu["rul"].notna().all()
    assert_same(load(tmp_path / "mine", device="cuda").predict(frame), on_cpu)
