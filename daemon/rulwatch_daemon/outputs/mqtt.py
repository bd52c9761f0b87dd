"""Publishes events on their topics. Each stays in the outbox until the broker provably has it."""

import time
from collections import deque

import structlog

from rulwatch_daemon import metrics
from rulwatch_daemon.mqtt.link import Delivery, Link
from rulwatch_daemon.mqtt.topics import Topics
from rulwatch_daemon.outputs.refusals import Publication, Refusals
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.outbox import Event, Outbox

FIRST_RETRY, LAST_RETRY = 5.0, 300.0  # seconds
MAX_SENDING = 0.5  # seconds in one call, which passing over many barred messages could exceed
_PACKET_OVERHEAD = 16  # bytes
_HANGS_UP = "it hangs up"

log = structlog.get_logger()


def publication(topics: Topics, id_: int, event: Event) -> Publication:
    kind, fleet, engine, alert_kind, message, latest = event
    leaf = f"alert/{alert_kind}" if alert_kind else "rejected" if kind == "rejection" else kind
    topic = topics.of_engine(fleet, engine, leaf) if fleet and engine else topics.of_daemon(leaf)
    return Publication(id_, kind, topic, message, latest, (fleet, leaf))


class MqttSender:
    """Sends the outbox over one link, alerts first.

    If the broker refuses revision 1 of an alert and takes revision 2, both stay in the outbox and
    go again in order. Sending only the first again would leave the older one retained.
    """

    def __init__(self, store: Store, link: Link, topics: Topics, refusals: Refusals) -> None:
        self._store, self._link, self._topics, self._refusals = store, link, topics, refusals
        self._status: Publication | None = None
        self._status_due = False
        self._alone = False  # whether what is in flight is one message on trial
        self._outbox = Outbox(store, "mqtt")
        self._in_flight: dict[int, Publication] = {}  # by message id
        self._delivered: list[int] = []
        self._retry_delay = FIRST_RETRY
        self._retry_at: float | None = None
        self._start_over()

    @property
    def busy(self) -> bool:
        """Whether messages are waiting for room in the window."""
        return bool(self._ready) or self._more or self._status_due

    @property
    def idle(self) -> bool:
        return not (self.busy or self._in_flight or self._unechoed)

    def resume(self) -> None:
        """Within a transaction, before the first message is sent."""
        # The broker may have a later message already, which an older one must not displace.
        self._outbox.mark_outdated()

    def repost(self, *, everything: bool) -> None:
        """Within a transaction, queue the open alerts or all that is retained, lest it was lost."""
        self._outbox.repost(everything=everything)
        self.notify()

    def announce(self, status: str) -> None:
        """Send the daemon's status ahead of the outbox."""
        topic = self._topics.of_daemon("status")
        self._status = Publication(0, "status", topic, status, True, (None, "status"))
        self._status_due = True

    def notify(self) -> None:
        """The outbox has grown."""
        self._more = self._more_alerts = True

    def send(self) -> None:
        """Note what the broker has confirmed, and fill the window again."""
        self._read_receipts()
        # An echo that is overdue may only be stuck behind the messages that we have no room for.
        may_be_unread = self._unechoed and self._link.has_backlog
        if self._retry_at and time.monotonic() > self._retry_at and not may_be_unread:
            if self._in_flight:
                return
            self._retry()
        link, deadline = self._link, time.monotonic() + MAX_SENDING
        # A broker may hang up on a subscription too, and no publish must get the blame for that.
        while link.ready and len(self._in_flight) < link.window and time.monotonic() < deadline:
            if not (one := self._next()):
                return
            allowed = self._refusals.allows(one)
            alone = allowed and self._refusals.goes_alone(one)
            if self._in_flight and (alone or self._alone):
                return
            if one is self._status:
                self._status_due = False
            else:
                self._ready.popleft()
            if allowed:
                self._publish(one, alone=alone)
            else:
                self._set_aside(one)

    def note_loss(self) -> bool:
        """The connection has ended. Return whether a message that was on trial may be the cause."""
        self._read_receipts()
        on_trial = self._alone and bool(self._in_flight)
        if refused := self._refusals.hung_up(self._in_flight.values(), alone=on_trial):
            self._refused(refused, _HANGS_UP)
        if self._delivered:
            with self._store.transaction():
                self.remove_delivered()
        return on_trial

    def remove_delivered(self) -> None:
        """Within a transaction, delete what was delivered."""
        self._outbox.remove(self._delivered)
        self._delivered = []

    @property
    def has_delivered(self) -> bool:
        return bool(self._delivered)

    def _start_over(self) -> None:
        """Forget what was sent, so that all that is still in the outbox goes again."""
        self._ready: deque[Publication] = deque()  # fetched, and not yet sent
        self._blocked: set[str] = set()  # topics on which the broker refused a message
        self._unechoed: dict[str, deque[Publication]] = {}  # by topic; see `_hear_echo`
        self._retry_at = None
        self._last_alert = self._last_other = 0  # the highest ids fetched
        self._refusals.starting_over()
        self.notify()

    def _publish(self, one: Publication, *, alone: bool) -> None:
        link = self._link
        size = len(one.topic.encode()) + len(one.message.encode()) + _PACKET_OVERHEAD
        if size > link.max_packet:
            self._refused(one, f"larger than the broker's limit of {link.max_packet} bytes")
        else:
            if self._needs_echo(one):
                self._unechoed.setdefault(one.topic, deque()).append(one)
                self._schedule_retry()
            self._in_flight[link.publish(one.topic, one.message, retain=one.retain)] = one
            self._alone = alone

    def _fetch_alerts(self) -> None:
        if self._ready and self._ready[0].kind == "alert":
            return
        alerts = self._fetch(self._last_alert, alerts=True)
        self._more_alerts = len(alerts) == self._link.window
        self._last_alert = alerts[-1].id if alerts else self._last_alert
        self._ready.extendleft(reversed(alerts))

    def _next(self) -> Publication | None:
        if self._status_due:
            return self._status
        if self._more_alerts:
            self._fetch_alerts()
        if self._more and not self._ready:
            others = self._fetch(self._last_other, alerts=False)
            self._more = len(others) == self._link.window
            self._last_other = others[-1].id if others else self._last_other
            self._ready.extend(others)
        return self._ready[0] if self._ready else None

    def _fetch(self, after: int, *, alerts: bool) -> list[Publication]:
        events = self._outbox.read(alerts=alerts, after=after, limit=self._link.window)
        return [publication(self._topics, id_, event) for id_, event in events]

    def _read_receipts(self) -> None:
        receipts, self._link.receipts = self._link.receipts, []
        for mid, refusal in receipts:
            if not (one := self._in_flight.pop(mid, None)):
                continue
            if self._refusals.answered(one) and self._blocked:
                self._retry_at = time.monotonic()  # what was set aside may go now
            if refusal:
                self._refused(one, refusal)
            elif one.topic not in self._blocked and not self._needs_echo(one):
                self._deliver(one)
        echoes, self._link.echoes = self._link.echoes, []
        for echo in echoes:
            self._hear_echo(echo)

    def _hear_echo(self, delivery: Delivery) -> None:
        """MQTT 3.1.1 confirms even a forbidden publish, so only hearing an alert back is proof."""
        waiting = self._unechoed.get(delivery.topic)
        is_awaited = waiting and waiting[0].message.encode() == delivery.payload
        if waiting and is_awaited and delivery.topic not in self._blocked:
            self._deliver(waiting.popleft())
            if not waiting:
                del self._unechoed[delivery.topic]
            if not self._blocked:
                self._retry_at = None
                if self._unechoed:
                    self._schedule_retry()

    def _deliver(self, one: Publication) -> None:
        self._refusals.delivered(one)
        if one.kind != "status":
            self._delivered.append(one.id)

    def _needs_echo(self, one: Publication) -> bool:
        return one.kind == "alert" and not self._link.is_v5

    def _refused(self, one: Publication, refusal: str) -> None:
        metrics.REFUSED.inc()
        log.error("the broker refused a publish; check its ACL", topic=one.topic, reason=refusal)
        if one.must_arrive:
            self._refusals.undelivered(one, refusal)
        self._set_aside(one)

    def _set_aside(self, one: Publication) -> None:
        if one.must_arrive:
            self._blocked.add(one.topic)
            self._schedule_retry()
        else:
            self._delivered.append(one.id)

    def _schedule_retry(self) -> None:
        """Start over after a while, unless all has been delivered by then."""
        self._retry_at = self._retry_at or time.monotonic() + self._retry_delay

    def _retry(self) -> None:
        if self._unechoed:
            log.error(
                "an alert did not come back from the broker; its ACL must allow read and write",
                topic=next(iter(self._unechoed)),
            )
        for waiting in self._unechoed.values():
            self._refusals.undelivered(waiting[0], "it does not come back")
        if self._status and self._status.topic in self._blocked:
            self._status_due = True
        with self._store.transaction():
            self.remove_delivered()
            self._outbox.mark_outdated()
        self._retry_delay = min(2 * self._retry_delay, LAST_RETRY)
        self._start_over()
