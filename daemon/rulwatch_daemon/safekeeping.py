"""The running daemon's watch over its store: it notices a loss, and says so until it is settled."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import structlog

from rulwatch_daemon import health
from rulwatch_daemon.core.monitor import ENGINES_AT_A_TIME, CommandIn, Monitor
from rulwatch_daemon.mqtt.link import Delivery, Link
from rulwatch_daemon.mqtt.mark import BrokersMark, fetch_and_try_mark, mark_topic
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.mqtt.session import notice_drops
from rulwatch_daemon.mqtt.topics import BROKER_VERSION
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Writer, kept, losses
from rulwatch_daemon.store.damage import check_essentials
from rulwatch_daemon.store.losses import Loss
from rulwatch_daemon.store.mark import Mark

MARK_INTERVAL = 1.0  # seconds between two copies of the mark for the broker, at least

log = structlog.get_logger()
# Opens a transaction of the monitor at this Unix time.
Transaction = Callable[[float], AbstractContextManager[object]]


class Safekeeping:
    def __init__(self, store: Writer, settings: Settings) -> None:
        check_essentials(store)
        self._store, self._settings = store, settings
        self._problem: str | None = None
        self._brokers: BrokersMark | None = None  # until the broker has been asked
        self._published: Mark | None = None
        self._next_mark = 0.0
        self._alerts_may_differ = True  # whether a `damaged` alert may need raising or clearing
        self.refresh()

    def refresh(self) -> None:
        """Read the loss afresh, since `accept-loss` changes it from another process."""
        problem = losses.describe(losses.open_losses(self._store), self._store.state)
        if problem != self._problem:
            self._alerts_may_differ = True
            if problem:
                log.error("the store has had a loss", problem=problem)
            else:
                log.info("the loss was accepted")
        self._problem = problem
        health.report("loss", problem)
        health.report("wal", self._store.wal_problem())
        health.report("repair", self._store.repair_problem())

    def close(self) -> None:
        for subject in ("loss", "wal", "repair", "missed", "backup"):
            health.report(subject, None)

    def connected(self, link: Link) -> None:
        """Compare the store with what the broker knows, before a mark of ours replaces that.

        The topic is tried at each connection. If the ACL has changed, a broker that refuses by
        hanging up would otherwise end every connection at the mark, before any alert.
        """
        before, brokers = self._brokers, fetch_and_try_mark(self._settings)
        if not brokers.is_kept and (not before or before.is_kept):
            log.warning(
                "the broker keeps no mark of the store; let the daemon read and write it",
                topic=mark_topic(self._settings),
            )
        if not (before and before.is_kept):  # or else the broker's mark is this store's own
            never_connected = not before and self._store.recall("filters") is None
            self._compare(brokers.mark, others_session=link.session_present and never_connected)
        # Only now, so that a comparison which could not be written down is made again.
        self._brokers, self._published = brokers, None
        self.refresh()

    def publish_mark(self, link: Link, *, now: bool = False) -> None:
        """Never before the store has been compared with the mark that this replaces."""
        mark, last = self._store.mark, self._published
        may_write = self._brokers and self._brokers.may_write
        if not may_write or (last and last.changes == mark.changes):
            return
        is_news = not last or (last.store, last.real) != (mark.store, mark.real)
        if now or is_news or time.monotonic() >= self._next_mark:
            link.publish_once(mark_topic(self._settings), mark.to_json(), retain=True)
            self._published, self._next_mark = mark, time.monotonic() + MARK_INTERVAL

    def taking(self, deliveries: Sequence[Delivery], now: float) -> None:
        """Within the transaction that takes these messages. While a loss is open, keep them."""
        if deliveries:
            notice_drops(self._store, deliveries, now)
        if any(one.topic != BROKER_VERSION for one in deliveries):
            self._store.acknowledging()
            if self._problem and losses.open_losses(self._store):
                sent = (one for one in deliveries if one.topic != BROKER_VERSION)
                kept.keep(
                    self._store, [kept.Kept(now, d.topic, d.payload, d.retained) for d in sent]
                )

    def taking_from_page(self, sent: CommandIn, now: float) -> None:
        """As `taking`. The command is kept as if it had come through the broker."""
        topic = self._settings.topics.of_engine(sent.fleet, sent.engine, "command")
        payload = sent.command.model_dump_json(exclude_none=True).encode()
        self.taking([Delivery(topic, payload)], now)

    def take_kept(self, receiver: Receiver, transaction: Transaction) -> bool:
        """After a restore, take one batch of what came meanwhile. Return whether there was one."""
        if not (waiting := kept.next_waiting(self._store)):
            return False
        batch = [Delivery(m.topic, m.payload, retained=m.retained) for _, m in waiting]
        with transaction(waiting[0][1].received):  # a sample without a time needs its own
            receiver.take(batch)
            kept.mark_taken(self._store, (id_ for id_, _ in waiting), keep=bool(self._problem))
            self._store.acknowledging()
        return True

    def update_alerts(self, monitor: Monitor, transaction: Transaction) -> bool:
        """Raise `damaged` after a repair, and clear it once accepted. Return whether any did."""
        if not self._alerts_may_differ:
            return False
        store = self._store
        damaged = store.recall("damaged") or []
        accepted = [] if self._problem else losses.damaged_alerts(store)
        if damaged or accepted:
            with transaction(time.time()):
                for fleet, name, what in damaged[:ENGINES_AT_A_TIME]:
                    _raise_damaged(monitor, fleet, name, what)
                store.remember("damaged", damaged[ENGINES_AT_A_TIME:])
                for alert in accepted[:ENGINES_AT_A_TIME]:
                    engine = monitor.engines.find(alert.fleet, alert.engine)
                    assert engine
                    monitor.alerts.clear(engine, "damaged", "the loss was accepted")
        self._alerts_may_differ = bool(damaged or accepted)
        return self._alerts_may_differ

    def _compare(self, brokers: Mark | None, *, others_session: bool) -> None:
        store = self._store
        settled = losses.settled_stores(store)
        loss = losses.compare_with_broker(store.mark, settled, brokers)
        # Under an ACL that lacks the mark's topic, the session still tells of an earlier store.
        if others_session and not (brokers or settled):
            name = self._settings.name
            loss = Loss("gone", f"the store is new, but the broker knew a daemon called {name}")
        if loss:
            store.record_loss(loss, brokers)
        elif losses.ANY in settled:  # it was accepted unseen, and that holds only this once
            with store.transaction():
                if brokers and brokers.changes:
                    losses.start_anew(store, brokers)
                    store.acknowledging()
                losses.settle(store, without=losses.ANY)


def _raise_damaged(monitor: Monitor, fleet: str, name: str, what: str) -> None:
    if engine := monitor.engines.find(fleet, name):
        detail = (
            f"the store was damaged, and rows of this engine are lost ({what}), so its prediction "
            "may be wrong; send its cycles again, then run `rulwatch accept-loss`"
        )
        if open_ := engine.alerts.get("damaged"):
            monitor.alerts.change(engine, open_, detail, state="raised")
        else:
            monitor.alerts.raise_(engine, "damaged", "critical", detail)
