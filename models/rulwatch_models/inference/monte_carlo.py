"""Runs each model's Monte Carlo passes, and reduces them to an estimate with a scale."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import FUSED, Manifest, ModelSpec
from rulwatch_models.inference.cores import usable_cores
from rulwatch_models.inference.draws import Draws, Weights, balanced_draws, plain_draw

_STACK = 100  # plain passes run together, where the network allows it


class Backend(Protocol):
    """Something that runs a bundle's networks."""

    batch: int  # windows in one call of `run`
    concurrent: bool  # whether calls of `run` gain from a thread on each core

    def run(self, model: str, window: Floats, summary: Floats, draws: Draws) -> Floats:
        """Each pass's centre and noise, (2, passes, engines)."""


@dataclass(frozen=True)
class Estimate:
    """An uncalibrated prediction, in the units of `timescale`. Each array is (engines,)."""

    centre: Floats
    spread: Floats  # standard deviation between passes
    noise: Floats  # standard deviation that the network itself predicts

    @property
    def scale(self) -> Floats:
        """The two uncertainties together."""
        return np.hypot(self.spread, self.noise)

    def __getitem__(self, rows: Ints | Bools) -> "Estimate":
        return Estimate(self.centre[rows], self.spread[rows], self.noise[rows])


def pool(manifest: Manifest, passes: Iterable[Floats], spread_gain: float = 1.0) -> Estimate:
    """Reduce a network's outputs, each (2, passes, engines), to one estimate."""
    count, sums = 0, np.zeros(1)
    for output in passes:
        centre, noise = output.astype(np.float64)
        sums = sums + np.stack([centre, centre**2, noise**2]).sum(axis=1)
        count += len(centre)
    mean, square, noise_square = sums / count
    return Estimate(
        centre=np.clip(mean, 0, 1) if manifest.output == "mean" else mean,
        spread=spread_gain * np.sqrt(np.maximum(square - mean**2, 0)),
        noise=np.sqrt(noise_square + manifest.least_noise**2),
    )


class MonteCarlo:
    """The bundle's fast passes or, given `passes`, that many plain ones."""

    def __init__(
        self, manifest: Manifest, weights: dict[str, Weights], backend: Backend, passes: int | None
    ) -> None:
        self._manifest, self._weights, self._backend = manifest, weights, backend
        self._passes = passes
        self._fast = {
            name: balanced_draws(weights[name], model.sampled, model.passes, model.seed)
            for name, model in manifest.models.items()
        }
        self._threads = usable_cores() if backend.concurrent else 1
        self._workers = ThreadPoolExecutor(self._threads, thread_name_prefix="passes")

    def estimate(self, window: Floats, summary: Floats) -> dict[str, Estimate]:
        """Estimates by model and FUSED, from (engines, window, channels) and (engines, summary)."""
        estimates = {
            name: self._estimate(name, model, window, summary)
            for name, model in self._manifest.models.items()
        }
        return {**estimates, FUSED: fuse(list(estimates.values()))}

    def _estimate(self, name: str, model: ModelSpec, window: Floats, summary: Floats) -> Estimate:
        passes = (self._run(name, window, summary, draws) for draws in self._draws(name, model))
        return pool(self._manifest, passes, 1.0 if self._passes else model.spread_gain)

    def _draws(self, name: str, model: ModelSpec) -> Iterator[Draws]:
        weights = self._weights[name]
        if not self._passes or not weights.random:
            yield self._fast[name]
            return
        plain = (plain_draw(weights, seed) for seed in range(self._passes))
        if model.sampled != weights.random:
            yield from plain
            return
        while stack := list(itertools.islice(plain, _STACK)):
            yield {site: np.stack([draw[site] for draw in stack]) for site in model.sampled}

    def _run(self, name: str, window: Floats, summary: Floats, draws: Draws) -> Floats:
        def run(rows: slice) -> Floats:
            return self._backend.run(name, window[rows], summary[rows], draws)

        parts = _split(len(window), self._backend.batch, self._threads)
        spread: Callable[..., Iterator[Floats]] = self._workers.map if len(parts) > 1 else map
        return np.concatenate(list(spread(run, parts)), axis=2)


def _split(rows: int, batch: int, threads: int) -> list[slice]:
    """Cut rows into parts of at most `batch`, as many for one thread as for another."""
    parts = 1 if rows < batch // 8 else min(rows, threads * -(-rows // (batch * threads)))
    return [slice(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]


def fuse(estimates: Sequence[Estimate]) -> Estimate:
    """The equal mixture of the models, so that their disagreement widens the interval."""
    centre, spread, noise = np.stack([[e.centre, e.spread, e.noise] for e in estimates], axis=1)
    return Estimate(
        centre=centre.mean(axis=0),
        spread=np.sqrt((spread**2).mean(axis=0) + centre.var(axis=0)),
        noise=np.sqrt((noise**2).mean(axis=0)),
    )
