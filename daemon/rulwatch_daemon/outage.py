"""A time in which the store cannot be used: what people are told, and when to try it again."""

import time

import structlog

from rulwatch_daemon import health, metrics
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store import Writer
from rulwatch_daemon.store.database import disk_advice

CHECKING = "the store may be damaged; the daemon is checking it, and will go on by itself"
REST = 5  # times as long as an attempt took, so that a large store is not copied every second

log = structlog.get_logger()


class StoreOutage:
    def __init__(self) -> None:
        self.cause: Exception | None = None  # while the store cannot be used
        self.next_attempt = 0.0
        self._logged: str | None = None
        metrics.STORE_WRITABLE.set(1)

    def begin(self, cause: Exception) -> None:
        """Call this at each failure. One that is like the last is not logged again."""
        self.cause = cause
        if str(cause) != self._logged:
            self._logged = str(cause)
            log.error("the store cannot be used; offline until it can", reason=self._logged)
        metrics.STORE_WRITABLE.set(0)
        health.report("store", _problem(cause))

    def attempt_recovery(self, store: Writer, least_pause: float) -> None:
        """Do what may let the store work again. Only a commit can show whether it does."""
        assert self.cause
        start = time.monotonic()
        try:
            store.recover_from(self.cause)
        finally:
            now = time.monotonic()
            self.next_attempt = now + max(least_pause, REST * (now - start))
        self.cause = None

    def end(self) -> None:
        self.next_attempt, self._logged = 0.0, None
        metrics.STORE_WRITABLE.set(1)
        health.report("store", None)
        log.info("the store can be written again")


def is_curable(error: Exception) -> bool:
    """Whether waiting may help, as it does with a full disk and not with a fault of ours."""
    return isinstance(error, StoreError) or bool(disk_advice(error))


def _problem(cause: Exception) -> str:
    if advice := disk_advice(cause):  # SQLite's own error, from outside a transaction
        return f"cannot use the store: {cause}; {advice}"
    return str(cause) if isinstance(cause, StoreError) else CHECKING
