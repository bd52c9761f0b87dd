"""Finds a sensor that has stepped or drifted away from the others, and sets it aside.

Wear moves the sensors together, and a bad sensor moves alone. So each test takes a difference of
two of an engine's averages, and asks how far each sensor's is from what the others' imply. A sensor
that is set aside stays in the averages, so that it can be seen to come back; it is taken out of
them whenever they are read.
"""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest, ShiftTests
from rulwatch_models.features.sensor_faults import fill_in
from rulwatch_models.features.state import (
    BASELINE,
    EVERY_AVERAGE,
    FASTEST,
    States,
    averages,
    full_weights,
)

# Each test is an average, and the older one that is taken from it. The first two find steps, and
# the next two drifts. The last compares with the fleet, for a sensor that was off from the start.
_FLEET = -1
TESTS = (
    (FASTEST, FASTEST + 2),
    (FASTEST + 1, FASTEST + 3),
    (FASTEST + 1, BASELINE),
    (FASTEST + 2, BASELINE),
    (FASTEST + 2, _FLEET),
)
_STEP, _SLOW_STEP, _DRIFT, SLOW_DRIFT, _LEVEL = range(len(TESTS))
_NEWER, _OLDER = map(np.array, zip(*TESTS, strict=True))

# Shares of a test's limit. Doing without a sound sensor costs little, so one is set aside well
# before anyone is told. It comes back only once it clearly agrees again.
_SUSPECT, _CLEARED = 0.72, 0.36
_STICKINESS = 1.02  # of two sensors that disagree with each other, the one set aside stays so
_AMBIGUOUS = 0.7  # the evidence against the second worst sensor, as a share of the worst's
_NOISY = 2.2  # times the usual variance; doubled noise gives 4
_AT_HOME = 0.9  # of an engine's cycles


def differences(manifest: Manifest, states: States) -> Floats:
    """What each test looks at, (tests, engines, sensors)."""
    means = averages(states)[..., : len(manifest.used.sensors)]
    moved = means[:, _NEWER] - means[:, _OLDER] * (_OLDER != _FLEET)[:, None]
    # An average of few cycles is noisy, as in a new engine or after a gap, and counts for less.
    fullness = states["weights"][:, _NEWER] / full_weights(manifest)[_NEWER - FASTEST]
    counted: Floats = moved * np.minimum(fullness, 1)[..., None]
    return counted.transpose(1, 0, 2)


def misfits(precision: Floats, moved: Floats) -> tuple[Floats, Floats]:
    """How far each sensor is from what the others imply, in deviations: shaped like `moved`.

    `precision` is (tests, sensors, sensors). Where the others disagree among themselves too, as in
    an engine whose sensors are all noisy, the deviation is taken to be as much greater. That
    disorder, with the worst sensor left out, is returned too: (tests, engines), and usually 1.
    """
    pull = moved @ precision
    own = pull**2 / precision.diagonal(axis1=1, axis2=2)[:, None]
    others = ((pull * moved).sum(axis=2, keepdims=True) - own) / (moved.shape[2] - 1)
    return np.sqrt(own / np.maximum(others, 1)), others.min(axis=2)


def home_condition(states: States) -> Ints:
    """The operating condition that each engine keeps to, or -1 if there is none: (engines,)."""
    counts = states["conditions"]
    return np.where(counts.max(axis=1) >= _AT_HOME * states["seen"], counts.argmax(axis=1), -1)


def review_sensors(manifest: Manifest, states: States, undecided: Bools) -> None:
    """Decide anew which sensors are set aside, but for the `undecided` engines, (engines,)."""
    if (tests := manifest.shift_tests) is None:
        return
    duties, moved = _duties(tests, states), differences(manifest, states)
    for duty in set(duties[~undecided].tolist()):
        (rows,) = ((duties == duty) & ~undecided).nonzero()
        precision, limits = tests.precision[duty], tests.limits[duty]
        _review(states, rows, moved[:, rows], precision, limits, manifest.scaling.spare_sensors)


def _review(
    states: States, rows: Ints, moved: Floats, precision: Floats, limits: Floats, most: int
) -> None:
    """The worst sensor makes its neighbours look bad too, so they are set aside one at a time."""
    was_aside, was_shifted = states["aside"].copy(), states["shifted"].copy()
    states["aside"][rows] = states["shifted"][rows] = states["ambiguous"][rows] = False
    for turn in range(most):
        misfit, disorder = misfits(precision, moved)
        if turn == 0:
            states["disorder"][rows] = disorder[[_STEP, SLOW_DRIFT]].T
        states["noisy"][rows] = disorder[_STEP] + disorder[_SLOW_STEP] > 2 * _NOISY
        share = (misfit / limits[:, None]).max(axis=0)
        doubtful = share > np.where(was_aside[rows], _CLEARED, _SUSPECT)
        doubtful &= ~states["aside"][rows]
        if not (found := doubtful.any(axis=1)).any():
            return
        rows, evidence = rows[found], np.linalg.norm(misfit[:, found], axis=0)
        worst = (evidence * doubtful[found] * np.where(was_aside[rows], _STICKINESS, 1)).argmax(1)
        second, first = np.sort(evidence, axis=1)[:, -2:].T
        states["ambiguous"][rows] |= second > _AMBIGUOUS * first
        states["aside"][rows, worst] = True
        states["shifted"][rows, worst] = was_shifted[rows, worst] | (share[found, worst] > 1)
        moved = fill_in(precision[:, None], moved[:, found], states["aside"][rows])


def _duties(tests: ShiftTests, states: States) -> Ints:
    return np.array([*tests.duties, 0])[home_condition(states)]  # -1 picks the 0 at the end


def sound_averages(
    manifest: Manifest, states: States, which: list[int] | slice = EVERY_AVERAGE
) -> Floats:
    """The averages, (engines, which, columns), as if no sensor set aside had ever been read."""
    means, rows = averages(states, which), states["aside"].any(axis=1)
    if (tests := manifest.shift_tests) is None or not rows.any():
        return means
    sensors, channels = len(manifest.used.sensors), len(manifest.used.names)
    read = means[rows, :, :sensors]
    precision = tests.precision[_duties(tests, states)[rows], _LEVEL]
    implied = fill_in(precision[:, None], read, states["aside"][rows, None])
    counts = states["conditions"][rows]
    mix = counts / counts.sum(axis=1, keepdims=True)
    to_wear = np.tensordot(mix, manifest.scaling.wear[:, :-1], axes=1)
    means[rows, :, :sensors] = implied
    means[rows, :, channels:-1] += (implied - read) @ to_wear
    return means
