"""Chooses the fast passes that a bundle makes by default, to agree with many plain ones.

A plain pass redraws every weight, so each one costs the whole network. The fast passes run the
large layers once, at their means, and redraw only the small layers after them. Of several seeds the
one that best matches plain passes is kept, and one gain makes up for the spread that is left out.
"""

import numpy as np

from rulwatch_models.bundles.manifest import Manifest, ModelSpec
from rulwatch_models.inference.draws import Weights
from rulwatch_models.inference.monte_carlo import Estimate, MonteCarlo
from rulwatch_models.inference.timescale import to_cycles
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_training.data.samples import Samples

PROBES = 96
_COUNTS = (10, 20, 40, 80)  # even, for opposite pairs, and multiples of five, for a dropout of 0.2
_CLOSE_ENOUGH = 0.0012  # of the cap, RMS: 0.15 cycles in 125
_WORTH_DOUBLING = 0.88  # twice the passes must leave no more than this share of the error
_PLAIN_PASSES, _CHEAP_PLAIN_PASSES = 400, 2000  # cheap where only the small layers are random
_SEEDS = 16
_LARGEST_SAMPLED = 4096  # weights in a layer


def choose_fast_passes(
    manifest: Manifest, model: ModelSpec, weights: Weights, probes: Samples, effort: float
) -> ModelSpec:
    """Fill in the fast passes of `model`: the fewest that are close enough on `probes`."""
    if not weights.random:
        return model
    model = model.model_copy(update={"sampled": _cheap_sites(weights), "passes": _COUNTS[0]})
    backend = TorchBackend(
        manifest.model_copy(update={"models": {"": model}}), {"": weights}, "cpu"
    )

    def estimate(candidate: ModelSpec, passes: int | None = None) -> Estimate:
        alone = manifest.model_copy(update={"models": {"": candidate}})
        monte_carlo = MonteCarlo(alone, {"": weights}, backend, passes)
        return monte_carlo.estimate(probes.window, probes.summary)[""]

    def bounds(one: Estimate, gain: float = 1.0) -> np.ndarray:
        """A bound lies about two scales from the centre."""
        reach = 2 * np.hypot(gain * one.spread, one.noise)
        return to_cycles(manifest, one.centre + np.outer([-1, 0, 1], reach))

    def scored(candidate: ModelSpec) -> tuple[float, ModelSpec]:
        fast = estimate(candidate)
        gain = float(np.linalg.norm(plain.spread) / (np.linalg.norm(fast.spread) + 1e-12))
        error = float(np.sqrt(np.mean((bounds(fast, gain) - bounds(plain)) ** 2)))
        return error, candidate.model_copy(update={"spread_gain": gain})

    share = min(effort, 1)
    many = _CHEAP_PLAIN_PASSES if model.sampled == weights.random else _PLAIN_PASSES
    plain = estimate(model, max(round(share * many), 10))
    least, best = np.inf, model
    for passes in _COUNTS:
        seeds = range(max(round(share * _SEEDS), 1))
        tried = [scored(model.model_copy(update={"seed": s, "passes": passes})) for s in seeds]
        error, candidate = min(tried, key=lambda pair: pair[0])
        if error > _WORTH_DOUBLING * least:
            break
        least, best = error, candidate
        if error <= _CLOSE_ENOUGH * manifest.cap:
            break
    return best


def _cheap_sites(weights: Weights) -> tuple[str, ...]:
    def cheap(site: str) -> bool:
        layer = site.rpartition(".")[0]
        return "trunk." not in site and weights.mean[f"{layer}.weight"].size <= _LARGEST_SAMPLED

    return tuple(site for site in weights.random if site in weights.keep or cheap(site))
