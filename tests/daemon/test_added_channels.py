"""A bundle from a site's first week must not cost it the readings that the next one needs."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from rulwatch_daemon.admin.transfer import export_rows
from rulwatch_models.bundles.bundle import load_any_bundle
from tests.daemon.test_samples import HOUR, START

HOURLY = 'cycle_from = "time"\ncycle_step = "1h"\n'


def reading(hour, engine=0, speed=None):
    """A simulated compressor that runs at two speeds, and does not wear."""
    draw = np.random.default_rng([hour, engine])
    speed = speed or int(draw.choice([1500, 3000]))
    sensors = dict(zip(("bar", "amps", "oil"), speed / 100 + draw.normal(0, 0.2, 3), strict=True))
    return {"cycle": hour, "time": START + hour * HOUR, "rpm": speed} | sensors


@pytest.fixture
def watching(make_bench, cli, tmp_path):
    """A site that has recorded for 60 hours, and has loaded a candidate. And a way to the next."""

    def start(*, sampled):
        bench = make_bench(
            bundle="none", **{"cycle_from": "time", "cycle_step": "1h"} if sampled else {}
        )

        def candidate(name):
            (config := tmp_path / "site.toml").write_text(HOURLY * sampled)
            where = "--state", bench.settings["state"], "--bundle", bench.settings["bundle"]
            done = cli(
                "candidate", "--config", config, *where, "--output", tmp_path / name, "--json"
            )
            bench.reload(bundle=str(tmp_path / name))
            return json.loads(done.stdout)

        for engine in range(3):
            bench.send([reading(hour, engine) for hour in range(1, 61)], engine=f"north/{engine}")
        candidate("first")
        return bench, candidate

    return start


def exported(bench):
    header, *rows = export_rows(bench.store, [])
    return pd.DataFrame(rows, columns=header).set_index(["engine", "cycle"])


@pytest.mark.parametrize("sampled", [False, True])
def test_a_sensor_that_is_added_later_is_watched_by_the_next_candidate(watching, sampled):
    bench, candidate = watching(sampled=sampled)
    for engine in range(3):
        noise = np.random.default_rng(engine).normal(70, 1, 200)
        extras = {"serial": 5, "note": "fine", "ratio": "1,5"}
        rows = [reading(n, engine) | {"noise": noise[n]} | extras for n in range(61, 200)]
        bench.send(rows, engine=f"north/{engine}")
    table = exported(bench)
    assert set(table.columns) == {"rpm", "bar", "amps", "oil", "noise", "status"}
    assert table.loc["north:2:1", "noise"].loc[61:198].tolist() == noise[61:199].tolist()
    assert candidate("second")["held"] == 0
    used = load_any_bundle(bench.settings["bundle"]).manifest.used
    assert (used.settings, set(used.sensors)) == (("rpm",), {"bar", "amps", "oil", "noise"})


def test_its_samples_are_averaged_across_a_restart_and_a_late_one_revises_them(watching):
    bench, _ = watching(sampled=True)

    def send(hour, minute, **more):
        row = reading(hour) | {"time": START + hour * HOUR + 60 * minute}
        bench.send(row | {"oil": row["oil"] + minute / 1000} | more, engine="north/0")

    send(61, 0, noise=70)
    bench.restart()
    send(61, 10)
    send(61, 20, noise=72)
    send(62, 0)
    assert exported(bench).loc[("north:0:1", 61), "noise"] == 71
    bench.restart()
    send(61, 30, noise=77)
    bench.wait(1000)
    assert exported(bench).loc[("north:0:1", 61), "noise"] == 73
    assert bench.held() == 0


def test_corrections_keep_its_readings(watching):
    bench, _ = watching(sampled=False)
    bench.send([reading(hour) | {"noise": hour} for hour in (61, 62, 63)], engine="north/0")
    bench.obey("amend", "north/0", cycle=61, values={"oil": None})
    bench.obey("overhaul", "north/0", at_cycle=63)
    kept = exported(bench)["noise"].dropna().to_dict()
    assert kept == {("north:0:1", 61): 61, ("north:0:1", 62): 62, ("north:0:2", 1): 63}


def test_cycles_of_a_new_condition_are_pointed_out_and_can_be_learnt(watching):
    bench, candidate = watching(sampled=False)
    bench.send([reading(hour, speed=5000) for hour in range(61, 101)], engine="north/0")
    assert candidate("second")["held"] == 40
    bench.reload(bundle="none")
    bench.obey("reprocess", "north/0")
    assert candidate("third")["held"] == 0
    bench.send(reading(101, speed=5000), engine="north/0")
    assert (bench.held(), len(bench.recorded("north/0"))) == (0, 101)


def test_predict_takes_the_step_from_the_bundle(watching, cli, tmp_path):
    bench, _ = watching(sampled=True)
    log = pd.DataFrame([reading(hour) for hour in range(1, 9)]).drop(columns="cycle")
    log["time"] = pd.to_datetime(log["time"], unit="s")
    log.assign(engine="a").to_csv(file := tmp_path / "log.csv", index=False)
    done = cli("predict", file, "--bundle", bench.settings["bundle"], "--cycle-from", "time")
    assert [int(row["cycle"]) for row in csv.DictReader(io.StringIO(done.stdout))] == [*range(1, 9)]
