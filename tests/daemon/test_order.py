"""Repeats, late cycles, wild numbers and batches."""

import random

import numpy as np
import pytest

from rulwatch_daemon.core import jobs
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.metrics import REGISTRY
from rulwatch_daemon.store import quarantine
from tests.daemon.bench import TOLERANCE, bounds, changed, life, message, named, shifted


def test_each_cycle_gets_the_prediction_that_predict_gives(bench):
    cycles = life()
    bench.send(*cycles[:50])
    bench.restart()
    bench.send(*cycles[50:])
    predictions = bench.on("prediction")
    assert [p["cycle"] for p in predictions] == [cycle["cycle"] for cycle in cycles]
    expected = bench.offline(cycles)[["rul", "lower", "upper"]].to_numpy()
    assert np.array([bounds(p) for p in predictions]) == pytest.approx(expected, abs=TOLERANCE)
    assert Prediction.model_validate(predictions[0]).flags == ("warming_up",)


def test_a_repeat_changes_nothing(bench):
    cycles = life()
    bench.send(*cycles, cycles[-1])
    before = list(bench.published)
    bench.send(*cycles, cycles)
    assert bench.published == before
    assert len(bench.history("cycle")) == len(bench.on("prediction")) == len(cycles)


def test_a_late_cycle_fills_its_gap_and_the_retained_prediction_never_moves_back(bench):
    cycles = life()[:120]
    bench.send(*cycles[:110], *cycles[111:])
    assert "gap" in bench.retained()["flags"]
    bench.send(cycles[110])
    (_, late, late_is_retained), (_, newest, _) = bench.published[-2:]
    assert (late["cycle"], late_is_retained, newest["revised"]) == (111, False, True)
    bench.assert_follows(cycles)


@pytest.mark.parametrize("position", [0, 1, 20])
@pytest.mark.parametrize("number", [400, 65_535])
def test_a_wild_number_does_not_block_the_true_ones(bench, position, number):
    cycles = life()[:40]
    bench.send(*cycles[:position], cycles[5] | {"cycle": number}, *cycles[position:])
    bench.assert_follows(cycles)
    assert {p["cycle"] for p in bench.on("prediction")} >= set(range(1, 41))
    assert [entry.cycle for entry in bench.history("held")] == [number]


def test_a_real_jump_is_believed_on_its_third_cycle(bench):
    cycles = life()[:10] + life()[150:153]
    bench.send(*cycles[:-1])
    assert [(r["reason"], r["held"]) for r in bench.on("rejected")] == [("wild_cycle", True)] * 2
    bench.send(cycles[-1])
    bench.assert_follows(cycles)
    assert not bench.history("held")


def test_reaching_a_wild_number_does_not_make_its_readings_true(bench):
    cycles = life()[:125]
    bench.send(cycles[0], cycles[1] | {"cycle": 120}, *cycles[1:])
    bench.assert_follows(cycles)
    assert [p["cycle"] for p in bench.on("prediction") if not p["outdated"]] == [*range(1, 126)]


def test_an_engine_that_joins_near_failure_alerts_within_a_few_cycles(bench):
    bench.send(*life()[-5:])
    assert len(bench.on("prediction")) == 5
    assert "joined_late" in bench.retained()["flags"]
    assert bench.retained("alert/low_rul")["state"] == "raised"


def test_an_array_loads_the_past_of_an_engine_that_joined_late(bench):
    cycles = life()[:130]
    bench.send(*cycles[120:], cycles[:120])
    bench.assert_follows(cycles)


def test_the_same_number_with_other_readings_is_held_once(bench):
    cycles = life()[:10]
    other = changed(cycles[4], T50=1410.0)
    bench.send(*cycles, other, other)
    (rejection,) = bench.on("rejected")
    assert (rejection["reason"], rejection["cycle"], rejection["held"]) == ("conflict", 5, True)
    assert "rulwatch amend north/17 --cycle 5 --held" in rejection["remedy"]
    bench.assert_follows(cycles)


def test_of_two_held_versions_of_a_cycle_the_first_to_arrive_wins(bench):
    cycles = life()[:3] + life()[150:151]
    bench.send(*cycles, changed(cycles[-1], T50=1425.0))
    bench.obey("reprocess")
    bench.obey("reprocess", trust=True)
    assert bench.history("cycle")[-1].content["values"] == named(cycles[-1])


def test_the_quarantine_is_bounded_and_says_when_it_is_full(bench, monkeypatch):
    monkeypatch.setattr(quarantine, "MAX_HELD_FOR_A_REASON", 2)
    bench.send(*({"cycle": n, "sensors": [1.0]} for n in range(1, 5)))
    assert [rejection["held"] for rejection in bench.on("rejected")] == [True, True, False, False]


def steps_of_sqlite(bench, payload) -> int:
    steps = []
    bench.store.connection.set_progress_handler(lambda: steps.append(1), 1)
    bench.send(payload)
    bench.store.connection.set_progress_handler(None, 1)
    return len(steps)


