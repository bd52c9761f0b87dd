"""The main loop: read a batch, commit it, acknowledge it, publish the outbox.

It is one thread. Whatever arrives while a batch is being predicted waits in the socket and becomes
the next batch, so a lone cycle waits for no timer, and a backlog is served in bulk.
"""

import gc
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from rulwatch_daemon import metrics, systemd
from rulwatch_daemon.core.monitor import DAY, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import BrokerError, SettingsError, StoreError
from rulwatch_daemon.logs import configure_logs
from rulwatch_daemon.mqtt.connection import STOP_TIMEOUT, Backoff, Connection
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.settings import RELOADABLE, Settings
from rulwatch_daemon.store import Store, open_store
from rulwatch_daemon.store.outbox import count_unsent
from rulwatch_daemon.web.process import web_page

# All in seconds.
MAX_WAIT = 0.2  # for traffic, which is how soon a signal is noticed
HEARTBEAT = 1.0  # between feeding the watchdog, emptying the outbox and retrying a failed store
HOUSEKEEPING = 60.0  # between looks for silent engines and expired replays
MAX_TRANSACTION = 1.0  # then it takes no more, so that the watchdog and the broker hear from us
MAX_BATCH_DELAY = 0.25  # how long a batch waits for the last one's predictions to be sent
BACKLOG_TIME = 5.0  # after connecting, for samples that the broker kept, before any step is due

log = structlog.get_logger()


