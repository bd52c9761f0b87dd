"""Short forms of the long runs in benchmarks/."""

import sys

import pytest

from benchmarks import fault_run, mutations, soak
from rulwatch_replay.simulate import turbofans

pytestmark = pytest.mark.usefixtures("mosquitto_installed")


@pytest.mark.parametrize("as_samples", [False, True])
def test_kills_and_broker_restarts_change_no_prediction_and_no_alert(tmp_path, as_samples):
    fleet = turbofans(5, seed=0)
    stream = fault_run.Stream(fleet, "lite", as_samples)
    with fault_run.private_broker("mosquitto", tmp_path) as broker:
        figures = fault_run.compare(broker, stream, kills=3, restarts=1, seed=0)
    assert fault_run.failures(figures) == []
    assert figures["predictions"] == len(fleet)
    assert figures["low_rul revisions"] >= len(fleet.names)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_engines_may_keep_joining_and_retiring():
    result = soak.soak(seconds=1, rate=500, engines=3, bundle="lite")
    assert result.retired >= 3
    assert result.cycles + result.retired == 500


def test_damaged_messages_and_files_give_no_traceback():
    tally = mutations.mutate_messages(1500, seed=0) + mutations.mutate_files(100, seed=0)
    assert not tally["tracebacks"]
    assert tally["predictions"]
    assert 0 < tally["refused"] < tally["files"]
