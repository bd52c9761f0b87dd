import numpy as np
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.features import summary as features
from rulwatch_models.features.screening import standardise
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.features.tracker import StateTracker
from rulwatch_replay import simulate

column = turbofan.CHANNELS.names.index


def flagged(predictions, flag):
    return [row for row, flags in enumerate(predictions.flags) if flag in flags]


def inputs(manifest, readings):
    """The windows and life summaries of one engine's cycles."""
    tracker, ages = StateTracker(manifest), np.arange(1, len(readings) + 1)
    ((_, lives),) = tracker.follow(tracker.unpack([NEW_STATE]), 0 * ages, ages, readings, ages > 0)
    return lives["window"], features.summarise(manifest, lives)


@pytest.mark.parametrize("cycles", [1, 2, 29, 30, 31, 90])
def test_no_feature_looks_at_a_later_cycle(default, readings, cycles):
    other_future = np.vstack([readings[:cycles], simulate.turbofans(1, seed=4).readings[-40:]])
    ours, theirs = (inputs(default.bundle.manifest, each) for each in (readings, other_future))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one[:cycles], other[:cycles])
        assert not np.allclose(one[cycles], other[cycles])


def test_the_window_holds_the_last_thirty_cycles_each_with_its_life_summary(default, readings):
    manifest = default.bundle.manifest
    window, summary = inputs(manifest, readings)
    assert window.shape[1:] == (30, 17)
    channels = standardise(manifest, readings)
    rows = np.hstack([channels.sensors, channels.settings, summary]) @ manifest.inputs.encoder
    np.testing.assert_allclose(window[:40, -1], rows[:40], atol=1e-4)
    np.testing.assert_array_equal(window[99], window[70:100, -1])


@pytest.mark.parametrize("seed", range(3))
def test_batching_changes_no_prediction(default, seed):
    rng = np.random.default_rng(seed)
    fleet = simulate.turbofans(4, seed)
    fleet = fleet.take(fleet.cycles <= 45)
    fleet.readings[rng.random(len(fleet)) < 0.1, column("T50")] = np.nan
    fleet = fleet.take(np.argsort(fleet.cycles + rng.uniform(0, 20, 4)[fleet.engines]))
    whole, _ = default.advance([NEW_STATE] * 4, fleet.engines, fleet.cycles, fleet.readings)

    lives, parts = [NEW_STATE] * 4, []
    for rows in np.split(np.arange(len(fleet)), np.sort(rng.choice(len(fleet), 25))):
        part = fleet.take(rows)
        made, lives = default.advance(lives, part.engines, part.cycles, part.readings)
        parts.append(made)
    for bound in ("rul", "lower", "upper"):
        pieced = np.concatenate([getattr(made, bound) for made in parts])
        np.testing.assert_allclose(pieced, getattr(whole, bound), atol=0.05)
    assert [flags for made in parts for flags in made.flags] == whole.flags


def test_a_new_engine_warms_up_for_one_window(live, readings):
    assert live(readings).flags == [("warming_up",)] * 29 + [()] * (len(readings) - 29)


def test_an_engine_that_joins_late_is_flagged_and_gets_a_wider_interval(live, readings):
    start = len(readings) - 50
    whole, late = live(readings), live(readings[start:], range(start + 1, len(readings) + 1))
    assert flagged(late, "joined_late") == list(range(50))
    assert (late.upper - late.lower)[0] > 1.2 * (whole.upper - whole.lower)[start]


def test_a_gap_is_flagged_while_it_is_in_the_window(live, readings):
    ages = np.r_[1:41, 46:101]
    assert ages[flagged(live(readings[ages - 1], ages), "gap")].tolist() == list(range(46, 76))


def test_an_engine_older_than_any_in_training_is_flagged(lite, live, readings):
    oldest = lite.bundle.manifest.oldest
    assert flagged(live(readings[:3], range(oldest - 1, oldest + 2)), "beyond_training") == [2]


@pytest.mark.parametrize("channel", ["Ps30", "setting_1"])
def test_a_missing_channel_is_flagged_and_filled_in(live, readings, channel):
    intact = live(readings)
    readings[50:, column(channel)] = np.nan
    damaged = live(readings)
    assert flagged(damaged, "missing_sensor") == list(range(50, len(readings)))
    assert np.abs(damaged.rul - intact.rul)[-40:].mean() < 4


def test_a_stuck_sensor_is_flagged_until_it_moves(live, readings):
    readings[50:80, column("T50")] = readings[50, column("T50")]
    stuck = flagged(live(readings), "stuck_sensor")
    assert stuck == list(range(stuck[0], 80))
    assert 53 < stuck[0] < 62


@pytest.mark.parametrize("error", [45, 1e6, 1e308, -np.inf])
def test_one_wild_reading_is_flagged_and_ignored(live, readings, error):
    intact, row = live(readings), 40
    readings[row, column("T50")] += error
    damaged = live(readings)
    assert flagged(damaged, "outlier") == [row]
    np.testing.assert_allclose(damaged.lower, intact.lower, atol=4)


def test_a_jump_is_an_outlier_once_and_then_a_shift(live, readings):
    readings[40:60, column("Nc")] += 70
    made = live(readings[:60])
    assert flagged(made, "outlier") == [40]
    assert flagged(made, "shifted_sensor") == list(range(41, 60))


def test_a_frozen_gateway_cannot_keep_an_engine_looking_healthy(live, readings):
    readings[40:] = readings[40]
    made = live(readings)
    assert "stuck_sensor" in made.flags[60]
    np.testing.assert_allclose(np.diff(made.lower[60:100]), -1, atol=0.011)
    assert made.upper[99] == made.upper[60]
