"""Draws of weights and dropout masks, rebuilt from means, deviations and a seed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from rulwatch_models.arrays import Floats

Draws = dict[str, Floats]


@dataclass(frozen=True)
class Weights:
    """One network's tensors, by their names in torch."""

    mean: dict[str, Floats]  # every tensor
    sigma: dict[str, Floats]  # the standard deviation of those that are Gaussian
    keep: dict[str, Floats]  # for each dropout mask, the chance that a unit stays

    @property
    def random(self) -> tuple[str, ...]:
        """The names of the tensors that differ from one plain pass to the next."""
        return tuple(sorted([*self.sigma, *self.keep]))


def dump_weights(models: dict[str, Weights]) -> bytes:
    """Write the models' weights as one safetensors file."""
    return safetensors.numpy.save(
        {
            f"{model}/{kind}/{name}": np.ascontiguousarray(tensor)
            for model, weights in models.items()
            for kind, tensors in vars(weights).items()
            for name, tensor in tensors.items()
        }
    )


def load_weights(content: bytes) -> dict[str, Weights]:
    """The inverse of `dump_weights`."""
    models: dict[str, Weights] = {}
    for key, tensor in sorted(safetensors.numpy.load(content).items()):
        model, kind, name = key.split("/")
        vars(models.setdefault(model, Weights({}, {}, {})))[kind][name] = tensor
    return models


def plain_draw(weights: Weights, seed: int) -> Draws:
    """One independent draw of everything that is random, as the papers make it."""
    rng = np.random.default_rng(seed)
    draws: Draws = {}
    for name, sigma in weights.sigma.items():
        draws[name] = weights.mean[name] + sigma * rng.standard_normal(sigma.shape, np.float32)
    for name, keep in weights.keep.items():
        draws[name] = (rng.random(keep.shape) < keep) / keep
    return draws


def balanced_draws(weights: Weights, names: Iterable[str], passes: int, seed: int) -> Draws:
    """Draws of the named tensors, each (passes, ...), whose average is exactly the mean.

    Gaussian draws come in opposite pairs, and each unit is dropped from the same number of passes.
    A few such passes find the mean as well as many independent ones.
    """
    # A bundle's calibration rests on these draws, and only RandomState's stream is fixed for ever.
    rng = np.random.RandomState(seed)
    draws: Draws = {}
    for name in names:
        if (sigma := weights.sigma.get(name)) is not None:
            noise = rng.standard_normal((passes // 2, *sigma.shape))
            drawn = weights.mean[name] + sigma * np.concatenate([noise, -noise])
        else:
            keep = weights.keep[name]
            kept = (
                rng.random_sample((passes, *keep.shape)).argsort(axis=0) < (passes * keep).round()
            )
            drawn = kept / kept.mean(axis=0)
        draws[name] = drawn.astype(np.float32)
    return draws