def serve(load_settings: Callable[[], Settings]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load_settings` again."""
    signals = Signals()
    settings = load_settings()
    configure_logs(settings.log_format)
    policy = Policy.load(settings)
    with open_store(settings.state) as store, web_page(settings):
        policy.check_intended(store)
        log.info(
            "started",
            bundle=policy.label,
            device=policy.predictor.device,
            state=str(settings.state),
        )
        _warn_of_idle(settings)
        # A batch makes thousands of short-lived objects, and hardly any reference loops.
        gc.set_threshold(50_000)
        # Ready does not wait for the broker, which may well start after us.
        systemd.notify("READY=1")
        service = Service(store, policy)
        while not signals.stop:
            if signals.reload:
                signals.reload = False
                service.reload(load_settings)
            service.turn()
        systemd.notify("STOPPING=1")
        service.stop()
    log.info("stopped")


def _warn_of_idle(settings: Settings) -> None:
    for note in settings.without_effect:
        log.warning(note)


class Signals:
    """Handlers only take note, so that no signal can cut a batch in two."""

    def __init__(self) -> None:
        self.stop = self.reload = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop", True))
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "stop", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "reload", True))


class Service:
    """Joins a monitor to the broker, and keeps it going through losses of broker or store."""

    def __init__(self, store: Store, policy: Policy) -> None:
        self._store, self._topics = store, policy.settings.topics
        self._receiver = Receiver(store, policy)
        self._connection: Connection | None = None
        self._backoff = Backoff()
        self._batch: list[Delivery] = []  # read, and not yet committed
        self._batch_since = 0.0
        self._store_failed = False
        self._online_seconds = float(store.recall("online_seconds") or 0)
        self._last_turn = time.monotonic()
        self._next_heartbeat = self._next_housekeeping = self._next_closing = 0.0
        metrics.STORE_WRITABLE.set(1)

    @property
    def _monitor(self) -> Monitor:
        return self._receiver.monitor

    def turn(self) -> None:
        """Do one short step of whatever is due."""
        try:
            self._keep_time()
            if self._store_failed:
                self._recover()
            elif self._connection:
                self._serve(self._connection)
            elif self._batch:  # it cannot be acknowledged on the next connection, so it goes first
                self._commit()
            else:
                self._connect()
        except StoreError as error:
            self._go_offline(error)

    def reload(self, load_settings: Callable[[], Settings]) -> None:
        """Swap the policy between two batches. A bad one leaves the old running."""
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        old = self._monitor.policy.settings
        try:
            new = load_settings()
            settings = old.model_copy(update={key: getattr(new, key) for key in RELOADABLE})
            policy = Policy.load(settings)
            policy.check_step(self._store)
            self._receiver = Receiver(self._store, policy)
        except Exception as error:  # whatever is wrong with the new one, the old one works
            log.error("reload failed, so the old settings stay", reason=str(error))
        else:
            self._next_housekeeping = 0
            if ignored := [key for key, value in new if value != getattr(settings, key)]:
                log.warning("these settings change only on a restart", settings=ignored)
            _warn_of_idle(settings)
            log.info("reloaded", bundle=self._monitor.policy.label)
        systemd.notify("READY=1")

    def stop(self) -> None:
        """Publish what there is time for. The rest is safe in the outbox, or with the broker."""
        if connection := self._connection:
            link, sender = connection.link, connection.sender
            deadline = time.monotonic() + STOP_TIMEOUT
            while (self._batch or link.inbox or not sender.idle) and time.monotonic() < deadline:
                self._read(connection)
                self._commit()
                if link.lost:
                    break
                link.pump(0 if sender.idle else MAX_WAIT)
                sender.send()
            connection.close(self._monitor)
            self._commit(housekeeping=True)

    def _connect(self) -> None:
        if (wait := self._backoff.next_attempt - time.monotonic()) > 0:
            time.sleep(min(wait, MAX_WAIT))
            return
        try:
            self._connection = Connection(self._monitor)
        except SettingsError as error:
            if not self._backoff.had_loss:
                raise
            self._backoff.failed(str(error))  # a certificate may be half way through its renewal
        except BrokerError as error:
            self._backoff.failed(str(error))
        else:
            self._backoff.connected()
            self._last_turn = time.monotonic()
            self._next_closing = self._last_turn + BACKLOG_TIME
            self._connection.begin(self._monitor, after_loss=self._backoff.had_loss)

    def _serve(self, connection: Connection) -> None:
        link, sender = connection.link, connection.sender
        connection.announce(self._monitor)
        sender.send()
        # Housekeeping and new batches both add to the outbox, so at first they let it empty.
        due = self._next_housekeeping + (HOUSEKEEPING if sender.busy else 0)
        housekeeping = time.monotonic() >= due
        predicting = self._monitor.busy
        has_work = housekeeping or predicting or self._batch or (link.inbox and not sender.busy)
        link.pump(0 if has_work else MAX_WAIT)
        delaying = sender.busy and time.monotonic() - link.inbox_since < MAX_BATCH_DELAY
        if link.lost or (not self._batch and (link.full or not delaying)):
            self._read(connection)
        metrics.QUEUE_DEPTH.set(len(self._batch) + len(link.inbox))
        if self._batch or housekeeping or predicting:
            self._commit(housekeeping=housekeeping)
        if not (self._batch or link.lost) and time.monotonic() >= self._next_closing:
            self._do_what_is_due(connection)
        for request in self._receiver.take_requests():
            link.publish_once(*request)
        if link.lost:
            self._backoff.lost(link.lost, self._monitor.policy.settings.name)
            self._disconnect()

    def _do_what_is_due(self, connection: Connection) -> None:
        if self._monitor.is_anything_due(time.time()):
            with self._transaction() as time_is_up:
                self._monitor.do_what_is_due(time_is_up)
            connection.sender.notify()
        else:
            self._next_closing = time.monotonic() + HEARTBEAT

    def _read(self, connection: Connection) -> None:
        link, topics = connection.link, self._topics
        self._batch_since = link.inbox_since
        for delivery in link.take():
            if not link.is_v5 and topics.is_alert(delivery.topic):
                connection.sender.hear_echo(delivery)
            else:
                self._batch.append(delivery)

    def _commit(self, *, housekeeping: bool = False) -> None:
        """Take as much of the batch as there is time for, and only then acknowledge that much."""
        batch, connection, monitor = self._batch, self._connection, self._monitor
        with self._transaction() as time_is_up:
            if connection:
                connection.sender.remove_delivered()
            taken = self._receiver.take(batch, time_is_up)
            if housekeeping:
                days = min(monitor.policy.settings.silent_days, monitor.policy.settings.replay_days)
                pause = 0 if monitor.keep_house(time_is_up) else min(HOUSEKEEPING, days * DAY / 4)
                self._next_housekeeping = time.monotonic() + pause
        self._batch = batch[taken:]
        if taken:
            metrics.LATENCY.observe(time.monotonic() - self._batch_since)
        if connection:
            connection.link.acknowledge(batch[:taken])
            connection.sender.notify()

    @contextmanager
    def _transaction(self) -> Iterator[Callable[[], bool]]:
        """Gives the test of whether its time is up."""
        deadline = time.monotonic() + MAX_TRANSACTION
        with self._monitor.transaction(
            time.time(), self._online_seconds, finish=False, keep_alive=self._keep_alive
        ):
            yield lambda: time.monotonic() > deadline

    def _keep_alive(self) -> None:
        systemd.notify("WATCHDOG=1")
        if self._connection:
            self._connection.link.pump(0)

    def _keep_time(self) -> None:
        """Count the time spent online, and at each heartbeat show that the loop is turning."""
        now = time.monotonic()
        if self._connection:
            self._online_seconds += now - self._last_turn
        self._last_turn = now
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT
            systemd.notify("WATCHDOG=1")
            metrics.HEARTBEAT.set_to_current_time()
            if self._connection and self._connection.sender.has_delivered:
                self._commit()
            metrics.OUTBOX_DEPTH.set(count_unsent(self._store))

    def _go_offline(self, error: StoreError) -> None:
        """A monitor that cannot write is not monitoring, and subscribers should know."""
        log.error("the store cannot be written; offline until it can", reason=str(error))
        systemd.notify(f"STATUS=offline: {error}")
        metrics.STORE_WRITABLE.set(0)
        self._store_failed = True
        self._receiver = Receiver(self._store, self._monitor.policy)
        self._disconnect()

    def _recover(self) -> None:
        # The batch is kept, since QoS 0 messages will not come again. The others come as repeats.
        time.sleep(HEARTBEAT)
        self._commit(housekeeping=True)
        self._store_failed = False
        metrics.STORE_WRITABLE.set(1)
        log.info("the store can be written again")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close(self._monitor)
