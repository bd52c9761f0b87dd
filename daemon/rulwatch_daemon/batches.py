"""Takes what the daemon has read into the store, in transactions of bounded length."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rulwatch_daemon import metrics
from rulwatch_daemon.core.monitor import DAY, CommandIn, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.mqtt.connection import Connection
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.safekeeping import Safekeeping
from rulwatch_daemon.store import Writer

# Both in seconds.
MAX_TRANSACTION = 1.0  # then it takes no more, so that the watchdog and the broker hear from us
HOUSEKEEPING = 60.0  # between looks for silent engines and expired replays


class Batches:
    """`keep_alive` is called often within a transaction that cannot be kept short."""

    def __init__(
        self,
        store: Writer,
        policy: Policy,
        safekeeping: Safekeeping,
        keep_alive: Callable[[], object],
    ) -> None:
        self._safekeeping, self._keep_alive = safekeeping, keep_alive
        self.receiver = Receiver(store, policy)
        self.waiting: list[Delivery] = []  # read, and not yet committed
        self._waiting_since = 0.0
        self.online_seconds = float(store.recall("online_seconds") or 0)
        self._next_housekeeping = 0.0

    @property
    def monitor(self) -> Monitor:
        return self.receiver.monitor

    @property
    def has_work(self) -> bool:
        """Whether messages or predictions are left over from the last transaction."""
        return bool(self.waiting) or self.monitor.busy

    def start_over(self, receiver: Receiver) -> None:
        """Go on with a new receiver, which has cached nothing. The messages that wait are kept."""
        self.receiver = receiver
        self._next_housekeeping = 0.0

    def is_housekeeping_due(self, *, can_wait: bool) -> bool:
        return time.monotonic() >= self._next_housekeeping + (HOUSEKEEPING if can_wait else 0)

    def read(self, connection: Connection) -> None:
        self._waiting_since = connection.link.inbox_since
        self.waiting += connection.read(self.receiver)

    def commit(self, connection: Connection | None, *, housekeeping: bool = False) -> None:
        """Take as many messages as there is time for, and only then acknowledge those."""
        with self.transaction(now := time.time()) as time_is_up:
            if connection:
                connection.sender.remove_delivered()
            taken = self.waiting[: self.receiver.take(self.waiting, time_is_up)]
            self._safekeeping.taking(taken, now)
            if housekeeping:
                self._keep_house(time_is_up)
        del self.waiting[: len(taken)]
        if taken:
            metrics.LATENCY.observe(time.monotonic() - self._waiting_since)
        if connection:
            self._safekeeping.publish_mark(connection.link)
            connection.link.acknowledge(taken)
            connection.sender.notify()

    def obey(self, command: CommandIn) -> None:
        """Take a command from the web page."""
        with self.transaction(now := time.time()):
            self.monitor.take([command])
            self._safekeeping.taking_from_page(command, now)

    def do_what_is_due(self) -> bool:
        """Take in late cycles and close steps whose wait is over. Return whether there were any."""
        if not self.monitor.is_anything_due(now := time.time()):
            return False
        with self.transaction(now) as time_is_up:
            self.monitor.do_what_is_due(time_is_up)
        return True

    @contextmanager
    def transaction(self, now: float) -> Iterator[Callable[[], bool]]:
        """Gives the test of whether its time is up."""
        deadline = time.monotonic() + MAX_TRANSACTION
        with self.monitor.transaction(
            now, self.online_seconds, finish=False, keep_alive=self._keep_alive
        ):
            yield lambda: time.monotonic() > deadline

    def _keep_house(self, time_is_up: Callable[[], bool]) -> None:
        settings = self.monitor.policy.settings
        pause = min(HOUSEKEEPING, min(settings.silent_days, settings.replay_days) * DAY / 4)
        is_more_left = self.monitor.keep_house(time_is_up)
        self._next_housekeeping = time.monotonic() + (0 if is_more_left else pause)
        if not is_more_left:
            self.receiver.empty_caches()
