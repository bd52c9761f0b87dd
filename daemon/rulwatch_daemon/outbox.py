"""Carries the outbox to the broker. A message leaves it only once the broker provably has it."""

import time
from collections import deque
from typing import NamedTuple

import structlog

from rulwatch_daemon import metrics
from rulwatch_daemon.link import Delivery, Link
from rulwatch_daemon.store import Store
from rulwatch_daemon.topics import Topics

FIRST_RETRY, LAST_RETRY = 5.0, 300.0  # seconds
_PACKET_OVERHEAD = 16  # bytes

log = structlog.get_logger()


class Letter(NamedTuple):
    """A row of the outbox."""

    id: int
    kind: str
    topic: str
    message: str
    retain: bool


def restore_retained(store: Store, topics: Topics, *, everything: bool) -> None:
    """Queue the open alerts again, or all that is retained, in case the broker lost them."""
    store.execute(
        """
        INSERT INTO outbox (kind, topic, message, retain)
        SELECT kind, topic, message, 1 FROM (
            SELECT 'alert' AS kind, :prefix || fleet || '/' || name || '/alert/' || kind AS topic,
                message
            FROM alerts JOIN engines ON engines.id = engine WHERE :everything OR state != 'cleared'
            UNION ALL
            SELECT 'prediction', :prefix || fleet || '/' || name || '/prediction', prediction
            FROM engines WHERE :everything AND prediction IS NOT NULL
        ) WHERE topic NOT IN (SELECT topic FROM outbox WHERE retain)
        """,
        {"prefix": topics.prefix + "/", "everything": everything},
    )


def retain_only_newest(store: Store) -> None:
    """Before sending again: the broker may hold a later message, which must not be displaced."""
    store.execute(
        "UPDATE outbox SET retain = 0"
        " WHERE retain AND id NOT IN (SELECT max(id) FROM outbox WHERE retain GROUP BY topic)"
    )


class Courier:
    """Sends the outbox over one link, alerts first.

    On each topic messages are proven in order. Once one is in doubt the later ones stay too, so
    that sending again never leaves an older message retained.
    """

    def __init__(self, store: Store, link: Link) -> None:
        self._store = store
        self._link = link
        self._in_flight: dict[int, Letter] = {}  # by message id
        self._delivered: list[int] = []
        self._patience = FIRST_RETRY
        self._retry_at: float | None = None
        self._start_over()

    @property
    def busy(self) -> bool:
        """Whether messages are waiting for room in the window."""
        return bool(self._ready) or self._more

    @property
    def idle(self) -> bool:
        return not (self.busy or self._in_flight or self._unechoed)

    def notify(self) -> None:
        """The outbox has grown."""
        self._more = self._more_alerts = True

    def send(self) -> None:
        """Note what the broker has confirmed, and fill the window again."""
        self._read_receipts()
        if self._retry_at and time.monotonic() > self._retry_at:
            if self._in_flight:
                return
            self._retry()
        link = self._link
        if self._more_alerts:
            self._fetch_alerts()
        while len(self._in_flight) < link.window and not link.lost and self._fill():
            letter = self._ready.popleft()
            size = len(letter.topic.encode()) + len(letter.message.encode()) + _PACKET_OVERHEAD
            if size > link.max_packet:
                self._refused(letter, f"larger than the broker's limit of {link.max_packet} bytes")
                continue
            if self._needs_echo(letter):
                self._unechoed.setdefault(letter.topic, deque()).append(letter)
                self._doubt()
            mid = link.publish(letter.topic, letter.message, retain=letter.retain)
            self._in_flight[mid] = letter

    def hear_echo(self, delivery: Delivery) -> None:
        """MQTT 3.1.1 confirms even a forbidden publish, so only hearing an alert back is proof."""
        waiting = self._unechoed.get(delivery.topic)
        if waiting and waiting[0].message.encode() == delivery.payload:
            self._delivered.append(waiting.popleft().id)
            if not waiting:
                del self._unechoed[delivery.topic]
            if not self._blocked:
                self._retry_at = None
                if self._unechoed:
                    self._doubt()

    def sweep(self) -> None:
        """Within a transaction, delete what was delivered."""
        self._store.executemany("DELETE FROM outbox WHERE id = ?", zip(self._delivered))
        self._delivered = []

    @property
    def needs_sweep(self) -> bool:
        return bool(self._delivered)

    def _start_over(self) -> None:
        """Forget what was sent, so that all that is still in the outbox goes again."""
        self._ready: deque[Letter] = deque()  # fetched, and not yet sent
        self._blocked: set[str] = set()  # topics on which the broker refused a message
        self._unechoed: dict[str, deque[Letter]] = {}  # by topic; see `hear_echo`
        self._retry_at = None
        self._last_alert = self._last_other = 0  # the highest ids fetched
        self.notify()

    def _fetch_alerts(self) -> None:
        if self._ready and self._ready[0].kind == "alert":
            return
        alerts = self._fetch("kind = 'alert'", self._last_alert)
        self._more_alerts = len(alerts) == self._link.window
        self._last_alert = alerts[-1].id if alerts else self._last_alert
        self._ready.extendleft(reversed(alerts))

    def _fill(self) -> bool:
        """Have the next message ready, if there is one."""
        if self._more_alerts:
            self._fetch_alerts()
        if self._more and not self._ready:
            others = self._fetch("kind != 'alert'", self._last_other)
            self._more = len(others) == self._link.window
            self._last_other = others[-1].id if others else self._last_other
            self._ready.extend(others)
        return bool(self._ready)

    def _fetch(self, condition: str, after: int) -> list[Letter]:
        query = f"SELECT * FROM outbox WHERE {condition} AND id > ? ORDER BY id LIMIT ?"
        return list(map(Letter._make, self._store.execute(query, (after, self._link.window))))

    def _read_receipts(self) -> None:
        receipts, self._link.receipts = self._link.receipts, []
        for mid, refusal in receipts:
            letter = self._in_flight.pop(mid, None)
            if refusal:
                self._refused(letter, refusal)
            elif letter and letter.topic not in self._blocked and not self._needs_echo(letter):
                self._delivered.append(letter.id)

    def _needs_echo(self, letter: Letter) -> bool:
        return letter.kind == "alert" and not self._link.is_v5

    def _refused(self, letter: Letter | None, refusal: str) -> None:
        metrics.REFUSED.inc()
        topic = letter.topic if letter else "the daemon's status"
        log.error("the broker refused a publish; check its ACL", topic=topic, reason=refusal)
        if letter and letter.kind == "notice":  # a flood of rejections must not fill the disk
            self._delivered.append(letter.id)
        elif letter:
            self._blocked.add(letter.topic)
            self._doubt()

    def _doubt(self) -> None:
        """Start over after a while, unless all is proven by then."""
        self._retry_at = self._retry_at or time.monotonic() + self._patience

    def _retry(self) -> None:
        if self._unechoed:
            log.error(
                "an alert did not come back from the broker; its ACL must allow read and write",
                topic=next(iter(self._unechoed)),
            )
        with self._store.transaction():
            self.sweep()
            retain_only_newest(self._store)
        self._patience = min(2 * self._patience, LAST_RETRY)
        self._start_over()
