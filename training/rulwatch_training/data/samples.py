"""Turns runs into the inputs and targets that networks are fitted and calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features import summary as features
from rulwatch_models.features.screening import screen
from rulwatch_models.features.state import NEW_STATE, StateTracker
from rulwatch_training.data.disturbances import damage, join_late, outage, stretch
from rulwatch_training.data.runs import Run, concatenate


@dataclass(frozen=True)
class Samples:
    """One row for each sampled cycle."""

    window: Floats  # (samples, window, channels)
    summary: Floats  # (samples, summary)
    rul: Floats  # (samples,) capped
    age: Ints  # (samples,)
    history: Ints  # (samples,)
    engine: Ints  # (samples,) index of the run
    weight: Floats  # (samples,) in fitting

    def __len__(self) -> int:
        return len(self.rul)

    def __getitem__(self, rows: Ints | slice) -> "Samples":
        return Samples(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Mix:
    """How many copies of each run are sampled, and what share of the weight they carry."""

    stretched_copies: int = 0  # if any, they take the place of the runs as they are
    partial_copies: int = 0  # so many that join late, and as many with an outage
    partial_weight: float = 0.0
    damaged_copies: int = 0
    damaged_weight: float = 0.0


def sample(manifest: Manifest, runs: Sequence[Run], mix: Mix, most: int, rng: Generator) -> Samples:
    """Sample the runs as they are and their disturbed copies: about `most` cycles of each kind.

    Every engine weighs the same, however long it lived.
    """
    sensors = manifest.sensor_columns

    def copies(count: int) -> list[Run]:
        return [stretch(run, rng) if mix.stretched_copies else run for run in list(runs) * count]

    partial = [
        cut(run, sensors, rng) for cut in (join_late, outage) for run in copies(mix.partial_copies)
    ]
    partial = [damage(run, sensors, rng) if rng.random() < 0.3 else run for run in partial]
    damaged = [damage(run, sensors, rng) for run in copies(mix.damaged_copies)]
    kinds = [
        (copies(mix.stretched_copies or 1), 1 - mix.partial_weight - mix.damaged_weight),
        (partial, mix.partial_weight),
        (damaged, mix.damaged_weight),
    ]
    parts = [
        part
        for kind, weight in kinds
        if kind
        for part in _follow(manifest, kind, len(runs), most, weight, rng)
    ]
    return Samples(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _follow(
    manifest: Manifest,
    copies: Sequence[Run],
    engines: int,
    most: int,
    weight: float,
    rng: Generator,
) -> list[Samples]:
    copy, ages, readings = concatenate(copies)
    judged = np.ones(len(ages), bool)
    judged[list(screen(manifest, readings))] = False
    copy, ages, readings = copy[judged], ages[judged], readings[judged]

    engine = copy % engines
    wanted = rng.random(len(ages)) < most / len(ages)
    weights = weight / engines / np.bincount(engine[wanted], minlength=engines).clip(1)
    rul = np.minimum(np.array([run.failure for run in copies])[copy] - ages, manifest.cap)
    tracker = StateTracker(manifest)
    lives = tracker.unpack([NEW_STATE] * len(copies))
    return [
        Samples(
            window=after["window"].copy(),
            summary=features.summarise(manifest, after),
            # While the sensors are out, the features are those of the last cycle that was used.
            rul=np.minimum(rul[rows] + after["age"] - after["used_age"], manifest.cap),
            age=ages[rows],
            history=features.history(manifest, after),
            engine=engine[rows],
            weight=weights[engine[rows]],
        )
        for rows, after in tracker.follow(lives, copy, ages, readings, wanted)
    ]
