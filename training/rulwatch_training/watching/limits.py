"""Learns how far the sensors of sound engines go, from a history that may hold worn ones too.

The limit comes from distances that were really seen, so it assumes no shape of noise. Each engine
is measured by a covariance that was taken without it, so it holds for engines yet to come.
"""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Normal
from rulwatch_training.data.scaling import NEVER
from rulwatch_training.data.split import FOLDS

_SOUND_SHARE = 0.99  # of the engines, whose worst distance the limit is built on
# The limit is this many times that distance, and more where little was seen: twice as many with
# only so many independent looks at an engine.
_MARGIN, _DOUBLING_LOOKS = 1.5, 4
# A distance among n sensors of normal noise is about sqrt(n), and hardly ever this much more.
_CHANCE = 3.5
_WORN = 1.5  # times the middle engine's worst. One that ends beyond this is taken as worn.
_CORE = 0.75  # the share of the young cycles that stands for "back at normal"
_CONCENTRATIONS = 4


@dataclass(frozen=True)
class Offsets:
    """Some figure of each sensor, for cycles that are sorted by engine and then by age."""

    values: Floats  # (cycles, sensors)
    engines: Ints  # (cycles,) numbered from 0, with none left out
    looks: Floats  # (engines,) how many independent values each engine gives
    noise: Floats  # (sensors,) the variance that the noise of single cycles alone would give
    # (sensors,) 0 for a *gauge*. For a *counter*, which mostly stands still, its least limit.
    least_limits: Floats
    centred: bool  # otherwise normal values lie around 0

    @property
    def gauges(self) -> Bools:
        gauges: Bools = self.least_limits == 0
        return gauges

    @property
    def starts(self) -> Ints:
        """Each engine's first row."""
        return np.flatnonzero(np.diff(self.engines, prepend=-1))


def before_wear(offsets: Offsets, young: Bools) -> Bools:
    """The cycles up to the last at which their engine read as the `young` cycles do: (cycles,).

    Wear does not come back, so an excursion that passed stays part of what is normal. Were the
    rest learnt from too, the very direction in which engines wear would come to count for least.
    """
    core, rows = young, np.arange(len(young))
    # Some engines were worn from the start. The nearest cycles give a better measure each time,
    # as in the minimum covariance determinant estimator.
    for _ in range(_CONCENTRATIONS):
        distances = _distances(offsets, rows, by=core)
        near = distances <= np.quantile(distances[young], _CORE)
        core = young & near
    last_near = np.maximum.reduceat(np.where(near, rows, -1), offsets.starts)
    calm: Bools = rows <= last_near[offsets.engines]
    return calm


def fit_normal(offsets: Offsets, calm: Bools) -> tuple[Normal, Bools]:
    """The normal region, shaped by the `calm` cycles, and the engines that lie outside as worn.

    At least half of the engines are taken as sound: what most have come through is no anomaly.
    """
    gauges, count = offsets.gauges, len(offsets.gauges)
    distances = _unseen_distances(offsets, calm)
    final = distances[np.append(offsets.starts[1:], len(calm)) - 1]
    by_chance = float(np.sqrt(gauges.sum()) + _CHANCE)
    usual = np.median(np.maximum.reduceat(distances * calm, offsets.starts))
    worn = (final > max(_WORN * usual, by_chance, np.median(final))) & (len(final) > 2)
    worst = np.maximum.reduceat(distances, offsets.starts)
    limit = max(_limit(worst[~worn], offsets.looks[~worn].sum()), by_chance)

    centre = offsets.centred * np.median(offsets.values, axis=0)
    centre[gauges], covariance = _moments(offsets, calm)
    # A counter rests in most engines and leaps in a few. It gets a limit of its own, since its
    # leaps would otherwise widen every sensor's.
    moves = np.maximum.reduceat(np.abs(offsets.values - centre), offsets.starts)[~worn]
    limits = np.array([_limit(own, len(own)) for own in moves.T]).clip(offsets.least_limits)
    spread = limits / (1 + _CHANCE)  # a counter at its limit then ranks with a gauge at its own
    spread[gauges] = np.sqrt(covariance.diagonal())
    precision = np.eye(count) / NEVER
    precision[np.ix_(gauges, gauges)] = np.linalg.inv(covariance) / limit**2
    limits[gauges] = NEVER
    return Normal(centre=centre, spread=spread, precision=precision, limits=limits), worn


def _unseen_distances(offsets: Offsets, calm: Bools) -> Floats:
    """Each cycle's distance, by the `calm` cycles outside its fold: (cycles,)."""
    folds = offsets.engines % FOLDS
    if len(np.unique(folds[calm])) == 1:  # stretches of one history stand in for engines
        folds = np.maximum(np.cumsum(calm) - 1, 0) * FOLDS // calm.sum()
    distances = np.empty(len(calm))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        distances[rows] = _distances(offsets, rows, by=calm & (folds != fold))
    return distances


def _distances(offsets: Offsets, rows: Ints, by: Bools) -> Floats:
    """The Mahalanobis distance of the gauges in `rows`, `by` the moments of some cycles."""
    centre, covariance = _moments(offsets, by)
    away = offsets.values[rows][:, offsets.gauges] - centre
    distances: Floats = np.sqrt(((away @ np.linalg.inv(covariance)) * away).sum(axis=1))
    return distances


def _moments(offsets: Offsets, rows: Bools) -> tuple[Floats, Floats]:
    """The gauges' centre and covariance. The less was seen, the more it rests on noise alone."""
    values = offsets.values[rows][:, offsets.gauges]
    count, sensors = max(len(values), 1), values.shape[1]
    centre = offsets.centred * values.sum(axis=0) / count
    covariance = (values - centre).T @ (values - centre) / count
    doubt = (sensors + 1) / (sensors + 1 + offsets.looks.sum() * rows.mean())
    alone = np.maximum(covariance.diagonal(), offsets.noise[offsets.gauges])
    return centre, (1 - doubt) * covariance + np.diag(doubt * alone + 1e-9)


def _limit(worst: Floats, looks: float) -> float:
    return float(_MARGIN * (1 + _DOUBLING_LOOKS / looks) * np.quantile(worst, _SOUND_SHARE))
