"""From the networks' estimates, and from age, to calibrated distributions of RUL."""

from dataclasses import replace

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import FUSED, AgeModel, Calibration, Manifest
from rulwatch_models.features.summary import apart_from_sensors
from rulwatch_models.inference.distribution import Distributions, from_quantiles
from rulwatch_models.inference.monte_carlo import Estimate
from rulwatch_models.inference.timescale import HALF_CYCLE, to_cycles

_AGE_FADES_OVER = 0.1  # of the oldest training engine's age
# A centre below 0 means wear beyond failure, which no training engine showed. The networks' doubt
# grows without limit there, and would turn into hope. So it fades out between these two centres.
_PAST_FAILURE = (-0.5, -0.1)
# The sensors' chance that an engine has less left than its age allows, from which they begin to
# overrule age, and at which they have the whole say: over the lower bound, and over all else.
_OVERRULING_LOWER, _OVERRULING = (0.7, 0.9), (0.97, 0.995)


def band_weights(bands: Floats, rul: Floats) -> Floats:
    """Share each RUL between its two nearest bands, (cycles, bands), so that no bound jumps."""
    return np.column_stack([np.interp(rul, bands, unit) for unit in np.eye(len(bands))])


def from_sensors(
    manifest: Manifest, estimate: Estimate, history: Ints, model: str = FUSED
) -> Distributions:
    """What one model, or all of them fused, makes of the readings. `history` is (cycles,)."""
    calibration, cap = _calibration(manifest), manifest.cap
    centre = to_cycles(manifest, estimate.centre)
    factors = _look_up(calibration.factors[model], history, band_weights(calibration.bands, centre))
    scale = estimate.scale * np.interp(estimate.centre, _PAST_FAILURE, [0, 1])
    quantiles = to_cycles(manifest, estimate.centre[:, None] + scale[:, None] * factors)
    if manifest.output == "survival":
        return from_quantiles(calibration.levels, quantiles, cap)
    # These networks never predict past the cap, though many true values lie at it. An upper bound
    # just short of the cap would only be wrong, so it is drawn up to it.
    upper = calibration.levels > 0.5
    quantiles[:, upper] = np.interp(
        quantiles[:, upper], [0, 0.95 * cap, 0.97 * cap], [0, 0.95 * cap, cap]
    )
    return Distributions(calibration.levels, quantiles, centre, cap)


def from_age(manifest: Manifest, ages: Ints, history: Ints) -> Distributions:
    """What the bundle's age model predicts for engines that have survived to `ages`, (cycles,)."""
    assert manifest.age
    left = remaining_by_age(manifest.age, ages, apart_from_sensors(history))
    return from_quantiles(_calibration(manifest).levels, left.clip(0, manifest.cap), manifest.cap)


def remaining_by_age(model: AgeModel, ages: Ints, history: Ints) -> Floats:
    """The quantiles of RUL, (cycles, levels): when so much more hazard will have been run up."""
    now = np.maximum(ages[:, None] - HALF_CYCLE, 1e-9)
    # In logarithms, because lives that hardly differ give a shape in the hundreds.
    total = np.logaddexp(model.shape * np.log(now / model.scale), model.factors[history])
    left: Floats = model.scale * np.exp(np.minimum(total / model.shape, 50)) - ages[:, None]
    return left


def published(
    manifest: Manifest, sensors: Distributions, ages: Ints, history: Ints
) -> Distributions:
    """Lean on age as far as that did better than the sensors in cross-validation."""
    history = apart_from_sensors(history)
    if manifest.age is None or not manifest.age.weight[np.unique(history)].any():
        return sensors
    in_band = band_weights(_calibration(manifest).bands, sensors.mean)
    weight = (manifest.age.weight[history] * in_band).sum(axis=1)
    # Cross-validation says nothing of ages that no training engine reached.
    weight *= np.clip(1 - (ages / manifest.oldest - 1) / _AGE_FADES_OVER, 0, 1)
    return leaning_on_age(sensors, from_age(manifest, ages, history), weight)


def leaning_on_age(sensors: Distributions, age: Distributions, weight: Floats) -> Distributions:
    """Blend the two, unless the readings say that an engine is much older than its counter.

    An old engine whose cycles are counted from the day it was connected must not pass for new.
    """
    blend = sensors.blended(age, weight)
    doubt = sensors.cdf(blend.quantile(0.05))
    blend = blend.blended(sensors, np.interp(doubt, _OVERRULING, [0, 1]))
    share = np.outer(np.interp(doubt, _OVERRULING_LOWER, [0, 1]), blend.levels <= 0.25)
    lowered = blend.quantiles - share * np.maximum(blend.quantiles - sensors.quantiles, 0)
    return replace(blend, quantiles=lowered)


def _look_up(factors: Floats, history: Ints, in_band: Floats) -> Floats:
    """Each cycle's row of `factors`, (histories, bands, levels), as (cycles, levels)."""
    cells = np.eye(len(factors))[history, :, None] * in_band[:, None]
    found: Floats = cells.reshape(len(history), -1) @ factors.reshape(-1, factors.shape[2])
    return found


def _calibration(manifest: Manifest) -> Calibration:
    assert manifest.calibration, "load_bundle refuses a bundle without one"
    return manifest.calibration
