"""Means over cycles, with how much they would differ on another sample of engines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints

_RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    """A measure, and its 95% bootstrap interval over engines."""

    value: float
    low: float
    high: float


class Resampler:
    """Draws whole engines, since the cycles of one engine err together."""

    def __init__(self, engines: Ints, weights: Floats) -> None:
        """Both are (cycles,), and the weights are above 0."""
        distinct, self._engine = np.unique(engines, return_inverse=True)
        self.engines, self._weights = len(distinct), weights
        evenly = np.ones(self.engines)
        draws = np.random.default_rng(0).multinomial(
            self.engines, evenly / self.engines, _RESAMPLES
        )
        self._taken = np.vstack([evenly, draws])  # the first row takes each engine once
        self._totals = self._taken @ np.bincount(self._engine, weights)

    def mean(
        self, values: Floats | Bools, finish: Callable[[Floats], Floats] = np.asarray
    ) -> Figure:
        """The weighted mean of `values`, (cycles,), passed through `finish`."""
        sums = np.bincount(self._engine, self._weights * values)
        means = finish(self._taken @ sums / self._totals)
        figures = [means[0], *np.quantile(means[1:], [0.025, 0.975])]
        return Figure(*np.round(figures, 6).tolist())
