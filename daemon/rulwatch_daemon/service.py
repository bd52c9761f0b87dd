"""The main loop: read a batch, commit it, acknowledge it, publish the outbox.

It is one thread. Whatever arrives while a batch is being predicted waits in the socket and becomes
the next batch, so a lone cycle waits for no timer, and a backlog is served in bulk.
"""

import gc
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from rulwatch_daemon import health, metrics, systemd
from rulwatch_daemon.batches import Batches
from rulwatch_daemon.checkup import Checkup
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import BrokerError, MovedError, SettingsError
from rulwatch_daemon.health_file import health_file
from rulwatch_daemon.logs import configure_logs
from rulwatch_daemon.mqtt.connection import STOP_TIMEOUT, Backoff, BrokerMemory, Connection
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.outage import StoreOutage, is_curable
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
MAX_BATCH_DELAY = 0.25  # how long a batch waits for the last one's predictions to be sent
BACKLOG_TIME = 5.0  # after connecting, for samples that the broker kept, before any step is due

# The reason stays in the log, since it may quote the configuration, and the status is for anyone.
RELOAD_FAILED = "the last reload failed, so the old settings stay; see the log, and reload again"

log = structlog.get_logger()


def serve(load_settings: Callable[[], Settings]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `load_settings` again."""
    signals = Signals()
    settings = load_settings()
    configure_logs(settings.log_format)
    policy = Policy.load(settings)
    with (
        open_store(settings.state, log.info) as store,
        health_file(settings.state) as show_health,
        web_page(settings) as page,
    ):
        signals.defer_stops()  # not before, so that a long migration can be stopped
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
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "reload", True))

    def defer_stops(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stop", True))
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "stop", True))


class Service:
    """Decides what to do next, and keeps going through losses of the broker or the store."""

    def __init__(self, store: Writer, policy: Policy) -> None:
        self._store = store
        self._safekeeping = Safekeeping(store, policy.settings)
        self._batches = Batches(store, policy, self._safekeeping, self._keep_alive)
        self._notifier = Notifier(store, policy.settings)
        self._connection: Connection | None = None
        self._backoff, self._broker = Backoff(), BrokerMemory()
        self._checkup, self._outage = Checkup(), StoreOutage()
        self._last_turn = time.monotonic()
        self._next_heartbeat = self._next_due = 0.0

    @property
    def _monitor(self) -> Monitor:
        return self._batches.monitor

    def turn(self, page: PageCommands | None = None) -> None:
        """Do one short step of whatever is due."""
        try:
            self._keep_time()
            if self._outage.cause:
                with suppress(*UNREADABLE):  # people are told of this too, if the store lets us
                    self._notifier.turn(health.problems)
                self._recover()
            else:
                self._notifier.turn(health.problems)
                self._work(page)
        except (SettingsError, BrokerError):
            raise
        except Exception as error:  # damage can show as any error, so `_recover` looks for it
            if self._outage.cause and not is_curable(error):
                raise
            # A monitor that cannot write is not monitoring, and subscribers should know.
            self._outage.begin(error)
            self._disconnect()

    def reload(self, load_settings: Callable[[], Settings]) -> None:
        """Swap the policy between two batches. A bad one leaves the old running."""
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        old = self._monitor.policy.settings
        try:
            new = load_settings()
            settings = old.model_copy(update={key: getattr(new, key) for key in RELOADABLE})
            policy = Policy.load(settings)
            policy.check_step(self._store)
            receiver = Receiver(self._store, policy)
            self._notifier.configure(settings)  # last, since it cannot be undone
            self._batches.start_over(receiver)
        except Exception as error:  # whatever is wrong with the new one, the old one works
            log.error("reload failed, so the old settings stay", reason=str(error))
            health.report("reload", RELOAD_FAILED)
        else:
            health.report("reload", None)
            if ignored := [key for key, value in new if value != getattr(settings, key)]:
                log.warning("these settings change only on a restart", settings=ignored)
            _warn_of_idle(settings)
            log.info("reloaded", bundle=policy.label)
        systemd.notify("READY=1")

    def stop(self) -> None:
        """Publish what there is time for. The rest is safe in the outbox, or with the broker."""
        self._notifier.stop()
        try:
            self._store.check_in_place()
        except MovedError:  # what only we still have open must be written back first
            self._disconnect()
            self._store.reopen()
        if self._connection:
            self._finish(self._connection)
        self._safekeeping.close()
        health.report("store", None)
        health.report("reload", None)

    def _work(self, page: PageCommands | None) -> None:
        batches, safekeeping = self._batches, self._safekeeping
        if page and (command := page.take()):
            batches.obey(command)
            self._wake_sender()
        elif safekeeping.update_alerts(self._monitor, batches.transaction):
            self._wake_sender()
        elif self._connection:
            self._serve(self._connection)
        elif batches.waiting:  # they cannot be acknowledged on the next connection, so go first
            batches.commit(None)
        elif safekeeping.take_kept(batches.receiver, batches.transaction):
            pass
        elif time.monotonic() >= self._backoff.next_attempt:
            self._connect()
        elif batches.has_work:  # the alerts among these predictions can reach people without it
            batches.commit(None)
        else:
            _nap_until(self._backoff.next_attempt)

    def _serve(self, connection: Connection) -> None:
        """One turn while online: publish, read, commit, and do what time has brought."""
        batches, link, sender = self._batches, connection.link, connection.sender
        connection.announce(self._monitor)
        sender.send()

        # Housekeeping and new batches both add to the outbox, so at first they let it empty.
        housekeeping = batches.is_housekeeping_due(can_wait=sender.busy)
        has_work = housekeeping or batches.has_work or (link.inbox and not sender.busy)
        link.pump(0 if has_work else MAX_WAIT)
        delaying = sender.busy and time.monotonic() - link.inbox_since < MAX_BATCH_DELAY
        if link.lost or (not batches.waiting and (link.full or not delaying)):
            batches.read(connection)
        metrics.QUEUE_DEPTH.set(len(batches.waiting) + len(link.inbox))
        if housekeeping or batches.has_work:
            batches.commit(connection, housekeeping=housekeeping)

        # A step must not close, nor a gap count as real, while what fills it may be waiting.
        has_untaken = batches.waiting or link.lost or connection.order.holding
        if not has_untaken and time.monotonic() >= self._next_due:
            if batches.do_what_is_due():
                sender.notify()
            else:
                self._next_due = time.monotonic() + HEARTBEAT
        self._safekeeping.publish_mark(link)
        for request in batches.receiver.take_requests():
            link.publish_once(*request)
        if link.lost:
            name = self._monitor.policy.settings.name
            self._backoff.lost(link.lost, name, on_trial=connection.note_loss())
            self._disconnect()

    def _finish(self, connection: Connection) -> None:
        batches, link, sender = self._batches, connection.link, connection.sender
        deadline = time.monotonic() + STOP_TIMEOUT
        while (batches.waiting or link.inbox or not sender.idle) and time.monotonic() < deadline:
            batches.read(connection)
            batches.commit(connection)
            if link.lost:
                break
            link.pump(0 if sender.idle else MAX_WAIT)
            sender.send()
        self._safekeeping.publish_mark(link, now=True)
        connection.close(self._monitor)
        batches.commit(connection, housekeeping=True)

    def _wake_sender(self) -> None:
        if self._connection:
            self._connection.sender.notify()

    def _connect(self) -> None:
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
            self._safekeeping.connected(self._connection.link)
            self._connection.begin(self._monitor, after_loss=self._backoff.had_loss)
            self._last_turn = time.monotonic()
            self._next_due = self._last_turn + BACKLOG_TIME

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            try:
                connection.close(self._monitor)
            except UNREADABLE:  # its last status asks the store
                connection.link.close()

    def _recover(self) -> None:
        if time.monotonic() < self._outage.next_attempt:
            _nap_until(self._outage.next_attempt)
            return
        self._outage.attempt_recovery(self._store, HEARTBEAT)
        self._batches.start_over(Receiver(self._store, self._monitor.policy))
        self._safekeeping.refresh()
        # The batch is kept, since QoS 0 messages will not come again. The others come as repeats.
        self._batches.commit(None, housekeeping=True)
        self._notifier.reread_store()
        self._outage.end()

    def _keep_time(self) -> None:
        """Count the time spent online, and at each heartbeat show that the loop is turning."""
        now = time.monotonic()
        if self._connection:
            self._batches.online_seconds += now - self._last_turn
        self._last_turn = now
        health.report("loop", None)
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT
            systemd.notify("WATCHDOG=1")
            metrics.HEARTBEAT.set_to_current_time()
            if not self._outage.cause:
                self._tend_store()

    def _tend_store(self) -> None:
        if self._connection and self._connection.sender.has_delivered:
            self._batches.commit(self._connection)
        self._store.tend()
        self._safekeeping.refresh()
        self._checkup.run(self._monitor)

    def _keep_alive(self) -> None:
        """Within a long transaction. No alert can leave meanwhile, so in time that is unhealthy."""
        systemd.notify("WATCHDOG=1")
        is_stalled = time.monotonic() - self._last_turn > health.STALLED
        health.report("loop", health.NOT_TURNING if is_stalled else None)
        if self._connection:
            self._connection.keep_alive()


def _nap_until(moment: float) -> None:
    time.sleep(max(0.0, min(moment - time.monotonic(), MAX_WAIT)))
