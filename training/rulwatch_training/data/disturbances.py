"""Damages clean runs in the ways that real histories are damaged.

Networks train on such runs so that their noise scale knows what the damage costs, calibration
includes them, and `evaluate --disturb` measures what is left of the coverage.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from rulwatch_models.bundles.manifest import Manifest
from rulwatch_training.data.runs import Run

# Takes a run, the columns of the sensors that it may damage, and a source of chance.
Disturbance = Callable[[Run, Sequence[int], Generator], Run]


def join_late(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """The engine is first seen at a random cycle."""
    return run.keeping(run.ages >= rng.choice(run.ages))


def skip_cycles(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """A fifth of the cycles never arrive."""
    return run.keeping((rng.random(len(run.ages)) >= 0.2) | (run.ages == run.ages[-1]))


def outage(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """Nothing arrives for a stretch of up to a third of the run."""
    start = rng.choice(run.ages)
    end = min(start + rng.uniform(0, len(run.ages) / 3), run.ages[-1])
    return run.keeping((run.ages <= start) | (run.ages >= end))


def lose_sensor(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """One sensor is missing, from the start or from a random cycle on."""
    readings = run.readings.copy()
    readings[_onset(run, rng) :, rng.choice(sensors)] = np.nan
    return replace(run, readings=readings)


def stick_sensor(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """One sensor repeats a value, from the start or from a random cycle on."""
    readings, onset, sensor = run.readings.copy(), _onset(run, rng), rng.choice(sensors)
    readings[onset:, sensor] = readings[onset, sensor]
    return replace(run, readings=readings)


def spike(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """One cycle in twenty has a reading that is off by up to 3%."""
    readings, rows = run.readings.copy(), np.flatnonzero(rng.random(len(run.ages)) < 0.05)
    readings[rows, rng.choice(sensors, len(rows))] *= rng.uniform(0.97, 1.03, len(rows))
    return replace(run, readings=readings)


def stretch(run: Run, rng: Generator) -> Run:
    """The same wear at a slightly different pace, with neighbouring cycles shuffled.

    A network that sees only the true lives learns by heart when each engine fails.
    """
    pace = np.exp(0.12 * rng.standard_normal())
    last = len(run.ages) - 1
    source = np.minimum(np.arange(round(last * pace) + 1) / pace, last)
    steps = np.diff(run.ages, append=run.ages[-1] + 1)[source[:-1].astype(int)]
    ages = round((run.ages[0] - 1) * pace) + 1 + np.concatenate([[0], steps.cumsum()])
    rows = (source + rng.normal(size=len(source))).round().astype(int).clip(0, last)
    return Run(run.name, ages, run.readings[rows], ages[-1] + run.failure - run.ages[-1])


DISTURBANCES: dict[str, Disturbance] = {
    "joined-late": join_late,
    "skipped-cycles": skip_cycles,
    "outage": outage,
    "missing-sensor": lose_sensor,
    "stuck-sensor": stick_sensor,
    "spikes": spike,
}

# A sensor is lost twice over, since several may fail in one engine.
_MIX = (skip_cycles, lose_sensor, lose_sensor, stick_sensor)


def damage(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """A random mix of disturbances, which may be none."""
    for disturb in _MIX:
        if rng.random() < 0.25:
            run = disturb(run, sensors, rng)
    return run


def disturb_all(manifest: Manifest, runs: Sequence[Run], name: str) -> list[Run]:
    """Every run with the named disturbance, the same each time."""
    rng = np.random.default_rng(0)
    return [DISTURBANCES[name](run, manifest.sensor_columns, rng) for run in runs]


def _onset(run: Run, rng: Generator) -> int:
    return int(rng.integers(len(run.ages))) if rng.random() < 0.5 else 0
