"""The alerts that wait for one destination: a summary in memory of its outbox on disk."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from rulwatch_daemon.destination import Destination
from rulwatch_daemon.messages import Alert
from rulwatch_daemon.outputs.notify.wording import standing
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.notifications import DestinationOutbox, is_unacknowledged
from rulwatch_daemon.store.outbox import last_event_id

AT_A_TIME = 2000  # read in one turn, so that monitoring never waits long
MAX_WAITING = 50_000  # the rest stays on disk until there is room

_STANDINGS = ("critical", "warning", "acknowledged", "cleared")


@dataclass(slots=True)
class Waiting:
    id: int  # in the outbox
    subject: tuple[str, str, str]  # fleet, engine and kind
    episode: str  # the alert's id
    standing: str
    lower: float
    issued: float
    reminder: bool
    since: float  # on the monotonic clock
    tried: bool = False

    @property
    def urgency(self) -> tuple[int, float]:
        """The most urgent sorts first."""
        return _STANDINGS.index(self.standing), self.lower


class Backlog:
    def __init__(self, store: Store, outbox: DestinationOutbox, destination: Destination) -> None:
        self._store, self._outbox, self._destination = store, outbox, destination
        self.waiting: dict[int, Waiting] = {}  # the oldest first
        self.finished: list[int] = []  # delivered or unwanted, and still in the outbox
        self.last_arrival = -math.inf
        self.is_reading = True  # whether the next `read` may find older alerts still
        self._last_read = 0
        self._last_failure: dict[tuple[str, str, str], float] = {}  # by subject

    @property
    def oldest(self) -> Waiting | None:
        return next(iter(self.waiting.values()), None)

    def read(self) -> None:
        """Take in new alerts from the outbox."""
        if len(self.waiting) >= MAX_WAITING:
            self.is_reading = False
            return
        now = time.monotonic()
        events = self._outbox.read(alerts=True, after=self._last_read, limit=AT_A_TIME)
        for id_, event in events:
            # An empty message only takes a retained alert off the broker.
            alert = Alert.model_validate_json(event.message) if event.message else None
            if alert and self._destination.wants(alert):
                self.waiting[id_] = _summary(id_, alert, not event.latest, now)
                self.last_arrival = now
            else:
                self.finished.append(id_)
        self.is_reading = len(events) == AT_A_TIME
        self._last_read = events[-1][0] if self.is_reading else last_event_id(self._store)

    def in_order(self) -> list[Waiting]:
        """What to send next. An alert that is always refused must not keep the others waiting.

        So a subject that failed goes last. The revisions of one alert still keep their order.
        """
        failures = self._last_failure
        return sorted(self.waiting.values(), key=lambda one: failures.get(one.subject, -math.inf))

    def without_needless(self, some: list[Waiting]) -> list[Waiting]:
        """Drop the reminders of alerts that were acknowledged or cleared while they waited."""
        self.finish(
            one for one in some if one.reminder and not is_unacknowledged(self._store, *one.subject)
        )
        return [one for one in some if one.id in self.waiting]

    def finish(self, some: Iterable[Waiting]) -> None:
        for one in some:
            del self.waiting[one.id]
            self.finished.append(one.id)
            self._last_failure.pop(one.subject, None)

    def failed(self, some: Iterable[Waiting]) -> None:
        now = time.monotonic()
        self._last_failure |= {one.subject: now for one in some}


def _summary(id_: int, alert: Alert, reminder: bool, now: float) -> Waiting:
    subject = (alert.fleet, alert.engine, alert.kind)
    lower = math.inf if alert.lower is None else alert.lower
    issued = alert.issued.timestamp()
    return Waiting(id_, subject, alert.id, standing(alert), lower, issued, reminder, now)
