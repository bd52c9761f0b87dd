"""Predicts the cycles that were recorded while there was no bundle.

The newest alone would not do. An alert outlasts its cause: one cycle below the critical threshold
keeps `low_rul` critical until the engine has been calm for several.
"""

from itertools import takewhile

from rulwatch_daemon.core import anomaly
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.data_quality import CRITICAL_REJECTIONS
from rulwatch_daemon.core.forecast import Forecaster
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Arrival, Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Archive, Stored

MAX_BACKFILLED = 1000  # cycles of a life, so that one engine does not hold up the others for long


class Backfill:
    """Hands the forecaster an engine's recorded cycles as one array, before anything else."""

    def __init__(
        self, forecaster: Forecaster, policy: Policy, archive: Archive, alerts: Alerts
    ) -> None:
        self._forecaster, self._policy = forecaster, policy
        self._archive, self._alerts = archive, alerts
        self._seen: set[int] = set()  # the engines that can have no such cycles left

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        if engine.id not in self._seen and (done := self._backfill(engine, previous, cycles)):
            cycles = {number: cycle for number, cycle in cycles.items() if number not in done}
            previous = engine.newest
        if cycles:
            self._forecaster.predict_new(engine, cycles, previous, defer=defer)

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        if engine.watched and engine.id not in self._seen:
            engine.earliest, engine.newest = self._archive.span(engine.id, engine.life)
            if engine.newest in self._backfill(engine, engine.newest, {}):
                return
        self._forecaster.revise(engine, defer=defer)

    def catch_up(self, engine: Engine) -> None:
        self._forecaster.catch_up(engine)

    def predict_waiting(self) -> None:
        self._forecaster.predict_waiting()

    def _backfill(
        self, engine: Engine, newest: int | None, new: dict[int, Cycle]
    ) -> dict[int, Cycle]:
        """Predict what was recorded up to `newest`, and the `new` cycles after it. Return those."""
        self._seen.add(engine.id)
        above = None if newest is None else self._archive.unpredicted_above(engine, newest)
        if above is None:
            return {}
        life = self._archive.life(engine.id, engine.life)
        refused = self._policy.screen([row.readings for row in life])
        usable = [row for index, row in enumerate(life) if index not in refused]
        due = {
            row.number: new.get(row.number) or _as_held(row)
            for row in usable[-MAX_BACKFILLED - len(new) :]
            if row.number > above
        }
        if not due:
            return {}
        previous = usable[-len(due) - 1].number if len(due) < len(usable) else None
        # All go on record, as after an import. Subscribers hear only where the engine stands.
        self.predict_waiting()
        with self._archive.posting_only_newest():
            self._forecaster.predict_new(engine, due, previous, defer=False)
        unjudged = [*takewhile(refused.__contains__, reversed(range(len(life))))]
        if len(unjudged) >= CRITICAL_REJECTIONS:
            refusal = refused[unjudged[0]]
            problem = UnusableError(refusal.reason, refusal.detail)
            anomaly.raise_unjudgeable(self._alerts, engine, problem, max(due))
        return due


def _as_held(row: Stored) -> Cycle:
    """It keeps the time at which it came."""
    return Cycle(None, row.number, None, row.time, row.readings, held=Arrival(row.received, row.id))
