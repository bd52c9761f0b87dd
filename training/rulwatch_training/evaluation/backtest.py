"""Runs the daemon's low-RUL rule over a fleet's history, and prices the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.errors import RulwatchError
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.low_rul import LowRul, LowRulRule, Severity
from rulwatch_training.evaluation.costs import NEVER, Costs, Watch

_THRESHOLD_FACTORS = (1 / 3, 2 / 3, 1, 4 / 3, 5 / 3, 2)
_LEAD_FACTORS = (1 / 6, 1 / 2, 1, 3 / 2)  # of the bundle's threshold
_NEEDLESS_SHARE = 0.8  # of the cap


@dataclass(frozen=True)
class AlertChange:
    """A revision of a `low_rul` alert that the daemon would have published."""

    engine: str
    cycle: int
    to: Severity | Literal["cleared"]


@dataclass(frozen=True)
class ThresholdResult:
    """What came of replacing engines on an alert at one threshold. Notice is in cycles."""

    threshold: float
    warned: int  # failures with an alert before them
    never: int  # failures with none
    undecided: int  # failures that came after the last row, with no alert up to there
    late: int  # failures with less notice than the lead time, those never alerted among them
    needless: int
    false_alarms: int  # survivors with an alert
    false_alarms_recent: int  # of those, last seen within the threshold of it: it may yet be right
    twice: int
    least_notice: float | None
    tenth_percentile_notice: float | None
    median_notice: float | None
    life_unused: float  # the share of the watched cycles that replacement would have cut off
    relative_cost: float | None  # for each cycle of service, against the best fixed age
    notice: list[float]  # of each failure that is not undecided; 0 if it was never alerted


@dataclass(frozen=True)
class Cheapest:
    """The threshold that cost least, if replacing an engine takes `lead` cycles."""

    lead: float
    threshold: float
    relative_cost: float


@dataclass(frozen=True)
class Backtest:
    """Policies at several thresholds, beside replacement at a fixed age."""

    bundle: str
    confidence: float
    engines: int
    failures: int
    censored: int
    seen_too_late: int  # failures first seen with less than the lead time left
    seen_in_training: int
    refused: int  # cycles without a prediction
    threshold: float
    costs: Costs
    needless_above: float
    fixed_age: float | None  # the cheapest in hindsight, or none if running to failure was cheaper
    fixed_age_life_unused: float
    cheapest: Cheapest | None  # there is none unless an engine was seen to fail
    cheapest_by_lead: list[Cheapest]
    policies: list[ThresholdResult]
    alerts: list[AlertChange]  # at `threshold`


@dataclass(frozen=True)
class _Fleet:
    """Each engine's predicted cycles, and its fate. The arrays are (engines,)."""

    names: list[str]
    cycles: list[Ints]
    lower: list[Floats]
    watch: Watch
    failed: Bools
    life: Floats  # its age at failure, or else when it was last seen


def check_threshold(manifest: Manifest, threshold: float) -> None:
    if not 0 < threshold < manifest.cap:
        raise RulwatchError(f"the threshold must lie between 0 and the RUL cap, {manifest.cap}")


def backtest(
    predictor: Predictor, frame: pd.DataFrame, threshold: float, costs: Costs, seen: int
) -> Backtest:
    """Backtest on `outcomes`, at `threshold`, at the bundle's, and on either side of both."""
    manifest = predictor.bundle.manifest
    check_threshold(manifest, threshold)
    threshold, fleet = round(threshold, 6), _fleet(frame, manifest.pace.step, costs.lead)
    watch, needless_above = fleet.watch, _NEEDLESS_SHARE * manifest.cap
    fixed_age = watch.best_fixed_age(costs.failure)
    fixed_cost = watch.cost(watch.replaced_at(fixed_age), costs.failure)
    levels = {round(f * t, 6) for f in _THRESHOLD_FACTORS for t in (threshold, manifest.threshold)}
    changes = {
        level: _run_rule(fleet, LowRulRule(level, manifest.critical))
        for level in sorted(levels)
        if level < manifest.cap
    }

    def policies(costs: Costs) -> list[ThresholdResult]:
        return [
            _policy(fleet, level, alerts, costs, fixed_cost, needless_above)
            for level, alerts in changes.items()
        ]

    results = policies(costs)
    leads = [round(factor * manifest.threshold, 1) for factor in _LEAD_FACTORS]
    by_lead = [_cheapest(policies(replace(costs, lead=lead)), lead) for lead in leads]
    return Backtest(
        bundle=predictor.bundle.label,
        confidence=predictor.confidence,
        engines=len(fleet.names),
        failures=int(fleet.failed.sum()),
        censored=int((~fleet.failed).sum()),
        seen_too_late=int((~watch.counts).sum()),
        seen_in_training=seen,
        refused=int(frame["rul"].isna().sum()),
        threshold=threshold,
        costs=costs,
        needless_above=needless_above,
        fixed_age=None if fixed_age == NEVER else fixed_age,
        fixed_age_life_unused=watch.unused(watch.replaced_at(fixed_age)),
        cheapest=_cheapest(results, costs.lead),
        cheapest_by_lead=[each for each in by_lead if each],
        policies=results,
        alerts=[change for engine in changes[threshold] for change in engine],
    )


