import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulwatch_models.cycles.faults import FAULTS
from rulwatch_replay.ledger import Ledger
from rulwatch_replay.schedule import LONGEST_DELAY, Faults, schedule
from rulwatch_replay.simulate import turbofans
from rulwatch_replay.summary import compare_with_truth

FLEET = turbofans(10, seed=0)
CALM = schedule(FLEET)


def keys(table):
    return list(zip(table.engines.tolist(), table.cycles.tolist(), strict=True))


def prediction(cycle, rul=50.0, **fields):
    bounds = {"rul": rul, "lower": rul - 5, "upper": rul + 5}
    rest = {"flags": [], "capped": False, "revised": False, "models": {"one": bounds}}
    return json.dumps({"cycle": cycle, **bounds, **rest, **fields}).encode()


def test_engines_take_turns_however_the_file_is_sorted():
    shuffled = FLEET.take(np.random.default_rng(0).permutation(len(FLEET)))
    assert keys(schedule(shuffled)) == sorted(keys(FLEET), key=lambda key: key[::-1])


@pytest.mark.parametrize(("faults", "share"), [(Faults(drop=0.2), 0.8), (Faults(repeat=0.2), 1.2)])
def test_drops_and_repeats_come_at_the_rate_asked(faults, share):
    assert len(schedule(FLEET, faults)) / len(FLEET) == pytest.approx(share, abs=0.03)


def test_a_reordered_cycle_is_overtaken_by_a_few_of_its_engines():
    sent = schedule(FLEET, Faults(reorder=0.2))
    assert sorted(keys(sent)) == keys(FLEET)
    cycles = sent.cycles[sent.engines == 0]
    assert (np.maximum.accumulate(cycles) - cycles).max() == LONGEST_DELAY


def test_a_spike_is_one_reading_of_one_cycle():
    changed = schedule(FLEET, Faults(spike=0.1)).readings != CALM.readings
    assert changed.sum(axis=1).max() == 1
    assert changed.any(axis=1).mean() == pytest.approx(0.1, abs=0.03)


def test_a_stuck_sensor_stays_stuck():
    sent = schedule(FLEET, Faults(stuck=1))
    for engine in range(len(FLEET.names)):
        readings, true = (table.readings[table.engines == engine] for table in (sent, CALM))
        (sensor,) = np.flatnonzero((readings != true).any(axis=0))
        assert len(set(readings[-30:, sensor])) == 1


def test_a_stuck_sensor_still_spikes():
    sent = schedule(FLEET, Faults(stuck=1, spike=0.1))
    wild = np.abs(sent.readings - CALM.readings) > 20 * CALM.readings.std(axis=0) + 1e-6
    assert wild.any(axis=1).mean() == pytest.approx(0.1, abs=0.03)


def last_readings(table):
    rows = np.flatnonzero(table.cycles == table.last_cycles()[table.engines])
    return table.readings[rows[np.argsort(table.engines[rows])]]


@pytest.mark.parametrize("name", FAULTS)
def test_every_named_fault_damages_what_is_sent_and_keeps_each_last_cycle(name):
    sent = schedule(FLEET, Faults(disturb=name))
    assert not sent.to_frame().equals(CALM.to_frame())
    # Some faults renumber the cycles, and none of those touches a reading.
    if name in ("counter-offset", "overhaul", "taken-for-new"):
        assert ((sent.last_cycles() > FLEET.last_cycles()) == (name != "taken-for-new")).all()
        assert np.array_equal(last_readings(sent), last_readings(FLEET))
    else:
        assert (sent.last_cycles() == FLEET.last_cycles()).all()
    assert np.array_equal(schedule(FLEET).readings, CALM.readings), "the source was changed"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_pacing_never_overruns_its_window_and_never_stalls(window, repeat, reorder, seed):
    table = schedule(FLEET.take(FLEET.cycles < 9), Faults(repeat=repeat, reorder=reorder), seed)
    ledger, queue, seen = Ledger(table, window), [], set()
    while not ledger.done:
        queue += [ledger.send() for _ in range(ledger.room)]
        engine, message = queue.pop(0)
        if (engine, message) not in seen:
            seen.add((engine, message))
            ledger.receive(engine, "prediction", prediction(json.loads(message)["cycle"]))
        assert ledger.sent - ledger.answered - (~ledger.due[: ledger.sent]).sum() <= window
    assert ledger.answered == len(seen) == 80


def test_a_lost_cycle_is_missing_and_holds_up_no_others():
    ledger = Ledger(FLEET.take(np.arange(6)), window=2)
    while ledger.room:
        engine, _ = ledger.send()
        if ledger.sent != 2:
            ledger.receive(engine, "prediction", prediction(ledger.sent))
    assert not ledger.done
    assert ledger.frame()["flags"].tolist() == ["", "missing", "", "", "", ""]


def test_a_cycle_freed_from_quarantine_counts_as_predicted_and_a_revision_changes_nothing():
    ledger = Ledger(FLEET.take(np.arange(1)))
    engine, _ = ledger.send()
    ledger.receive(engine, "rejected", b'{"reason": "wild_cycle", "detail": "far", "cycle": 1}')
    assert ledger.frame()["flags"].tolist() == ["wild_cycle"]
    ledger.receive(engine, "prediction", prediction(1, rul=40))
    ledger.receive(engine, "prediction", prediction(1, rul=70, revised=True))
    assert (ledger.frame()["rul"].tolist(), ledger.rejections, ledger.answered) == ([40], {}, 1)


def test_the_results_carry_the_risk_of_the_messages_that_have_one():
    ledger = Ledger(FLEET.take(np.arange(2)))
    ledger.receive(ledger.send()[0], "prediction", prediction(1, risk=0.25))
    ledger.receive(ledger.send()[0], "prediction", prediction(2))
    np.testing.assert_array_equal(ledger.frame()["risk"], [0.25, np.nan])


def test_truth_allows_for_last_cycles_that_were_lost():
    table = FLEET.take(np.arange(4))
    ledger = Ledger(table.take(np.arange(1)))
    ledger.receive(ledger.send()[0], "prediction", prediction(1, rul=50))
    truth = compare_with_truth(ledger.frame(), table, np.full(10, 41.0), cap=125)
    assert truth.models["fused"] == truth.models["one"]
    assert (truth.models["one"].rmse, truth.models["one"].coverage) == (50 - (41 + 3), 0)
