import pytest

from benchmarks.watching import beginning, trained
from rulwatch_replay import simulate
from rulwatch_training.data.runs import runs_of


@pytest.fixture(scope="session")
def lives():
    """Simulated turbofans, run to failure. The first 30 are for training."""
    return runs_of(simulate.turbofans(50, seed=0))


@pytest.fixture(scope="session")
def bundle(lives):
    """Its channels are named `column 1` to `column 24`."""
    return trained([beginning(run, 70) for run in lives[:30]])
