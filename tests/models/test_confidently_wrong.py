"""Events in service that no single cycle shows. The engines are simulated."""

import numpy as np
import pytest

from rulwatch_models.cycles import faults, turbofan
from rulwatch_models.features.summary import History, history
from rulwatch_models.features.tracker import StateTracker
from rulwatch_models.files.reading import read_table
from rulwatch_replay import simulate

column = turbofan.CHANNELS.names.index
PS30_NOISE = 0.1


@pytest.fixture(params=["lite", "default"])
def predict(request, live):
    predictor = request.getfixturevalue(request.param)
    return lambda readings, ages=None: live(readings, ages, predictor)


def flagged(predictions, flag):
    return [row for row, flags in enumerate(predictions.flags) if flag in flags]


@pytest.mark.parametrize("size", [-8, -4, 4, 8])
def test_a_sensor_that_steps_is_named_and_set_aside(predict, readings, size):
    intact, onset = predict(readings), len(readings) - 90
    readings[onset:, column("Ps30")] += size * PS30_NOISE
    damaged = predict(readings)
    assert onset <= flagged(damaged, "shifted_sensor")[0] < onset + 8
    assert damaged.faulty_sensors(-1) == {"Ps30": "shifted"}
    assert "Ps30" not in dict(damaged.evidence(onset + 20, count=1))
    assert np.abs(damaged.rul - intact.rul)[-60:].mean() < 3


def test_a_sensor_that_drifts_is_named(predict, readings):
    intact = predict(readings)
    readings[:, column("Ps30")] -= 5 * PS30_NOISE * np.arange(len(readings)) / 200
    damaged = predict(readings)
    assert damaged.faulty_sensors(-1) == {"Ps30": "shifted"}
    assert np.abs(damaged.rul - intact.rul)[-60:].mean() < 3


def test_a_sensor_that_comes_back_is_used_again(live, readings):
    readings[40:50, column("T50")] += 25
    made = live(readings)
    assert made.faulty_sensors(49) == {"T50": "shifted"}
    assert made.faulty_sensors(-1) == {}


def test_two_shifted_sensors_are_both_named(live, readings):
    readings[40:, column("T50")] += 30
    readings[70:, column("W31")] -= 0.6
    assert live(readings).faulty_sensors(100) == {"T50": "shifted", "W31": "shifted"}


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (9e9, "wild")])
def test_a_sensor_is_named_once_its_fault_has_lasted_and_until_it_is_over(
    live, readings, value, cause
):
    readings[40:60, column("T50")] = value * (1 + np.arange(20))
    readings[50, column("T50")] = readings[39, column("T50")]  # one good reading changes nothing
    made = live(readings)
    named = [row for row in range(100) if made.faulty_sensors(row) == {"T50": cause}]
    assert named == list(range(44, 64))


def test_an_unreported_overhaul_starts_the_life_summary_afresh(predict, readings):
    earlier = simulate.turbofans(1, seed=4).readings
    made = predict(np.vstack([earlier, readings]))
    recovered = flagged(made, "recovered")
    assert len(earlier) <= recovered[0] < len(earlier) + 10
    assert recovered == list(range(recovered[0], len(made.rul)))
    assert made.recovered_age[-1] == recovered[0] + 1
    assert np.abs(made.rul[-60:] - predict(readings).rul[-60:]).mean() < 8
    assert made.lower[-16] < 30 < made.lower[len(earlier) + 40]


@pytest.mark.parametrize("gap", [20, 100, 1000])
def test_an_overhaul_during_a_gap_is_noticed_and_a_gap_alone_is_not(live, readings, gap):
    earlier = simulate.turbofans(1, seed=4).readings
    ages = np.arange(1, len(earlier) + len(readings) + 1)
    made = live(np.vstack([earlier, readings]), ages + gap * (ages > len(earlier)))
    assert len(earlier) <= flagged(made, "recovered")[0] < len(earlier) + 5
    ages = ages[: len(readings)]
    assert flagged(live(readings, ages + gap * (ages > 100)), "recovered") == []


def test_a_gap_does_not_make_an_unknown_age_known(lite, readings):
    manifest, ages = lite.bundle.manifest, np.r_[1000:1040, 1080:1100]
    _, states = lite.advance([b""], 0 * ages, ages, readings[: len(ages)])
    assert history(manifest, StateTracker(manifest).unpack(states)) == [History.JOINED_LATE]


def test_a_counter_that_starts_high_gives_the_same_whatever_it_reads(predict, readings):
    ages = np.arange(len(readings))
    low, high = (predict(readings, ages + first) for first in (101, 12_001))
    np.testing.assert_allclose(low.lower[-60:], high.lower[-60:], atol=1)
    truth = ages[::-1]
    assert ((high.lower <= truth) & (truth <= high.upper))[-60:].mean() > 0.8


@pytest.mark.parametrize("engine", range(12))
def test_wear_that_runs_on_past_the_training_range_is_never_hopeful(predict, nasa, engine):
    table = read_table(nasa / "train_FD003.txt")
    life = table.readings[table.engines == engine]
    wear = life[-10:].mean(axis=0) - life[:30].mean(axis=0)
    wear[: column("T24")] = 0
    noise = life[:60] - life[:60].mean(axis=0)
    beyond = life[-10:].mean(axis=0) + np.linspace(0.1, 4, 60)[:, None] * wear + noise
    made = predict(np.vstack([life, beyond]))
    assert set(made.flags[-1]) == {"beyond_training", *made.flags[len(life) - 1]}
    assert made.lower[len(life) :].max() < 3
    assert made.upper[len(life) :].max() < 12


def test_sound_engines_are_left_in_peace(lite):
    fleet = simulate.turbofans(60, seed=5)
    made, _ = lite.advance([b""] * 60, fleet.engines, fleet.cycles, fleet.readings)
    rows = flagged(made, "shifted_sensor") + flagged(made, "recovered")
    assert len(set(fleet.engines[rows])) <= 2


def test_injected_faults_are_sized_by_the_noise_and_not_by_the_conditions():
    pump = simulate.pumps(1, seed=0)
    cycles = faults.Cycles(pump.cycles, pump.readings)
    sensor, rng = pump.channels.names.index("bearing_temp"), np.random.default_rng(0)
    stepped = faults.step_sensor(cycles, [sensor], rng, size=4).readings - pump.readings
    assert stepped[-1, sensor] == pytest.approx(4 * 1.3, rel=0.25)
    assert np.count_nonzero(stepped.any(axis=0)) == 1
