import numpy as np
import pytest

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate


@pytest.fixture(scope="session")
def lite():
    return Predictor(load_bundle("lite"))


@pytest.fixture(scope="session")
def default():
    return Predictor(load_bundle("default"))


@pytest.fixture
def readings():
    """The whole life of one simulated engine."""
    return simulate.turbofans(1, seed=3).readings


@pytest.fixture
def live(lite):
    """`live(readings)` predicts every cycle of one engine."""

    def live(readings, ages=None, predictor=lite):
        ages = np.arange(1, len(readings) + 1) if ages is None else np.asarray(ages)
        assert predictor.screen(readings) == {}
        return predictor.advance([NEW_STATE], np.zeros_like(ages), ages, readings)[0]

    return live
