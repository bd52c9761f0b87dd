"""Short forms of the long runs in benchmarks/."""

import sys

import pytest

from benchmarks import fault_run, soak
from rulwatch_replay.simulate import turbofans

pytestmark = pytest.mark.usefixtures("mosquitto_installed")


def test_kills_and_broker_restarts_change_no_prediction_and_no_alert(tmp_path):
    fleet = turbofans(8, seed=0)
    with fault_run.private_broker("mosquitto", tmp_path) as broker:
        figures = fault_run.compare(broker, fleet, "lite", kills=5, restarts=2, seed=0)
    assert fault_run.failures(figures) == []
    assert figures["predictions"] == len(fleet)
    assert figures["low_rul revisions"] >= len(fleet.names)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_engines_may_keep_joining_and_retiring():
    result = soak.soak(seconds=1, rate=500, engines=3, bundle="lite")
    assert result.retired >= 3
    assert result.cycles + result.retired == 500
