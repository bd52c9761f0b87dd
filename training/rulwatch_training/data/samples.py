"""Turns runs into the inputs and truths that networks are fitted and calibrated on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.screening import judgeable
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.features.summary import history, summarise
from rulwatch_models.features.tracker import StateTracker
from rulwatch_training.data.disturbances import (
    SHORT_RUN,
    after_overhaul,
    damage,
    fail_otherwise,
    join_at_any_age,
    outage,
    stretch,
    taken_for_new,
)
from rulwatch_training.data.runs import Run, concatenate

_MOST_FOLLOWED = 1_200_000  # cycles in the copies of one kind, which bounds the time taken
_LEAST_NEAR_FAILURE = 0.25  # of the samples; where such cycles are rarer, more of them are taken


@dataclass(frozen=True)
class Samples:
    """One row for each sampled cycle. Shapes not given are (samples,)."""

    window: Floats  # (samples, window, buffer width)
    summary: Floats  # (samples, summary)
    rul: Floats  # not capped; for an engine that has not failed, the least that it can be
    failed: Bools
    age: Ints
    history: Ints
    engine: Ints  # index of the run
    real: Bools  # whether the run is as it was recorded, and not a disturbed copy
    weight: Floats  # the share of all cycles that the sample stands for

    def __len__(self) -> int:
        return len(self.rul)

    def known_rul(self, cap: int) -> tuple[Floats, Bools]:
        """The least that each RUL can be, up to the cap, and whether it is exactly that."""
        least = np.minimum(self.rul + ~self.failed, cap)  # a survivor outlived its last cycle
        return least, self.failed & (self.rul < cap)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Samples":
        return Samples(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Mix:
    """How many copies of each run are sampled, and what share of the weight they carry."""

    stretched_copies: int = 0  # if any, they take the place of the runs as they are
    partial_copies: int = 0  # so many that join late, and as many with an outage
    partial_weight: float = 0.0
    damaged_copies: int = 0
    damaged_weight: float = 0.0
    overhauled_copies: int = 0  # each follows another engine's life
    overhauled_weight: float = 0.0
    unfamiliar_copies: int = 0  # each fails in a way that no engine did
    unfamiliar_weight: float = 0.0
    renumbered_copies: int = 0  # each is first seen in mid-life, and counts its cycles from 1
    renumbered_weight: float = 0.0


def sample(manifest: Manifest, runs: Sequence[Run], mix: Mix, most: int, rng: Generator) -> Samples:
    """Sample the runs and their disturbed copies: about `most` cycles of each kind."""
    sensors, cycles = manifest.sensor_columns, sum(len(run.ages) for run in runs)

    def copies(count: int) -> list[tuple[int, Run]]:
        """A large fleet needs fewer copies, since it has variety of its own."""
        each = list(enumerate(runs)) * min(count, math.ceil(_MOST_FOLLOWED / cycles))
        return [(i, stretch(run, rng)) for i, run in each] if mix.stretched_copies else each

    partial = [
        (i, cut(damage(run, manifest, rng) if rng.random() < 0.3 else run, sensors, rng))
        for cut in (join_at_any_age, outage)
        for i, run in copies(mix.partial_copies)
    ]
    damaged = [(i, damage(run, manifest, rng)) for i, run in copies(mix.damaged_copies)]
    overhauled = [
        (i, after_overhaul(run, runs[i - 1], rng))
        for i, run in copies(mix.overhauled_copies)
        if len(run.ages) > SHORT_RUN  # in a short one, a few cycles of doubt are most of its life
    ]
    unfamiliar = [
        (i, fail_otherwise(run, manifest, rng))
        for i, run in copies(mix.unfamiliar_copies if manifest.shift_tests else 0)
    ]
    renumbered = [(i, taken_for_new(run, sensors, rng)) for i, run in copies(mix.renumbered_copies)]
    kinds = [
        (partial, mix.partial_weight, False),
        (damaged, mix.damaged_weight, False),
        (overhauled, mix.overhauled_weight, False),
        (unfamiliar, mix.unfamiliar_weight, False),
        (renumbered, mix.renumbered_weight, False),
    ]
    whole_weight = 1 - sum(weight for kind, weight, _ in kinds if kind)
    kinds.insert(0, (copies(mix.stretched_copies or 1), whole_weight, not mix.stretched_copies))
    parts = [
        part
        for kind, weight, real in kinds
        if kind
        for part in _follow(manifest, kind, most, weight, real, rng)
    ]
    return Samples(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _follow(
    manifest: Manifest,
    numbered: Sequence[tuple[int, Run]],
    most: int,
    weight: float,
    real: bool,
    rng: Generator,
) -> list[Samples]:
    engines, copies = zip(*numbered, strict=True)
    copy, ages, readings = concatenate(copies)
    judged = judgeable(manifest, readings)
    copy, ages, readings = copy[judged], ages[judged], readings[judged]

    end = np.array([run.end for run in copies])[copy]
    failed = np.array([run.failed for run in copies])[copy]
    near_failure = failed & (end - ages < manifest.cap)
    boost = max(1.0, _LEAST_NEAR_FAILURE / max(float(near_failure.mean()), 1e-9))
    chance = np.minimum(most / len(ages) * np.where(near_failure, boost, 1), 1)
    begun = ages >= np.array([run.begins for run in copies])[copy]
    wanted = (rng.random(len(ages)) < chance) & begun

    tracker, engine = StateTracker(manifest), np.array(engines)[copy]
    states = tracker.unpack([NEW_STATE] * len(copies))
    return [
        Samples(
            window=after["window"].copy(),
            summary=summarise(manifest, after),
            # While the sensors are out, the features are those of the last cycle that was used.
            rul=end[rows] - after["used_age"],
            failed=failed[rows],
            age=after["used_age"].copy(),
            history=history(manifest, after),
            engine=engine[rows],
            real=np.full(len(rows), real),
            weight=weight / begun.sum() / chance[rows],
        )
        for rows, after in tracker.follow(states, copy, ages, readings, wanted)
    ]
