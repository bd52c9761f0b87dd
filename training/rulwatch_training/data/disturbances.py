"""Applies the faults of `rulwatch_models.cycles.faults` to runs, whose true RUL is known.

Networks train on such runs so that their noise scale knows what the damage costs, calibration
includes them, and `evaluate --disturb` measures what is left of the coverage.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from rulwatch_models.bundles.manifest import AnyManifest, Manifest
from rulwatch_models.cycles import faults
from rulwatch_models.features.screening import standardise
from rulwatch_models.features.state import BASELINE_SHARE
from rulwatch_training.data.runs import Run

# Takes a run, the columns of the sensors that it may damage, and a source of chance.
Disturbance = Callable[[Run, Sequence[int], Generator], Run]

_PACE_DEVIATION = 0.12
SHORT_RUN = 40  # cycles


def for_runs(fault: faults.Fault) -> Disturbance:
    def disturb(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
        cycles = fault(faults.Cycles(run.ages, run.readings), sensors, rng)
        # If the fault renumbers the cycles, the life moves with them.
        moved = int(cycles.ages[-1] - run.ages[-1])
        begins = int(run.ages[0]) + moved if moved else run.begins
        return replace(
            run, ages=cycles.ages, readings=cycles.readings, end=run.end + moved, begins=begins
        )

    return disturb


DISTURBANCES = {name: for_runs(fault) for name, fault in faults.FAULTS.items()}
join_late, outage = DISTURBANCES["joined-late"], DISTURBANCES["outage"]
taken_for_new = DISTURBANCES["taken-for-new"]


def after_overhaul(run: Run, earlier: Run, rng: Generator) -> Run:
    """The run follows the life of another engine, with the counter running on."""
    life = faults.Cycles(earlier.ages, earlier.readings)
    return for_runs(partial(faults.overhaul, earlier=life))(run, (), rng)


def join_at_any_age(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
    """The engine is first seen at a random cycle, and half the time its counter is not its age."""
    length = run.end
    if rng.random() < 0.5:
        return join_late(run, sensors, rng)
    run = join_late(run, sensors, rng) if rng.random() < 0.5 else run
    offset = round(length * 10 ** rng.uniform(-0.7, 1.5))
    return replace(run, ages=run.ages + offset, end=run.end + offset)


def stretch(run: Run, rng: Generator) -> Run:
    """The same wear at a slightly different pace, with neighbouring cycles shuffled.

    A network that sees only the true lives learns by heart when each engine fails. A short run is
    left alone, since dropping or repeating one of its cycles would change it too much.
    """
    last = len(run.ages) - 1
    if last < SHORT_RUN:
        return run
    pace = np.exp(_PACE_DEVIATION * rng.standard_normal())
    source = np.linspace(0, last, round(last * pace) + 1)
    steps = np.diff(run.ages)[source[:-1].astype(int)]
    ages = round(run.ages[0] * pace) + np.concatenate([[0], steps.cumsum()])
    # The shuffle fades towards the end, so that what came just before a failure stays there.
    shuffle = rng.normal(size=len(source)) * np.minimum((last - source) / 10, 1)
    rows = (source + shuffle).round().astype(int).clip(0, last)
    end = ages[-1] + pace * (run.end - run.ages[-1])
    return replace(run, ages=ages, readings=run.readings[rows], end=float(round(end)))


def fail_otherwise(run: Run, manifest: Manifest, rng: Generator) -> Run:
    """The same life, but wear moves half the sensors by other amounts, or the other way.

    A fleet will meet failures that its history lacks. From these copies a network learns that
    sensors moving in an unfamiliar pattern are no sign of health, and say little of the time left.
    """
    cycles = standardise(manifest, run.readings)
    span = max(round(BASELINE_SHARE * manifest.cap / manifest.pace.step), 1)
    smooth = ndimage.uniform_filter1d(np.nan_to_num(cycles.sensors), span, axis=0, mode="nearest")
    drift = (smooth - smooth[:span].mean(axis=0)) * manifest.scaling.std[cycles.condition]
    change = rng.uniform(-3, 1, drift.shape[1]) * (rng.random(drift.shape[1]) < 0.5)
    readings = run.readings.copy()
    readings[:, manifest.sensor_columns] += change * drift
    return replace(run, readings=readings)


# Each disturbance's chance. A sensor is lost twice over, since several may fail in one engine.
_FALSE_READINGS = (("doubled-noise", 0.2), ("sensor-step", 0.25), ("sensor-drift", 0.25))
_LOST_READINGS = (
    ("skipped-cycles", 0.2),
    ("missing-sensor", 0.2),
    ("missing-sensor", 0.2),
    ("stuck-sensor", 0.15),
)


def damage(run: Run, manifest: Manifest, rng: Generator) -> Run:
    """A random mix of disturbances, which may be none.

    Where sensors cannot vouch for each other, a network must take every change as real, and is not
    taught to doubt it.
    """
    for name, chance in (_FALSE_READINGS if manifest.shift_tests else ()) + _LOST_READINGS:
        if rng.random() < chance:
            run = DISTURBANCES[name](run, manifest.sensor_columns, rng)
    return run


def disturb_all(manifest: AnyManifest, runs: Sequence[Run], name: str) -> list[Run]:
    """Every run with the named disturbance, the same each time."""
    rng = np.random.default_rng(0)
    if name == "overhaul":
        return [after_overhaul(run, runs[index - 1], rng) for index, run in enumerate(runs)]
    return [DISTURBANCES[name](run, manifest.sensor_columns, rng) for run in runs]
