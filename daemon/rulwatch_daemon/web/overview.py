"""The fleet at a glance, as the web page, its CSV export and `rulwatch status` show it."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, ConfigDict, Field

from rulwatch_daemon.messages import Alert, Message, Prediction
from rulwatch_daemon.store import Store, reports

Group = Literal["all", "critical", "warning", "blind"]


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
    threshold: float | None
    critical: float | None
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
    """Engines in the chosen fleet: all, those with a critical `low_rul` or `anomaly`, those with a
    `low_rul` warning, and those with any other kind of alert or an outdated prediction."""
    matching: int
    """Engines that fit the query, on this page and all others."""
    engines: list[Standing]
    """The lowest lower bound first. Outdated predictions come before all that are above their
    threshold, and engines with no prediction last."""


def overview(store: Store, query: Query) -> Overview:
    counts, matching, rows = reports.search_engines(store, dict(query))
    policy = store.recall("policy") or {}
    return Overview(
        now=_moment(time.time()),
        bundle=policy.get("bundle"),
        cap=policy.get("cap"),
        confidence=policy.get("confidence"),
        fleets=reports.fleets(store),
        counts=counts,
        matching=matching,
        engines=standings(store, rows),
    )


def standings(store: Store, rows: list[Any]) -> list[Standing]:
    alerts = defaultdict(list)
    for engine, message in reports.open_alerts(store, [row[0] for row in rows]):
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
