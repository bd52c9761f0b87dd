"""Finds where each quantile of RUL lies, from predictions of engines that were not fitted on.

A prediction's *score* is how many predicted scales the truth lay from the predicted centre. The
quantiles of the scores become the bundle's factors, as in cross-conformal prediction (Vovk, 2015).
A censored engine gives only a lower bound of its score, and so does a RUL beyond the cap.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.features.summary import History
from rulwatch_training.calibrate.censoring import kaplan_meier
from rulwatch_training.data.split import FEWEST_FAILURES

_TAILS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4)
LEVELS = np.array([*_TAILS, 0.5, *(round(1 - tail, 6) for tail in _TAILS[::-1])])
HIGHEST_CONFIDENCE = 0.99

AGE_HISTORIES = tuple(History)[: History.NOISY]  # those that bear on what age tells

BAND_SHARES = (0.05, 0.2, 0.36, 0.56, 0.76, 0.9, 1.0)  # of the cap
# Intervals that hold on average over a life may still fail near its end, where it matters most and
# where caution costs few cycles. So each band's quantiles are taken this much further out, in
# normal deviations: 1.1 turns a 90% interval into one of 93%.
_CAUTION = (1.1, 1.1, 1.06, 1.03, 1.03, 1.0, 1.0)

_TRUSTED_FAILURES = 8  # a band with this many has half the say, and all bands together the rest
_HEAVIEST_ENGINE = 3  # times the median engine's weight, so that one long life cannot decide

LOGISTIC_SCALE = math.sqrt(3) / math.pi  # of a logistic distribution whose deviation is 1


@dataclass(frozen=True)
class Scores:
    """One row for each judged prediction. Each array is (predictions,)."""

    value: Floats  # log-odds of the predicted probability of a RUL under the true one
    exact: Bools  # if not, `value` is a lower bound
    weight: Floats
    engine: Ints
    history: Ints


def score_within(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """A score for a RUL whose whole cycle spans the log-odds `low` to `high`, or just `low`.

    Drawing it by the predicted probabilities keeps a sharp and right prediction from seeming too
    narrow. This is the randomised probability integral transform.
    """
    drawn = special.logit(rng.uniform(special.expit(low), special.expit(high)))
    return np.where(np.isinf(high), low, np.clip(drawn, low, high)).clip(-1e4, 1e13)


def by_history(scores: Scores) -> Floats:
    """The score at each of `LEVELS`, for each of `AGE_HISTORIES`: (histories, levels)."""
    return np.array([_quantiles(scores, _alike(scores, each), 1.0) for each in AGE_HISTORIES])


def by_history_and_band(scores: Scores, in_band: Floats) -> Floats:
    """(histories, bands, levels), given each prediction's share in each band."""
    factors = np.empty((len(History), len(BAND_SHARES), len(LEVELS)))
    for history in History:
        alike = _alike(scores, history)
        for band, caution in enumerate(_CAUTION):
            factors[history, band] = _quantiles(scores, alike, caution)
            share = alike * in_band[:, band]
            if (failures := _failures(scores, share)) >= FEWEST_FAILURES:
                own = _quantiles(scores, share, caution) - factors[history, band]
                factors[history, band] += own * failures / (failures + _TRUSTED_FAILURES)
    return factors


def _alike(scores: Scores, history: History) -> Floats:
    """Select the predictions with this history, or all if too few have it."""
    alike, everyone = 1.0 * (scores.history == history), np.ones(len(scores.value))
    enough = min(FEWEST_FAILURES, _failures(scores, everyone))
    return alike if _failures(scores, alike) >= max(enough, 1) else everyone


def _failures(scores: Scores, share: Floats) -> int:
    """The engines that give an exact score, and not those seen only long before they failed."""
    return int(np.count_nonzero(np.bincount(scores.engine[scores.exact & (share > 0)])))


def _quantiles(scores: Scores, share: Floats, caution: float) -> Floats:
    """Quantiles of the scores selected by `share`, widened for how few engines gave them.

    The cycles of one engine err together, so n failures are only n observations. The next engine
    is then as uncertain as the next draw from a normal distribution whose mean and deviation were
    estimated from n, which Student's t gives exactly. With 9 failures, the 5% quantile is read at
    2.5%; with 100, at 4.8%.
    """
    failures, chosen = max(_failures(scores, share), 2), share > 0
    engine, weight = scores.engine[chosen], (scores.weight * share)[chosen]
    totals = np.bincount(engine, weight)
    weight = weight * np.minimum(
        1, _HEAVIEST_ENGINE * np.median(totals[totals > 0]) / totals[engine]
    )
    values, beyond = kaplan_meier(scores.value[chosen], scores.exact[chosen], weight)
    wanted = caution * stats.t.ppf(LEVELS, failures - 1) * math.sqrt(1 + 1 / failures)

    rises = np.diff(beyond, prepend=1) < 0
    if not rises.any():  # every score is censored, so the networks are taken at their word
        return np.asarray(wanted / LOGISTIC_SCALE)
    reached = 1 - beyond[rises]
    # The data cannot show a probability smaller than half an engine's share.
    first = min(0.5 / np.count_nonzero(totals), reached[-1] / 4)
    last = min(1 - 0.5 / failures, reached[-1])
    return _read_off(values[rises], reached, special.ndtri([first, last]), wanted)


def _read_off(values: Floats, reached: Floats, ends: Floats, wanted: Floats) -> Floats:
    """The `wanted` quantiles of a distribution that has `reached` a probability at each value.

    `wanted` and the two `ends` are in normal deviations, so -1.645 asks for the 5% quantile. Beyond
    the ends, the quantiles go on in a straight line, as a normal distribution's would.
    """
    inside = np.clip(wanted, *ends)

    def at(deviations: Floats) -> Floats:
        place = np.searchsorted(reached, special.ndtr(deviations))
        found: Floats = values[place.clip(max=len(reached) - 1)]
        return found

    knots = np.array([ends[0], ends.mean(), ends[1]])
    slopes = np.diff(at(knots)) / np.diff(knots)
    below, above = np.maximum(slopes, slopes.mean())  # a tail may look short by mere chance
    return np.asarray(at(inside) + np.where(wanted < inside, below, above) * (wanted - inside))
