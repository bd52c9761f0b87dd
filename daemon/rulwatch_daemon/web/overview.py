"""The fleet at a glance, as the web page, its CSV export and `rulwatch status` show it."""

import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field

from rulwatch_daemon.messages import Alert, AlertKind, Message, Prediction
from rulwatch_daemon.store import Store, ranking, reports
from rulwatch_daemon.web.objections import Finding, Objection, objections_in_force
from rulwatch_daemon.web.scorecard import MissedFailure, missed_failures
from rulwatch_daemon.web.times import moment

Group = Literal["all", "critical", "warning", "blind"]
Doubt = Literal["outdated", "stale"] | AlertKind | Finding
LISTED_MISSES = 3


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
    cycle: int | None
    """The newest of this life that is stored."""
    heard: AwareDatetime
    """When it last reported, even if nothing of that could be used."""
    as_of: AwareDatetime | None
    """How old the figures are: when the predicted cycle, or else the newest, ran or arrived."""
    doubt: Doubt | None
    """The gravest reason not to rely on the figures: `outdated`, the kind of an open alert other
    than `low_rul`, the scorecard's objection to its fleet, or `stale`."""
    stale: bool
    """Whether it is still to be judged under a new bundle or threshold."""
    threshold: float | None
    """Null, like `critical`, where nothing predicts RUL."""
    critical: float | None
    prediction: Prediction | None
    """The newest of this life."""
    alerts: list[Alert]
    """The open ones."""


class Overview(Message):
    """Served at `/api/fleet`, and printed by `rulwatch status --json`."""

    now: AwareDatetime
    problem: str | None
    """Why the daemon cannot be relied on, as `/healthz` says. Any figure may then be old."""
    bundle: str | None
    """Null, like `cap` and `confidence`, until the daemon has first been online.
    Those two are also null where nothing predicts RUL."""
    cap: int | None
    """A RUL of this many cycles stands for "this much or more"."""
    confidence: float | None
    fleets: list[str]
    counts: dict[Group, int]
    """Engines in the chosen fleet: all, those whose worst `low_rul`, `anomaly` or `scorecard` is
    critical, those whose worst is a warning, and those with an alert of any other kind or
    with an outdated prediction."""
    objections: list[Objection]
    """Those that stand in the chosen fleet, even after their alerts are acknowledged."""
    missed: int
    """Failures there that had no warning, and that nobody has acknowledged."""
    missed_failures: list[MissedFailure]
    """The latest 3 of those."""
    matching: int
    """Engines that fit the query, on this page and all others."""
    engines: list[Standing]
    """The lowest lower bound first. Engines that may be far worse than predicted come before all
    that are above their threshold, and others with no prediction last. An engine whose whole name
    was searched for leads."""


def overview(store: Store, query: Query, problem: str | None = None) -> Overview:
    counts, matching, ids = ranking.search_engines(store, dict(query))
    policy = store.recall("policy") or {}
    objections = objections_in_force(store, query.fleet)
    missed = reports.unacknowledged_misses(store, query.fleet)
    return Overview(
        now=moment(time.time()),
        problem=problem,
        bundle=policy.get("bundle"),
        cap=policy.get("cap"),
        confidence=policy.get("confidence"),
        fleets=ranking.fleets(store),
        counts=counts,
        objections=objections,
        missed=len(missed),
        missed_failures=missed_failures(missed[:LISTED_MISSES]),
        matching=matching,
        engines=standings(store, ids, objections),
    )


def standings(store: Store, ids: list[int], objections: list[Objection]) -> list[Standing]:
    gravest = {one.fleet: one.finding for one in reversed(objections)}
    alerts = defaultdict(list)
    for engine, message in reports.open_alerts(store, ids):
        alerts[engine].append(Alert.model_validate_json(message))
    policy, found = store.recall("policy") or {}, []
    for row in reports.standings(store, ids):
        id_, fleet, name, status, life, newest, heard, stale, message, ran, received = row
        # Without a bundle that predicts, what an earlier one said is only history.
        is_predicted = message and policy.get("cap")
        prediction = Prediction.model_validate_json(message) if is_predicted else None
        rule = (policy.get("fleets") or {}).get(fleet, policy)
        standing = Standing(
            fleet=fleet,
            engine=name,
            status=status,
            life=life,
            cycle=newest,
            heard=moment(heard),
            as_of=received and _as_of(ran, received),
            doubt=_doubt(prediction, alerts[id_], gravest.get(fleet), stale=stale),
            stale=stale,
            threshold=rule.get("threshold"),
            critical=rule.get("critical"),
            prediction=prediction,
            alerts=alerts[id_],
        )
        found.append(standing)
    return found


def _as_of(ran: str | None, received: float) -> datetime:
    """Not the prediction's `issued`, which a new threshold renews without any new reading.

    A cycle from a backlog is as old as its own time says, but none is newer than its arrival.
    """
    with suppress(TypeError, ValueError):  # it gave no time
        return min(moment(received), datetime.fromisoformat(ran or ""))
    return moment(received)


def _doubt(
    prediction: Prediction | None, alerts: list[Alert], finding: Finding | None, *, stale: bool
) -> Doubt | None:
    if prediction and prediction.outdated:
        return "outdated"
    kinds = [alert.kind for alert in alerts if alert.kind != "low_rul"]
    if kinds:
        return "silent" if "silent" in kinds else kinds[0]
    if prediction and finding:
        return finding
    return "stale" if stale else None
