"""The age-only model, and how far a bundle should lean on it."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.inference.timescale import HALF_CYCLE
from rulwatch_training.data.runs import Run

_SHAPES = np.geomspace(0.3, 1000, 400)
# A mild preference for ordinary shapes, which matters only with a handful of failures.
_USUAL_SHAPE, _SHAPE_DOUBT = 3.0, 1.5
_NEGLIGIBLE_WEIGHT = 0.02


def fit_weibull(runs: Sequence[Run]) -> tuple[float, float]:
    """The likeliest shape and scale of the lives.

    An engine counts only for the ages at which it was watched. So a survivor is censored, and one
    that was first seen in mid-life says nothing about failing young.
    """
    starts = np.log([max(run.ages[0] - 1.0, 1e-9) for run in runs])
    ends = np.log([run.end + HALF_CYCLE for run in runs])
    failed = np.array([run.failed for run in runs])
    shapes, failures = _SHAPES[:, None], failed.sum()
    # Given a shape, the likeliest scale has a closed form, so only the shape needs a search.
    exposure = special.logsumexp(
        shapes * ends + np.log(-np.expm1(shapes * (starts - ends))), axis=1
    )
    log_scales = (exposure - np.log(failures)) / _SHAPES
    likelihood = failures * np.log(_SHAPES) + _SHAPES * (ends[failed].sum() - failures * log_scales)
    best = np.argmax(likelihood - (np.log(_SHAPES / _USUAL_SHAPE) / _SHAPE_DOUBT) ** 2 / 2)
    return float(_SHAPES[best]), float(np.exp(log_scales[best]))


def log_odds_within(shape: float, scale: float, ages: Ints, rul: Floats) -> Floats:
    """The log-odds that engines of these `ages` have less than `rul` left. Both are (n,)."""
    now, then = (
        shape * np.log(np.maximum(age, 1e-9) / scale) for age in (ages - HALF_CYCLE, ages + rul)
    )
    with np.errstate(divide="ignore"):  # no RUL is under -0.5
        log_hazard = then + np.log(-np.expm1(np.minimum(now - then, 0)))
    hazard = np.exp(log_hazard.clip(-30, 30))
    return np.where(log_hazard < -30, log_hazard, hazard + np.log(-np.expm1(-hazard)))


def log_hazard_of(log_odds: Floats) -> Floats:
    """The log of the cumulative hazard that gives these odds of failure.

    It grows in step with the log of age, so one unusually long life stays a moderate outlier.
    """
    return np.where(log_odds < -30, log_odds, np.log(np.logaddexp(0, log_odds.clip(min=-30))))


def age_weights(
    sensors: Floats, age: Floats, truth: Floats, weights: Floats, in_band: Floats, failures: int
) -> Floats:
    """For each band, the share of `age` whose blend with `sensors` is nearest the truth.

    The first four are (n,), and `in_band` is (n, bands). Age alone is one of the blends on offer,
    so the best one is never worse than it. Few failures cannot tell neighbouring bands apart, and
    their shares are then held together.
    """
    root = np.sqrt(weights / weights.sum())
    effect, error = (root * (age - sensors))[:, None] * in_band, root * (truth - sensors)
    steps = np.diff(np.eye(in_band.shape[1]), axis=0)
    stiffness = np.linalg.norm(error) / np.sqrt(failures)
    fit = np.linalg.qr(np.column_stack([effect, error]), mode="r")  # the same, in few rows
    system = np.vstack([fit, np.column_stack([stiffness * steps, np.zeros(len(steps))])])
    shares = optimize.lsq_linear(system[:, :-1], system[:, -1], (0, 1), method="bvls").x
    return np.where(shares < _NEGLIGIBLE_WEIGHT, 0, shares).round(3)
