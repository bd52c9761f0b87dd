"""A counter may start at 0, and the daemon then predicts what `predict` does."""

import random

import numpy as np
import pytest

from tests.daemon.bench import TOLERANCE, as_table, bounds, changed, life, shifted


def from_0(engine: int = 0) -> list[dict]:
    return shifted(life(engine), -1)


def test_each_cycle_gets_the_prediction_that_predict_gives(bench):
    cycles = from_0()[:60]
    bench.send(cycles[0])
    bench.restart()
    bench.send(*cycles)
    predictions = bench.on("prediction")
    assert [p["cycle"] for p in predictions] == [*range(60)]
    expected = bench.offline(cycles)[["rul", "lower", "upper"]].to_numpy()
    assert np.array([bounds(p) for p in predictions]) == pytest.approx(expected, abs=TOLERANCE)
    assert not bench.reasons()


@pytest.mark.parametrize("seed", range(4))
def test_the_first_cycles_may_come_in_any_order(bench, seed):
    cycles = from_0()[:6]
    bench.send(*random.Random(seed).sample(cycles, len(cycles)))
    assert sorted(entry.cycle for entry in bench.history("cycle")) == [*range(6)]
    bench.assert_follows(cycles)


def test_a_lone_cycle_0_is_a_life_like_any_other(bench):
    cycles = from_0()
    bench.send(cycles[0], cycles[100], changed(cycles[0], T50=1400.0), cycles[1] | {"life": 2})
    assert bench.reasons() == ["wild_cycle", "conflict", "unknown_life"]
    bench.send(cycles[1], engine="north/18")
    assert "--merge" in bench.command("move", "north/18", to="north/17")["error"]
    bench.obey("amend", cycle=0, held=True)
    bench.assert_follows([changed(cycles[0], T50=1400.0)])


def test_a_0_long_after_cycle_1_is_held_and_leaves_the_prediction_alone(bench):
    cycles = life()[:150]
    bench.send(*cycles, cycles[-1] | {"cycle": 0})
    assert [(r["reason"], r["held"]) for r in bench.on("rejected")] == [("unknown_life", True)]
    bench.assert_follows(cycles)


@pytest.mark.parametrize("old", [life, from_0])
def test_an_overhaul_adopts_a_counter_that_restarted_at_0(bench, old):
    second = from_0(1)[:10]
    bench.send(*old()[:100], *second[:5])
    bench.obey("overhaul")
    bench.send(*second[5:])
    assert [p["cycle"] for p in bench.on("prediction") if p["life"] == 2] == [*range(10)]
    bench.assert_follows(second)


def test_import_and_export_keep_cycle_0(cli, tmp_path):
    as_table(from_0()[:40]).to_frame().to_csv(past := tmp_path / "past.csv", index=False)
    state = ("--state", tmp_path / "state")
    assert "Stored 40 " in cli("import", past, "--fleet", "a", "--bundle", "lite", *state).stdout
    rows = cli("export", *state).stdout.splitlines()[1:]
    assert [int(row.split(",")[1]) for row in rows] == [*range(40)]
