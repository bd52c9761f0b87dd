"""Completes a manifest with its calibration, its age model and its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AGE_ONLY, FUSED, AgeModel, Calibration, Manifest
from rulwatch_models.features.summary import apart_from_sensors
from rulwatch_models.inference import calibrated
from rulwatch_models.inference.distribution import Distributions, from_quantiles
from rulwatch_models.inference.monte_carlo import Estimate
from rulwatch_models.inference.timescale import HALF_CYCLE, from_cycles, to_cycles
from rulwatch_models.metrics import covered
from rulwatch_training.calibrate import quantiles
from rulwatch_training.calibrate.age import age_weights, fit_weibull, log_hazard_of, log_odds_within
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.data.runs import Run
from rulwatch_training.data.samples import Samples

SENSORS_ONLY = "sensors_only"  # among the scores: the networks, before they lean on age


@dataclass(frozen=True)
class Unseen:
    """Estimates of engines, each made by networks that were not fitted on that engine."""

    runs: Sequence[Run]  # every engine of the training; `samples.engine` indexes these
    folds: Ints  # (runs,) engines of one fold were left out together
    samples: Samples
    estimate: Estimate


def calibrate(manifest: Manifest, unseen: Unseen, confidence: float) -> Manifest:
    """Calibrate under the name FUSED, and score the result at `confidence`."""
    # The inputs have done their work, and would only be copied about.
    nothing = np.empty((len(unseen.samples), 0))
    unseen = replace(unseen, samples=replace(unseen.samples, window=nothing, summary=nothing))
    samples, estimate, cap = unseen.samples, unseen.estimate, manifest.cap
    bands = cap * np.array(quantiles.BAND_SHARES)

    def log_odds(rul: Floats) -> Floats:
        scores = (from_cycles(manifest, rul) - estimate.centre) / estimate.scale
        return np.where(rul > 0, scores / quantiles.LOGISTIC_SCALE, -np.inf)

    in_band = calibrated.band_weights(bands, to_cycles(manifest, estimate.centre))
    factors = quantiles.by_history_and_band(_scores(samples, cap, log_odds), in_band)
    calibration = Calibration(
        levels=quantiles.LEVELS,
        bands=bands,
        factors={FUSED: (quantiles.LOGISTIC_SCALE * factors).round(4)},
        highest_confidence=quantiles.HIGHEST_CONFIDENCE,
    )
    manifest = manifest.model_copy(update={"calibration": calibration})
    sensors = calibrated.from_sensors(manifest, estimate, samples.history)
    return _with_age(manifest, unseen, sensors, confidence)


def _with_age(
    manifest: Manifest, unseen: Unseen, sensors: Distributions, confidence: float
) -> Manifest:
    """Add the age model, its share beside `sensors`, and the scores of each and of their blend."""
    assert manifest.calibration
    cap, bands = manifest.cap, manifest.calibration.bands
    samples = replace(unseen.samples, history=apart_from_sensors(unseen.samples.history))
    unseen = replace(unseen, samples=samples)
    representative = _representative(samples)
    age = _by_age_unseen(unseen, representative, cap)
    weights = truth_weights(samples.rul, samples.failed, cap, samples.weight)
    truth, in_band = np.minimum(samples.rul, cap), calibrated.band_weights(bands, sensors.mean)
    failures = len(np.unique(samples.engine[samples.failed]))
    shares = np.zeros((len(quantiles.AGE_HISTORIES), len(bands)))
    for history in quantiles.AGE_HISTORIES:
        alike = weights * representative * (samples.history == history)
        if alike.any():
            shares[history] = age_weights(sensors.mean, age.mean, truth, alike, in_band, failures)

    def scored(shares: Floats) -> dict[str, float]:
        weight = (shares[samples.history] * in_band).sum(axis=1)
        blend = calibrated.leaning_on_age(sensors, age, weight)
        return _figures(blend, truth, weights * samples.real, confidence)

    # The shares were fitted on disturbed copies too, and the promise is about the real engines.
    if scored(shares)["rmse"] > scored(np.ones_like(shares))["rmse"]:
        shares = np.ones_like(shares)
    validation = {
        FUSED: scored(shares),
        SENSORS_ONLY: scored(np.zeros_like(shares)),
        AGE_ONLY: _figures(age, truth, weights * samples.real, confidence),
    }
    model = _fit_age(unseen.runs, samples[representative], cap)
    model = model.model_copy(update={"weight": shares})
    provenance = manifest.provenance.model_copy(update={"validation": validation})
    return manifest.model_copy(update={"age": model, "provenance": provenance})


def _scores(samples: Samples, cap: int, log_odds: Callable[[Floats], Floats]) -> quantiles.Scores:
    """Score `samples`, given the predicted log-odds that each one's RUL is under a value."""
    least, exact = samples.known_rul(cap)
    high = np.where(exact, log_odds(least + HALF_CYCLE), np.inf)
    value = quantiles.score_within(log_odds(least - HALF_CYCLE), high, np.random.default_rng(0))
    return quantiles.Scores(value, exact, samples.weight, samples.engine, samples.history)


def _representative(samples: Samples) -> Bools:
    """The samples by which to judge age: for each history the real ones, if most failures have it.

    Copies that join late have a false counter half the time, and so teach a bundle to doubt it.
    In a fleet whose engines are all first seen in mid-life, the real counters have earned trust.
    """
    chosen, real_failure = samples.real.copy(), samples.real & samples.failed
    failures = len(np.unique(samples.engine[real_failure]))
    for history in quantiles.AGE_HISTORIES:
        alike = samples.history == history
        if 2 * len(np.unique(samples.engine[real_failure & alike])) <= failures:
            chosen |= alike
    return chosen


def _fit_age(runs: Sequence[Run], samples: Samples, cap: int) -> AgeModel:
    """A Weibull distribution, reshaped to the quantiles that these very engines show.

    No engines need be left out for that: a shape and a scale cannot learn them by heart.
    """
    shape, scale = fit_weibull(runs)
    scores = _scores(samples, cap, lambda rul: log_odds_within(shape, scale, samples.age, rul))
    factors = quantiles.by_history(replace(scores, value=log_hazard_of(scores.value)))
    return AgeModel(shape=shape, scale=scale, factors=factors.round(4), weight=np.empty(0))


def _by_age_unseen(unseen: Unseen, representative: Bools, cap: int) -> Distributions:
    """What age models predict for each sample, when fitted without that engine's fold."""
    samples, folds = unseen.samples, unseen.folds[unseen.samples.engine]
    left = np.empty((len(samples), len(quantiles.LEVELS)))
    for fold in np.unique(folds):
        runs = [run for run, its in zip(unseen.runs, unseen.folds, strict=True) if its != fold]
        own = folds == fold
        # Where engines were set aside to calibrate, there are samples of no others.
        model = _fit_age(runs, samples[representative & (~own | own.all())], cap)
        left[own] = calibrated.remaining_by_age(model, samples.age[own], samples.history[own])
    return from_quantiles(quantiles.LEVELS, left.clip(0, cap), cap)


def _figures(
    predicted: Distributions, truth: Floats, weights: Floats, confidence: float
) -> dict[str, float]:
    rul, lower, upper = predicted.bounds(confidence).T
    return {
        "rmse": round(float(np.average((rul - truth) ** 2, weights=weights)) ** 0.5, 3),
        "confidence": confidence,
        "coverage": round(float(np.average(covered(lower, upper, truth), weights=weights)), 3),
        "width": round(float(np.average(upper - lower, weights=weights)), 2),
    }
