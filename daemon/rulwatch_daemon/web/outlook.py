"""The fleet's outlook: how many engines will need replacing in each coming week or month."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import numpy as np
from pydantic import AwareDatetime, ConfigDict, Field

from rulwatch_daemon import prospect, replacements
from rulwatch_daemon.messages import Message
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.prospects import Candidate, candidates
from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.pace import FURTHEST

Length = Literal["week", "month"]
MOST_PERIODS = 120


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

    no_prediction: int
    no_pace: int
    """Their prediction has no dates."""
    stopped: int
    """They are parked, or have run no cycle for far longer than usual."""


class Doubtful(Message):
    """Engines that the periods count, but with doubt, each under the first reason that applies."""

    outdated: int
    """Newer cycles could not be predicted, so they may be far worse."""
    overdue: int
    """Their expected date has passed."""
    stale: int
    """They are still to be judged under a new bundle or threshold."""


class Outlook(Message):
    """Served at `/api/outlook`."""

    now: AwareDatetime
    fleet: str
    """Empty for all fleets but replays."""
    by: Length
    bundle: str | None
    confidence: float
    counted: int
    """With those left out, these are all the watched engines."""
    left_out: LeftOut
    doubtful: Doubtful
    horizon: AwareDatetime | None
    """The bundle can see every counted engine up to here. Null if none is counted."""
    periods: list[Period]


def outlook(store: Store, query: OutlookQuery, now: float) -> Outlook:
    """`now` is Unix time."""
    watched, policy = candidates(store, query.fleet), store.recall("policy") or {}
    confidence = policy.get("confidence") or 0.9
    predicted = [one for one in watched if one.predicted]
    dated = [one for one in predicted if one.prospect]
    prospects = prospect.unpack([one.prospect for one in dated if one.prospect])
    # An engine whose cycles are being rejected has not stopped, however old its prediction is.
    paused = now - prospects["time"] > prospects["longest_pause"]
    runs = [
        not one.parked and (one.outdated or not p) for one, p in zip(dated, paused, strict=True)
    ]
    counted = [one for one, running in zip(dated, runs, strict=True) if running]
    prospects = prospects[np.array(runs, bool)]

    seen_until = replacements.seen_until(prospects).clip(max=now + FURTHEST)
    may_outlast = replacements.may_outlast_sight(prospects)
    # An engine that is sure to fail within sight limits nothing.
    limits = np.sort(seen_until[may_outlast])
    horizon = limits[0] if len(limits) else seen_until.max(initial=now)
    until = float(np.median(limits)) if len(limits) else horizon
    return Outlook(
        now=_moment(now),
        fleet=query.fleet,
        by=query.by,
        bundle=policy.get("bundle"),
        confidence=confidence,
        counted=len(counted),
        left_out=LeftOut(
            no_prediction=len(watched) - len(predicted),
            no_pace=len(predicted) - len(dated),
            stopped=len(dated) - len(counted),
        ),
        doubtful=_doubtful(counted, prospects, now),
        horizon=_moment(max(horizon, now)) if counted else None,
        periods=_periods(prospects, _edges(query, now, until), limits, confidence)
        if counted
        else [],
    )


def _doubtful(counted: list[Candidate], prospects: prospect.Prospects, now: float) -> Doubtful:
    outdated = np.array([one.outdated for one in counted], bool)
    stale = np.array([one.stale for one in counted], bool)
    overdue = ~outdated & (prospects["time"] + prospects["rul"] * prospects["pace"] < now)
    return Doubtful(
        outdated=outdated.sum(), overdue=overdue.sum(), stale=(stale & ~outdated & ~overdue).sum()
    )


def _edges(query: OutlookQuery, now: float, until: float) -> list[datetime]:
    """Where the periods start and end. Unless the query says how many, they reach `until`."""
    today = _moment(now).replace(hour=0, minute=0, second=0)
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


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
