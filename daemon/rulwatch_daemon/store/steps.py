"""What has been folded of each step's samples: of steps that are open, and of recent ones."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import nan

from rulwatch_daemon.store.database import Store
from rulwatch_models.cycles.open_cycle import OpenCycle, Sample
from rulwatch_models.cycles.samples import Rule, Sampling

KEPT_STEPS = 48  # closed steps of each engine that can still take a late sample
MAX_CACHED = 5000  # steps in memory, between transactions


@dataclass(slots=True, eq=False)
class Step:
    """All but `fold` are columns of `steps`, which schema.sql describes."""

    engine: int
    step: int
    fold: OpenCycle
    changed: float = 0.0
    waiting_since: float | None = None
    due: float | None = None
    closings: int = 0
    closed_as: bytes | None = None


class Steps:
    """Changes wait in memory until `save`, so that a batch writes each step once."""

    def __init__(self, store: Store, sampling: Sampling | None, rules: Mapping[str, Rule]) -> None:
        """`rules` has each of the bundle's channels, in order."""
        self._store, self._sampling, self._rules = store, sampling, rules
        self._layout = json.dumps(rules, separators=(",", ":"))
        self._cached: dict[tuple[int, int], Step] = {}
        self._changed: dict[int, set[Step]] = {}  # by engine

    def find(self, engine: int, step: int) -> Step | None:
        if found := self._cached.get((engine, step)):
            return found
        columns = "layout, fold, changed, waiting_since, due, closings, closed_as"
        query = f"SELECT {columns} FROM steps WHERE engine = ? AND step = ?"
        if not (row := self._store.execute(query, (engine, step)).fetchone()):
            return None
        found = Step(engine, step, self._fold(step, *row[:2]), *row[2:])
        return self._cached.setdefault((engine, step), found)

    def put(self, step: Step) -> None:
        self._cached[step.engine, step.step] = step
        self._changed.setdefault(step.engine, set()).add(step)

    def open_before(self, engine: int, step: int = 2**62) -> list[Step]:
        """The engine's steps that have samples which are in no cycle yet, in order."""
        self._write(engine)
        query = "SELECT step FROM steps WHERE engine = ? AND step < ? AND due NOT NULL ORDER BY 1"
        rows = self._store.execute(query, (engine, step)).fetchall()
        return [found for (number,) in rows if (found := self.find(engine, number))]

    def engines_due(self, now: float, limit: int) -> list[tuple[str, str]]:
        """The fleet and name of engines that have a step whose wait is over."""
        self._write()
        query = (
            "SELECT DISTINCT fleet, name FROM steps JOIN engines ON id = engine"
            " WHERE due <= ? LIMIT ?"
        )
        return self._store.execute(query, (now, limit)).fetchall()

    def prune(self, engine: int, keep: int = KEPT_STEPS) -> None:
        """Forget all but the closed steps that changed last."""
        self._write(engine)
        delete = (
            "DELETE FROM steps WHERE engine = ?1 AND step IN (SELECT step FROM steps WHERE engine"
            " = ?1 AND due IS NULL ORDER BY changed DESC, step DESC LIMIT -1 OFFSET ?2)"
            " RETURNING step"
        )
        for (step,) in self._store.execute(delete, (engine, keep)).fetchall():
            self._cached.pop((engine, step), None)

    def save(self) -> None:
        """End a transaction."""
        self._write()
        if len(self._cached) > MAX_CACHED:
            self._cached.clear()

    def _write(self, engine: int | None = None) -> None:
        engines = list(self._changed) if engine is None else [engine]
        rows = [
            (
                *(one.engine, one.step, one.changed, one.waiting_since, one.due),
                *(one.closings, one.closed_as, self._layout, one.fold.to_json()),
            )
            for id_ in engines
            for one in self._changed.pop(id_, ())
        ]
        if rows:
            self._store.executemany("REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def _fold(self, step: int, layout: str, text: str) -> OpenCycle:
        """What was folded for other channels or rules goes on as one sample."""
        fold = OpenCycle.from_json(text)
        if layout == self._layout or not self._sampling:
            return fold
        readings = dict(zip(json.loads(layout), fold.readings(), strict=True))
        sample = Sample(step * self._sampling.step, [readings.get(n, nan) for n in self._rules])
        fold = OpenCycle.empty(len(self._rules))
        fold.add(sample, self._sampling, list(self._rules.values()))
        return fold


def any_counted(store: Store) -> bool:
    """Whether the cycles of any life in progress are counted from a step."""
    query = "SELECT 1 FROM engines WHERE first_step NOT NULL AND status IN ('running', 'parked')"
    return bool(store.value(query))
