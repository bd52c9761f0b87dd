"""Notices a worn engine that reads like new again, as after an overhaul that nobody reported."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats
from rulwatch_models.bundles.manifest import Manifest, RecoveryTest
from rulwatch_models.features.shifts import sound_averages
from rulwatch_models.features.state import FASTEST, States


def recent_wear(manifest: Manifest, states: States) -> Floats:
    """The wear indicators' two fastest averages, (engines, 2, indicators)."""
    return sound_averages(manifest, states)[:, FASTEST : FASTEST + 2, len(manifest.used.names) : -1]


def distance_from_new(test: RecoveryTest, wear: Floats) -> Floats:
    """The Mahalanobis distance of `wear`, (..., indicators), from that of new engines."""
    offset = wear - test.new
    distance: Floats = np.sqrt(((offset @ test.precision) * offset).sum(axis=-1))
    return distance


def has_recovered(manifest: Manifest, states: States) -> Bools:
    """Note how worn each engine has been, and say which have come back from that: (engines,)."""
    if (test := manifest.recovery_test) is None:
        return np.zeros(len(states), bool)
    now, lately = distance_from_new(test, recent_wear(manifest, states)).T
    settled = states["seen"] >= manifest.pace.warm_up / 3  # the first few cycles are mostly noise
    states["most_worn"] = np.maximum(states["most_worn"], np.minimum(now, lately) * settled)
    recovered: Bools = (now < test.like_new) & (states["most_worn"] - now > test.least_gain)
    return recovered
