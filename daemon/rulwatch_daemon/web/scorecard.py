"""How the published predictions turned out, for the page, `rulwatch scorecard` and Prometheus."""

from collections import Counter
from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist, median
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from pydantic import AwareDatetime, ConfigDict

from rulwatch_daemon.messages import Message
from rulwatch_daemon.store import Store, ranking, scores, trials
from rulwatch_daemon.store.scores import Fate, Totals
from rulwatch_daemon.store.trials import Check, Series
from rulwatch_daemon.web.objections import Finding, findings
from rulwatch_daemon.web.times import moment

LISTED_FAILURES = 10


class ScoreQuery(Message):
    model_config = ConfigDict(extra="forbid")

    fleet: str = ""


class Coverage(Message):
    """Whether intervals held the true RUL. The counts are of predictions."""

    held: int
    failed_early: int
    """The engine failed before `lower`."""
    outlived: int
    """It ran past an `upper` that was not capped."""
    undecided: int
    """It still runs, or was removed, and the interval may yet be right or wrong."""
    share: float | None
    """Of those decided, the share that held. This and the rest are null until one is decided."""
    low: float | None
    """With `high`, a 95% interval of `share`, for which each life is one observation."""
    high: float | None
    promised: float | None
    """The confidence that they were published with."""


class Notice(Message):
    """Over the failures that were warned of: the cycles run after `low_rul` was raised."""

    least: int
    median: float


class Trials(Message):
    """The trials of one check of the sequential test."""

    missed: int
    allowed: float
    """How many may miss, on average, if the predictions are right."""


class MissedFailure(Message):
    fleet: str
    engine: str
    life: int
    reported: AwareDatetime


class FleetScore(Message):
    """One fleet, under one bundle."""

    fleet: str
    bundle: str
    objections: dict[Finding, AwareDatetime]
    """What the sequential test has found and when it last did. Empty if it has no objection."""
    lives: dict[Fate, int]
    """`warned` and `missed` are failures with and without an open `low_rul`. A life `continued` in
    another fleet or under another bundle. One that ended while not predicted is `unscored`."""
    false_alarms: int
    """Lives whose `low_rul` cleared by itself, or that ran on for 3 times the threshold."""
    notice: Notice | None
    coverage: Coverage
    trials: dict[Check, Trials]
    missed_failures: list[MissedFailure]
    """The latest 10, newest first."""


class Scorecard(Message):
    """Served at `/api/scorecard`, and printed by `rulwatch scorecard --json`."""

    bundle: str | None
    """The one in force."""
    fleets: list[str]
    """All that have engines to list, whichever was asked for."""
    scores: list[FleetScore]
    """By fleet, and within it those of the bundle in force first."""


def scorecard(store: Store, query: ScoreQuery) -> Scorecard:
    """Replays are left out, unless the query names one."""
    bundle = (store.recall("policy") or {}).get("bundle")
    found = [_fleet_score(store, totals) for totals in scores.totals(store, query.fleet)]
    found.sort(key=lambda one: (one.fleet, one.bundle != bundle))
    return Scorecard(bundle=bundle, fleets=ranking.fleets(store), scores=found)


def metrics_text(store: Store) -> str:
    """Only the bundle in force is reported, so that an objection ends with its bundle."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        name = f"rulwatch_scorecard_{name}"
        return Gauge(name, meaning, ["fleet", "bundle", *labels], registry=registry)

    objection = gauge("objection", "1 while the sequential test objects", "finding")
    lives = gauge("lives", "Lives, by how they stand or ended", "fate")
    intervals = gauge("intervals", "Predictions, by how their intervals turned out", "outcome")
    false_alarms = gauge("false_alarms", "Lives with a low_rul that proved false")
    notice = gauge("notice_cycles", "Cycles from low_rul to failure", "statistic")
    card = scorecard(store, ScoreQuery())
    for one in (one for one in card.scores if one.bundle == card.bundle):
        names = one.fleet, one.bundle
        for finding in get_args(Finding):
            objection.labels(*names, finding).set(finding in one.objections)
        for fate, count in one.lives.items():
            lives.labels(*names, fate).set(count)
        for outcome in ("held", "failed_early", "outlived", "undecided"):
            intervals.labels(*names, outcome).set(getattr(one.coverage, outcome))
        false_alarms.labels(*names).set(one.false_alarms)
        for statistic, cycles in one.notice or ():
            notice.labels(*names, statistic).set(cycles)
    return generate_latest(registry).decode()


def missed_failures(rows: Iterable[tuple[str, str, int, float]]) -> list[MissedFailure]:
    return [
        MissedFailure(fleet=fleet, engine=name, life=life, reported=moment(ended))
        for fleet, name, life, ended in rows
    ]


def _fleet_score(store: Store, totals: Totals) -> FleetScore:
    names = totals.fleet, totals.bundle
    notices, fates = scores.notices(store, *names), Counter(totals.fates)
    return FleetScore(
        fleet=totals.fleet,
        bundle=totals.bundle,
        objections=findings(store, *names),
        lives={fate: fates[fate] for fate in get_args(Fate)},
        false_alarms=totals.false_alarms,
        notice=Notice(least=notices[0], median=median(notices)) if notices else None,
        coverage=_coverage(totals),
        trials={check: _trials(store, Series(*names, check)) for check in get_args(Check)},
        missed_failures=missed_failures(scores.latest_missed(store, *names, LISTED_FAILURES)),
    )


def _coverage(totals: Totals) -> Coverage:
    share = low = high = promised = None
    if decided := totals.held + totals.failed_early + totals.outlived:
        # Lives of unequal length are worth fewer of equal length: Kish's effective sample size.
        low, high = _wilson(totals.held / decided, decided**2 / totals.squares)
        share, promised = round(totals.held / decided, 4), round(totals.promised / decided, 4)
    return Coverage(
        held=totals.held,
        failed_early=totals.failed_early,
        outlived=totals.outlived,
        undecided=totals.undecided,
        share=share,
        low=low,
        high=high,
        promised=promised,
    )


def _wilson(share: float, observations: float) -> tuple[float, float]:
    """Wilson's 95% interval of a proportion. The daemon runs without SciPy, which has it too."""
    weight = NormalDist().inv_cdf(0.975) ** 2 / observations
    centre, reach = share + weight / 2, sqrt(weight * (share * (1 - share) + weight / 4))
    return round((centre - reach) / (1 + weight), 4), round((centre + reach) / (1 + weight), 4)


def _trials(store: Store, series: Series) -> Trials:
    missed, allowed = len(trials.misses(store, series)), trials.allowed(store, series)
    return Trials(missed=missed, allowed=round(allowed, 2))
