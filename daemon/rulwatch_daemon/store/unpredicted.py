"""The stored cycles that are yet to be predicted, kept so that a restart forgets none of them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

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
    recorded: int = -1  # the highest cycle whose prediction is on record
    id: int | None = None  # once it has outlasted a transaction, and so is stored


class Unpredicted:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add_job(self, engine: int, job: Job) -> None:
        late = json.dumps(list(job.late.items()))
        row = (engine, job.previous, job.newest, late, job.new_cycles, job.recorded)
        job.id = self._store.execute("INSERT INTO jobs VALUES (NULL,?,?,?,?,?,?)", row).lastrowid

    def note_progress(self, job: Job) -> None:
        self._store.execute("UPDATE jobs SET recorded = ? WHERE id = ?", (job.recorded, job.id))

    def remove_job(self, job: Job) -> None:
        self._store.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def jobs(self) -> Iterator[tuple[str, str, Job]]:
        """Each with the fleet and name of its engine, oldest first."""
        rows = self._store.execute(
            "SELECT fleet, name, previous, jobs.newest, late, new_cycles, recorded, jobs.id"
            " FROM jobs JOIN engines ON engines.id = engine ORDER BY jobs.id"
        )
        for fleet, name, previous, newest, late, *rest in rows.fetchall():
            yield fleet, name, Job(previous, newest, dict(json.loads(late)), *rest)

    def set_aside(self, engine: int, late: Late) -> None:
        rows = ((engine, *pair) for pair in late.items())
        self._store.executemany("REPLACE INTO late_cycles VALUES (?, ?, ?)", rows)

    def aside_between(self, engine: int, first: int, last: int) -> set[int]:
        query = "SELECT cycle FROM late_cycles WHERE engine = ? AND cycle BETWEEN ? AND ?"
        return {cycle for (cycle,) in self._store.execute(query, (engine, first, last))}

    def release(self, engine: int) -> dict[int, bool]:
        """Take out all of an engine's late cycles that were set aside."""
        delete = "DELETE FROM late_cycles WHERE engine = ? RETURNING cycle, may_alert"
        return {cycle: bool(may) for cycle, may in self._store.execute(delete, (engine,))}

    def engines_due(self, now: float, limit: int) -> list[tuple[str, str]]:
        """The names of those whose late cycles have waited long enough."""
        query = "SELECT fleet, name FROM engines WHERE late_due <= ? ORDER BY late_due LIMIT ?"
        return self._store.execute(query, (now, limit)).fetchall()

    def nth_after(self, engine: int, life: int, number: int, nth: int) -> int | None:
        """The number of the life's `nth` stored cycle after this one."""
        query = f"SELECT cycle {_AFTER} ORDER BY cycle LIMIT 1 OFFSET ?"
        found: int | None = self._store.value(query, engine, life, number, nth - 1)
        return found

    def count_after(self, engine: int, life: int, number: int, most: int) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 {_AFTER} LIMIT ?)"
        return int(self._store.value(query, engine, life, number, most))


_AFTER = "FROM cycles WHERE engine = ? AND life = ? AND superseded IS NULL AND cycle > ?"
