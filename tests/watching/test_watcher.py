"""What a watching bundle says of one engine. All engines are simulated."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.watching import beginning, sound_engines, trained
from rulwatch_models import anomaly
from rulwatch_models.bundles.bundle import load_any_bundle, load_bundle
from rulwatch_models.cycles import faults
from rulwatch_models.errors import BundleError
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.watching.watcher import Watcher
from rulwatch_training.data.runs import concatenate


def watch(bundle, run):
    watcher = Watcher(bundle)
    assert watcher.screen(run.readings) == {}
    return watcher.advance([NEW_STATE], 0 * run.ages, run.ages, run.readings)[0]


@pytest.fixture(scope="module")
def plain():
    return trained(sound_engines("normal", 30, 70, 6, np.random.default_rng(0)))


@pytest.fixture
def sound():
    return sound_engines("normal", 1, 200, 6, np.random.default_rng(1))[0]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1.1, 1.1, 0.9, 1.1, 1.1, 1.1], "00000" + "1"),
        ([1.1, 1.1, np.nan, 1.1], "0001"),
        ([3.1, *[0.8] * 12], "1" * 13),
        ([3.1, *[0.5] * 9, 0.8, *[0.5] * 10], "1" * 20 + "0"),
    ],
)
def test_the_rule_debounces_and_clears_only_well_below_the_limit(scores, expected):
    standing, found = (np.array([False]), np.array([0])), ""
    for score in scores:
        standing = anomaly.step(*standing, np.array([score]))
        found += str(int(standing[0][0]))
    assert found == expected


def test_the_answers_do_not_depend_on_the_batches(bundle, lives):
    rng, watcher = np.random.default_rng(0), Watcher(bundle)
    engines, ages, readings = concatenate(lives[30:33])
    readings[rng.random(readings.shape) < 0.01] = np.nan
    order = np.argsort(ages + 20 * engines, kind="stable")
    order = order[rng.random(len(order)) < 0.9]
    cycles = engines[order], ages[order], readings[order]
    whole, final = watcher.advance([NEW_STATE] * 3, *cycles)
    assert whole.anomalous.any()

    states = [NEW_STATE] * 3
    for rows in np.split(np.arange(len(order)), np.sort(rng.choice(len(order), 80))):
        wanted = rng.random(len(rows)) < 0.7
        seen, states = watcher.advance(states, *(array[rows] for array in cycles), wanted)
        for field in ("score", "anomalous", "drift", "raised_age"):
            np.testing.assert_array_equal(getattr(seen, field), getattr(whole, field)[rows[wanted]])
        assert seen.flags == [whole.flags[row] for row in rows[wanted]]
    assert states == final


@pytest.mark.parametrize("size", [8, 9999])
def test_a_step_is_alerted_with_its_sensors_and_clears_once_it_is_over(plain, sound, size):
    sound.readings[80:100, [1, 4]] += [size, -size]
    seen = watch(plain, sound)
    first = seen.anomalous.argmax()
    assert 80 < first <= 87
    assert (seen.reasons[99], seen.raised_age[99]) == ("left_own_normal", sound.ages[first])
    signs = {name: np.sign(drift) for name, drift in seen.evidence(99)}
    assert signs == {"column 2": 1, "column 5": -1}
    assert not seen.anomalous[170:].any()


@pytest.mark.parametrize("rows", [[0], [1], [2], [3], [100, 101], [150, 152]])
@pytest.mark.parametrize("value", [9999, -1e308])
def test_spikes_raise_nothing_even_in_the_first_cycles(plain, sound, rows, value):
    sound.readings[rows, 0] = value
    seen = watch(plain, sound)
    assert not seen.anomalous.any()
    assert "beyond_training" in seen.flags[rows[0]]
    assert rows[0] < 2 or all("outlier" in seen.flags[row] for row in rows)
    assert np.isfinite(seen.score[3:]).all()


def test_an_engine_far_outside_from_its_first_cycle_is_never_called_normal(plain, sound):
    sound.readings[:, 2] += 500
    seen = watch(plain, sound)
    assert np.isnan(seen.score[:2]).all()
    assert set(seen.reasons[2:]) == {"unlike_fleet"}
    assert [name for name, _ in seen.evidence(-1)] == ["column 3"]

    sound.readings[100:, 0] += 10
    assert watch(plain, sound).reasons[-1] == "left_own_normal"


@pytest.mark.parametrize("fault", ["joined-late", "skipped-cycles", "outage", "missing-sensor"])
def test_lost_readings_raise_nothing(plain, sound, fault):
    for seed in range(5):
        whole = faults.Cycles(sound.ages, sound.readings)
        left = faults.FAULTS[fault](whole, range(6), np.random.default_rng(seed))
        assert not watch(plain, left).anomalous.any()


def test_a_sensor_that_is_fitted_later_gets_its_own_baseline(plain, sound):
    sound.readings[:, 0] += 3 - sound.readings[:, 0].mean()
    sound.readings[:80, 0] = np.nan
    seen = watch(plain, sound)
    assert seen.faulty_sensors(79) == {"column 1": "missing"}
    assert not seen.anomalous.any()


def test_an_alert_outlasts_the_loss_of_the_sensor_that_raised_it(plain, sound):
    for lost, fault in ((np.nan, "missing"), (25.0, "stuck")):
        readings = sound.readings.copy()
        readings[60:, 0] += 20
        readings[80:, 0] = lost
        seen = watch(plain, replace(sound, readings=readings))
        assert seen.anomalous[70:].all()
        assert seen.faulty_sensors(-1) == {"column 1": fault}


def test_gaps_and_late_joins_are_flagged_and_wear_is_still_found(bundle, lives):
    run = lives[40].keeping((lives[40].ages > 20) & ~np.isin(lives[40].ages, range(60, 75)))
    seen = watch(bundle, run)
    assert seen.flags[0] == ("warming_up", "joined_late")
    assert seen.flags[40] == ("joined_late", "gap")
    assert seen.anomalous[-15:].all()


def test_a_saved_bundle_is_one_file_that_releases_up_to_format_2_refuse(bundle, lives, tmp_path):
    bundle.save(tmp_path)
    (file,) = tmp_path.iterdir()
    content = json.loads(file.read_text())
    assert content["format"] == 3
    loaded, run = load_any_bundle(tmp_path), beginning(lives[40], 40)
    assert loaded.label == bundle.label
    np.testing.assert_array_equal(watch(loaded, run).score, watch(bundle, run).score)
    with pytest.raises(BundleError, match="only watches"):
        load_bundle(tmp_path)

    content["own"]["spread"].pop()
    file.write_text(json.dumps(content))
    with pytest.raises(BundleError, match=r"damaged.*limits do not fit"):
        load_any_bundle(tmp_path)
