"""The fleet's outlook: how many engines will need replacing in each coming week or month."""

from collections import Counter
from datetime import datetime, timedelta
from heapq import nsmallest
from math import inf
from typing import Annotated, Literal

import numpy as np
from pydantic import AwareDatetime, ConfigDict, Field

from rulwatch_daemon import prospect, replacements
from rulwatch_daemon.messages import Message
from rulwatch_daemon.store import Store, ranking
from rulwatch_daemon.store.prospects import Candidate, candidates
from rulwatch_daemon.web.objections import Objection, objections_in_force
from rulwatch_daemon.web.times import moment
from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.pace import FURTHEST
from rulwatch_models.low_rul import Severity

Length = Literal["week", "month"]
Reason = Literal["no_prediction", "no_pace", "stopped"]
MOST_PERIODS = 120
LISTED_ENGINES = 20


class OutlookQuery(Message):
    """Which engines to count, and in what periods."""

    model_config = ConfigDict(extra="forbid")

    fleet: str = ""
    by: Length = "week"
    periods: Annotated[int, Field(ge=1, le=MOST_PERIODS)] | None = None


class Count(Message):
    """A number of engines, and its range at the outlook's `confidence`."""

    expected: float
    lower: int
    upper: int


class Period(Message):
    start: AwareDatetime
    end: AwareDatetime
    """The start of the next."""
    engines: Count
    """Those that reach the end of their lives in it. The first period has the overdue ones too."""
    cumulative: Count
    """The same from now to its end. Ranges cannot be added up."""
    unseen: int
    """Engines that the bundle cannot see to its end, and that may last so long. Unless this is 0,
    the counts may be too low by as many."""


class LeftOut(Message):
    """Watched engines that no period counts, each under the first reason that applies."""

    no_prediction: int = 0
    no_pace: int = 0
    """Their prediction has no dates."""
    stopped: int = 0
    """They are parked, or have run no cycle for far longer than usual."""


class LeftOutEngine(Message):
    fleet: str
    engine: str
    reason: Reason
    low_rul: Severity | None
    """The severity of that alert, if it is open."""


class Doubtful(Message):
    """Engines that the periods count, but with doubt, each under the first reason that applies."""

    outdated: int = 0
    """Newer cycles could not be predicted, so they may be far worse."""
    overdue: int = 0
    """Their expected date has passed."""
    alerted: int = 0
    """They have an open alert other than `low_rul`, such as `silent` or `anomaly`."""
    objected: int = 0
    """The scorecard objects to the predictions for their fleet."""
    stale: int = 0
    """They are still to be judged under a new bundle or threshold."""


class Outlook(Message):
    """Served at `/api/outlook`."""

    now: AwareDatetime
    fleet: str
    """Empty for all fleets but replays."""
    fleets: list[str]
    """All that have engines to list, whichever was asked for."""
    by: Length
    bundle: str | None
    cap: int | None
    """Null where nothing predicts RUL, and then no engine is counted."""
    confidence: float
    objections: list[Objection]
    """The scorecard's, to the fleets of the counted engines. Their counts cannot be relied on."""
    counted: int
    """With those left out, these are all the watched engines."""
    left_out: LeftOut
    left_out_low_rul: int
    """How many of those have `low_rul` open, and so are near failure."""
    left_out_engines: list[LeftOutEngine]
    """Up to 20 of those left out, the most urgent first."""
    doubtful: Doubtful
    horizon: AwareDatetime | None
    """The bundle can see every counted engine up to here. Null if none is counted."""
    periods: list[Period]


