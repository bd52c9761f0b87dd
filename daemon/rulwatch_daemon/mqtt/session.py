"""Says so when the broker has not kept what was sent to the daemon, or will not keep it for long.

The session is where cycles wait while the daemon is away or slow. Gateways see success even if the
broker loses it, or drops what does not fit in its queue.

MQTT has no word for such a drop. But Mosquitto gives a message the session's next packet id before
it finds the queue full, so id 1,501 after id 1,000 shows one. That takes a later message, so after
any traffic the daemon asks for one, by subscribing to the broker's retained version.
"""

import time
from collections.abc import Sequence

import structlog

from rulwatch_daemon import health, metrics
from rulwatch_daemon.checkup import report_missed
from rulwatch_daemon.mqtt import traits
from rulwatch_daemon.mqtt.link import Delivery, Link
from rulwatch_daemon.mqtt.topics import BROKER_VERSION
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store, missed, sparkplug

# Both in seconds.
TOO_SHORT = 300  # a session that expires sooner may not outlast a restart by the watchdog
ASK_INTERVAL = 5.0  # between two requests for a later message, at least

SESSION_LOST = (
    "the broker lost the daemon's session, and with it any cycles sent while the daemon was away; "
    "have the gateways send those again, and make the broker keep sessions"
)
DROPPED = (
    "the broker dropped messages for the daemon, as its queue was full, they expired or it "
    "crashed; have the gateways send their recent cycles again, and check max_queued_messages"
)

log = structlog.get_logger()


def expiry_warning(link: Link) -> str | None:
    if link.session_expiry is None:
        return None
    return (
        f"the broker keeps cycles for only {link.session_expiry} s while the daemon is away; "
        "raise its limit on session expiry"
    )


def is_too_short(link: Link) -> bool:
    return link.session_expiry is not None and link.session_expiry < TOO_SHORT


def notice_drops(store: Store, deliveries: Sequence[Delivery], now: float) -> None:
    """Within the transaction that takes these messages, so that no crash can hide a gap."""
    if missed.follow_ids(store, ((one.mid, one.dup) for one in deliveries if one.qos)):
        missed.record(store, DROPPED, now)


class SessionWatch:
    """For one connection."""

    def __init__(self, link: Link) -> None:
        self._link, self._identity = link, [link.url, link.client_id]
        self.is_mosquitto = False
        self._must_ask, self._next_ask = True, 0.0

    def connected(self, store: Store, settings: Settings) -> None:
        """Put on record what the daemon may have missed while it was away."""
        link, was_here = self._link, store.recall("session") == self._identity
        is_lost = was_here and not link.session_present
        asks_rebirths = was_here and settings.topics.is_sparkplug and settings.sparkplug_rebirth
        may_lack_births = asks_rebirths and (is_lost or not traits.keeps_qos_0(settings))
        self.is_mosquitto = traits.is_mosquitto(settings)
        with store.transaction():
            missed.count_ids(store, on=self.is_mosquitto)
            if not (was_here and link.session_present):  # each session has its own count
                missed.recount_ids(store)
            if is_lost:
                missed.record(store, SESSION_LOST, time.time())
            if may_lack_births:  # after one, `seq` may fit by chance
                sparkplug.doubt(store)
        metrics.SESSIONS_LOST.inc(is_lost)
        report_missed(store, settings.state)

    def subscribed(self, store: Store) -> None:
        """Call this once, when the subscriptions are confirmed."""
        if warning := expiry_warning(self._link):
            log.warning("short session", reason=warning)
        health.report("session expiry", warning if is_too_short(self._link) else None)
        if store.recall("session") != self._identity:
            with store.transaction():
                store.remember("session", self._identity)

    def read(self, deliveries: Sequence[Delivery]) -> None:
        self._must_ask |= any(one.topic != BROKER_VERSION for one in deliveries)

    def ask_if_due(self) -> None:
        """A full queue drops the answer too, but then more is read, and so we ask again."""
        if self.is_mosquitto and self._must_ask and time.monotonic() >= self._next_ask:
            self._must_ask, self._next_ask = False, time.monotonic() + ASK_INTERVAL
            self._link.subscribe([BROKER_VERSION])
            self._link.unsubscribe([BROKER_VERSION])
