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


def count_from_1(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """The engine is first seen at a random cycle, and is numbered as if new, as by the clock."""
    seen = join_late(cycles, sensors, rng)
    # In a fleet that counts from 0 or in tens, a new engine's first cycle is not 1.
    first = min(cycles.ages[0], _step(cycles))
    return replace(seen, ages=seen.ages - seen.ages[0] + first)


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


def step_sensor(
    cycles: Cycles, sensors: Sequence[int], rng: Generator, size: float | None = None
) -> Cycles:
    """From a random cycle on, one sensor is off by `size` deviations of its noise.

    Without a `size` it is 2 to 8 deviations, up or down, as when a sensor has been replaced.
    """
    size = size or rng.choice([-1, 1]) * rng.uniform(2, 8)
    since_onset = np.arange(len(cycles.ages)) - rng.integers(len(cycles.ages))
    return _add_to_one(cycles, sensors, rng, size * (since_onset >= 0))


def drift_sensor(
    cycles: Cycles, sensors: Sequence[int], rng: Generator, size: float | None = None
) -> Cycles:
    """One sensor drifts by `size` deviations of its noise in 200 cycles: by 5, if not given."""
    size = size or rng.choice([-5, 5])
    since_onset = np.arange(len(cycles.ages)) - at_start_or_any_time(len(cycles.ages), rng)
    return _add_to_one(cycles, sensors, rng, size * np.maximum(since_onset, 0) / 200)


def double_noise(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """Every sensor's noise doubles, from the start or from a random cycle on."""
    readings = cycles.readings.copy()
    noisy = readings[at_start_or_any_time(len(readings), rng) :]
    extra = 3**0.5 * _noise(cycles, sensors)[list(sensors)]  # variances add: 1 + 3 is 2 squared
    noisy[:, sensors] += extra * rng.standard_normal((len(noisy), len(sensors)))
    return replace(cycles, readings=readings)


def offset_counter(cycles: Cycles, sensors: Sequence[int], rng: Generator) -> Cycles:
    """The counter is 100 to 12,000 ahead, as when it counts cycles since the engine was built."""
    return replace(cycles, ages=cycles.ages + round(100 * 120 ** rng.random()))


def overhaul(
    cycles: Cycles, sensors: Sequence[int], rng: Generator, earlier: Cycles | None = None
) -> Cycles:
    """An `earlier` life comes first, and the counter runs on through an unreported overhaul.

    Half the time that life is cut short. Without another, it is a copy of this one.
    """
    earlier = earlier or cycles
    if rng.random() < 0.5:
        earlier = earlier.keeping(earlier.ages <= rng.choice(earlier.ages))
    return following(earlier, cycles)


def following(earlier: Cycles, cycles: Cycles) -> Cycles:
    """One life after another, with the counter running on."""
    ages = cycles.ages - cycles.ages[0] + earlier.ages[-1] + _step(cycles)
    return Cycles(np.append(earlier.ages, ages), np.vstack([earlier.readings, cycles.readings]))


def _step(cycles: Cycles) -> int:
    """The step in which the cycles are numbered, whatever gaps they have."""
    return int(np.gcd.reduce(np.diff(cycles.ages))) or 1


def _add_to_one(cycles: Cycles, sensors: Sequence[int], rng: Generator, error: Floats) -> Cycles:
    """Add `error`, (cycles,), in deviations of its noise, to one of the sensors."""
    readings, sensor = cycles.readings.copy(), rng.choice(sensors)
    readings[:, sensor] += error * _noise(cycles, sensors)[sensor]
    return replace(cycles, readings=readings)


def _noise(cycles: Cycles, sensors: Sequence[int]) -> Floats:
    """The deviation of each channel's noise, (channels,), from the engine's first 100 cycles.

    Each cycle is compared with the one, of the 20 before, that was run most like it, as the other
    channels tell. So a change of operating condition is not taken for noise.
    """
    readings = np.nan_to_num(cycles.readings[:100])
    if len(readings) < 2:
        return np.zeros(readings.shape[1])
    others = np.delete(readings, list(sensors), axis=1)
    others = others / np.maximum(others.std(axis=0), 1e-12)
    rows = np.arange(1, len(readings))
    before = np.maximum(rows[:, None] - np.arange(1, 21), 0)
    unlike = np.abs(others[rows, None] - others[before]).sum(axis=2)
    moves = np.abs(readings[rows] - readings[before[rows - 1, unlike.argmin(axis=1)]])
    ordinary = moves <= 3 * np.quantile(moves, 0.75, axis=0)
    noise: Floats = np.sqrt((moves**2 * ordinary).sum(axis=0) / (2 * ordinary.sum(axis=0)))
    return noise


FAULTS: dict[str, Fault] = {
    "joined-late": join_late,
    "taken-for-new": count_from_1,
    "skipped-cycles": skip_cycles,
    "outage": outage,
    "missing-sensor": lose_sensor,
    "stuck-sensor": stick_sensor,
    "spikes": spike,
    "sensor-step": step_sensor,
    "sensor-drift": drift_sensor,
    "doubled-noise": double_noise,
    "counter-offset": offset_counter,
    "overhaul": overhaul,
}
