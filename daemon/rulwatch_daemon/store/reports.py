"""The queries behind the web page, `status`, `history`, `export` and `preview`. They only read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store import predictions
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED, WATCHED
from rulwatch_daemon.store.packing import unpack_readings

Rows = Iterable[Any]  # tuples, with the columns that the query selects

_IN_LIFE = "engine = ?1 AND life = ?2 AND superseded IS NULL"


def standings(store: Store, engines: list[int]) -> Rows:
    """These engines in this order, each with the times of the cycle that its figures are for."""
    return store.execute(
        """
        SELECT engines.id, fleet, name, status, engines.life, newest, heard, stale, prediction,
            cycles.time, received
        FROM json_each(?) AS wanted JOIN engines ON engines.id = wanted.value
        LEFT JOIN cycles ON cycles.id = (
            SELECT max(id) FROM cycles
            WHERE engine = engines.id AND life = engines.life AND superseded IS NULL
            AND cycle = coalesce(json_extract(prediction, '$.cycle'), newest)
        )
        ORDER BY wanted.key
        """,
        (str(engines),),
    )


def open_alerts(store: Store, engines: list[int]) -> Rows:
    return store.execute(
        "SELECT engine, message FROM alerts WHERE state != 'cleared'"
        " AND engine IN (SELECT value FROM json_each(?)) ORDER BY kind != 'low_rul', kind",
        (str(engines),),
    )


def count_open_alerts(store: Store) -> Rows:
    return store.execute(
        "SELECT kind, severity, state, count(*) FROM alerts JOIN engines ON id = engine"
        f" WHERE state != 'cleared' AND NOT {REPLAYED} GROUP BY 1, 2, 3"
    )


def alert_severities(store: Store) -> Rows:
    """Each watched engine: the severity of its `low_rul` and `data_quality`, and its `anomaly`."""
    open_ = "FROM alerts WHERE engine = id AND kind = ? AND state != 'cleared'"
    alerts = f"(SELECT severity {open_}), (SELECT severity {open_}), (SELECT message {open_})"
    query = f"SELECT fleet, name, lower, {alerts} FROM engines WHERE {WATCHED} ORDER BY lower"
    return store.execute(query, ("low_rul", "data_quality", "anomaly"))


def sum_up_misses(store: Store, bundle: str) -> Rows:
    """Each fleet in which this bundle's trials have missed, with sums that change as those do."""
    return store.execute(
        "SELECT fleet, count(*), total(missed), total(position) FROM series"
        " JOIN trials ON series = series.id AND missed NOT NULL WHERE bundle = ?"
        " GROUP BY fleet ORDER BY fleet",
        (bundle,),
    )


def sum_up_endings(store: Store) -> Any:
    """Sums that change when a life ends, or its end is taken back."""
    return store.execute("SELECT count(*), total(ended) FROM ended_lives").fetchone()


def unacknowledged_misses(store: Store, fleet: str) -> list[Any]:
    """Failures with no warning whose `scorecard` alert is still open, newest first.

    Each has its fleet, name and life, and when that ended. An empty `fleet` stands for all.
    """
    # The subquery reads only the index, and CROSS JOIN makes SQLite begin with the few it finds.
    return store.execute(
        """
        SELECT engines.fleet, name, scores.life, ended FROM alerts
        CROSS JOIN engines ON engines.id = alerts.engine
        CROSS JOIN scores ON scores.engine = engines.id AND fate = 'missed'
            AND scores.life >= json_extract(message, '$.life')
        CROSS JOIN ended_lives AS ended ON (ended.engine, ended.life) = (engines.id, scores.life)
        WHERE alerts.rowid IN (SELECT rowid FROM alerts WHERE kind = 'scorecard')
        AND state != 'cleared' AND ? IN ('', engines.fleet) ORDER BY ended DESC
        """,
        (fleet,),
    ).fetchall()


def newest_drift(store: Store, engine: Engine) -> bytes | None:
    return store.value("SELECT drift FROM engines WHERE id = ?", engine.id) or None


def alert_changes(store: Store, engine: Engine, life: int, limit: int) -> Rows:
    query = "SELECT message FROM events WHERE engine = ? AND kind = 'alert' AND life = ?"
    return store.execute(f"{query} ORDER BY id DESC LIMIT ?", (engine.id, life, limit))


