"""The queries behind the list of engines: counting, searching and ranking them. They only read."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import WATCHED

# Each engine beside what its open alerts add up to. Those columns are null if it has none.
_WITH_ALERTS = """
    engines LEFT JOIN (
        SELECT engine AS alerted,
            max(severity = 'critical') AS any_critical,
            -- By the alphabet, 'critical' is less than 'warning'.
            min(severity) FILTER (WHERE kind IN ('low_rul', 'anomaly', 'scorecard')) AS worst,
            max(kind NOT IN ('low_rul', 'anomaly', 'scorecard')) AS bad_data,
            max(kind NOT IN ('low_rul', 'data_quality')) AS may_be_worse
        FROM alerts WHERE state != 'cleared' GROUP BY engine
    ) ON alerted = id
"""
_GROUPS = {
    # An engine that has left still counts while it has an alert, which nobody may overlook.
    "all": f"({WATCHED} OR alerted NOT NULL)",
    "critical": "worst = 'critical'",
    "warning": "worst = 'warning'",
    "blind": "(outdated OR bad_data)",
}
# An engine that may be far worse than its prediction says ranks as if it had reached the
# threshold, and so above every healthy one. So does one whose `low_rul` has outlasted its
# prediction, as when the bundle is unloaded. Engines near failure share a lower bound of 0.
_RANK = """
    iif(
        outdated OR may_be_worse OR (lower IS NULL AND worst NOT NULL),
        min(coalesce(lower, :threshold), :threshold), lower
    ) NULLS LAST,
    iif(lower = 0, json_extract(prediction, '$.rul'), NULL),
    coalesce(any_critical, 0) DESC, coalesce(outdated OR may_be_worse, 0) DESC, lower,
    alerted IS NULL, fleet, name
"""
_FULL_NAME = "(fleet || '/' || name)"
# Most names are ASCII, for which SQLite's own lower() does the same as `plain`, and much faster.
_PLAIN_NAME = (
    f"iif(length({_FULL_NAME}) = length(CAST({_FULL_NAME} AS BLOB)),"
    f" lower({_FULL_NAME}), plain({_FULL_NAME}))"
)


def plain(text: str) -> str:
    """Text as a search compares it, without case or accents: `Été` is `ete`."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def search_engines(store: Store, query: Mapping[str, Any]) -> tuple[Any, int, list[int]]:
    """For the fields of the page's `Query`: each group's size, how many match, and their ids."""
    store.connection.create_function("plain", 1, plain, deterministic=True)
    search = re.sub(r" ?/ ?", "/", plain(query["search"]).strip())  # the page writes `north / 1`
    values = {**query, "search": search, "threshold": _lowest_threshold(store)}
    source = f"{_WITH_ALERTS} WHERE :fleet IN ('', fleet)"
    chosen, rank = _GROUPS[query["show"]], _RANK
    if search:
        chosen += f" AND instr({_PLAIN_NAME}, :search)"
        # Searching for 7 must not bury the engine of that name among 17, 27 and 70.
        rank = f"instr('/' || {_PLAIN_NAME} || '/', '/' || trim(:search, '/') || '/') = 0, {rank}"
    totals = ", ".join(f"count(*) FILTER (WHERE {test})" for test in (*_GROUPS.values(), chosen))
    *counts, matching = store.execute(f"SELECT {totals} FROM {source}", values).fetchone()
    page = "LIMIT coalesce(:limit, -1) OFFSET :offset"
    rows = store.execute(f"SELECT id FROM {source} AND {chosen} ORDER BY {rank} {page}", values)
    return dict(zip(_GROUPS, counts, strict=True)), matching, [id_ for (id_,) in rows]


def fleets(store: Store) -> list[str]:
    """Those with an engine to list."""
    query = f"""
        SELECT its FROM (SELECT DISTINCT fleet AS its FROM engines) WHERE EXISTS (
            SELECT 1 FROM engines WHERE fleet = its AND ({WATCHED} OR EXISTS (
                SELECT 1 FROM alerts WHERE engine = engines.id AND state != 'cleared'
            ))
        ) ORDER BY its
    """
    return [fleet for (fleet,) in store.execute(query)]


def _lowest_threshold(store: Store) -> float:
    """It is 0 where nothing predicts RUL."""
    policy = store.recall("policy") or {}
    rules = [policy, *(policy.get("fleets") or {}).values()]
    return float(min(rule.get("threshold") or 0 for rule in rules))
