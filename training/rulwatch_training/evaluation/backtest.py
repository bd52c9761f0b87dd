"""Runs the daemon's low-RUL rule over engines that ran to failure, and prices the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats
from rulwatch_models.errors import RulwatchError
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.low_rul import LowRul, LowRulRule

_THRESHOLD_FACTORS = (1 / 3, 2 / 3, 1, 4 / 3, 5 / 3, 2)
_NEEDLESS_SHARE = 0.8  # of the cap


@dataclass(frozen=True)
class Costs:
    """A planned replacement costs 1, and happens `lead` cycles after the alert."""

    lead: float
    failure: float


@dataclass(frozen=True)
class ThresholdResult:
    """What came of replacing engines on an alert at one threshold. Notice is in cycles."""

    threshold: float
    least_notice: float
    tenth_percentile_notice: float
    median_notice: float
    late: int  # engines with less notice than the lead time, those never alerted among them
    never: int
    needless: int
    twice: int
    life_unused: float  # the share of all life that was left in replaced engines
    relative_cost: float  # for each cycle of service, against the best fixed age
    notice: list[float]  # of each engine; 0 if it was never alerted


@dataclass(frozen=True)
class Backtest:
    """Policies at several thresholds, beside replacement at a fixed age."""

    bundle: str
    confidence: float
    engines: int
    seen_in_training: int
    refused: int  # cycles without a prediction
    threshold: float
    costs: Costs
    needless_above: float
    fixed_age: float  # the cheapest in hindsight, which flatters it
    fixed_age_life_unused: float
    policies: list[ThresholdResult]


def backtest(
    predictor: Predictor, frame: pd.DataFrame, threshold: float, costs: Costs, seen: int
) -> Backtest:
    """Backtest on the `outcomes` of whole lives, at `threshold` and either side of it."""
    manifest = predictor.bundle.manifest
    if not 0 < threshold < manifest.cap:
        raise RulwatchError(f"the threshold must lie between 0 and the RUL cap, {manifest.cap}")
    engines = [rows.dropna(subset="rul") for _, rows in frame.groupby("run")]
    lives = frame.loc[frame["last"], "cycle"].to_numpy(np.float64)
    ages = np.unique(lives) - 1
    fixed_age = float(min(ages[ages > 0], key=lambda age: _cost(lives, age, costs), default=1))
    needless_above = _NEEDLESS_SHARE * manifest.cap

    def policy(level: float) -> ThresholdResult:
        rule = LowRulRule(level, manifest.critical)
        alerts = [_alerts(rule, rows["lower"].tolist(), rows["truth"].tolist()) for rows in engines]
        notice = np.array([each[0] if each else 0.0 for each in alerts])
        late = (notice < costs.lead) | np.array([not each for each in alerts])
        # An engine replaced just as the lead time runs out has been saved.
        replaced = np.where(late, np.inf, lives - np.maximum(notice - costs.lead, 1e-9))
        return ThresholdResult(
            threshold=level,
            least_notice=float(notice.min()),
            tenth_percentile_notice=float(np.quantile(notice, 0.1, method="lower")),
            median_notice=float(np.median(notice)),
            late=int(late.sum()),
            never=sum(not each for each in alerts),
            needless=int((notice > needless_above).sum()),
            twice=sum(len(each) > 1 for each in alerts),
            life_unused=_unused(lives, replaced),
            relative_cost=round(_cost(lives, replaced, costs) / _cost(lives, fixed_age, costs), 4),
            notice=notice.tolist(),
        )

    levels = [round(factor * threshold, 6) for factor in _THRESHOLD_FACTORS]
    return Backtest(
        bundle=predictor.bundle.label,
        confidence=predictor.confidence,
        engines=len(lives),
        seen_in_training=seen,
        refused=int(frame["rul"].isna().sum()),
        threshold=round(threshold, 6),
        costs=costs,
        needless_above=needless_above,
        fixed_age=fixed_age,
        fixed_age_life_unused=_unused(lives, fixed_age),
        policies=[policy(level) for level in levels if level < manifest.cap],
    )


def _alerts(rule: LowRulRule, lower: Sequence[float], truth: Sequence[float]) -> list[float]:
    """The true RUL each time that the rule raises an alert for one engine."""
    raised, state = [], LowRul()
    for bound, left in zip(lower, truth, strict=True):
        before, state = state, rule.step(state, bound)
        if state.severity and not before.severity:
            raised.append(left)
    return raised


def _cost(lives: Floats, replaced: Floats | float, costs: Costs) -> float:
    """Cost for each cycle of service, if engines that live so long are `replaced` at that age."""
    spent = np.where(replaced < lives, 1, costs.failure).sum()
    return float(spent / np.minimum(lives, replaced).sum())


def _unused(lives: Floats, replaced: Floats | float) -> float:
    return round(float(1 - np.minimum(lives, replaced).sum() / lives.sum()), 4)
