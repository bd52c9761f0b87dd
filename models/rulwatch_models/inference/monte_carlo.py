"""Runs each model's Monte Carlo passes, and reduces them to an estimate with a scale."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import FUSED, Manifest, ModelSpec
from rulwatch_models.inference.draws import Draws, Weights, balanced_draws, plain_draw

_SMALLEST_SCALE = 0.004  # of the cap: half a cycle in 125, as RUL is a whole number
_STACK = 100  # plain passes run together, where the network allows it


class Backend(Protocol):
    """Something that runs a bundle's networks."""

    batch: int  # windows in one call of `run`
    concurrent: bool  # whether calls of `run` gain from a thread on each core

    def run(self, model: str, window: Floats, summary: Floats, draws: Draws) -> Floats:
        """RUL and noise scale as shares of the cap, (2, passes, engines)."""


@dataclass(frozen=True)
class Estimate:
    """An uncalibrated prediction, in cycles. Each array is (engines,)."""

    mean: Floats
    spread: Floats  # standard deviation between passes
    noise: Floats  # standard deviation that the network itself predicts

    @property
    def scale(self) -> Floats:
        """The two uncertainties together."""
        return np.hypot(self.spread, self.noise)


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
        self._threads = _cores() if backend.concurrent else 1
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="passes")

    def estimate(self, window: Floats, summary: Floats) -> dict[str, Estimate]:
        """Estimates by model and FUSED, from (engines, window, channels) and (engines, summary)."""
        estimates = {
            name: self._estimate(name, model, window, summary)
            for name, model in self._manifest.models.items()
        }
        return {**estimates, FUSED: _fuse(list(estimates.values()))}

    def _estimate(self, name: str, model: ModelSpec, window: Floats, summary: Floats) -> Estimate:
        count, sums = 0, np.zeros((3, len(window)))
        for draws in self._draws(name, model):
            rul, noise = self._run(name, window, summary, draws).astype(np.float64)
            sums += [rul.sum(axis=0), (rul**2).sum(axis=0), (noise**2).sum(axis=0)]
            count += len(rul)
        mean, square, noise_square = sums / count
        gain = 1.0 if self._passes else model.spread_gain
        cap = self._manifest.cap
        return Estimate(
            mean=cap * np.clip(mean, 0, 1),
            spread=cap * gain * np.sqrt(np.maximum(square - mean**2, 0)),
            noise=cap * np.sqrt(noise_square + _SMALLEST_SCALE**2),
        )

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
        spread: Callable[..., Iterator[Floats]] = self._pool.map if len(parts) > 1 else map
        return np.concatenate(list(spread(run, parts)), axis=2)


def _split(rows: int, batch: int, threads: int) -> list[slice]:
    """Cut rows into parts of at most `batch`, as many for one thread as for another."""
    parts = 1 if rows < batch // 8 else min(rows, threads * -(-rows // (batch * threads)))
    return [slice(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]


def _fuse(estimates: Sequence[Estimate]) -> Estimate:
    """The equal mixture of the models, so that their disagreement widens the interval."""
    mean, spread, noise = np.stack([[e.mean, e.spread, e.noise] for e in estimates], axis=1)
    return Estimate(
        mean=mean.mean(axis=0),
        spread=np.sqrt((spread**2).mean(axis=0) + mean.var(axis=0)),
        noise=np.sqrt((noise**2).mean(axis=0)),
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
