"""Histories as real sites have them. All are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Provenance
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen, standardise
from rulwatch_replay import simulate
from rulwatch_training.data.describe import Shape, describe
from rulwatch_training.data.disturbances import after_overhaul, taken_for_new
from rulwatch_training.data.runs import Run, distinct, runs_of, table_of
from rulwatch_training.recipes import RECIPES
from rulwatch_training.train import Job, train


def wearing(engines, sensors, cycles=60):
    rng, ages = np.random.default_rng(0), np.arange(1, cycles + 1)
    wear = 10 + 3 * ages[:, None] / cycles
    return [
        Run(str(n), ages, wear + rng.normal(0, 0.2, (cycles, sensors)), cycles)
        for n in range(engines)
    ]


def channels_of(runs, settings=0):
    names = tuple(f"c{n}" for n in range(runs[0].readings.shape[1]))
    return Channels(names[:settings], names[settings:])


def described(runs, settings=0):
    origin = Provenance(recipe="lite", seed=0, data={})
    return describe("x", channels_of(runs, settings), runs, Shape(), RECIPES["lite"], origin)


def test_an_engine_in_two_exports_counts_once_by_its_longer_history():
    now = wearing(3, 2)
    last_year = [replace(run.keeping(run.ages < 30), end=29, failed=False) for run in now]
    for both in (last_year + now, now + last_year):
        assert [(run.end, run.failed) for run in distinct(both)] == [(60, True)] * 3


def test_a_checkpoint_is_not_reused_once_the_labels_are_corrected(tmp_path):
    runs = wearing(8, 2)
    table = table_of(runs, channels_of(runs))
    for running in ("012", "567"):
        steps, fleet = [], replace(table, statuses=dict.fromkeys(running, "running"))

        def stop_at_export(stage, done, total, steps=steps):
            if stage == "export":
                raise KeyboardInterrupt
            steps.append(stage)

        job = Job("x", "lite", effort=0.01, shape=Shape(cap=30))
        with pytest.raises(KeyboardInterrupt):
            train([("fleet", fleet)], job, tmp_path, stop_at_export)
        assert len(steps) > 10


def test_a_sensor_at_rest_in_one_condition_is_kept():
    runs = wearing(12, 3)
    for run in runs:
        run.readings[:, 0] = run.ages > 5  # a setting: the first cycles are for running in
        run.readings[:5, 1:] = [0, 50]
    manifest = described(runs, settings=1)
    assert (manifest.used.sensors, len(manifest.scaling.mean)) == (("c1", "c2"), 2)
    assert screen(manifest, runs[0].readings) == {}


@pytest.mark.parametrize("every", [50, 10_000])
@pytest.mark.parametrize("stand_in", [9999, -999])
def test_a_stand_in_value_is_wild_however_often_it_comes(every, stand_in):
    runs = wearing(3, 3)
    runs[0].readings[7::every, 0] = stand_in
    runs[1].readings[7::every, 0] = stand_in
    cycles = standardise(described(runs), runs[0].readings)
    assert np.flatnonzero(cycles.wild[:, 0]).tolist() == list(range(7, 60, every))
    assert cycles.sensors[-1, 0] - cycles.sensors[0, 0] > 2


def test_two_stand_in_values_in_one_sensor_are_both_wild():
    runs = wearing(3, 3)
    runs[0].readings[7::20, 0], runs[1].readings[7::20, 0] = -999, -9999
    for run in runs[:2]:
        cycles = standardise(described(runs), run.readings)
        assert np.flatnonzero(cycles.wild[:, 0]).tolist() == [7, 27, 47]


@pytest.mark.parametrize(("first", "step"), [(1, 1), (0, 1), (10, 10), (0, 10)])
def test_renumbered_copies_count_as_their_fleet_does(first, step):
    (run,), rng = wearing(1, 2), np.random.default_rng(0)
    run = replace(run, ages=first + step * np.arange(60), end=first + step * 59)
    old, overhauled = taken_for_new(run, (), rng), after_overhaul(run, run, rng)
    assert len(old.ages) < 60 < len(overhauled.ages)
    for copy in (old, overhauled):
        assert copy.ages.tolist() == [first + step * row for row in range(len(copy.ages))]
        assert copy.rul[-1] == 0


def test_many_sensors_of_which_some_are_always_missing():
    runs, rng = wearing(5, 200), np.random.default_rng(1)
    for run in runs:
        run.readings[rng.random(run.readings.shape) < 0.03] = np.nan
    manifest = described(runs)
    assert len(manifest.used.sensors) == 200
    assert screen(manifest, runs[0].readings) == {}


def test_a_long_silence_is_no_garbled_counter_where_lives_are_as_long():
    runs = wearing(4, 2, cycles=200)
    runs[0] = runs[0].keeping(np.isin(runs[0].ages, [1, 2, 150]))
    assert [run.end for run in runs_of(table_of(runs, channels_of(runs)))] == [150, 200, 200, 200]


def test_failures_that_cannot_be_used_are_named(tmp_path):
    runs = wearing(73, 8)
    for n in range(3):
        runs[n] = runs[n].keeping(runs[n].ages > 58)
        runs[n].readings[:, :3] = np.nan
    running = dict.fromkeys(map(str, range(3, 73)), "running")
    fleet = replace(table_of(runs, channels_of(runs)), statuses=running)
    with pytest.raises(DataError, match=r"no cycle of engine 2 can be used.*c0, c1, c2"):
        train([("fleet", fleet)], Job("x", "lite"), tmp_path)


def test_adapting_to_cycles_that_count_differently_is_refused(tmp_path):
    fleet = simulate.turbofans(5, seed=0)
    tens = replace(fleet, cycles=10 * fleet.cycles)
    with pytest.raises(DataError, match="rise by 10 from row to row"):
        train([("fleet", tens)], Job("x", base=load_bundle("lite")), tmp_path)
