"""Chooses the fast passes that a bundle makes by default, to agree with many plain ones.

A plain pass redraws every weight, so each one costs the whole network. The fast passes run the
large layers once, at their means, and redraw only the small layers after them. Of several seeds the
one that best matches plain passes is kept, and one gain makes up for the spread that is left out.
The stacked LSTM, which is the costliest part, also skips the old rows that it would have forgotten.
"""

from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest, ModelSpec
from rulwatch_models.inference.draws import Weights
from rulwatch_models.inference.monte_carlo import Estimate, MonteCarlo
from rulwatch_models.inference.timescale import to_cycles
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_training.data.samples import Samples

PROBES = 96
_COUNTS = (10, 20, 40, 80)  # even, for opposite pairs, and multiples of five, for a dropout of 0.2
_CLOSE_ENOUGH = 0.0012  # of the cap, RMS: 0.15 cycles in 125
_FORGOTTEN = _CLOSE_ENOUGH / 2  # how far skipping old rows may move the bounds
_TELLING, _FEWEST_TELLING = 0.9, 16  # skipping needs so many probes below this share of the cap
_WORTH_DOUBLING = 0.88  # twice the passes must leave no more than this share of the error
_PLAIN_PASSES, _CHEAP_PLAIN_PASSES = 400, 2000  # cheap where only the small layers are random
_SEEDS = 16
_LARGEST_SAMPLED = 4096  # weights in a layer


@dataclass(frozen=True)
class _Trial:
    """One network, to be run on the probes with one choice of passes after another."""

    manifest: Manifest
    weights: Weights
    probes: Samples

    def estimate(self, model: ModelSpec, plain_passes: int | None = None) -> Estimate:
        alone = self.manifest.model_copy(update={"models": {"": model}})
        weights = {"": self.weights}
        monte_carlo = MonteCarlo(alone, weights, TorchBackend(alone, weights, "cpu"), plain_passes)
        return monte_carlo.estimate(self.probes.window, self.probes.summary)[""]

    def error(self, found: Estimate, expected: Estimate, gain: float = 1.0) -> float:
        """The RMS difference in the RUL and its bounds, as a share of the cap."""
        difference = self._bounds(found, gain) - self._bounds(expected, 1.0)
        return float(np.sqrt(np.mean(difference**2))) / self.manifest.cap

    def _bounds(self, estimate: Estimate, gain: float) -> Floats:
        """A bound lies about two scales from the centre."""
        reach = 2 * np.hypot(gain * estimate.spread, estimate.noise)
        return to_cycles(self.manifest, estimate.centre + np.outer([-1, 0, 1], reach))


def choose_fast_passes(
    manifest: Manifest, model: ModelSpec, weights: Weights, probes: Samples, effort: float
) -> ModelSpec:
    """Fill in the fast passes of `model`: the fewest that are close enough on `probes`."""
    if not weights.random:
        return model
    trial, share = _Trial(manifest, weights, probes), min(effort, 1)
    model = model.model_copy(update={"sampled": _cheap_sites(weights), "passes": _COUNTS[0]})
    if model.architecture in ("lstm", "bayesian_ensemble"):
        model = _with_fewest_rows(trial, model)
    many = _CHEAP_PLAIN_PASSES if model.sampled == weights.random else _PLAIN_PASSES
    plain = trial.estimate(model, max(round(share * many), 10))

    def scored(candidate: ModelSpec) -> tuple[float, ModelSpec]:
        fast = trial.estimate(candidate)
        gain = float(np.linalg.norm(plain.spread) / (np.linalg.norm(fast.spread) + 1e-12))
        return trial.error(fast, plain, gain), candidate.model_copy(update={"spread_gain": gain})

    least, best = np.inf, model
    for passes in _COUNTS:
        seeds = range(max(round(share * _SEEDS), 1))
        tried = [scored(model.model_copy(update={"seed": s, "passes": passes})) for s in seeds]
        error, candidate = min(tried, key=lambda pair: pair[0])
        if error > _WORTH_DOUBLING * least:
            break
        least, best = error, candidate
        if error <= _CLOSE_ENOUGH:
            break
    return best


def _with_fewest_rows(trial: _Trial, model: ModelSpec) -> ModelSpec:
    """Probes at the cap agree however few rows are read, so only the others count."""
    whole = trial.estimate(model)
    telling = to_cycles(trial.manifest, whole.centre) < _TELLING * trial.manifest.cap
    if telling.sum() < _FEWEST_TELLING:
        return model
    trial, whole = replace(trial, probes=trial.probes[telling]), whole[telling]
    for rows in range(2, trial.manifest.window, 2):
        shortened = model.model_copy(update={"lstm_rows": rows})
        if trial.error(trial.estimate(shortened), whole) <= _FORGOTTEN:
            return shortened
    return model


def _cheap_sites(weights: Weights) -> tuple[str, ...]:
    def cheap(site: str) -> bool:
        layer = site.rpartition(".")[0]
        return "trunk." not in site and weights.mean[f"{layer}.weight"].size <= _LARGEST_SAMPLED

    return tuple(site for site in weights.random if site in weights.keep or cheap(site))
