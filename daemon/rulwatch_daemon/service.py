"""The main loop: read a batch, commit it, acknowledge it, publish the outbox.

It is one thread. Whatever arrives while a batch is being predicted waits in the socket and becomes
the next batch, so a lone cycle waits for no timer, and a backlog is served in bulk.
"""

import gc
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import structlog

from rulwatch_daemon import health, metrics, systemd
from rulwatch_daemon.checkup import Checkup
from rulwatch_daemon.core.monitor import DAY, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import BrokerError, MovedError, SettingsError, StoreError
from rulwatch_daemon.health_file import health_file
from rulwatch_daemon.logs import configure_logs
from rulwatch_daemon.mqtt.connection import STOP_TIMEOUT, Backoff, BrokerMemory, Connection
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.outputs.notify.notifier import Notifier
from rulwatch_daemon.safekeeping import Safekeeping
from rulwatch_daemon.settings import RELOADABLE, Settings
from rulwatch_daemon.store import Writer, open_store
from rulwatch_daemon.store.damage import UNREADABLE
from rulwatch_daemon.web.commands import PageCommands
from rulwatch_daemon.web.process import web_page

# All in seconds.
MAX_WAIT = 0.2  # for traffic, which is how soon a signal is noticed
HEARTBEAT = 1.0  # between feeding the watchdog, emptying the outbox and retrying a failed store
HOUSEKEEPING = 60.0  # between looks for silent engines and expired replays
MAX_TRANSACTION = 1.0  # then it takes no more, so that the watchdog and the broker hear from us
MAX_BATCH_DELAY = 0.25  # how long a batch waits for the last one's predictions to be sent
BACKLOG_TIME = 5.0  # after connecting, for samples that the broker kept, before any step is due

CHECKING = "the store may be damaged; the daemon is checking it, and will go on by itself"

log = structlog.get_logger()


