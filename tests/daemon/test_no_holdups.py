"""No engine holds up the others. Time is counted in the work that the predictor is given."""

import random

import pytest

from rulwatch_daemon import service
from rulwatch_daemon.core import forecast, jobs
from rulwatch_daemon.core.forecast import LONGEST_WAIT
from tests.daemon.backlog import ORDERS, Loop, Work, long_life, send_backlog
from tests.daemon.bench import TOLERANCE, bounds, implausible, life, message, shifted
from tests.daemon.test_order import by_topic, steps_of_sqlite, troubled_stream

SECOND = 2000  # the work that a slow processor does in one, about a fiftieth of what is usual


def slow_daemon(bench, monkeypatch, second: int = SECOND) -> Loop:
    """Its clock is the work that it has done."""
    loop = Loop(bench, lambda: loop.work.done / second)
    monkeypatch.setattr(jobs, "monotonic", loop.clock)
    return loop


@pytest.mark.parametrize(("before", "array"), [(0, 1), (400, 1), (60, 10)])
def test_a_backlog_in_any_order_costs_at_most_three_times_as_much(bench, before, array):
    cycles, work, costs = long_life(before + 160), Work().watch(bench), {}
    expected = bench.offline(cycles, last=True).iloc[-1]
    for order in ORDERS if before < 400 else ["in order", "newest first", "shuffled"]:
        engine = f"north/{order}"
        if before:
            bench.send(cycles[:before], engine=engine)
        work.done = 0
        send_backlog(bench, cycles[before:], order, array, 40, engine)
        costs[order] = work.done
        first = [one["cycle"] for one in bench.on("prediction", engine) if not one["revised"]]
        assert set(first) == {cycle["cycle"] for cycle in cycles}
        assert len(first) <= len(cycles) + 1  # the first to come may have been outvoted
        retained = bench.retained(engine=engine)
        assert bounds(retained) == pytest.approx(bounds(expected), abs=TOLERANCE)
        assert bench.retained("alert/low_rul", engine)["severity"] == "critical"
    assert max(costs.values()) <= 3 * costs["in order"], costs


def with_some_set_aside(bench, cycles: list[dict]) -> None:
    bench.send(cycles[:20], cycles[-1], *cycles[-2:19:-1])
    assert len({one["cycle"] for one in bench.on("prediction")}) < len(cycles)


@pytest.mark.parametrize("then", ["a pause", "a command", "a new threshold"])
def test_late_cycles_that_are_set_aside_outlast_a_restart_and_are_all_predicted(bench, then):
    cycles = life()[:60]
    with_some_set_aside(bench, cycles)
    bench.restart(**{"threshold": 31} if then == "a new threshold" else {})
    assert not bench.monitor.is_anything_due(bench.now + 1)
    assert bench.monitor.is_anything_due(bench.now + forecast.SHORTEST_PAUSE)
    if then == "a command":
        bench.obey("overhaul")
    else:
        bench.wait(forecast.SHORTEST_PAUSE) if then == "a pause" else bench.tend()
        bench.assert_follows(cycles)
    assert sorted(p["cycle"] for p in bench.on("prediction") if not p["revised"]) == [*range(1, 61)]
    assert not bench.monitor.is_anything_due(bench.now + LONGEST_WAIT)


def test_late_cycles_that_never_pause_still_raise_their_alert(bench, monkeypatch):
    monkeypatch.setattr(forecast, "LONGEST_WAIT", 8)
    monkeypatch.setattr(forecast, "ALLOWED_DEBT", -1)
    cycles = life()
    bench.send(cycles[:-30], *shifted(cycles[40:46], 60_000))
    for cycle in cycles[-30:-18]:
        bench.send(cycle)
        bench.wait(0)
    assert bench.changes()[0] == ("raised", "warning")
    assert bench.retained()["outdated"]


def test_a_late_cycle_that_is_set_aside_keeps_its_right_to_alert(make_bench, monkeypatch):
    cycles, dip = life(), len(life()) - 60
    cycles[dip] = cycles[-10] | {"cycle": dip + 1}  # it alone reads as if near failure
    lower = make_bench().offline(cycles)["lower"].tolist()
    monkeypatch.setattr(forecast, "ALLOWED_DEBT", -1)
    bench = make_bench(threshold=lower[dip] + 0.1)
    bench.send(cycles[:dip], cycles[dip + 1], cycles[dip])
    assert bench.changes() == []
    bench.restart()
    bench.wait(forecast.SHORTEST_PAUSE)
    assert [alert["id"] for alert in bench.on("alert/low_rul")] == [f"north/17/1/low_rul/{dip + 1}"]


