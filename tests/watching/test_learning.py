"""What a watching bundle learns from awkward histories. All engines are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.watching import beginning, nameless, sound_engines, trained, watched
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_replay import simulate
from rulwatch_training.data.roles import suggest_settings
from rulwatch_training.data.runs import runs_of
from tests.watching.test_watcher import watch


def notices(bundle, runs):
    return np.array([each.notice or 0 for each in watched(bundle, runs)])


def test_wear_is_alerted_in_good_time_and_not_in_youth(bundle, lives):
    outcomes = watched(bundle, lives[30:])
    assert min(each.notice for each in outcomes) >= 15
    assert min(each.raised[0] for each in outcomes) > 50


def test_two_failures_in_the_history_do_not_blunt_the_limit(bundle, lives):
    mixed = trained(lives[:2] + [beginning(run, 70) for run in lives[2:30]])
    assert notices(mixed, lives[30:]).mean() > 0.8 * notices(bundle, lives[30:]).mean()
    assert any("engines that failed: 1 " in note for note in mixed.manifest.notes)


def test_worn_survivors_are_named_and_do_not_blunt_the_limit(bundle, lives):
    worn = [beginning(run, len(run.ages) - 5) for run in lives[:8]]
    mixed = trained(worn + [beginning(run, 70) for run in lives[8:30]])
    assert notices(mixed, lives[30:]).mean() > 0.7 * notices(bundle, lives[30:]).mean()
    assert any("have not failed: 1, 2, 3, 4, 5, 6, 7, 8." in note for note in mixed.manifest.notes)


@pytest.mark.parametrize("engines", [1, 2, 4])
def test_very_few_engines_still_find_wear_and_say_what_they_cannot(lives, engines):
    few = trained([beginning(run, 70) for run in lives[:engines]])
    assert notices(few, lives[45:]).min() >= 15
    assert any("too few engines" in note for note in few.manifest.notes)


@pytest.mark.parametrize("noise", ["heavy tails", "coarse", "rare counts", "smooth load"])
@pytest.mark.parametrize(("engines", "sensors"), [(40, 8), (5, 1)])
def test_engines_that_do_not_wear_are_left_in_peace_but_a_step_is_not(noise, engines, sensors):
    rng = np.random.default_rng(0)
    bundle = trained(sound_engines(noise, engines, 70, sensors, rng))
    stepped, *others = sound_engines(noise, 101, 200, sensors, rng)
    stepped.readings[100:, 0] += 40
    found, *outcomes = watched(bundle, [stepped, *others])
    assert sum(len(each.raised) for each in outcomes) <= 1  # in 20,000 cycles
    assert found.open_at_end


def test_a_counter_that_never_moved_is_watched_and_an_hour_meter_is_not():
    rng = np.random.default_rng(0)

    def fleet(engines, cycles):
        runs = sound_engines("normal", engines, cycles, 4, rng)
        for run in runs:
            run.readings[:, 2], run.readings[:, 3] = 0, rng.uniform(1, 9, cycles).cumsum()
        return runs

    bundle, others = trained(fleet(20, 70)), fleet(2, 300)
    assert bundle.manifest.unused == ("column 4",)
    others[0].readings[200:, 2] = 16
    assert [each.raised for each in watched(bundle, others)] == [[201], []]


def test_a_meter_that_sometimes_reads_0_is_still_a_meter():
    rng = np.random.default_rng(0)
    runs = sound_engines("normal", 8, 150, 3, rng)
    for run in runs:
        run.readings[:, 2] = rng.uniform(5, 20, 150).cumsum() * (rng.random(150) > 0.02)
    assert trained(runs).manifest.unused == ("column 3",)


def test_sensors_that_follow_the_weather_are_named_and_are_no_outliers():
    rng = np.random.default_rng(0)
    runs = sound_engines("normal", 10, 200, 3, rng)
    assert not any("move slowly" in note for note in trained(runs).manifest.notes)
    for run in runs:
        run.readings[:, 2] = 10 * np.sin(run.ages / 58 + rng.uniform(0, 6))
        run.readings[:, 1] += run.readings[:, 2]
    bundle = trained(runs)
    assert any("noticed: column 2, column 3." in note for note in bundle.manifest.notes)
    assert not any("outlier" in flags for flags in watch(bundle, runs[0]).flags)


def test_the_setting_is_found_wherever_its_column_is():
    fleet = simulate.pumps(4, seed=0)
    for shift in (0, 2, 5):
        channels = Channels((), tuple(np.roll(fleet.channels.names, shift).tolist()))
        rolled = replace(fleet, readings=np.roll(fleet.readings, shift, axis=1))
        assert suggest_settings(channels, runs_of(rolled)) == ("speed",)


def test_two_smooth_settings_are_told_from_the_sensors_that_follow_both():
    rng = np.random.default_rng(0)
    runs = sound_engines("normal", 40, 70, 12, rng)
    effects = np.array([np.linspace(9, 30, 10), np.linspace(20, 4, 10)])
    for run in runs:
        run.readings[:, 10:] = rng.random((70, 2))
        run.readings[:, :10] += run.readings[:, 10:] ** [2, 1] @ effects
    assert suggest_settings(nameless(runs), runs) == ("column 11", "column 12")


def test_neither_wear_nor_twin_sensors_nor_glitches_make_a_setting(lives):
    assert suggest_settings(nameless(lives), lives) == ()
    rng = np.random.default_rng(0)
    runs = sound_engines("normal", 20, 100, 6, rng)
    for run in runs:
        run.readings[:, 1] = 2 * run.readings[:, 0]
        run.readings[rng.random(100) < 0.03] += 12
    assert suggest_settings(nameless(runs), runs) == ()


def test_histories_too_short_to_learn_from_are_refused_with_the_cause():
    with pytest.raises(DataError, match="takes 6 cycles of an engine, and these have about 5"):
        trained(sound_engines("normal", 30, 5, 3, np.random.default_rng(0)))