def serve(load_settings: Callable[[], Settings]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load_settings` again."""
    signals = Signals()
    settings = load_settings()
    configure_logs(settings.log_format)
    policy = Policy.load(settings)
    with (
        open_store(settings.state) as store,
        health_file(settings.state) as show_health,
        web_page(settings) as page,
    ):
        store.repairing(partial(policy.check_intended, store))
        log.info(
            "started",
            bundle=policy.label,
            device=policy.device,
            state=str(settings.state),
        )
        _warn_of_idle(settings)
        # A batch makes thousands of short-lived objects, and hardly any reference loops.
        gc.set_threshold(50_000)
        service = store.repairing(partial(Service, store, policy))
        # Ready does not wait for the broker, which may well start after us.
        systemd.notify("READY=1")
        while not signals.stop:
            if signals.reload:
                signals.reload = False
                service.reload(load_settings)
            service.turn(page)
            show_health()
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

    def __init__(self, store: Writer, policy: Policy) -> None:
        self._store = store
        self._receiver = Receiver(store, policy)
        self._notifier = Notifier(store, policy.settings)
        self._safekeeping = Safekeeping(store, policy.settings)
        self._connection: Connection | None = None
        self._backoff, self._broker, self._checkup = Backoff(), BrokerMemory(), Checkup()
        self._batch: list[Delivery] = []  # read, and not yet committed
        self._batch_since = 0.0
        self._failure: Exception | None = None  # while the store cannot be used
        self._next_recovery = 0.0
        self._online_seconds = float(store.recall("online_seconds") or 0)
        self._last_turn = time.monotonic()
        self._next_heartbeat = self._next_housekeeping = self._next_closing = 0.0
        metrics.STORE_WRITABLE.set(1)

    @property
    def _monitor(self) -> Monitor:
        return self._receiver.monitor

    def turn(self, page: PageCommands | None = None) -> None:
        """Do one short step of whatever is due."""
        try:
            self._keep_time()
            # People are told of a failed store too, as far as it can still be read.
            with suppress(*UNREADABLE if self._failure else ()):
                self._notifier.turn(health.problems)
            if self._failure:
                self._recover(self._failure)
            else:
                self._work(page)
        except (SettingsError, BrokerError):
            raise
        except Exception as error:  # damage can show as any error, so `_recover` looks for it
            if self._failure and not isinstance(error, StoreError):
                raise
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
            self._notifier.configure(settings)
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
        self._notifier.stop()
        try:
            self._store.check_in_place()
        except MovedError:  # what only we still have open must be written back first
            self._disconnect()
            self._store.reopen()
        self._finish()
        self._safekeeping.close()
        health.report("store", None)

    def _finish(self) -> None:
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
            self._safekeeping.publish_mark(link, now=True)
            connection.close(self._monitor)
            self._commit(housekeeping=True)

    def _work(self, page: PageCommands | None) -> None:
        if page and (command := page.take()):
            with self._transaction(now := time.time()):
                self._monitor.take([command])
                self._safekeeping.taking_from_page(command, now)
            self._wake_sender()
        elif self._safekeeping.update_alerts(self._monitor, self._transaction):
            self._wake_sender()
        elif self._connection:
            self._serve(self._connection)
        elif self._batch:  # it cannot be acknowledged on the next connection, so it goes first
            self._commit()
        elif not self._safekeeping.take_kept(self._receiver, self._transaction):
            self._connect()

    def _wake_sender(self) -> None:
        if self._connection:
            self._connection.sender.notify()

    def _connect(self) -> None:
        if (wait := self._backoff.next_attempt - time.monotonic()) > 0:
            time.sleep(min(wait, MAX_WAIT))
            return
        try:
            self._connection = Connection(self._monitor, self._broker)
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
            self._safekeeping.connected(self._connection.link)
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
        has_unread = self._batch or link.lost or connection.order.holding
        if not has_unread and time.monotonic() >= self._next_closing:
            self._do_what_is_due(connection)
        self._safekeeping.publish_mark(link)
        for request in self._receiver.take_requests():
            link.publish_once(*request)
        if link.lost:
            name = self._monitor.policy.settings.name
            self._backoff.lost(link.lost, name, on_trial=connection.note_loss())
            self._disconnect()

    def _do_what_is_due(self, connection: Connection) -> None:
        if self._monitor.is_anything_due(now := time.time()):
            with self._transaction(now) as time_is_up:
                self._monitor.do_what_is_due(time_is_up)
            connection.sender.notify()
        else:
            self._next_closing = time.monotonic() + HEARTBEAT

    def _read(self, connection: Connection) -> None:
        self._batch_since = connection.link.inbox_since
        self._batch += connection.read(self._receiver)

    def _commit(self, *, housekeeping: bool = False) -> None:
        """Take as much of the batch as there is time for, and only then acknowledge that much."""
        batch, connection, monitor = self._batch, self._connection, self._monitor
        with self._transaction(now := time.time()) as time_is_up:
            if connection:
                connection.sender.remove_delivered()
            taken = self._receiver.take(batch, time_is_up)
            self._safekeeping.taking(batch[:taken], now)
            if housekeeping:
                days = min(monitor.policy.settings.silent_days, monitor.policy.settings.replay_days)
                pause = 0 if monitor.keep_house(time_is_up) else min(HOUSEKEEPING, days * DAY / 4)
                self._next_housekeeping = time.monotonic() + pause
        self._batch = batch[taken:]
        if taken:
            metrics.LATENCY.observe(time.monotonic() - self._batch_since)
        if connection:
            self._safekeeping.publish_mark(connection.link)
            connection.link.acknowledge(batch[:taken])
            connection.sender.notify()

    @contextmanager
    def _transaction(self, now: float) -> Iterator[Callable[[], bool]]:
        """Gives the test of whether its time is up."""
        deadline = time.monotonic() + MAX_TRANSACTION
        with self._monitor.transaction(
            now, self._online_seconds, finish=False, keep_alive=self._keep_alive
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
            if not self._failure:
                self._tend_store()

    def _tend_store(self) -> None:
        if self._connection and self._connection.sender.has_delivered:
            self._commit()
        self._store.tend()
        self._safekeeping.refresh()
        self._checkup.run(self._monitor)

    def _go_offline(self, error: Exception) -> None:
        """A monitor that cannot write is not monitoring, and subscribers should know."""
        log.error("the store cannot be used; offline until it can", reason=str(error))
        metrics.STORE_WRITABLE.set(0)
        health.report("store", str(error) if isinstance(error, StoreError) else CHECKING)
        self._failure = error
        self._disconnect()

    def _recover(self, failure: Exception) -> None:
        if (wait := self._next_recovery - (start := time.monotonic())) > 0:
            time.sleep(min(wait, MAX_WAIT))
            return
        try:
            self._store.recover_from(failure)
        finally:  # copying a large store onto a full disk is not tried every second
            self._next_recovery = time.monotonic() + max(HEARTBEAT, 5 * (time.monotonic() - start))
        self._failure = None
        self._receiver = Receiver(self._store, self._monitor.policy)
        self._safekeeping.refresh()
        # The batch is kept, since QoS 0 messages will not come again. The others come as repeats.
        self._commit(housekeeping=True)
        self._notifier.stop()  # a repaired or replaced store may have other outboxes
        self._notifier = Notifier(self._store, self._monitor.policy.settings)
        self._next_recovery = 0.0
        metrics.STORE_WRITABLE.set(1)
        health.report("store", None)
        log.info("the store can be written again")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            try:
                connection.close(self._monitor)
            except UNREADABLE:  # its last status asks the store
                connection.link.close()
