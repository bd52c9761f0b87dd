"""How many of a fleet's engines reach the end of their lives in each period. It works on arrays.

One model predicts every engine, so when it is too hopeful for one it tends to be so for the others.
The futures that are drawn here allow for that with a one-factor Gaussian copula: each engine's
place in its own distribution is partly its own luck, and partly luck that the whole fleet shares.
"""

from statistics import NormalDist

import numpy as np

from rulwatch_daemon.prospect import SCORES, Prospects
from rulwatch_models.arrays import Bools, Floats, Ints

# Both were chosen with benchmarks/outlook.py, on engines that the bundles had not seen.
CORRELATION = 0.2
SIGHT = 0.9  # of the cap. Just under the cap, more lives are predicted to end than do.

_DRAWS = 2_000_000  # of an engine's future, in all, so that a large fleet takes no longer
_FEWEST_FUTURES, _MOST_FUTURES = 100, 4000
_AT_A_TIME = 100_000  # draws


def seen_until(prospects: Prospects) -> Floats:
    """The Unix time up to which the bundle can see each engine, (engines,)."""
    until: Floats = prospects["time"] + SIGHT * prospects["cap"] * prospects["pace"]
    return until


def may_outlast_sight(prospects: Prospects) -> Bools:
    """Whether each engine has over about one chance in 40 to last beyond `seen_until`.

    Further out, a bundle may allow any life at all, even to an engine with four cycles left.
    """
    hopeful = prospects["quantiles"][:, np.searchsorted(SCORES, 2)]
    may: Bools = hopeful >= SIGHT * prospects["cap"]
    return may


def draw_counts(prospects: Prospects, ends: Floats, correlation: float = CORRELATION) -> Ints:
    """How many lives end in each period, in each of many futures: (futures, periods).

    `ends` are the periods' last moments, in Unix time. The first period takes in all before it.
    A life that ends out of the bundle's sight is in none. The same input gives the same result.
    """
    futures = int(np.clip(_DRAWS // max(len(prospects), 1), _FEWEST_FUTURES, _MOST_FUTURES))
    shared = np.array([NormalDist().inv_cdf((n + 0.5) / futures) for n in range(futures)])
    counts = np.zeros((futures, len(ends) + 1), np.int64)
    offsets = np.arange(futures) * counts.shape[1]
    random, size = np.random.default_rng(0), _AT_A_TIME // futures
    for start in range(0, len(prospects), size):
        part = prospects[start : start + size]
        own = random.standard_normal((len(part), futures))
        scores = correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
        ruls = _at_scores(part["quantiles"], scores)
        periods = np.searchsorted(
            ends, part["time"][:, None] + ruls * part["pace"][:, None], "right"
        )
        periods[ruls >= SIGHT * part["cap"][:, None]] = len(ends)
        counts += np.bincount((periods + offsets).ravel(), minlength=counts.size).reshape(
            counts.shape
        )
    return counts[:, :-1]


def summarise(counts: Ints, confidence: float) -> tuple[Floats, Ints, Ints]:
    """The mean of `counts`, (futures, periods), and its range: each (periods,)."""
    tail = (1 - confidence) / 2
    lower = np.quantile(counts, tail, axis=0, method="lower")
    upper = np.quantile(counts, 1 - tail, axis=0, method="higher")
    return counts.mean(axis=0), lower.astype(np.int64), upper.astype(np.int64)


def _at_scores(quantiles: Floats, scores: Floats) -> Floats:
    """Each engine's RUL at its normal `scores`, (engines, futures)."""
    place = ((scores - SCORES[0]) / (SCORES[1] - SCORES[0])).clip(0, len(SCORES) - 1.001)
    left = place.astype(np.int64)
    flat, at = quantiles.ravel(), left + len(SCORES) * np.arange(len(quantiles))[:, None]
    ruls: Floats = flat[at] + (place - left) * (flat[at + 1] - flat[at])
    return ruls