@pytest.mark.parametrize("cause", ["a restart", "a late cycle", "a correction", "an array"])
def test_a_long_life_is_predicted_in_short_transactions_while_others_are_served(
    bench, monkeypatch, cause
):
    cycles = long_life(700)
    if cause != "an array":
        bench.send(cycles[:5] + cycles[6:-1])
    slow = slow_daemon(bench, monkeypatch)
    slow.restart()
    if cause == "a correction":
        amend = {"id": "1", "action": "amend", "cycle": 5, "void": True}
        slow.batch.append(message("rul/north/17/command", amend))
    else:
        spoilt = [*cycles[:5], implausible(cycles[5]), *cycles[6:-1]]
        slow.send(
            {"a restart": [], "a late cycle": cycles[5], "an array": spoilt}[cause] or cycles[-1]
        )
    slow.send(cycles[-1])
    slow.send(life(1)[-1], engine="north/other")
    slow.turn()
    slow.turn()
    assert bench.retained(engine="north/other")
    assert bench.monitor.busy
    slow.send(b"x")  # it changes what the rules see, so it has to wait
    slow.finish()
    assert slow.longest < 2.5
    assert slow.clock() > 7
    gone = {"a late cycle": (), "a correction": (5, 6)}.get(cause, (6,))
    bench.assert_follows([cycle for cycle in cycles if cycle["cycle"] not in gone])


def test_many_engines_are_rebuilt_in_short_transactions(bench, monkeypatch):
    engines, cycles = [f"north/{number}" for number in range(40)], life()[:61]
    bench.deliver([message(f"rul/{engine}/cycle", cycles[:60]) for engine in engines])
    slow = slow_daemon(bench, monkeypatch, second=1000)
    monkeypatch.setattr(jobs, "FIRST_BUDGET", 500)
    slow.restart()
    for engine in engines:
        slow.send(cycles[60], engine=engine)
    slow.finish()
    assert slow.longest < 2.5
    assert slow.clock() > 7
    assert {bench.retained(engine=engine)["cycle"] for engine in engines} == {61}


def test_messages_wait_with_the_broker_while_too_many_predictions_are_left_over(bench, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_QUEUED", 150)
    slow = slow_daemon(bench, monkeypatch)
    for number in range(5):
        slow.send(life()[:140], engine=f"north/{number}")
    while slow.batch:
        slow.turn()
        stored = bench.store.value("SELECT count(*) FROM cycles")
        assert stored - bench.store.value("SELECT count(*) FROM predictions") <= 150 + 140
    slow.finish()
    assert bench.retained(engine="north/4")["cycle"] == 140


def test_a_command_that_cannot_put_off_its_predictions_keeps_the_daemon_alive(bench):
    bench.send(life()[:150])
    bench.restart()
    signs, move = [], {"id": "1", "action": "move", "to": "south/17"}
    with bench.monitor.transaction(bench.now, 0, finish=False, keep_alive=lambda: signs.append(1)):
        bench.receiver.take([message("rul/north/17/command", move)])
    assert signs


@pytest.mark.parametrize("seed", range(4))
def test_neither_a_slow_processor_nor_kills_in_mid_job_change_any_result(
    make_bench, monkeypatch, seed
):
    draw, stream = random.Random(seed), []
    for engine in (0, 1):  # an array with a hole, and a shuffled backlog beside the live cycles
        past = life(engine)[-90:-30]
        stream.append(message(f"rul/north/{engine}/cycle", past[:10] + past[25:]))
    stream += troubled_stream(draw)[:50]
    for cycle in life(0)[-80:-65]:
        stream.insert(draw.randrange(2, 30), message("rul/north/0/cycle", cycle))
    single, batched = make_bench(), make_bench()
    for one in stream:
        single.deliver([one])
    monkeypatch.setattr(jobs, "FIRST_BUDGET", 500)
    slow = slow_daemon(batched, monkeypatch, second=1000)
    slow.restart()
    slow.batch, kills = list(stream), 0
    while slow.batch or batched.monitor.busy:
        slow.turn()
        if batched.monitor.busy and kills < 4 and draw.random() < 0.4:
            slow.restart()
            kills += 1
    for bench in (single, batched):
        bench.wait(LONGEST_WAIT)
    assert kills
    assert by_topic(batched) == by_topic(single)
    assert batched.store.value("SELECT count(*) FROM jobs") == 0


def test_cycles_that_wait_for_their_neighbours_do_not_make_each_further_one_dearer(bench):
    cycles = long_life(400)
    bench.send(cycles[-3:], *cycles[:10])
    few = steps_of_sqlite(bench, cycles[10])
    bench.send(*cycles[11:110])
    assert bench.held() == 110
    assert steps_of_sqlite(bench, cycles[110]) < few + 5 * 100  # they are counted, but not read


def test_the_daemon_finishes_a_backlog_and_a_long_array_with_no_further_message(
    broker, subscribe, make_daemon, monkeypatch
):
    monkeypatch.setattr(service, "BACKLOG_TIME", 0)
    monkeypatch.setattr(forecast, "SHORTEST_PAUSE", 0.05)
    monkeypatch.setattr(jobs, "MOST_BUDGET", 1000)
    client, cycles = subscribe(broker), life()
    daemon = make_daemon(broker).until_online(client)
    client.publish("rul/north/array/cycle", cycles)
    for cycle in cycles[:-41:-1]:
        client.publish("rul/north/late/cycle", cycle)
    daemon.until(lambda: len(client.payloads("rul/north/late/prediction", revised=False)) == 40)
    daemon.until(lambda: client.payloads("rul/north/array/alert/low_rul"))
    daemon.until(lambda: len(client.payloads("rul/north/array/prediction")) == len(cycles))
    assert client.payloads("rul/north/late/alert/low_rul")[-1]["severity"] == "critical"
