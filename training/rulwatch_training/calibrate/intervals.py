"""Conformal calibration, on engines that no network saw.

The cycles of one engine err together, so each engine counts once, and the number of engines decides
which confidences can be offered.
"""

import math

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import Calibration
from rulwatch_models.features.summary import History
from rulwatch_models.inference.intervals import band_weights
from rulwatch_models.inference.monte_carlo import Estimate
from rulwatch_training.data.samples import Samples

CONFIDENCES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
BAND_SHARES = (0.05, 0.2, 0.36, 0.56, 0.76, 0.9, 1.0)  # of the cap
# Intervals that hold on average over a life may still fail near its end, where it matters most and
# where caution costs few cycles. So those bands get only this share of the misses allowed.
_MISS_SHARES = (0.7, 0.7, 0.85, 1, 1, 1, 1)


def engines_needed(confidence: float) -> int:
    """The fewest calibration engines that can vouch for `confidence`."""
    return math.ceil(round(confidence / (1 - confidence), 6))


def calibrate(estimates: dict[str, Estimate], samples: Samples, cap: int) -> Calibration:
    """Calibrate each model's `estimates` of the calibration engines' `samples`."""
    engines = len(np.unique(samples.engine))
    confidences = tuple(level for level in CONFIDENCES if engines_needed(level) <= engines)
    bands = cap * np.array(BAND_SHARES)
    factors = {
        name: _factors(estimate, samples, bands, confidences)
        for name, estimate in estimates.items()
    }
    return Calibration(confidences=confidences, bands=bands, factors=factors)


def _factors(
    estimate: Estimate, samples: Samples, bands: Floats, confidences: tuple[float, ...]
) -> Floats:
    """(confidences, histories, 2 tails, bands)"""
    residual = (samples.rul - estimate.mean) / estimate.scale
    in_band = band_weights(bands, estimate.mean)
    factors = np.empty((len(confidences), len(History), 2, len(bands)))
    for history, band in np.ndindex(len(History), len(bands)):
        alike = samples.history == history
        # The narrowest of these groups that has enough engines speaks for the cell.
        groups = [alike * in_band[:, band], alike * 1.0, np.ones(len(samples))]
        counts = [len(np.unique(samples.engine[group > 0])) for group in groups]
        for level, confidence in enumerate(confidences):
            first = next(i for i, n in enumerate(counts) if n >= engines_needed(confidence))
            # One more engine, the next to be predicted, might be missed altogether.
            misses = max((counts[first] + 1) * (1 - confidence) - 1, 0) / counts[first]
            tail = _MISS_SHARES[band] * misses / 2
            low, high = _quantiles(residual, groups[first], samples.engine, [tail, 1 - tail])
            factors[level, history, :, band] = max(-low, 0), max(high, 0)
    # A higher confidence never gives a narrower interval, even where the group changes.
    return np.maximum.accumulate(factors).round(4)


def _quantiles(values: Floats, share: Floats, engine: Ints, levels: list[float]) -> Floats:
    """Quantiles in which each engine weighs the same, spread over its samples by `share`."""
    values, engine, share = values[share > 0], engine[share > 0], share[share > 0]
    weights = share / np.bincount(engine, share)[engine]
    return np.asarray(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