def outlook(store: Store, query: OutlookQuery, now: float) -> Outlook:
    """`now` is Unix time."""
    policy = store.recall("policy") or {}
    confidence = policy.get("confidence") or 0.9
    counted, left_out = [], []
    for one in candidates(store, query.fleet):
        # Without a bundle that predicts, what an earlier one said is only history.
        if reason := _why_left_out(one, now) if policy.get("cap") else "no_prediction":
            left_out.append((one, reason))
        else:
            counted.append(one)
    prospects = prospect.unpack([one.prospect for one in counted if one.prospect])
    fleets = {one.fleet for one in counted}
    objections = [one for one in objections_in_force(store) if one.fleet in fleets]

    seen_until = replacements.seen_until(prospects).clip(max=now + FURTHEST)
    may_outlast = replacements.may_outlast_sight(prospects)
    # An engine that is all but sure to fail within sight limits nothing.
    limits = np.sort(seen_until[may_outlast])
    horizon = limits[0] if len(limits) else seen_until.max(initial=now)
    until = float(np.median(limits)) if len(limits) else horizon
    return Outlook(
        now=moment(now),
        fleet=query.fleet,
        fleets=ranking.fleets(store),
        by=query.by,
        bundle=policy.get("bundle"),
        cap=policy.get("cap"),
        confidence=confidence,
        objections=objections,
        counted=len(counted),
        left_out=LeftOut.model_validate(Counter(reason for _, reason in left_out)),
        left_out_low_rul=sum(one.low_rul is not None for one, _ in left_out),
        left_out_engines=_most_urgent(left_out),
        doubtful=_doubtful(counted, prospects, {one.fleet for one in objections}, now),
        horizon=moment(max(horizon, now)) if counted else None,
        periods=_periods(prospects, _edges(query, now, until), limits, confidence)
        if counted
        else [],
    )


def _why_left_out(engine: Candidate, now: float) -> Reason | None:
    if engine.lower is None:
        return "no_prediction"
    if not engine.prospect:
        return "no_pace"
    timing = prospect.timing_of(engine.prospect)
    # An engine whose cycles are being rejected has not stopped, however old its prediction is.
    is_idle = now - timing.time > timing.longest_pause and not engine.outdated
    return "stopped" if engine.parked or is_idle else None


def _most_urgent(left_out: list[tuple[Candidate, Reason]]) -> list[LeftOutEngine]:
    def urgency(pair: tuple[Candidate, Reason]) -> tuple[bool, bool, float]:
        one = pair[0]
        return not one.low_rul, not one.has_other_alert, inf if one.lower is None else one.lower

    return [
        LeftOutEngine(fleet=one.fleet, engine=one.name, reason=reason, low_rul=one.low_rul)
        for one, reason in nsmallest(LISTED_ENGINES, left_out, urgency)
    ]


def _doubtful(
    counted: list[Candidate], prospects: prospect.Prospects, objected_to: set[str], now: float
) -> Doubtful:
    def reason(engine: Candidate, is_overdue: bool) -> str | None:
        if engine.outdated:
            return "outdated"
        if is_overdue:
            return "overdue"
        if engine.has_other_alert:
            return "alerted"
        if engine.fleet in objected_to:
            return "objected"
        return "stale" if engine.stale else None

    overdue = prospects["time"] + prospects["rul"] * prospects["pace"] < now
    return Doubtful.model_validate(Counter(filter(None, map(reason, counted, overdue.tolist()))))


def _edges(query: OutlookQuery, now: float, until: float) -> list[datetime]:
    """Where the periods start and end. Unless the query says how many, they reach `until`."""
    today = moment(now).replace(hour=0, minute=0, second=0)
    is_week = query.by == "week"
    edges = [today - timedelta(days=today.weekday()) if is_week else today.replace(day=1)]
    for _ in range(query.periods or MOST_PERIODS):
        last = edges[-1]
        edges.append(
            last + timedelta(days=7) if is_week else (last + timedelta(days=31)).replace(day=1)
        )
        if not query.periods and edges[-1].timestamp() >= until:
            break
    return edges


def _periods(
    prospects: prospect.Prospects, edges: list[datetime], limits: Floats, confidence: float
) -> list[Period]:
    ends = np.array([edge.timestamp() for edge in edges[1:]])
    counts = replacements.draw_counts(prospects, ends)
    each, cumulative = _counts(counts, confidence), _counts(counts.cumsum(axis=1), confidence)
    unseen = np.searchsorted(limits, ends).tolist()
    return [
        Period(
            start=edges[n],
            end=edges[n + 1],
            engines=each[n],
            cumulative=cumulative[n],
            unseen=unseen[n],
        )
        for n in range(len(ends))
    ]


def _counts(counts: Ints, confidence: float) -> list[Count]:
    return [
        Count(expected=round(expected, 1), lower=lower, upper=upper)
        for expected, lower, upper in zip(*replacements.summarise(counts, confidence), strict=True)
    ]
