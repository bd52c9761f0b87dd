"""Fault injection: damages a clean history in the ways that real ones are damaged.

Training, `evaluate --disturb` and `replay` all take their faults from here. To add one, write a
function like those below and give it a name in `FAULTS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from rulwatch_models.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Cycles:
    """One engine's cycles, in order of age."""

    ages: Ints  # (cycles,)
    readings: Floats  # (cycles, channels)

    def keeping(self, rows: Bools) -> "Cycles":
        return Cycles(self.ages[rows], self.readings[rows])


# A fault takes the cycles, the columns of the sensors that it may damage, and a source of chance.
# It may renumber the last cycle but never removes it, so the true RUL at the end stays the same.
Fault = Callable[[Cycles, Sequence[int], Generator], Cycles]

# Picks the row at which a lasting fault begins, given the number of rows.
Onset = Callable[[int, Generator], int]


def at_start_or_any_time(rows: int, rng: Generator) -> int:
    return int(rng.integers(rows)) if rng.random() < 0.5 else 0


def in_the_middle_half(rows: int, rng: Generator) -> int:
    return int(rows * rng.uniform(0.25, 0.75))


def join_late(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """The engine is first seen at a random cycle."""
    return cycles.keeping(cycles.ages >= rng.choice(cycles.ages))


def skip_cycles(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """A fifth of the cycles never arrive."""
    ages = cycles.ages
    return cycles.keeping((rng.random(len(ages)) >= 0.2) | (ages == ages[-1]))


def outage(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """Nothing arrives for a stretch of up to a third of the cycles."""
    ages = cycles.ages
    start = rng.choice(ages)
    end = min(start + rng.uniform(0, len(ages) / 3), ages[-1])
    return cycles.keeping((ages <= start) | (ages >= end))


def lose_sensor(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """One sensor is missing, from the start or from a random cycle on."""
    readings = cycles.readings.copy()
    readings[at_start_or_any_time(len(readings), rng) :, rng.choice(sensors)] = np.nan
    return replace(cycles, readings=readings)


def stick_sensor(
    cycles: Cycles, sensors: Sequence[int], rng: Generator, onset: Onset = at_start_or_any_time
) -> Cycles:
    """One sensor repeats a value, from `onset` to the end."""
    readings = cycles.readings.copy()
    first, sensor = onset(len(readings), rng), rng.choice(sensors)
    readings[first:, sensor] = readings[first, sensor]
    return replace(cycles, readings=readings)


def spike(
    cycles: Cycles,
    sensors: Sequence[int],
    rng: Generator,
    share: float = 0.05,
    heights: Floats | None = None,
) -> Cycles:
    """In a `share` of the cycles, one sensor's reading is too high or too low.

    It is off by its entry in `heights`, (channels,), or without those by up to 3%.
    """
    readings = cycles.readings.copy()
    rows = np.flatnonzero(rng.random(len(readings)) < share)
    columns = rng.choice(sensors, len(rows))
    if heights is None:
        readings[rows, columns] *= rng.uniform(0.97, 1.03, len(rows))
    else:
        readings[rows, columns] += rng.choice([-1, 1], len(rows)) * heights[columns]
    return replace(cycles, readings=readings)


FAULTS: dict[str, Fault] = {
    "joined-late": join_late,
    "skipped-cycles": skip_cycles,
    "outage": outage,
    "missing-sensor": lose_sensor,
    "stuck-sensor": stick_sensor,
    "spikes": spike,
}
