"""Statistics for censored data: values of which only a lower bound is known.

An engine that is still running, or was removed, is censored. Leaving such engines out would keep
the short lives and drop the long ones.
"""

import numpy as np

from rulwatch_models.arrays import Bools, Floats


def kaplan_meier(values: Floats, exact: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """Estimate a distribution from `values`, each `exact` or else a lower bound. All are (n,).

    Return the distinct values in order, and the probability of exceeding each. The method is that
    of Kaplan and Meier (1958).
    """
    distinct, place = np.unique(values, return_inverse=True)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    ending = np.bincount(place, weights * exact)
    return distinct, np.cumprod(np.maximum(1 - ending / at_risk, 0))


def truth_weights(rul: Floats, failed: Bools, cap: int, weights: Floats) -> Floats:
    """Weights that let the cycles whose capped RUL is known stand for all cycles. All are (n,).

    It is known if the engine failed, or ran on for at least the cap. If half the engines leave
    view within 100 cycles, a cycle whose RUL of 100 was seen counts twice. This is inverse
    probability of censoring weighting, and it assumes that leaving view does not foretell failure.
    """
    known, capped = failed | (rul >= cap), np.minimum(rul, cap)
    # A survivor leaves view only after any failure in the same cycle.
    times, in_view = kaplan_meier(capped + 0.5 * ~known, ~known, weights)
    just_before = np.concatenate([[1], in_view])[np.searchsorted(times, capped)]
    weighted: Floats = known * weights / np.maximum(just_before, 1e-3)
    return weighted
