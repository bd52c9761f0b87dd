"""The order in which a fleet would send a table's cycles, and the faults of a real link."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles.table import Table

LONGEST_DELAY = 3  # cycles of its own engine that may overtake a late or repeated cycle
SPIKE = 30  # standard deviations


@dataclass(frozen=True)
class Faults:
    """Each is a probability: `stuck` for each engine, and the others for each cycle."""

    drop: float = 0
    repeat: float = 0
    reorder: float = 0
    stuck: float = 0
    spike: float = 0

    def __bool__(self) -> bool:
        return any(astuple(self))


NO_FAULTS = Faults()


def schedule(table: Table, faults: Faults = NO_FAULTS, seed: int = 0) -> Table:
    """The rows to send, in order. Engines take turns, each sending its next cycle."""
    random = np.random.default_rng(seed)
    table = table.take(np.lexsort((table.cycles, table.engines)))
    turns = np.arange(len(table)) - np.searchsorted(table.engines, table.engines)
    if faults.stuck or faults.spike:
        table = replace(table, readings=_misread(table, faults, random))

    def delays(count: int) -> Floats:
        return random.integers(1, LONGEST_DELAY, count, endpoint=True) + 0.5

    kept = np.flatnonzero(random.random(len(table)) >= faults.drop)
    late = random.random(len(kept)) < faults.reorder
    repeated = kept[random.random(len(kept)) < faults.repeat]
    rows = np.concatenate([kept, repeated])
    times = turns[rows] + np.concatenate([late * delays(len(kept)), delays(len(repeated))])
    return table.take(rows[np.argsort(times, kind="stable")])


def _misread(table: Table, faults: Faults, random: np.random.Generator) -> Floats:
    """Readings with spikes, and with sensors that stick in the middle half of a life for good."""
    readings, sensors = table.readings.copy(), _lively_sensors(table)
    spiked = np.flatnonzero(random.random(len(table)) < faults.spike)
    which = random.integers(len(sensors), size=len(spiked))
    heights = SPIKE * np.nanstd(readings[:, sensors], axis=0)
    readings[spiked, sensors[which]] += random.choice([-1, 1], len(spiked)) * heights[which]
    for engine in np.flatnonzero(random.random(len(table.names)) < faults.stuck):
        first, stop = np.searchsorted(table.engines, [engine, engine + 1])
        onset = first + int((stop - first) * random.uniform(0.25, 0.75))
        sensor = random.choice(sensors)
        readings[onset:stop, sensor] = table.readings[onset : onset + 1, sensor]
    return readings


def _lively_sensors(table: Table) -> Ints:
    """The half of the sensors that vary most finely. A constant one cannot be seen to stick."""
    first = len(table.channels.settings)
    values = [len(np.unique(column[~np.isnan(column)])) for column in table.readings.T[first:]]
    return first + np.flatnonzero(values >= max(np.median(values), np.float64(1)))
