"""Finds the problems that show only in the state folder.

These are messages that wait or were missed, engines that were turned away, and a failed backup.
"""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from rulwatch_daemon import health, metrics
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store import Store, losses, missed
from rulwatch_daemon.store.outbox import Outbox, last_event_id

# Seconds that a message may wait for the broker. Alerts go first, so they get less.
ALERT_PATIENCE, PATIENCE = 60, 300
# A file in the state folder, with the reason. The backups' unit has this name too.
BACKUP_FAILED = "backup-failed"


class Ages:
    """How long events have waited. Their ids only rise, so a note of the highest dates them all."""

    def __init__(self) -> None:
        self._notes: deque[tuple[int, float]] = deque()  # the highest id, and when it was

    def note(self, oldest: int | None, newest: int, now: float) -> None:
        """Give the lowest and the highest id that wait now."""
        notes = self._notes
        while notes and (oldest is None or notes[0][0] < oldest):
            notes.popleft()
        if oldest is None or (notes and newest <= notes[-1][0]):
            return
        # While one event is stuck the notes grow sparser, or there would be no end to them.
        if not notes or now - notes[-1][1] >= (now - notes[0][1]) / 100:
            notes.append((newest, now))

    def of(self, id_: int | None, now: float) -> float:
        """At least so many seconds. The time before the daemon started does not count."""
        since = (at for highest, at in self._notes if id_ is not None and id_ <= highest)
        return now - next(since, now)


class Checkup:
    def __init__(self) -> None:
        self._ages = Ages()

    def run(self, monitor: Monitor) -> None:
        """Call this every second or so, between transactions."""
        self._check_outbox(monitor.store)
        _check_room(monitor)
        with suppress(StoreError):
            missed.review(monitor.store, time.time())
        report_missed(monitor.store, state := monitor.policy.settings.state)
        _check_backup(state / BACKUP_FAILED)

    def _check_outbox(self, store: Store) -> None:
        outbox, now = Outbox(store, "mqtt"), time.monotonic()
        oldest = outbox.oldest(only_alerts=False)
        self._ages.note(oldest, last_event_id(store), now)
        metrics.OUTBOX_DEPTH.set(outbox.count())
        metrics.OUTBOX_AGE.set(age := self._ages.of(oldest, now))
        problem = None
        if self._ages.of(outbox.oldest(only_alerts=True), now) > ALERT_PATIENCE:
            problem = f"an alert has waited over {ALERT_PATIENCE} s for the broker to take it"
        elif age > PATIENCE:
            problem = f"a message has waited over {PATIENCE} s for the broker to take it"
        health.report("outbox", problem)


def report_missed(store: Store, state: Path) -> None:
    problem = None
    if found := missed.current(store):
        awaited = f"engines such as {found.unheard} have" if found.unheard else "every engine has"
        problem = (
            f"messages may be missing from before {losses.moment(found.at)}: {found.cause}. This "
            f"shows at least until {awaited} reported since, unless you run "
            f"`{losses.command('accept-loss', state)}`"
        )
    health.report("missed", problem)


def _check_backup(note: Path) -> None:
    problem, reason = None, ""
    if note.exists():
        with suppress(OSError):  # it may be root's, and on a full disk it is empty
            reason = note.read_text("utf-8", "replace").partition("\n")[0][:500]
        problem = (
            f"the last scheduled backup failed ({reason or 'see its log'}); run it again with "
            f"`systemctl start rulwatch-backup`, or delete {note.absolute()}"
        )
    health.report("backup", problem)


def _check_room(monitor: Monitor) -> None:
    """An engine that was turned away is unwatched until there is room, however seldom it asks."""
    store, limit, problem = monitor.store, monitor.policy.settings.max_engines, None
    if first := store.recall("turned_away"):
        if monitor.engines.census().watched >= limit:
            problem = (
                f"engines such as {first} are turned away, since {limit} are watched already; "
                "retire some, or raise max_engines"
            )
        else:
            with suppress(StoreError), store.transaction():
                store.remember("turned_away", None)
    health.report("max_engines", problem)
