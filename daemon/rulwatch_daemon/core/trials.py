"""The sequential test of whether predictions miss more often than they said they would.

The predictions of one life err together, so they cannot be counted one by one. Each life is cut
into *trials* that do not overlap. If the lower bound of a 90% interval is 60 at cycle 100, the
trial misses if the engine fails before cycle 160, and that is *allowed* to happen 5% of the time.
The next trial begins at cycle 160. So a life misses at most once in each check.

Trials are lined up in the order in which they began, and one counts as kept until it is known to
have missed. Removing an engine, for whatever reason, or reporting its failure late can therefore
only lessen the evidence.

The statistic is a mixture of CUSUM e-detectors (Shin, Ramdas and Rinaldo, "E-detectors: a
nonparametric framework for sequential change detection"), which may be looked at after every trial.
"""

from collections.abc import Iterable
from math import exp
from typing import NamedTuple

from rulwatch_daemon.messages import Predicted
from rulwatch_daemon.store.trials import Check, Miss

# One detector for each of these guesses at how many times too often the trials miss.
FACTORS = (2, 5, 12)
LIMIT = 1000  # of their mean evidence. docs/scorecard.md has the rate of false objections.

# A `risk` far out in the tail is an extrapolation, and is not taken at its word.
LEAST_RISK = 0.01
# An engine may have failed in the cycle after the last that it reported.
GRACE = 1


class Promise(NamedTuple):
    """What a prediction can be held to."""

    until: float  # the cycle that the engine is to reach or, for `upper`, not to pass
    allowed: float  # the probability that it does otherwise


def promise(prediction: Predicted, check: Check) -> Promise | None:
    """None if this prediction says nothing that the check could try."""
    cycle, tail = prediction.cycle, (1 - prediction.confidence) / 2
    if check == "upper":
        return None if prediction.capped else Promise(cycle + prediction.upper, tail)
    if check == "lower":
        span, allowed = prediction.lower, tail
    elif prediction.risk > tail:  # `lower` is the sharper promise
        return None
    else:
        span, allowed = prediction.threshold, max(prediction.risk, LEAST_RISK)
    return Promise(cycle + span - GRACE, allowed) if span > GRACE else None


def next_begins(check: Check, until: float) -> float:
    """The first cycle at which another trial may follow this one. `upper` is tried once a life."""
    return float("inf") if check == "upper" else until


def has_missed(check: Check, until: float, last: int, *, failed: bool) -> bool:
    """For a trial in a life that is known to have reached the cycle `last`."""
    return last > until if check == "upper" else failed and last < until


def objections(misses: Iterable[Miss]) -> list[float]:
    """When the evidence reached the limit, given one check's misses in the order of their trials.

    A trial multiplies a detector's evidence by `exp(-(factor - 1) * allowed)`, and a miss by
    `factor` as well. While the predictions are right, that has a mean of at most 1. The evidence
    never enters a trial below 1, so a good past does not excuse a bad present. After an objection
    it starts afresh.
    """
    times, evidence, position, known = [], [1.0] * len(FACTORS), 0.0, 0.0
    for miss in misses:
        kept = miss.position - position  # what was allowed to the trials since the last miss
        evidence = [
            max(so_far * exp((1 - factor) * kept), 1) * factor * exp((1 - factor) * miss.allowed)
            for so_far, factor in zip(evidence, FACTORS, strict=True)
        ]
        position, known = miss.position + miss.allowed, max(known, miss.noticed)
        if sum(evidence) / len(FACTORS) >= LIMIT:
            times.append(known)
            evidence, known = [1.0] * len(FACTORS), 0.0
    return times
