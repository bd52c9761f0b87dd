"""Finds a sensor that has stepped or drifted away from the others, and sets it aside.

Wear moves the sensors together, and a bad sensor moves alone. So each test takes a difference of
two of an engine's averages, and asks how far each sensor's is from what the others' imply. A sensor
that is set aside stays in the averages, so that it can be seen to come back; it is taken out of
them whenever they are read.
"""

import numpy as np

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.sensor_faults import fill_in
from rulwatch_models.features.state import BASELINE, FASTEST, States, averages, full_weights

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
_NEWER, _OLDER = map(np.array, zip(*TESTS, strict=True))

# Shares of a test's limit. Doing without a sound sensor costs little, so one is set aside well
# before anyone is told. It comes back only once it clearly agrees again.
_SUSPECT, _CLEARED = 0.72, 0.36
_STICKINESS = 1.02  # of two sensors that disagree with each other, the one set aside stays so


def differences(manifest: Manifest, states: States) -> Floats:
    """What each test looks at, (tests, engines, sensors)."""
    means = averages(states)[..., : len(manifest.used.sensors)]
    moved = means[:, _NEWER] - means[:, _OLDER] * (_OLDER != _FLEET)[:, None]
    # An average of few cycles is noisy, as in a new engine or after a gap, and counts for less.
    fullness = states["weights"][:, _NEWER] / full_weights(manifest)[_NEWER - FASTEST]
    counted: Floats = moved * np.minimum(fullness, 1)[..., None]
    return counted.transpose(1, 0, 2)


def misfits(precision: Floats, moved: Floats) -> Floats:
    """How far each sensor is from what the others imply, in deviations: shaped like `moved`.

    `precision` is (tests, sensors, sensors). Where the others disagree among themselves too, as in
    an engine whose sensors are all noisy, the deviation is taken to be as much greater.
    """
    pull = moved @ precision
    own = pull**2 / precision.diagonal(axis1=1, axis2=2)[:, None]
    others = ((pull * moved).sum(axis=2, keepdims=True) - own) / (moved.shape[2] - 1)
    misfit: Floats = np.sqrt(own / np.maximum(others, 1))
    return misfit


def review_sensors(manifest: Manifest, states: States, undecided: Bools) -> None:
    """Decide anew which sensors are set aside, but for the `undecided` engines, (engines,)."""
    if (tests := manifest.shift_tests) is None:
        return
    was_aside, was_shifted = states["aside"].copy(), states["shifted"].copy()
    rows = np.flatnonzero(~undecided)
    states["aside"][rows] = states["shifted"][rows] = False
    moved = differences(manifest, states)[:, rows]
    # The worst sensor makes its neighbours look bad too, so they are taken out one at a time.
    for _ in range(manifest.scaling.spare_sensors):
        misfit = misfits(tests.precision, moved)
        share = (misfit / tests.limits[:, None]).max(axis=0)
        doubtful = share > np.where(was_aside[rows], _CLEARED, _SUSPECT)
        doubtful &= ~states["aside"][rows]
        if not (found := doubtful.any(axis=1)).any():
            break
        evidence = doubtful * np.linalg.norm(misfit, axis=0)
        evidence *= np.where(was_aside[rows], _STICKINESS, 1)
        rows, worst = rows[found], evidence[found].argmax(axis=1)
        states["aside"][rows, worst] = True
        states["shifted"][rows, worst] = was_shifted[rows, worst] | (share[found, worst] > 1)
        moved = fill_in(tests.precision[:, None], moved[:, found], states["aside"][rows])


def sound_averages(manifest: Manifest, states: States) -> Floats:
    """The averages, (engines, averages, columns), as if no sensor set aside had ever been read."""
    means, rows = averages(states), states["aside"].any(axis=1)
    if manifest.shift_tests is None or not rows.any():
        return means
    sensors, channels = len(manifest.used.sensors), len(manifest.used.names)
    read = means[rows, :, :sensors]
    implied = fill_in(manifest.shift_tests.precision[-1], read, states["aside"][rows, None])
    counts = states["conditions"][rows]
    mix = counts / counts.sum(axis=1, keepdims=True)
    to_wear = np.tensordot(mix, manifest.scaling.wear[:, :-1], axes=1)
    means[rows, :, :sensors] = implied
    means[rows, :, channels:-1] += (implied - read) @ to_wear
    return means