def test_a_straggler_does_not_read_the_life_that_it_joins(make_bench):
    def cost(length):
        bench = make_bench()
        bench.send(life()[:length])
        bench.obey("overhaul", at_cycle=500)
        return steps_of_sqlite(bench, life()[length])

    assert cost(90) == cost(5)


def test_a_cycle_in_order_does_not_read_the_engines_past(bench):
    cycles = life()
    bench.send(*cycles[:3])
    young = steps_of_sqlite(bench, cycles[3])
    bench.send(*cycles[4:90])
    assert steps_of_sqlite(bench, cycles[90]) == young


@pytest.mark.parametrize("seed", range(8))
def test_predict_and_the_daemon_call_the_same_numbers_wild(bench, seed):
    draw = random.Random(seed)
    for engine in range(10):
        numbers = np.cumsum([draw.choice([1, 1, 30, 70, 700]) for _ in range(draw.randint(1, 9))])
        cycles = [cycle | {"cycle": n} for cycle, n in zip(life(), numbers.tolist(), strict=False)]
        bench.send(*cycles, engine=f"north/{engine}")
        held = sorted(entry.cycle for entry in bench.history("held", f"north/{engine}"))
        assert held == bench.offline(cycles).query("flags == 'wild_cycle'")["cycle"].tolist()


def troubled_stream(draw: random.Random) -> list:
    """Two engines near failure, with every kind of trouble and some commands."""
    stream = []
    for index in range(30):
        for engine in (0, 1):
            cycle, topic = life(engine)[-30:][index], f"rul/north/{engine}/"
            action = draw.choice(
                [
                    {"action": "ack", "revision": draw.randint(1, 2)},
                    {"action": "amend", "cycle": cycle["cycle"] - 2, "void": True},
                    {"action": "overhaul", "at_cycle": draw.choice([1, cycle["cycle"] - 2])},
                    {"action": "move", "to": f"north/{draw.randrange(3)}", "merge": True},
                    {"action": "retire", "undo": draw.random() < 0.5},
                    {"action": "reprocess", "trust": draw.random() < 0.5},
                    {"action": "park"},
                ]
            )
            trouble = [
                message(topic + "cycle", changed(cycle, T50=1400.0)),
                message(topic + "cycle", shifted([cycle], 900)),
                message(topic + "cycle", life(engine)[draw.randrange(4) :][:3]),
                message(topic + "cycle", b"{"),
                message(topic + "command", action | {"id": str(index)}),
            ]
            stream.append(message(topic + "cycle", cycle))
            stream += [one for one in trouble if draw.random() < 0.12]
    for index in draw.sample(range(len(stream) - 4), 6):
        stream[index], stream[index + 4] = stream[index + 4], stream[index]
    return stream


def by_topic(bench) -> dict:
    """All that was published, without the time, and without what differs within the tolerance."""
    loose = {"issued", "rul", "lower", "upper", "risk", "models", "evidence", "detail"}
    topics = {}
    for topic, body, retain in bench.published:
        facts = body and {key: value for key, value in body.items() if key not in loose}
        topics.setdefault(topic, []).append((facts, retain))
    return topics


@pytest.mark.parametrize("seed", range(10))
def test_neither_batching_nor_restarts_change_any_result(make_bench, monkeypatch, seed):
    draw = random.Random(seed)
    stream = troubled_stream(draw)
    single, batched = make_bench(), make_bench()
    for one in stream:
        single.deliver([one])
    monkeypatch.setattr(jobs, "MOST_BUDGET", 1000)
    cuts = [0, *sorted(draw.sample(range(len(stream)), 3)), len(stream)]
    for part in map(slice, cuts, cuts[1:]):
        batched.deliver(stream[part])
        batched.restart()
    assert by_topic(batched) == by_topic(single)
    for key, tolerance in ("rul", TOLERANCE), ("risk", 0.001):
        one_by_one, together = (
            sorted(body[key] for _, body, _ in bench.published if body and "models" in body)
            for bench in (single, batched)
        )
        assert together == pytest.approx(one_by_one, abs=tolerance)


def test_a_batch_that_has_run_long_enough_leaves_the_rest(bench):
    messages = [message("rul/north/17/cycle", cycle) for cycle in life()[:5]]
    with bench.monitor.transaction(bench.now, 0):
        assert bench.receiver.take(messages, time_is_up=lambda: True) == 1
    assert len(bench.history("prediction")) == 1


def test_a_redelivery_counts_as_a_repeat_only_in_the_transaction_that_takes_it(bench):
    first, second = (message("rul/north/17/cycle", cycle) for cycle in life()[:2])
    first = first._replace(mid=1, qos=1)
    bench.deliver([first])
    batch = [second, second, first._replace(dup=True)]
    before = REGISTRY.get_sample_value("rulwatch_repeats_total")
    while batch:
        with bench.monitor.transaction(bench.now, 0):
            del batch[: bench.receiver.take(batch, time_is_up=lambda: True)]
    assert REGISTRY.get_sample_value("rulwatch_repeats_total") == before + 2
