"""Notices a worn engine that reads like new again, as after an overhaul that nobody reported.

Wear only ever moves one way. So an engine has recovered if it has suddenly gone back along the path
of its own wear, further than noise would take it, and now reads as new engines do.
"""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest, RecoveryTest
from rulwatch_models.features.shifts import sound_averages
from rulwatch_models.features.state import BASELINE, FASTEST, States, full_weights, spans

_LEAST_PATH = 2.0  # deviations; an engine that has worn less has no direction to go back in
_AFTER_PAUSE = 0.6  # two fast averages differ by more noise than a fast and a slow one do


def wear_path(manifest: Manifest, states: States) -> Floats:
    """The wear indicators at first, lately and now: (3, engines, indicators)."""
    lengths = spans(manifest)  # in a very short life the first few are all the same
    lately = FASTEST + int(lengths.searchsorted(min(4 * lengths[0], lengths[-1])))
    means = sound_averages(manifest, states, [BASELINE, lately, FASTEST])
    return means[..., len(manifest.used.names) : -1].transpose(1, 0, 2)


def distance_from_new(test: RecoveryTest, wear: Floats) -> Floats:
    """The Mahalanobis distance of `wear`, (engines, indicators), from that of new engines."""
    offset = wear - test.new
    distance: Floats = np.sqrt(((offset @ test.new_precision) * offset).sum(axis=1))
    return distance


def gain(test: RecoveryTest, path: Floats) -> Floats:
    """How far back each engine has gone, in deviations of noise, or 0 if it is not like new."""
    first, lately, now = path
    direction = (lately - first) @ test.noise_precision
    length = np.sqrt(np.maximum((direction * (lately - first)).sum(axis=1), _LEAST_PATH**2))
    back: Floats = (direction * (lately - now)).sum(axis=1) / length
    return back * (distance_from_new(test, now) <= test.like_new)


def note_pauses(manifest: Manifest, states: States, ages: Ints) -> None:
    """Before a cycle is taken in, keep the wear from before a long gap, such as a workshop stay."""
    paused = (ages - states["used_age"] > 2 * spans(manifest)[0]) & (states["seen"] > 0)
    if manifest.recovery_test and paused.any():
        states["pause_age"][paused] = ages[paused]
        states["before_pause"][paused] = wear_path(manifest, states[paused])[2]


def has_recovered(manifest: Manifest, states: States) -> Bools:
    """(engines,)"""
    if (test := manifest.recovery_test) is None:
        return np.zeros(len(states), bool)
    path = wear_path(manifest, states)
    gains = gain(test, path)
    # A gap empties the averages, so after one the wear from before it stands for "lately".
    resumed = states["used_age"] - states["pause_age"] < 4 * spans(manifest)[0]
    if (resumed := resumed & (states["pause_age"] > 0)).any():
        path[1] = states["before_pause"]
        fullness = states["weights"][:, FASTEST] / full_weights(manifest)[0]
        gains = np.maximum(gains, resumed * _AFTER_PAUSE * fullness * gain(test, path))
    return gains > test.least_gain
