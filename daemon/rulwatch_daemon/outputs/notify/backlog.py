"""The alerts that wait for one destination: a copy in memory of its outbox on disk.

With that copy, sending goes on while the store is full, unreadable or being replaced.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import structlog
from pydantic import ValidationError

from rulwatch_daemon.destination import Destination
from rulwatch_daemon.messages import Alert
from rulwatch_daemon.outputs.notify.wording import standing
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.notifications import DestinationOutbox, Row, Subject, latest_alert
from rulwatch_daemon.store.outbox import Event, last_event_id

AT_A_TIME = 2000  # read in one turn, so that monitoring never waits long
MAX_WAITING = 50_000  # the rest stays on disk until there is room
MAX_REFUSALS = 3  # of one revision; then a later one may overtake it

_STANDINGS = ("critical", "warning", "acknowledged", "cleared")

log = structlog.get_logger()


@dataclass(slots=True)
class Waiting:
    """One revision of an alert. Parsed, a flood of them would take several times the memory."""

    row: Row
    message: str
    subject: Subject
    episode: str  # the alert's id
    standing: str
    lower: float
    issued: float
    reminder: bool
    since: float  # on the monotonic clock
    refusals: int = 0

    @property
    def urgency(self) -> tuple[int, float]:
        """The most urgent sorts first."""
        return _STANDINGS.index(self.standing), self.lower


class Backlog:
    def __init__(self, store: Store, outbox: DestinationOutbox, destination: Destination) -> None:
        self._store, self._outbox, self._destination = store, outbox, destination
        self.waiting: dict[Row, Waiting] = {}  # the oldest first
        self.finished: set[Row] = set()  # delivered or unwanted, and still in the outbox
        self.last_arrival = -math.inf
        self.is_reading = True  # whether the outbox has more for the next `read`
        self._last_read = 0
        self._last_failure: dict[Subject, float] = {}

    @property
    def oldest(self) -> Waiting | None:
        return next(iter(self.waiting.values()), None)

    @property
    def has_untried(self) -> bool:
        return any(one.subject not in self._last_failure for one in self.waiting.values())

    def read(self) -> None:
        """Take in new alerts from the outbox."""
        self.is_reading = False
        if len(self.waiting) >= MAX_WAITING:
            return
        now = time.monotonic()
        events = self._outbox.read(alerts=True, after=self._last_read, limit=AT_A_TIME)
        for id_, event in events:
            if (row := Row(id_, event.message)) in self.waiting or row in self.finished:
                continue
            if (alert := self._alert_in(event)) and self._destination.wants(alert):
                self.waiting[row] = _waiting(row, alert, not event.latest, now)
                self.last_arrival = now
            else:
                self.finished.add(row)
        self.is_reading = len(events) == AT_A_TIME
        self._last_read = events[-1][0] if self.is_reading else last_event_id(self._store)

    def reread(self) -> None:
        """Start again at the outbox's first row. Rows that are known here are passed over."""
        self._last_read = 0

    def next_up(self, limit: int) -> list[tuple[Waiting, list[Waiting]]]:
        """What to send one by one, each with the revisions that it would overtake.

        A subject that failed goes last, so that it keeps no other waiting. Within a subject, a
        revision waits until the one before is delivered, or has been refused again and again.
        """
        failures = self._last_failure
        chosen: list[tuple[Waiting, list[Waiting]]] = []
        earlier: dict[Subject, list[Waiting]] = {}
        for one in sorted(self.waiting.values(), key=lambda x: failures.get(x.subject, -math.inf)):
            before = earlier.get(one.subject, [])
            if not before or before[-1].refusals >= MAX_REFUSALS:
                chosen.append((one, before))
                earlier[one.subject] = [*before, one]
            if len(chosen) == limit:
                break
        return chosen

    def finish(self, some: Iterable[Waiting]) -> None:
        for one in some:
            del self.waiting[one.row]
            self.finished.add(one.row)
            self._last_failure.pop(one.subject, None)

    def failed(self, some: Iterable[Waiting], *, refused: bool) -> None:
        now = time.monotonic()
        for one in some:
            self._last_failure[one.subject] = now
            one.refusals += refused

    def _alert_in(self, event: Event) -> Alert | None:
        if not event.message:  # it only takes a retained alert off the broker
            return None
        try:
            return Alert.model_validate_json(event.message)
        except ValidationError:
            log.error("an unsent alert is damaged, so its latest revision is sent instead")
            return latest_alert(self._store, event.fleet, event.engine, event.alert_kind)


def _waiting(row: Row, alert: Alert, reminder: bool, now: float) -> Waiting:
    message = alert.model_dump_json()
    return Waiting(
        row,
        row.message if message == row.message else message,  # as a rule, one copy serves both
        (alert.fleet, alert.engine, alert.kind),
        alert.id,
        standing(alert),
        math.inf if alert.lower is None else alert.lower,
        alert.issued.timestamp(),
        reminder,
        now,
    )