def thinned_predictions(store: Store, engine: Engine, life: int, last: int, run: int) -> Rows:
    """Of each `run` cycles of a life, the prediction with the lowest lower bound."""
    # The cycle `last` is a run of its own, and a voided cycle is left out.
    condition = (
        "id IN (SELECT max(id) FROM predictions WHERE engine = ?1 AND life = ?2 GROUP BY cycle)"
        f" AND cycle IN (SELECT cycle FROM cycles WHERE {_IN_LIFE}) ORDER BY cycle"
    )
    latest = predictions.select(store, condition, engine.id, life)
    for _, group in groupby(latest, lambda one: (one.cycle - last) // run):
        lowers = ((one.message, from_json(one.message)["lower"]) for one in group)
        yield min(lowers, key=itemgetter(1))


def ended_lives(store: Store, engine: Engine) -> Rows:
    """Each with its lowest and highest stored cycle, when it ended and how."""
    # The index of cycles knows no lives, so looking from both ends reads fewer than min and max.
    stored = (
        "SELECT cycle FROM cycles WHERE engine = ?1 AND life = ended.life AND superseded IS NULL"
        " ORDER BY cycle"
    )
    return store.execute(
        f"SELECT life, ({stored} LIMIT 1), ({stored} DESC LIMIT 1), ended, outcome"
        " FROM ended_lives AS ended WHERE engine = ?1",
        (engine.id,),
    )


def obeyed(store: Store, engine: Engine, action: str) -> Rows:
    """Each command of one kind, oldest first: the life it left the engine in, when, who and why."""
    return store.execute(
        "SELECT life, at, json_extract(message, '$.command.by'),"
        " json_extract(message, '$.command.note') FROM events WHERE engine = ? AND kind = 'command'"
        " AND json_extract(message, '$.command.action') = ?"
        " AND json_extract(message, '$.response.ok') ORDER BY id",
        (engine.id, action),
    )


def count_cycles_by_layout(store: Store, engine: Engine, life: int) -> Counter[int]:
    query = f"SELECT layout, count(*) FROM cycles WHERE {_IN_LIFE} GROUP BY layout"
    return Counter(dict(store.execute(query, (engine.id, life))))


def readings(store: Store, engine: Engine, life: int) -> Rows:
    """One life as corrected, in order, and each cycle in its own layout."""
    query = f"SELECT cycle, layout, readings FROM cycles WHERE {_IN_LIFE} ORDER BY cycle"
    for cycle, layout, stored in store.execute(query, (engine.id, life)):
        yield cycle, layout, unpack_readings(stored)


def cycles_received(store: Store, engine: int) -> Rows:
    columns = "received, life, cycle, time, layout, readings, unread, superseded"
    return store.execute(f"SELECT {columns} FROM cycles WHERE engine = ? ORDER BY id", (engine,))


def predictions_then_events(store: Store, engine: int) -> Rows:
    for one in predictions.select(store, "engine = ? ORDER BY id", engine):
        yield one.issued, "prediction", one.life, one.message
    query = "SELECT at, kind, life, message FROM events WHERE engine = ? ORDER BY id"
    yield from store.execute(query, (engine,))


def cycles_held(store: Store, engine: int) -> Rows:
    query = "SELECT received, life, cycle, reason, message FROM quarantine WHERE engine = ?"
    return store.execute(query, (engine,))


def lives(store: Store, fleets: Sequence[str]) -> list[Any]:
    """Each life with cycles, of these fleets or else of all but replays, and how it has ended."""
    chosen = f"fleet IN ({', '.join('?' * len(fleets))})" if fleets else f"NOT {REPLAYED}"
    return store.execute(
        f"""
        SELECT engines.id, fleet, name, cycles.life, group_concat(DISTINCT layout),
            coalesce(ended.first_cycle, iif(cycles.life = engines.life, engines.first_cycle, 1)),
            coalesce(outcome, iif(cycles.life = engines.life, 'running', 'removed'))
        FROM engines JOIN cycles ON cycles.engine = engines.id AND superseded IS NULL
        LEFT JOIN ended_lives AS ended ON (ended.engine, ended.life) = (engines.id, cycles.life)
        WHERE {chosen} GROUP BY fleet, name, cycles.life
        """,
        fleets,
    ).fetchall()
