"""Learns how far sound engines go, so that a shifted sensor or a recovery stands out.

Each limit is set by engine, not by cycle: it is one that almost no training engine ever crossed in
its whole life. The shift tests have many numbers to learn, so each engine is judged by those
that were learnt without it.
"""

from collections.abc import Sequence

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest, RecoveryTest, ShiftTests
from rulwatch_models.features import recovery, shifts
from rulwatch_models.features.screening import judgeable
from rulwatch_models.features.state import BASELINE_SHARE, NEW_STATE
from rulwatch_models.features.tracker import StateTracker
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import NEVER
from rulwatch_training.data.split import FOLDS

_MOST_CYCLES = 200_000
_FALSE_ALARMS = 0.01  # the share of engines that may cross a limit
_DOUBLING_ENGINES = 8  # with so many, limits are doubled; with ten times as many, raised by a tenth
# However quiet the training engines were, no limit is under these, in deviations.
_LEAST_MISFIT = 5.0
_LEAST_GAIN = 4.0
_LEAST_LIKE_NEW = 4.0
_FEWEST_ENGINES = 20  # to learn how sensors move together, in the fleet or in one duty
_FEWEST_WITNESSES = 3  # sensors; of two that disagree, neither can be blamed
_LEAST_EXPLAINED = 0.5  # of a sensor's drift, by the others'; otherwise it is taken as real


def with_limits(manifest: Manifest, runs: Sequence[Run]) -> Manifest:
    """Add the tests for shifted sensors, if the sensors can vouch for each other, and recovery."""
    every = max(1, round(sum(len(run.ages) for run in runs) / _MOST_CYCLES))
    engines, ages, readings = concatenate(runs[::every])
    wanted = np.ones(len(ages), bool)
    judged = np.flatnonzero(judgeable(manifest, readings))
    tracker = StateTracker(manifest)
    states = tracker.unpack([NEW_STATE] * (engines[-1] + 1))
    moved = np.empty((len(shifts.TESTS), len(judged), len(manifest.used.sensors)))
    path = np.empty((3, len(judged), manifest.scaling.wear.shape[2]))
    seen = np.empty(len(judged), np.int64)
    cycles = engines[judged], ages[judged], readings[judged], wanted[judged]
    for rows, after in tracker.follow(states, *cycles):
        moved[:, rows], seen[rows] = shifts.differences(manifest, after), after["seen"]
        path[:, rows] = recovery.wear_path(manifest, after)
    present, engines = np.unique(engines[judged], return_inverse=True)
    young = seen * manifest.pace.step <= max(BASELINE_SHARE * manifest.cap, manifest.pace.step)
    tests = {
        "shift_tests": _shift_tests(
            manifest, moved, engines, shifts.home_condition(states)[present]
        ),
        "recovery_test": _recovery_test(path, engines, young),
    }
    return manifest.model_copy(update=tests)


def _shift_tests(manifest: Manifest, moved: Floats, engines: Ints, home: Ints) -> ShiftTests | None:
    """`moved` is (tests, cycles, sensors), and `home` is each engine's `home_condition`."""
    drift = moved[[shifts.SLOW_DRIFT]]
    unexplained = 1 / (_precision(drift)[0].diagonal() * (drift[0] ** 2).mean(axis=0).clip(1e-12))
    # A counter that leaps alone is no fault: it is how some machines announce their failure.
    checked = (manifest.scaling.jump < NEVER) & (unexplained < 1 - _LEAST_EXPLAINED)
    if checked.sum() < _FEWEST_WITNESSES or len(home) < _FEWEST_ENGINES:
        return None

    conditions = range(len(manifest.scaling.wear))
    kept_to = [c for c in conditions if _FEWEST_ENGINES <= (home == c).sum() < len(home)]
    others = ~np.isin(home, kept_to)
    groups = [others | (others.sum() < _FEWEST_ENGINES), *(home == c for c in kept_to)]
    worst = [_worst_misfits(moved[:, group[engines]], engines[group[engines]]) for group in groups]
    # Some sensors stray further than others, as when their readings are coarsely rounded.
    usual = np.array([np.quantile(each, 0.9, axis=0) for each in worst]).clip(_LEAST_MISFIT / 2)
    ratios = np.concatenate([each / its for each, its in zip(worst, usual, strict=True)])
    limits = np.maximum(_rare(ratios[..., checked].max(axis=(1, 2))) * usual, _LEAST_MISFIT)
    return ShiftTests(
        duties=tuple(1 + kept_to.index(c) if c in kept_to else 0 for c in conditions),
        precision=np.array([_precision(moved[:, group[engines]]) for group in groups]),
        limits=np.where(checked, limits.round(3), NEVER),
    )


def _worst_misfits(moved: Floats, engines: Ints) -> Floats:
    """(engines, tests, sensors): each engine's worst, by a covariance that was taken without it."""
    misfits, folds = np.empty_like(moved), np.unique(engines, return_inverse=True)[1] % FOLDS
    for fold in range(FOLDS):
        own = folds == fold
        misfits[:, own], _ = shifts.misfits(_precision(moved[:, ~own]), moved[:, own])
    return np.maximum.reduceat(misfits, _starts(engines), axis=1).transpose(1, 0, 2)


def _recovery_test(path: Floats, engines: Ints, young: Bools) -> RecoveryTest:
    """`path` is (3, cycles, indicators), as `recovery.wear_path` gives it."""
    _, lately, now = path
    # Counters may all read 0 when new, so a little of the whole life's spread is mixed in.
    floor = np.diag(1e-3 * now.var(axis=0) + 1e-9)
    test = RecoveryTest(
        new=now[young].mean(axis=0),
        new_precision=np.linalg.inv(np.cov(now[young].T, bias=True) + 10 * floor),
        noise_precision=np.linalg.inv(np.cov((now - lately)[young].T, bias=True) + floor),
        like_new=0,
        least_gain=0,
    )
    like_new = float(np.quantile(recovery.distance_from_new(test, now[young]), 0.99))
    test = test.model_copy(update={"like_new": max(like_new, _LEAST_LIKE_NEW)})
    worst = np.maximum.reduceat(recovery.gain(test, path), _starts(engines))
    return test.model_copy(update={"least_gain": max(_rare(worst), _LEAST_GAIN)})


def _precision(moved: Floats) -> Floats:
    covariance = moved.transpose(0, 2, 1) @ moved / moved.shape[1]
    floor = 1e-4 * covariance.diagonal(axis1=1, axis2=2)[..., None] + 1e-9
    return np.linalg.inv(covariance + floor * np.eye(moved.shape[2]))


def _rare(worst: Floats) -> float:
    """A value that the next engine's worst will hardly exceed, given each of these engines'."""
    return float(np.quantile(worst, 1 - _FALSE_ALARMS) * (1 + _DOUBLING_ENGINES / len(worst)))


def _starts(engines: Ints) -> Ints:
    return np.flatnonzero(np.diff(engines, prepend=-1))
