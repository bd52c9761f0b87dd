"""The fleet at a glance, as the web page, its CSV export and `rulwatch status` show it."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field

from rulwatch_daemon.engines import WATCHED
from rulwatch_daemon.messages import Alert, Message, Prediction
from rulwatch_daemon.store import Store

Group = Literal["all", "critical", "warning", "blind"]

_OPEN = "id IN (SELECT engine FROM alerts WHERE state != 'cleared' AND {})"
_GROUPS: dict[Group, str] = {
    # An engine that has left still counts while it has an alert, which nobody may overlook.
    "all": f"({WATCHED} OR {_OPEN.format('TRUE')})",
    "critical": _OPEN.format("kind = 'low_rul' AND severity = 'critical'"),
    "warning": _OPEN.format("kind = 'low_rul' AND severity = 'warning'"),
    "blind": _OPEN.format("kind != 'low_rul'"),
}
_COLUMNS = "id, fleet, name, status, life, heard, stale, prediction"


class Query(Message):
    """Which engines to list."""

    model_config = ConfigDict(extra="forbid")

    search: str = ""
    fleet: str = ""
    show: Group = "all"
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None


class Standing(Message):
    """Where one engine stands."""

    fleet: str
    engine: str
    status: Literal["running", "parked", "retired", "moved"]
    life: int
    heard: AwareDatetime
    stale: bool
    """Whether it is still to be judged under a new bundle or threshold."""
    threshold: float
    critical: float
    prediction: Prediction | None
    """The newest of this life."""
    alerts: list[Alert]
    """The open ones."""


class Overview(Message):
    """Served at `/api/fleet`, and printed by `rulwatch status --json`."""

    now: AwareDatetime
    bundle: str | None
    """Null, like `cap` and `confidence`, until the daemon has first been online."""
    cap: int | None
    """A RUL of this many cycles stands for "this much or more"."""
    confidence: float | None
    fleets: list[str]
    counts: dict[Group, int]
    """Engines in the chosen fleet: all, those with each severity of `low_rul`, and those with a
    `silent` or `data_quality` alert."""
    matching: int
    """Engines that fit the query, on this page and all others."""
    engines: list[Standing]
    """The lowest lower bound first. Those with no prediction come last."""


def overview(store: Store, query: Query) -> Overview:
    store.connection.create_function("casefold", 1, str.casefold, deterministic=True)
    values = dict(query) | {"search": query.search.strip().casefold()}
    in_fleet = ":fleet IN ('', fleet)"
    found = "(:search = '' OR instr(casefold(fleet || '/' || name), :search))"
    chosen = f"{_GROUPS[query.show]} AND {in_fleet} AND {found}"
    totals = ", ".join(f"count(*) FILTER (WHERE {test})" for test in (*_GROUPS.values(), chosen))
    *counts, matching = store.execute(
        f"SELECT {totals} FROM engines WHERE {in_fleet}", values
    ).fetchone()
    fleets = store.execute(f"SELECT DISTINCT fleet FROM engines WHERE {_GROUPS['all']} ORDER BY 1")
    order = "ORDER BY lower NULLS LAST, fleet, name LIMIT coalesce(:limit, -1) OFFSET :offset"
    policy = store.recall("policy") or {}
    return Overview(
        now=_moment(time.time()),
        bundle=policy.get("bundle"),
        cap=policy.get("cap"),
        confidence=policy.get("confidence"),
        fleets=[fleet for (fleet,) in fleets],
        counts=dict(zip(_GROUPS, counts, strict=True)),
        matching=matching,
        engines=standings(store, f"{chosen} {order}", values),
    )


def standings(store: Store, condition: str, values: dict[str, object]) -> list[Standing]:
    rows = store.execute(f"SELECT {_COLUMNS} FROM engines WHERE {condition}", values).fetchall()
    alerts = defaultdict(list)
    for engine, message in store.execute(
        "SELECT engine, message FROM alerts WHERE state != 'cleared'"
        " AND engine IN (SELECT value FROM json_each(?)) ORDER BY kind != 'low_rul', kind",
        (str([row[0] for row in rows]),),
    ):
        alerts[engine].append(Alert.model_validate_json(message))
    policy = store.recall("policy")
    return [
        Standing(
            fleet=fleet,
            engine=name,
            status=status,
            life=life,
            heard=_moment(heard),
            stale=stale,
            threshold=policy["fleets"].get(fleet, policy)["threshold"],
            critical=policy["fleets"].get(fleet, policy)["critical"],
            prediction=prediction and Prediction.model_validate_json(prediction),
            alerts=alerts[id_],
        )
        for id_, fleet, name, status, life, heard, stale, prediction in rows
    ]


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