def _fleet(frame: pd.DataFrame, step: int, lead: float) -> _Fleet:
    last = frame[frame["last"]]
    end, left = last["cycle"].to_numpy(np.float64), last["truth"].to_numpy()
    start = np.maximum(frame.groupby("run")["cycle"].min().to_numpy(np.float64) - step, 0)
    failed = last["failed"].to_numpy()
    # A RUL column may put the failure well after the last row. The watch has ended by then.
    fails = failed & (left <= step)
    too_late = failed & (frame.groupby("run")["truth"].max().to_numpy() < lead)
    predicted = frame.dropna(subset="rul")
    edges = np.searchsorted(predicted["run"], last["run"].to_numpy()[1:])
    return _Fleet(
        names=last["engine"].tolist(),
        cycles=np.split(predicted["cycle"].to_numpy(), edges),
        lower=np.split(predicted["lower"].to_numpy(), edges),
        watch=Watch(start, end + fails * left, fails, counts=~too_late),
        failed=failed,
        life=end + left,
    )


def _run_rule(fleet: _Fleet, rule: LowRulRule) -> list[list[AlertChange]]:
    """For each engine, the changes of its alert."""

    def changes(name: str, cycles: Ints, lower: Floats) -> Iterator[AlertChange]:
        state = LowRul()
        for cycle, bound in zip(cycles.tolist(), lower.tolist(), strict=True):
            before, state = state, rule.step(state, bound)
            if state.severity != before.severity:
                yield AlertChange(name, cycle, state.severity or "cleared")

    return [list(each) for each in map(changes, fleet.names, fleet.cycles, fleet.lower)]


def _policy(
    fleet: _Fleet,
    level: float,
    alerts: list[list[AlertChange]],
    costs: Costs,
    fixed_cost: float,
    needless_above: float,
) -> ThresholdResult:
    first = np.array([each[0].cycle if each else NEVER for each in alerts])
    alerted, failed, watch = first != NEVER, fleet.failed, fleet.watch
    ran_on = np.where(alerted, fleet.life - first, 0)  # for a failure, this is its notice
    decided = failed & (alerted | watch.fails)
    late = decided & (~alerted | (ran_on < costs.lead))
    # An engine replaced just as the lead time runs out has been saved.
    replaced = np.where(late & watch.fails, NEVER, first + costs.lead)
    cost = watch.cost(replaced, costs.failure)
    notice = ran_on[decided]
    least, tenth, median = (
        (notice.min(), np.quantile(notice, 0.1, method="lower"), np.median(notice))
        if len(notice)
        else (None, None, None)
    )
    return ThresholdResult(
        threshold=level,
        warned=int((failed & alerted).sum()),
        never=int((decided & ~alerted).sum()),
        undecided=int((failed & ~decided).sum()),
        late=int(late.sum()),
        needless=int((notice > needless_above).sum()),
        false_alarms=int((~failed & alerted).sum()),
        false_alarms_recent=int((~failed & alerted & (ran_on < level)).sum()),
        twice=sum(any(change.to == "cleared" for change in each[:-1]) for each in alerts),
        least_notice=least,
        tenth_percentile_notice=tenth,
        median_notice=median,
        life_unused=watch.unused(replaced),
        relative_cost=round(cost / fixed_cost, 4) if fixed_cost and np.isfinite(cost) else None,
        notice=notice.tolist(),
    )


def _cheapest(policies: list[ThresholdResult], lead: float) -> Cheapest | None:
    """Of thresholds that cost the same, the highest, which leaves the most room for error."""
    priced = [
        Cheapest(lead, each.threshold, each.relative_cost)
        for each in reversed(policies)
        if each.relative_cost is not None
    ]
    return min(priced, key=lambda each: each.relative_cost, default=None)
