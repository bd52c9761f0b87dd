"""Measures of predictions against the truth. Every array is (predictions,), in cycles."""

import numpy as np

from rulwatch_models.arrays import Floats


def rmse(rul: Floats, truth: Floats) -> float:
    """Root mean squared error."""
    return float(np.sqrt(np.mean((rul - truth) ** 2)))


def nasa_score(rul: Floats, truth: Floats) -> float:
    """The PHM08 score, a sum that punishes promising too much life more than too little."""
    error = rul - truth
    with np.errstate(over="ignore"):
        return float(np.expm1(np.where(error < 0, -error / 13, error / 10)).sum())


def coverage(lower: Floats, upper: Floats, truth: Floats) -> float:
    """The share of intervals that hold the truth, which must be capped as they are."""
    return float(np.mean((lower <= truth) & (truth <= upper)))
