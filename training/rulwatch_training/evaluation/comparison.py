"""Compares a way of training with an existing bundle, on engines that neither was fitted on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from rulwatch_models import metrics
from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.bundle import Bundle
from rulwatch_models.errors import DataError
from rulwatch_models.files.results import BOUNDS
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.data.runs import Run
from rulwatch_training.evaluation.backtest import backtest
from rulwatch_training.evaluation.costs import Costs
from rulwatch_training.evaluation.evaluate import outcomes, were_seen
from rulwatch_training.evaluation.resampling import Figure, Resampler

FOLDS = 3
FEWEST_TO_COMPARE = 5  # failures, which leaves each fold's bundle the three that it needs
FEWEST_TO_JUDGE = 10  # with fewer, resampling makes a difference look surer than it is

_GUESSES = 9  # at what the lives that were removed on an alert had left, from 0 to the cap

Verdict = Literal["better", "worse", "unclear", "too_few", "withheld"]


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
    alerted_removals: int  # of the lives that were removed on an alert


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
    left: Mapping[str, float] | None = None,
) -> Comparison:
    """Cross-validate over the engines that `running` does not know, and score both on them.

    `train_without` trains a candidate, with the same channels, on all engines but those named.
    `left` is what `running` gave the lives that were removed on an alert. The figures take it at
    its word. Nobody knows better, so a verdict must hold whatever those lives had left.
    """
    manifest = running.bundle.manifest
    unseen = [run for run, seen in zip(runs, were_seen(manifest, runs), strict=True) if not seen]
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
    assumed = old["engine"].map(left or {}).to_numpy(np.float64)
    removed = ~np.isnan(assumed)
    if not (scored := _score(old, new, assumed, cap)):
        return Comparison("unclear", *counts, problem="no cycle could be judged by both bundles")
    extremes = _extreme_guesses(old, new, cap, running.confidence) if removed.any() else ()
    others = [_score(old, new, np.where(removed, guess, np.nan), cap) for guess in extremes]
    gains = [one.gain(running.confidence) for one in (scored, *others) if one]
    sides = [
        _side(predictor, frame, threshold, scored.sample, columns, removed)
        for predictor, frame, columns in ((running, old, scored.old), (rival, new, scored.new))
    ]
    return Comparison(_verdict(gains, failures), *counts, sides[0], sides[1], gains[0])


def _extreme_guesses(
    old: pd.DataFrame, new: pd.DataFrame, cap: int, confidence: float
) -> tuple[Floats, Floats]:
    """What each cycle's life would have had left, at worst and at best for the candidate."""
    guesses, gains = np.linspace(0, cap, _GUESSES), []
    for guess in guesses:
        truth = old["truth"].to_numpy() + guess
        before, after = (_interval_scores(_columns(f, truth, cap), confidence) for f in (old, new))
        gains.append(np.bincount(old["run"], np.nan_to_num(before - after))[old["run"]])
    return guesses[np.argmin(gains, axis=0)], guesses[np.argmax(gains, axis=0)]


def _columns(frame: pd.DataFrame, truth: Floats, cap: int) -> Floats:
    """(4, cycles): RUL, lower, upper and truth."""
    columns: Floats = np.minimum(np.column_stack([frame[[*BOUNDS]], truth]), cap).T
    return columns


@dataclass(frozen=True)
class _Scored:
    """The cycles that both predicted. The arrays are their `_columns`."""

    sample: Resampler
    old: Floats
    new: Floats

    def gain(self, confidence: float) -> Figure:
        old, new = (_interval_scores(each, confidence) for each in (self.old, self.new))
        return self.sample.mean(old - new)


def _score(old: pd.DataFrame, new: pd.DataFrame, left: Floats, cap: int) -> _Scored | None:
    """`left`, (cycles,), is what each cycle's life had left at its removal, or else NaN."""
    truth = old["truth"].to_numpy() + np.nan_to_num(left)
    failed = old["failed"].to_numpy() | ~np.isnan(left)
    weights = truth_weights(truth, failed, cap, np.ones(len(old)))
    shared = (weights > 0) & old["rul"].notna().to_numpy() & new["rul"].notna().to_numpy()
    if not shared.any():
        return None
    columns = [_columns(frame, truth, cap)[:, shared] for frame in (old, new)]
    return _Scored(Resampler(old["run"].to_numpy()[shared], weights[shared]), *columns)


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
    removed: Bools,
) -> Side:
    rul, lower, upper, truth = columns
    tested = backtest(predictor, frame, threshold, Costs(lead=0, failure=1), seen=0)
    alerts = next(one for one in tested.policies if one.threshold == tested.threshold)
    alerted = frame.loc[removed & (frame["lower"] < threshold), "run"]
    return Side(
        rmse=sample.mean((rul - truth) ** 2, np.sqrt).value,
        coverage=sample.mean(metrics.covered(lower, upper, truth)).value,
        width=sample.mean(upper - lower).value,
        interval_score=sample.mean(_interval_scores(columns, predictor.confidence)).value,
        refused=tested.refused,
        warned=alerts.warned,
        missed=alerts.never,
        median_notice=alerts.median_notice,
        false_alarms=alerts.false_alarms - alerts.false_alarms_recent,
        alerted_removals=alerted.nunique(),
    )


def _verdict(gains: Sequence[Figure], failures: int) -> Verdict:
    if failures < FEWEST_TO_JUDGE:
        return "too_few"
    found: set[Verdict] = {
        "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear" for gain in gains
    }
    return found.pop() if len(found) == 1 else "withheld"
