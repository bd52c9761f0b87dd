"""Compares a way of training with an existing bundle, on engines that neither was fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from rulwatch_models import metrics
from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.bundle import Bundle
from rulwatch_models.errors import DataError
from rulwatch_models.files.results import BOUNDS
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.data.runs import Run
from rulwatch_training.evaluation.backtest import backtest
from rulwatch_training.evaluation.costs import Costs
from rulwatch_training.evaluation.evaluate import outcomes
from rulwatch_training.evaluation.resampling import Figure, Resampler

FOLDS = 3
FEWEST_TO_COMPARE = 5  # failures, which leaves each fold's bundle the three that it needs
FEWEST_TO_JUDGE = 10  # with fewer, resampling makes a difference look surer than it is

Verdict = Literal["better", "worse", "unclear", "too_few"]


@dataclass(frozen=True)
class Side:
    """How one bundle did. The first four are over the cycles that both predicted."""

    rmse: float
    coverage: float
    width: float
    interval_score: float  # the width plus a penalty for any miss, so lower is better
    refused: int  # cycles without a prediction
    warned: int
    missed: int
    median_notice: float | None
    false_alarms: int


@dataclass(frozen=True)
class Comparison:
    """The `verdict` is on the candidate. The rest is None if there was nothing to compare."""

    verdict: Verdict
    seen: int  # engines left out, since the running bundle was trained on them
    failures: int  # among the others
    censored: int
    running: Side | None = None
    candidate: Side | None = None
    gain: Figure | None = None  # in interval score, from the running bundle to the candidate
    problem: str | None = None  # why one of the two could not be scored


def compare(
    running: Predictor,
    threshold: float,
    runs: Sequence[Run],
    train_without: Callable[[set[str]], Bundle],
) -> Comparison:
    """Cross-validate over the engines that `running` does not know, and score both on them.

    `train_without` trains a candidate, with the same channels, on all engines but those named.
    """
    manifest = running.bundle.manifest
    seen = {*manifest.provenance.fitted_on, *manifest.provenance.calibrated_on}
    # An engine that was running when that bundle was trained has a longer history by now.
    unseen = [run for run in runs if seen.isdisjoint(run.fingerprints_so_far(manifest))]
    failures = sum(run.failed for run in unseen)
    counts = len(runs) - len(unseen), failures, len(unseen) - failures
    if failures < FEWEST_TO_COMPARE:
        return Comparison("too_few", *counts)
    try:
        old = outcomes(running, unseen)
        new, rival = _cross_validate(unseen, train_without, running)
    except DataError as error:
        return Comparison("unclear", *counts, problem=str(error))

    # Neither bundle is blamed for what lies beyond the other's cap.
    cap = min(manifest.cap, rival.bundle.manifest.cap)
    weights = truth_weights(
        old["truth"].to_numpy(), old["failed"].to_numpy(), cap, np.ones(len(old))
    )
    shared = (weights > 0) & old["rul"].notna().to_numpy() & new["rul"].notna().to_numpy()
    if not shared.any():
        return Comparison("unclear", *counts, problem="no cycle could be judged by both bundles")
    sample = Resampler(old["run"].to_numpy()[shared], weights[shared])
    sides, scores = [], []
    for predictor, frame in ((running, old), (rival, new)):
        # (4, cycles): RUL, lower, upper and truth
        columns = np.minimum(frame.loc[shared, [*BOUNDS, "truth"]].to_numpy(), cap).T
        scores.append(_interval_scores(columns, running.confidence))
        sides.append(_side(predictor, frame, threshold, sample, columns, scores[-1]))
    gain = sample.mean(scores[0] - scores[1])
    return Comparison(_verdict(gain, failures), *counts, sides[0], sides[1], gain)


def _cross_validate(
    runs: Sequence[Run], train_without: Callable[[set[str]], Bundle], running: Predictor
) -> tuple[pd.DataFrame, Predictor]:
    """The `outcomes` of each run by a bundle that never saw it, and one of those bundles."""
    folds, frames = _deal(runs), []
    for fold in range(FOLDS):
        members = np.flatnonzero(folds == fold)
        held_out = [runs[index] for index in members.tolist()]
        predictor = Predictor(train_without({run.name for run in held_out}), running.confidence)
        frame = outcomes(predictor, held_out)
        frames.append(frame.assign(run=members[frame["run"]]))
    return pd.concat(frames).sort_values("run", kind="stable", ignore_index=True), predictor


def _deal(runs: Sequence[Run]) -> Ints:
    """Each engine's fold. They are dealt out in turn, the failures first."""
    order = np.argsort([not run.failed for run in runs], kind="stable")
    return np.argsort(order) % FOLDS


def _interval_scores(columns: Floats, confidence: float) -> Floats:
    """Winkler's score, which no bundle can better by making its intervals too wide or narrow."""
    _, lower, upper, truth = columns
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    scores: Floats = upper - lower + 2 / (1 - confidence) * miss
    return scores


def _side(
    predictor: Predictor,
    frame: pd.DataFrame,
    threshold: float,
    sample: Resampler,
    columns: Floats,
    scores: Floats,
) -> Side:
    rul, lower, upper, truth = columns
    tested = backtest(predictor, frame, threshold, Costs(lead=0, failure=1), seen=0)
    alerts = next(one for one in tested.policies if one.threshold == tested.threshold)
    return Side(
        rmse=sample.mean((rul - truth) ** 2, np.sqrt).value,
        coverage=sample.mean(metrics.covered(lower, upper, truth)).value,
        width=sample.mean(upper - lower).value,
        interval_score=sample.mean(scores).value,
        refused=tested.refused,
        warned=alerts.warned,
        missed=alerts.never,
        median_notice=alerts.median_notice,
        false_alarms=alerts.false_alarms - alerts.false_alarms_recent,
    )


def _verdict(gain: Figure, failures: int) -> Verdict:
    if failures < FEWEST_TO_JUDGE:
        return "too_few"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"
