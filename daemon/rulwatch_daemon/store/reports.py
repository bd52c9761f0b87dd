"""The queries behind the web page, `status`, `history`, `export` and `preview`. They only read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED, WATCHED

Rows = Iterable[Any]  # tuples, with the columns that the query selects

_OPEN = "id IN (SELECT engine FROM alerts WHERE state != 'cleared' AND {})"
_GROUPS = {
    # An engine that has left still counts while it has an alert, which nobody may overlook.
    "all": f"({WATCHED} OR {_OPEN.format('TRUE')})",
    "critical": _OPEN.format(
        "kind IN ('low_rul', 'anomaly', 'scorecard') AND severity = 'critical'"
    ),
    "warning": _OPEN.format("kind = 'low_rul' AND severity = 'warning'"),
    "blind": "(outdated OR " + _OPEN.format("kind NOT IN ('low_rul', 'scorecard')") + ")",
}
_STANDING = "SELECT id, fleet, name, status, life, heard, stale, prediction FROM engines"


def search_engines(store: Store, query: Mapping[str, Any]) -> tuple[Any, int, list[Any]]:
    """For the fields of the page's `Query`: each group's size, how many match, and their rows."""
    store.connection.create_function("casefold", 1, str.casefold, deterministic=True)
    values = {**query, "search": query["search"].strip().casefold()}
    in_fleet = ":fleet IN ('', fleet)"
    found = "(:search = '' OR instr(casefold(fleet || '/' || name), :search))"
    chosen = f"{_GROUPS[query['show']]} AND {in_fleet} AND {found}"
    totals = ", ".join(f"count(*) FILTER (WHERE {test})" for test in (*_GROUPS.values(), chosen))
    counting = f"SELECT {totals} FROM engines WHERE {in_fleet}"
    *counts, matching = store.execute(counting, values).fetchone()
    # An outdated prediction ranks as if it had reached the threshold, so above every healthy one.
    policy = store.recall("policy")
    rules = [policy, *policy["fleets"].values()] if policy else []
    values["threshold"] = min((rule["threshold"] for rule in rules), default=0)
    order = (
        "ORDER BY iif(outdated, min(lower, :threshold), lower) NULLS LAST, outdated DESC, lower,"
        " fleet, name LIMIT coalesce(:limit, -1) OFFSET :offset"
    )
    rows = store.execute(f"{_STANDING} WHERE {chosen} {order}", values).fetchall()
    return dict(zip(_GROUPS, counts, strict=True)), matching, rows


def engine_standing(store: Store, engine: Engine) -> list[Any]:
    """This engine's row alone, in the form that `search_engines` gives."""
    return store.execute(f"{_STANDING} WHERE id = ?", (engine.id,)).fetchall()


def fleets(store: Store) -> list[str]:
    query = f"SELECT DISTINCT fleet FROM engines WHERE {_GROUPS['all']} ORDER BY 1"
    return [fleet for (fleet,) in store.execute(query)]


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
    """Each watched engine, with the severity of its open `low_rul` and `data_quality` alerts."""
    severity = "SELECT severity FROM alerts WHERE engine = id AND kind = ? AND state != 'cleared'"
    query = f"SELECT fleet, name, lower, ({severity}), ({severity}) FROM engines WHERE {WATCHED}"
    return store.execute(f"{query} ORDER BY lower", ("low_rul", "data_quality"))


def newest_drift(store: Store, engine: Engine) -> bytes | None:
    return store.value("SELECT drift FROM engines WHERE id = ?", engine.id) or None


def alert_changes(store: Store, engine: Engine, limit: int) -> Rows:
    query = "SELECT message FROM events WHERE engine = ? AND kind = 'alert' AND life = ?"
    return store.execute(f"{query} ORDER BY id DESC LIMIT ?", (engine.id, engine.life, limit))


def thinned_predictions(store: Store, engine: Engine, run: int) -> Rows:
    """Of each `run` cycles of the current life, the prediction with the lowest lower bound."""
    # With min(), SQLite takes the other columns from the row that has the minimum. The newest
    # cycle is a run of its own, and a voided cycle is left out.
    return store.execute(
        """
        SELECT message, min(json_extract(message, '$.lower')) FROM predictions
        WHERE id IN (SELECT max(id) FROM predictions WHERE engine = ?1 AND life = ?2 GROUP BY cycle)
        AND cycle IN (SELECT cycle FROM cycles WHERE engine=?1 AND life=?2 AND superseded IS NULL)
        GROUP BY (?3 - cycle + ?4 - 1) / ?4 ORDER BY cycle
        """,
        (engine.id, engine.life, engine.newest, run),
    )


def cycles_received(store: Store, engine: int) -> Rows:
    columns = "received, life, cycle, time, layout, readings, unread, superseded"
    return store.execute(f"SELECT {columns} FROM cycles WHERE engine = ? ORDER BY id", (engine,))


def predictions_then_events(store: Store, engine: int) -> Rows:
    return store.execute(
        "SELECT at, kind, life, message FROM ("
        " SELECT 0 AS rank, id, issued AS at, 'prediction' AS kind, life, message"
        " FROM predictions WHERE engine = ?1"
        " UNION ALL SELECT 1, id, at, kind, life, message FROM events WHERE engine = ?1"
        ") ORDER BY rank, id",
        (engine,),
    )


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
