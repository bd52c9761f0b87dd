"""Runs: the cycles of single engines, with what is known of how each one ended."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError


@dataclass(frozen=True)
class Run:
    """One engine's cycles, in order of age."""

    name: str
    ages: Ints  # (cycles,)
    readings: Floats  # (cycles, channels)
    end: float  # the age at which it failed, or else up to which it is known to have survived
    failed: bool = True  # if not, the engine is censored: still running, or removed
    begins: int = 0  # cycles under this age are of an earlier life, and have no RUL to judge

    @property
    def rul(self) -> Floats:
        """The RUL at each cycle, not capped. A censored engine's true one is greater."""
        return (self.end - self.ages).astype(np.float64)

    def keeping(self, cycles: Bools) -> "Run":
        """The same run with only some of its cycles."""
        return replace(self, ages=self.ages[cycles], readings=self.readings[cycles])

    def fingerprint(self, manifest: AnyManifest) -> str:
        """Recognises the engine in another file, under another name or with fewer columns.

        Counters that all start at zero tell no engine from another. One that has nothing better is
        known by its name and its whole history instead.
        """
        sensors = np.nan_to_num(self.readings[:, manifest.sensor_columns]).astype("<f4")
        if _is_distinctive(sensors):
            return hashlib.sha256(sensors[:3].tobytes()).hexdigest()[:10]
        return hashlib.sha256(self.name.encode() + sensors.tobytes()).hexdigest()[:10]

    def fingerprints_so_far(self, manifest: AnyManifest) -> Iterator[str]:
        """Every fingerprint that it has had, as its history grew cycle by cycle."""
        yield self.fingerprint(manifest)
        sensors = np.nan_to_num(self.readings[:, manifest.sensor_columns]).astype("<f4")
        history = hashlib.sha256(self.name.encode())
        for cycle in sensors[: 2 if _is_distinctive(sensors) else None]:
            history.update(cycle.tobytes())
            yield history.hexdigest()[:10]


def _is_distinctive(readings: Floats) -> bool:
    """Whether the first three cycles hold measurements that no other engine would have."""
    first = np.nan_to_num(readings[:3])
    moving = (np.diff(first, axis=0) != 0).all(axis=0) & (len(first) == 3)
    return bool((moving & (first % 1 != 0).any(axis=0)).any())


def distinct(runs: Sequence[Run]) -> list[Run]:
    """An engine given twice could be both fitted and calibrated on, so it counts once.

    Last year's export and this year's hold the same engine, and the longer history is kept.
    """

    def identity(run: Run) -> tuple[str, bytes]:
        if _is_distinctive(run.readings):
            return "", run.readings[:3].tobytes()
        return run.name, run.readings.tobytes()

    kept: dict[tuple[str, bytes], Run] = {}
    for run in runs:
        rival = kept.get(key := identity(run), run)
        kept[key] = max(run, rival, key=lambda each: (len(each.ages), each.failed))
    return list(kept.values())


def runs_of(table: Table, truth: Floats | None = None) -> list[Run]:
    """The table's engines. `truth` is each one's RUL after its last row, (engines,).

    Without it, an engine marked as running or removed is censored. Any other fails where the
    table's own RUL column says, or else at its last row.
    """
    censored = table.unfailed if truth is None else frozenset()
    truth = table.truth if truth is None else truth
    order = np.lexsort((table.cycles, table.engines))
    starts = np.flatnonzero(np.diff(table.engines[order])) + 1
    runs, usual_life = [], float(np.median(table.cycles[order[np.append(starts, len(order)) - 1]]))
    for rows in np.split(order, starts):
        engine = table.engines[rows[0]]
        name = table.names[engine]
        rows = rows[_first_of_each_cycle(name, table.cycles[rows], table.readings[rows])]
        ages, failed = table.cycles[rows], name not in censored
        _check_counter(name, ages, usual_life)
        left = float(truth[engine]) if failed and truth is not None else 0.0
        runs.append(Run(name, ages, table.readings[rows], float(ages[-1]) + left, failed))
    return runs


def concatenate(runs: Sequence[Run]) -> tuple[Ints, Ints, Floats]:
    """Each cycle's index into `runs`, its age and its readings."""
    engines = np.repeat(np.arange(len(runs)), [len(run.ages) for run in runs])
    ages = np.concatenate([run.ages for run in runs])
    return engines, ages, np.concatenate([run.readings for run in runs])


def table_of(runs: Sequence[Run], channels: Channels) -> Table:
    """The runs as a table, one after the other."""
    return Table(channels, tuple(run.name for run in runs), *concatenate(runs))


def _check_counter(name: str, ages: Ints, usual_life: float) -> None:
    """One garbled cycle number would move the failure, and with it every true RUL of the engine."""
    steps = np.diff(ages)
    others = usual_life if usual_life != ages[-1] else 0  # an engine cannot vouch for itself
    if len(steps) > 1 and steps.max() > max(3 * (steps.sum() - steps.max()), 100, others):
        before, after = ages[steps.argmax() :][:2]
        raise DataError(f"engine {name} leaps from cycle {before} to {after}: correct that row")


def _first_of_each_cycle(name: str, ages: Ints, readings: Floats) -> Bools:
    repeat = np.concatenate([[False], np.diff(ages) == 0])
    for row in np.flatnonzero(repeat):
        if not np.array_equal(readings[row], readings[row - 1], equal_nan=True):
            raise DataError(
                f"engine {name} has cycle {ages[row]} twice, with different readings:"
                " remove one, or give each life its own engine name"
            )
    return ~repeat
