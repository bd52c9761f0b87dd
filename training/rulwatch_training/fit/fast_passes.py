"""Chooses the few passes that a bundle makes by default, to agree with many plain ones.

Plain passes redraw every weight, so each one costs the whole network. The fast passes run the
large layers once, at their means, and redraw only the small layers after them. Of several seeds the
one that best matches plain passes is kept, and one gain makes up for the spread that is left out.
"""

import numpy as np

from rulwatch_models.bundles.manifest import Manifest, ModelSpec
from rulwatch_models.inference.draws import Weights
from rulwatch_models.inference.monte_carlo import Estimate, MonteCarlo
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_training.data.samples import Samples

WINDOWS = 64
_FAST_PASSES = 10  # even, for opposite pairs, and a multiple of five, for a dropout of 0.2
_PLAIN_PASSES = 200
_SEEDS = 40
_LARGEST_SAMPLED = 4096  # weights in a layer


def choose_fast_passes(
    manifest: Manifest, model: ModelSpec, weights: Weights, samples: Samples
) -> ModelSpec:
    """Fill in the fast passes of `model`, judging by `samples` of the fitting engines."""
    if not weights.random:
        return model
    model = model.model_copy(update={"sampled": _cheap_sites(weights), "passes": _FAST_PASSES})
    backend = TorchBackend(
        manifest.model_copy(update={"models": {"": model}}), {"": weights}, "cpu"
    )

    def estimate(candidate: ModelSpec, passes: int | None = None) -> Estimate:
        alone = manifest.model_copy(update={"models": {"": candidate}})
        monte_carlo = MonteCarlo(alone, {"": weights}, backend, passes)
        return monte_carlo.estimate(samples.window, samples.summary)[""]

    plain = estimate(model, _PLAIN_PASSES)
    scored = []
    for seed in range(_SEEDS):
        fast = estimate(model.model_copy(update={"seed": seed}))
        gain = float(np.linalg.norm(plain.spread) / (np.linalg.norm(fast.spread) + 1e-12))
        scale = np.hypot(gain * fast.spread, fast.noise)
        # A bound lies about two scales from the mean.
        error = np.mean((fast.mean - plain.mean) ** 2 + (2 * (scale - plain.scale)) ** 2)
        scored.append((error, seed, gain))
    _, seed, gain = min(scored)
    return model.model_copy(update={"seed": seed, "spread_gain": gain})


def _cheap_sites(weights: Weights) -> tuple[str, ...]:
    def cheap(site: str) -> bool:
        layer = site.rpartition(".")[0]
        return "trunk." not in site and weights.mean[f"{layer}.weight"].size <= _LARGEST_SAMPLED

    return tuple(site for site in weights.random if site in weights.keep or cheap(site))
