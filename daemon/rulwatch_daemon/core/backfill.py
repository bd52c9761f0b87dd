"""Predicts the cycles that were stored while no bundle predicted RUL.

The newest alone would not do. An alert outlasts its cause: one cycle below the critical threshold
keeps `low_rul` critical until the engine has been calm for several.
"""

from collections.abc import Collection
from dataclasses import replace

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.unpredicted import Job, Unpredicted

MAX_BACKFILLED = 1000  # cycles of a life; what came before them has no bearing on today's alerts


class Backfill:
    """Makes each engine's first job under this policy reach back over those cycles."""

    def __init__(self, stored: Unpredicted, resumed: Collection[int]) -> None:
        """`resumed` are the ids of the engines whose first job came before a restart."""
        self._stored, self._resumed = stored, resumed
        # A later engine is predicted from its first cycle on, and need not be remembered.
        self._last_id = stored.last_engine_id()
        self._seen: set[int] = set()

    def widen(self, engine: Engine, job: Job) -> Job | None:
        """The job to do in its place, if there are such cycles."""
        if engine.id > self._last_id or engine.id in self._seen or engine.id in self._resumed:
            return None
        self._seen.add(engine.id)
        shelved = self._stored.take_shelved(engine)
        above = self._stored.predicted_to(engine, job.previous)
        if above == job.previous and not shelved:
            return None
        above = min([above, *(one.previous for one in shelved)])
        above = max(above, self._stored.nth_before(engine, job.previous, MAX_BACKFILLED))
        late = {
            number: may_alert
            for one in (*shelved, job)
            for number, may_alert in one.late.items()
            if number <= above and number < job.newest
        }
        return replace(job, previous=above, late=late, past=job.previous)
