"""The quicker ways that the daemon has for the usual cycle, none of which may change a result."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from math import inf, nan

import pytest

from rulwatch_daemon.admin import transfer
from rulwatch_daemon.core import decision, jobs
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.mqtt.connection import status
from rulwatch_daemon.store import database, predictions
from rulwatch_daemon.store.outbox import Event, Outbox, post
from rulwatch_replay.simulate import turbofans
from tests.daemon.bench import changed, implausible, life, message


def record(bench) -> dict[str, list]:
    tables = ("engines", "cycles", "predictions", "quarantine", "events", "trials")
    return {table: bench.store.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def troubled_batches(dice: random.Random) -> list[list]:
    """Cycles in order, among all that can make the next one need a closer look."""
    messages = []

    def add(leaf: str, payload: dict, engine: int) -> None:
        messages.append(message(f"rul/north/{engine}/{leaf}", payload))

    for engine, (action, fields) in enumerate(
        [
            ("amend", {"cycle": 20, "void": True}),
            ("move", {"to": "south/1"}),
            ("retire", {}),
            ("overhaul", {"at_cycle": 15}),
        ]
    ):
        cycles = life(engine)[:40]
        for index, cycle in enumerate(cycles):
            oddities = [
                [implausible(cycle)],
                [cycle | {"life": dice.choice([1, 2])}],
                [cycle | {"serial": dice.choice("ab")}],
                [cycle | {"cycle": 500 + index}, cycle],
                [*(changed(old, T24=642.0) for old in cycles[max(index - 3, 0) : index]), cycle],
                [],
            ]
            is_odd = dice.random() < 0.3 and index not in (19, 20)
            for one in dice.choice(oddities) if is_odd else [cycle]:
                add("cycle", one, engine)
            if index == 19:
                add("command", {"id": "1", "action": action} | fields, engine)
                add("cycle", cycle, engine)
    cycles, other = life(4), life(5)
    for cycle in [*cycles[:5], cycles[69], *cycles[5:71]]:  # it reaches one that is held as wild
        add("cycle", cycle, 4)
    for cycle in [*cycles[:3], *other[:4]]:  # a counter restarts
        add("cycle", cycle, 5)
    add("cycle", cycles[:3], 6)
    add("command", {"id": "1", "action": "move", "to": "south/6"}, 6)
    add("command", {"id": "2", "action": "overhaul"}, 6)
    for cycle in (other[0], cycles[1]):  # the second is a repeat from the engine that has left
        add("cycle", cycle, 6)
    return [messages[start : start + 70] for start in range(0, len(messages), 70)]


def test_the_short_cuts_store_and_publish_what_the_long_way_does(make_bench, monkeypatch):
    def run():
        bench = make_bench()
        for batch in troubled_batches(random.Random(0)):
            bench.deliver(batch)
        return record(bench), bench.published

    monkeypatch.setattr(jobs, "monotonic", lambda: 0)  # so that rounds are cut alike
    quick = run()
    monkeypatch.setattr(decision, "_plainly_next", lambda *_: None)
    monkeypatch.setattr(jobs.Jobs, "_go_straight_on", lambda *_: False)
    monkeypatch.setattr(database, "MOST_WAITING", 1)
    assert quick == run()
    assert all(quick[0].values())


def test_a_prediction_is_the_json_that_its_model_would_give(make_bench):
    bench, start = make_bench(threshold=30), datetime(2026, 1, 1, tzinfo=UTC)
    zones = [UTC, timezone(timedelta(hours=5, minutes=30)), timezone(-timedelta(minutes=1))]
    fractions = [0, 1, 500, 120_000, 999_999]  # in microseconds
    cycles = [
        cycle
        | {"time": (start + timedelta(n, 0, fractions[n % 5])).astimezone(zones[n % 3]).isoformat()}
        for n, cycle in enumerate(life())
    ]
    bench.send(life()[0], cycles[2:], cycles[1], engine='north/"é\\')
    made = [entry.message for entry in predictions.select(bench.store, "1")]
    models = [Prediction.model_validate_json(one) for one in made]
    assert [one.model_dump_json() for one in models] == made
    assert any(one.due and one.due.latest for one in models)
    assert any(one.revised for one in models)


def test_rows_that_wait_are_seen_in_order_and_go_with_a_failed_transaction(bench):
    store, outbox = bench.store, Outbox(bench.store, "mqtt")
    count = database.MOST_WAITING + database.ROWS_AT_A_TIME + 3
    kinds = ("response", "prediction", "rejection")
    events = [Event(kinds[n % 3], "north", "17", None, str(n), False) for n in range(count)]

    def fail() -> None:
        with store.transaction():
            post(store, events[0])
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with store.transaction():
        for event in events:
            post(store, event)
        outbox.subscribe([])  # too late for those
        assert [event for _, event in outbox.read(alerts=False, after=0, limit=-1)] == events


def test_an_import_is_the_same_however_it_is_cut(make_bench, monkeypatch):
    table = turbofans(7, seed=2)
    table = replace(table.take(table.cycles <= 1 + 2 * table.engines), statuses={})
    table = table.take(table.cycles.argsort(kind="stable"))

    def run():
        bench = make_bench()
        assert transfer.import_table(bench.store, bench.policy, table, "past").stored == len(table)
        query = "SELECT name, cycle, readings FROM cycles JOIN engines ON engines.id = engine"
        return bench.store.execute(query).fetchall()

    whole = run()
    monkeypatch.setattr(transfer, "ENGINES_AT_A_TIME", 3)
    monkeypatch.setattr(transfer, "ROWS_IN_A_TRANSACTION", 5)
    monkeypatch.setattr(transfer, "ROWS_READ_TOGETHER", 4)
    assert run() == whole


def test_no_table_is_reached_without_being_named(bench):
    """Or else a query could miss the rows that wait for it."""
    hiding = "type IN ('view', 'trigger') OR sql LIKE '%REFERENCES%'"
    assert not bench.store.execute(f"SELECT name FROM sqlite_schema WHERE {hiding}").fetchall()


def test_a_failed_transaction_is_not_written_by_the_status_that_follows_it(bench):
    bench.send(life()[:5])
    bench.send(life()[:5], engine="north/18")
    before = record(bench)
    batch = [
        message("rul/north/17/cycle", life()[5]),
        message("rul/north/18/command", {"id": "1", "action": "retire"}),
    ]

    def fail() -> None:
        with bench.monitor.transaction(bench.now, 0):
            bench.receiver.take(batch)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    status(bench.monitor, "offline", ())
    assert record(bench) == before


def test_a_figure_that_is_not_a_number_is_null_and_stops_no_alert(bench, monkeypatch):
    advance = bench.policy.predictor.advance

    def spoilt(*arguments):
        predictions, states = advance(*arguments)
        for bounds in predictions.models.values():
            bounds[:, 1:] = nan, inf
        return predictions, states

    monkeypatch.setattr(bench.policy.predictor, "advance", spoilt)
    bench.send(life())
    assert {(one["lower"], one["upper"]) for one in bench.retained()["models"].values()} == {
        (None, None)
    }
    assert bench.changes() == [("raised", "critical")]
