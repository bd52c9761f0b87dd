"""Runs: the cycles of single engines whose age at failure is known."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError


@dataclass(frozen=True)
class Run:
    """One engine's cycles, in order of age."""

    name: str
    ages: Ints  # (cycles,)
    readings: Floats  # (cycles, channels)
    failure: float  # the age at which RUL is 0

    @property
    def rul(self) -> Floats:
        """The true RUL at each cycle, not capped."""
        return (self.failure - self.ages).astype(np.float64)

    def keeping(self, cycles: Bools) -> "Run":
        """The same run with only some of its cycles."""
        return replace(self, ages=self.ages[cycles], readings=self.readings[cycles])

    def fingerprint(self, manifest: Manifest) -> str:
        """Recognises the engine in another file, under another name or with fewer columns."""
        first = np.nan_to_num(self.readings[:3, manifest.sensor_columns]).astype("<f4")
        return hashlib.sha256(first.tobytes()).hexdigest()[:10]


def runs_of(table: Table, truth: Floats | None = None) -> list[Run]:
    """The table's engines. `truth` is each one's RUL after its last row.

    Without `truth` each fails at its last row, and those marked as not failed are left out:
    nobody knows their RUL.
    """
    order = np.lexsort((table.cycles, table.engines))
    starts = np.flatnonzero(np.diff(table.engines[order])) + 1
    runs = []
    for rows in np.split(order, starts):
        engine = table.engines[rows[0]]
        name = table.names[engine]
        if truth is None and name in table.unfailed:
            continue
        rows = rows[_distinct(name, table.cycles[rows], table.readings[rows])]
        ages = table.cycles[rows]
        _check_counter(name, ages)
        left = 0.0 if truth is None else float(truth[engine])
        runs.append(Run(name, ages, table.readings[rows], float(ages[-1]) + left))
    return runs


def concatenate(runs: Sequence[Run]) -> tuple[Ints, Ints, Floats]:
    """Each cycle's index into `runs`, its age and its readings."""
    engines = np.repeat(np.arange(len(runs)), [len(run.ages) for run in runs])
    ages = np.concatenate([run.ages for run in runs])
    return engines, ages, np.concatenate([run.readings for run in runs])


def table_of(runs: Sequence[Run], channels: Channels) -> Table:
    """The runs as a table, one after the other."""
    return Table(channels, tuple(run.name for run in runs), *concatenate(runs))


def _check_counter(name: str, ages: Ints) -> None:
    """One garbled cycle number would move the failure, and with it every true RUL of the engine."""
    steps = np.diff(ages)
    if len(steps) > 1 and steps.max() > max(3 * (steps.sum() - steps.max()), 100):
        before, after = ages[steps.argmax() :][:2]
        raise DataError(f"engine {name} leaps from cycle {before} to {after}: correct that row")


def _distinct(name: str, ages: Ints, readings: Floats) -> Bools:
    repeat = np.concatenate([[False], np.diff(ages) == 0])
    for row in np.flatnonzero(repeat):
        if not np.array_equal(readings[row], readings[row - 1], equal_nan=True):
            raise DataError(
                f"engine {name} has cycle {ages[row]} twice, with different readings:"
                " remove one, or give each life its own engine name"
            )
    return ~repeat
