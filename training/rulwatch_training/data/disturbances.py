"""Applies the faults of `rulwatch_models.cycles.faults` to runs, whose true RUL is known.

Networks train on such runs so that their noise scale knows what the damage costs, calibration
includes them, and `evaluate --disturb` measures what is left of the coverage.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.cycles import faults
from rulwatch_training.data.runs import Run

# Takes a run, the columns of the sensors that it may damage, and a source of chance.
Disturbance = Callable[[Run, Sequence[int], Generator], Run]


def _for_runs(fault: faults.Fault) -> Disturbance:
    def disturb(run: Run, sensors: Sequence[int], rng: Generator) -> Run:
        cycles = fault(faults.Cycles(run.ages, run.readings), sensors, rng)
        # If the fault renumbers the cycles, the age at failure moves with them.
        failure = run.failure + int(cycles.ages[-1] - run.ages[-1])
        return replace(run, ages=cycles.ages, readings=cycles.readings, failure=failure)

    return disturb


DISTURBANCES = {name: _for_runs(fault) for name, fault in faults.FAULTS.items()}
join_late = DISTURBANCES["joined-late"]
skip_cycles = DISTURBANCES["skipped-cycles"]
outage = DISTURBANCES["outage"]
lose_sensor = DISTURBANCES["missing-sensor"]
stick_sensor = DISTURBANCES["stuck-sensor"]
spike = DISTURBANCES["spikes"]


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
