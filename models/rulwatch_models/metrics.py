"""Measures of predictions against the truth. Every array is (predictions,), in cycles."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats


def rmse(rul: Floats, truth: Floats) -> float:
    """Root mean squared error."""
    return float(np.sqrt(np.mean((rul - truth) ** 2)))


def penalties(rul: Floats, truth: Floats) -> Floats:
    """The PHM08 penalty of each prediction: promising too much life costs more than too little."""
    error = rul - truth
    # The limit is met only by errors of thousands of cycles, and keeps sums finite.
    return np.expm1(np.minimum(np.where(error < 0, -error / 13, error / 10), 300))


def nasa_score(rul: Floats, truth: Floats) -> float:
    """The sum of the penalties."""
    return float(penalties(rul, truth).sum())


def covered(lower: Floats, upper: Floats, truth: Floats) -> Bools:
    """Whether each interval holds the truth, which must be capped as the intervals are."""
    return (lower <= truth) & (truth <= upper)


def coverage(lower: Floats, upper: Floats, truth: Floats) -> float:
    """The share of intervals that hold the truth."""
    return float(covered(lower, upper, truth).mean())
