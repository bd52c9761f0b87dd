"""The stored cycles that are yet to be predicted, kept so that a restart forgets none of them."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.database import Store

Late = Mapping[int, bool]  # by the number of each late cycle, whether it may raise an alert


@dataclass(slots=True)
class Job:
    """The predictions that one message, or one change of a life, calls for.

    Those are of the cycles above `previous` up to `newest`, and of the `late` ones. If no cycle is
    new, the newest is predicted again.
    """

    previous: int
    newest: int
    late: Late
    new_cycles: int = 0
    held: Collection[int] = ()  # new cycles that came earlier, and have only now been let in
    past: int = -1  # up to this cycle it is a backfill, of which only the last is published
    recorded: int = -1  # the highest cycle whose prediction is on record
    id: int | None = None  # once it has outlasted a transaction, and so is stored


class Unpredicted:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._any_shelved = bool(store.value(_ANY_SHELVED))

    def add_job(self, engine: int, job: Job) -> None:
        late = json.dumps(list(job.late.items()))
        row = (engine, job.previous, job.newest, late, job.new_cycles, json.dumps([*job.held]))
        insert = "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
        job.id = self._store.execute(insert, (*row, job.past, job.recorded)).lastrowid

    def note_progress(self, job: Job) -> None:
        self._store.execute("UPDATE jobs SET recorded = ? WHERE id = ?", (job.recorded, job.id))

    def remove_job(self, job: Job) -> None:
        self._store.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def jobs(self) -> Iterator[tuple[str, str, Job]]:
        """Each that is not shelved, with the fleet and name of its engine, oldest first."""
        rows = self._store.execute(
            f"SELECT fleet, name, {_JOB} FROM jobs JOIN engines ON engines.id = engine"
            " WHERE shelved IS NULL ORDER BY jobs.id"
        )
        for fleet, name, *job in rows.fetchall():
            yield fleet, name, _job(*job)

    def shelve(self, find: Callable[[str, str], Engine | None]) -> None:
        """Keep all jobs and late cycles for the backfill of the next bundle that predicts RUL."""
        for names in self.engines_due(float("inf"), -1):
            engine = find(*names)
            assert engine
            newest = engine.newest or 0
            self.add_job(engine.id, Job(newest, newest, self.release(engine)))
        self._store.execute(
            "UPDATE jobs SET shelved = (SELECT life FROM engines WHERE engines.id = engine)"
            " WHERE shelved IS NULL"
        )
        self._any_shelved = bool(self._store.value(_ANY_SHELVED))

    def take_shelved(self, engine: Engine) -> list[Job]:
        """Remove an engine's shelved jobs, and return those of its current life."""
        if not self._any_shelved:
            return []
        delete = f"DELETE FROM jobs WHERE engine = ? AND shelved NOT NULL RETURNING shelved, {_JOB}"
        rows = self._store.execute(delete, (engine.id,)).fetchall()
        return [_job(*job) for life, *job in rows if life == engine.life]

    def last_engine_id(self) -> int:
        return int(self._store.value("SELECT coalesce(max(id), 0) FROM engines"))

    def predicted_to(self, engine: Engine, newest: int) -> int:
        """The number, or -1, above which cycles up to `newest` were stored and not predicted.

        Storing a cycle unpredicted withdraws the engine's prediction.
        """
        has_prediction = "SELECT prediction NOT NULL FROM engines WHERE id = ?"
        if newest < 0 or self._store.value(has_prediction, engine.id):
            return newest
        query = (
            "SELECT coalesce(max(cycle), -1) FROM predictions"
            " WHERE engine = ? AND life = ? AND cycle <= ?"
        )
        return int(self._store.value(query, engine.id, engine.life, newest))

    def set_aside(self, engine: int, late: Late) -> None:
        rows = ((engine, *pair) for pair in late.items())
        self._store.executemany("REPLACE INTO late_cycles VALUES (?, ?, ?)", rows)

    def aside_between(self, engine: int, first: int, last: int) -> set[int]:
        query = "SELECT cycle FROM late_cycles WHERE engine = ? AND cycle BETWEEN ? AND ?"
        return {cycle for (cycle,) in self._store.execute(query, (engine, first, last))}

    def release(self, engine: Engine) -> dict[int, bool]:
        """Take out all of an engine's late cycles that were set aside."""
        if engine.late_due is None:
            return {}
        engine.late_since = engine.late_due = None
        delete = "DELETE FROM late_cycles WHERE engine = ? RETURNING cycle, may_alert"
        return {cycle: bool(may) for cycle, may in self._store.execute(delete, (engine.id,))}

    def engines_due(self, now: float, limit: int) -> list[tuple[str, str]]:
        """The names of those whose late cycles have waited long enough."""
        query = "SELECT fleet, name FROM engines WHERE late_due <= ? ORDER BY late_due LIMIT ?"
        return self._store.execute(query, (now, limit)).fetchall()

    def nth_after(self, engine: int, life: int, number: int, nth: int) -> int | None:
        """The number of the life's `nth` stored cycle after this one."""
        query = f"SELECT cycle {_AFTER} ORDER BY cycle LIMIT 1 OFFSET ?"
        found: int | None = self._store.value(query, engine, life, number, nth - 1)
        return found

    def nth_before(self, engine: Engine, number: int, nth: int) -> int:
        """The number, or -1, above which the life has `nth` cycles up to this one."""
        query = f"SELECT cycle {_IN_LIFE} AND cycle <= ? ORDER BY cycle DESC LIMIT 1 OFFSET ?"
        found: int | None = self._store.value(query, engine.id, engine.life, number, nth)
        return -1 if found is None else found

    def count_after(self, engine: int, life: int, number: int, most: int) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 {_AFTER} LIMIT ?)"
        return int(self._store.value(query, engine, life, number, most))


def _job(previous: int, newest: int, late: str, new_cycles: int, held: str, *rest: int) -> Job:
    return Job(previous, newest, dict(json.loads(late)), new_cycles, {*json.loads(held)}, *rest)


_ANY_SHELVED = "SELECT 1 FROM jobs WHERE shelved NOT NULL"
_JOB = "previous, jobs.newest, late, new_cycles, held, past, recorded, jobs.id"
_IN_LIFE = "FROM cycles WHERE engine = ? AND life = ? AND superseded IS NULL"
_AFTER = f"{_IN_LIFE} AND cycle > ?"
