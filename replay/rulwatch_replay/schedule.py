"""The order in which a fleet would send a table's cycles, and the faults of a real link."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.faults import FAULTS, Cycles, in_the_middle_half, spike, stick_sensor
from rulwatch_models.cycles.table import Table

LONGEST_DELAY = 3  # cycles of its own engine that may overtake a late or repeated cycle
SPIKE = 30  # standard deviations


@dataclass(frozen=True)
class Faults:
    """The numbers are probabilities: `stuck` for each engine, and the others for each cycle."""

    drop: float = 0
    repeat: float = 0
    reorder: float = 0
    stuck: float = 0
    spike: float = 0
    disturb: str | None = None  # the name of one of `FAULTS`, which every engine then gets

    def __bool__(self) -> bool:
        return any(astuple(self))


NO_FAULTS = Faults()


def schedule(table: Table, faults: Faults = NO_FAULTS, seed: int = 0) -> Table:
    """The rows to send, in order. Engines take turns, each sending its next cycle."""
    random = np.random.default_rng(seed)
    table = table.take(np.lexsort((table.cycles, table.engines)))
    if faults.stuck or faults.spike or faults.disturb:
        table = _damaged(table, faults, random)
    turns = np.arange(len(table)) - np.searchsorted(table.engines, table.engines)

    def delays(count: int) -> Floats:
        return random.integers(1, LONGEST_DELAY, count, endpoint=True) + 0.5

    kept = np.flatnonzero(random.random(len(table)) >= faults.drop)
    late = random.random(len(kept)) < faults.reorder
    repeated = kept[random.random(len(kept)) < faults.repeat]
    rows = np.concatenate([kept, repeated])
    times = turns[rows] + np.concatenate([late * delays(len(kept)), delays(len(repeated))])
    return table.take(rows[np.argsort(times, kind="stable")])


def _damaged(table: Table, faults: Faults, random: np.random.Generator) -> Table:
    """A sorted table with the faults that happen at the engines, before anything is sent."""
    sensors = _lively_sensors(table)
    heights = np.zeros(len(table.channels.names))
    heights[sensors] = SPIKE * np.nanstd(table.readings[:, sensors], axis=0)
    engines, starts = np.unique(table.engines, return_index=True)
    histories = []
    for rows in np.split(np.arange(len(table)), starts[1:]):
        cycles = Cycles(table.cycles[rows], table.readings[rows])
        if faults.disturb:
            cycles = FAULTS[faults.disturb](cycles, sensors, random)
        if random.random() < faults.stuck:
            cycles = stick_sensor(cycles, sensors, random, in_the_middle_half)
        histories.append(spike(cycles, sensors, random, faults.spike, heights))
    return replace(
        table,
        engines=np.repeat(engines, [len(cycles.ages) for cycles in histories]),
        cycles=np.concatenate([cycles.ages for cycles in histories]),
        readings=np.concatenate([cycles.readings for cycles in histories]),
        times=None if faults.disturb else table.times,  # it may add, drop or renumber cycles
    )


def _lively_sensors(table: Table) -> list[int]:
    """The half of the sensors that vary most finely. A constant one cannot be seen to stick."""
    first = len(table.channels.settings)
    values = [len(np.unique(column[~np.isnan(column)])) for column in table.readings.T[first:]]
    least = max(float(np.median(values)), 1)
    return [first + sensor for sensor, count in enumerate(values) if count >= least]
