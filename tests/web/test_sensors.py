"""An engine's readings over time. With `pytest -s` it prints the CPU time of a long life."""

import time
from math import ceil

import numpy as np
import pytest

from rulwatch_daemon.store import open_store, read_store
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.web.sensors import MAX_POINTS, SensorQuery, sensors
from tests.web.stores import CHANNELS, LONG_LIFE, SPIKE, add_engine


def read(store, name: str, **query):
    engine = Engines(store).find("plant", name)
    return sensors(store, engine, SensorQuery(fleet="plant", engine=name, **query))


@pytest.mark.parametrize("seed", range(8))
def test_each_run_has_the_lowest_and_highest_reading_whatever_the_layouts(tmp_path, seed):
    random, parts, cycles = np.random.default_rng(seed), [], []
    for _ in range(random.integers(1, 30)):
        names = random.permutation(list("abcde"))[: random.integers(1, 6)].tolist()
        rows = random.normal(size=(random.integers(1, 50), len(names)))
        rows[random.random(rows.shape) < 0.3] = np.nan
        parts.append((names, rows))
        cycles += [{n: v for n, v in zip(names, row, strict=True) if v == v} for row in rows]
    with open_store(tmp_path) as store:
        add_engine(store, "pump", parts)
        found = read(store, "pump")

    length = ceil(len(cycles) / MAX_POINTS)
    runs = [cycles[start : start + length] for start in range(0, len(cycles), length)]
    assert found.cycles[-1] == len(cycles)
    assert {one.name for one in found.channels} == {name for names, _ in parts for name in names}
    for one in found.channels:
        values = [[cycle[one.name] for cycle in run if one.name in cycle] for run in runs]
        assert one.low == [min(run, default=None) for run in values]
        assert one.high == [max(run, default=None) for run in values]
        assert one.latest == cycles[-1].get(one.name)


def test_a_long_life_with_many_channels_is_small_and_keeps_its_spike(recorded):
    began = time.process_time()
    with read_store(recorded) as store:
        found = read(store, "press")
    size, spent = len(found.model_dump_json()), 1000 * (time.process_time() - began)
    print(f"{LONG_LIFE:,} cycles of {CHANNELS} channels: {spent:.0f} ms of CPU, {size:,} bytes")
    assert size < 100_000
    assert (found.total, len(found.channels)) == (CHANNELS, 12)
    assert 0 <= found.cycles[found.channels[0].high.index(999)] - SPIKE < LONG_LIFE / MAX_POINTS


def test_the_sensor_that_an_alert_names_comes_first_and_constant_ones_last(site):
    found = site.get("/api/sensors?fleet=south&engine=%C3%89t%C3%A9&limit=100").json["channels"]
    assert (found[0]["name"], found[0]["latest"]) == ("T50", None)
    assert len(set(found[-1]["low"])) == 1
