"""A prediction is a probability distribution of remaining useful life."""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Floats, Ints


@dataclass(frozen=True)
class Distributions:
    """The distribution of RUL at each of many cycles, as a table of quantiles.

    Nothing is known beyond the cap, so a quantile that equals it means "this much or more".
    `quantile` and `cdf` join the table's points by the same straight lines. They therefore agree:
    the 5% quantile is under 30 cycles exactly when the chance of failing within 30 is over 5%.
    """

    levels: Floats  # (levels,) probabilities, rising
    quantiles: Floats  # (cycles, levels), in cycles
    mean: Floats  # (cycles,)
    cap: int

    def __getitem__(self, rows: Ints | slice) -> "Distributions":
        return Distributions(self.levels, self.quantiles[rows], self.mean[rows], self.cap)

    def quantile(self, level: float) -> Floats:
        """The RUL that each engine falls short of with probability `level`, (cycles,)."""
        levels = self.levels
        right = int(np.searchsorted(levels, level).clip(1, len(levels) - 1))
        share = np.clip((level - levels[right - 1]) / (levels[right] - levels[right - 1]), 0, 1)
        below, above = self.quantiles[:, right - 1], self.quantiles[:, right]
        between: Floats = below + share * (above - below)
        return between

    def cdf(self, rul: Floats | float) -> Floats:
        """The probability that each RUL is under `rul`, which is at most the cap: (cycles,)."""
        count = len(self.mean)
        levels = np.concatenate([[0], self.levels, [1]])
        points = np.column_stack([np.zeros(count), self.quantiles, np.full(count, self.cap)])
        right = (points < np.reshape(rul, (-1, 1))).sum(axis=1).clip(1, len(levels) - 1)
        below, above = points[np.arange(count), right - 1], points[np.arange(count), right]
        share = np.clip((rul - below) / np.maximum(above - below, 1e-12), 0, 1)
        probability: Floats = levels[right - 1] + share * (levels[right] - levels[right - 1])
        return probability

    def bounds(self, confidence: float) -> Floats:
        """RUL, lower and upper bound, (cycles, 3), to a hundredth of a cycle.

        A small chance of sudden failure can pull the mean below the central interval, which is
        then widened to hold it.
        """
        tail = (1 - confidence) / 2
        lower = np.minimum(self.quantile(tail), self.mean)
        upper = np.maximum(self.quantile(1 - tail), self.mean)
        return np.column_stack([self.mean, lower, upper]).round(2)

    def blended(self, other: "Distributions", weight: Floats) -> "Distributions":
        """Move each quantile, and the mean, a share `weight` (cycles,) of the way to `other`'s."""
        quantiles = self.quantiles + weight[:, None] * (other.quantiles - self.quantiles)
        mean = self.mean + weight * (other.mean - self.mean)
        return Distributions(self.levels, quantiles, mean, self.cap)

    def after(self, elapsed: Ints) -> "Distributions":
        """The same, `elapsed` cycles on with no news. Only the optimistic half stays as it was."""
        quantiles = self.quantiles - np.outer(elapsed, self.levels <= 0.5)
        mean = np.maximum(self.mean - elapsed, 0)
        return Distributions(self.levels, np.maximum(quantiles, 0).round(2), mean, self.cap)


def from_quantiles(levels: Floats, quantiles: Floats, cap: int) -> Distributions:
    """The distributions that have these `quantiles`, (cycles, levels), with their means."""
    quantiles = _towards_whole_cycles(levels, quantiles)
    edges = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [1]])
    return Distributions(levels, quantiles, quantiles @ np.diff(edges), cap)


def _towards_whole_cycles(levels: Floats, quantiles: Floats) -> Floats:
    """Round the quantiles of very narrow distributions, since RUL is a whole number.

    An interval from 3.1 to 3.4 would hold no possible RUL, where 3 to 3 holds the likely one. The
    rounding is steep but has no jump, so that a last digit's difference cannot move a bound.
    """
    low, high = np.searchsorted(levels, [0.05, 0.95])
    strength = np.clip(2 - (quantiles[:, high] - quantiles[:, low]) / 2, 0, 1)  # none from 4 wide
    narrow = (strength > 0) & (quantiles[:, low] < quantiles[:, -1])
    if narrow.any():
        whole, fraction = np.divmod(quantiles[narrow], 1)
        rounded = whole + np.clip(10 * (fraction - 0.45), 0, 1)
        quantiles = quantiles.copy()
        quantiles[narrow] += strength[narrow, None] * (rounded - quantiles[narrow])
    return quantiles
