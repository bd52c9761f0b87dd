"""Sends one destination its alerts, digests, reminders and news of the daemon's health."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import structlog
from pydantic import SecretStr

from rulwatch_daemon import health
from rulwatch_daemon.destination import Destination
from rulwatch_daemon.messages import Alert, Prediction
from rulwatch_daemon.outputs.notify import pace
from rulwatch_daemon.outputs.notify.attempt import Attempt
from rulwatch_daemon.outputs.notify.backlog import Backlog, Waiting
from rulwatch_daemon.outputs.notify.notification import Notification
from rulwatch_daemon.outputs.notify.outage import Outage
from rulwatch_daemon.outputs.notify.wording import Wording
from rulwatch_daemon.store import Store, notifications

UNHEALTHY_AFTER = 300.0  # seconds that an alert has waited
REMINDER_CHECK = 60.0  # seconds between looks for alerts to repeat
AT_A_TIME = 200  # alerts in one attempt on a webhook, or listed in a digest

_WEBHOOK = re.compile(r"(json|form|xml)s?://", re.IGNORECASE)

log = structlog.get_logger()


class Outgoing(NamedTuple):
    notification: Notification
    alerts: list[Waiting]  # those that it delivers


class Sender:
    """Nothing here waits for the destination. An alert leaves the outbox only after it is taken."""

    def __init__(self, store: Store, output: str, destination: Destination) -> None:
        """`configure` must follow."""
        self._store, self._outbox = store, notifications.DestinationOutbox(store, output)
        self._backlog = Backlog(store, self._outbox, destination)
        self._pace = pace.Pace()
        self._attempt: Attempt | None = None
        self._outgoing: list[Outgoing] = []  # in the attempt
        self._confirmed = 0  # how many of those have been noted as delivered
        self._failure: str | None = None
        self._news_failed = False
        self._problem: str | None = None  # as reported to `health`
        self._saved: dict[str, Any] = {"reminded": 0.0, "told": False} | self._outbox.recall()
        self._reminded: float = self._saved["reminded"]  # in Unix time, to outlast a restart
        self._next_reminder_check = 0.0
        self._outage = Outage(time.monotonic(), told=bool(self._saved["told"]))

    def configure(
        self, destination: Destination, label: str, url: SecretStr, wording: Wording
    ) -> None:
        """Take new settings, with the same filters, and try again at once."""
        self._destination, self._label, self._url, self._wording = destination, label, url, wording
        self._is_webhook = bool(_WEBHOOK.match(url.get_secret_value()))
        self._wants_health = destination.health or (
            destination.health is None and not self._is_webhook
        )
        self._repeat = destination.repeat_hours * 3600 or math.inf
        self._pace.forget_failures()

    def turn(self, problems: Sequence[str]) -> None:
        """Note how the attempt went, and start the next. `problems` are those of the daemon."""
        now = time.monotonic()
        if self._wants_health:
            self._outage.observe(now, [one for one in problems if one != self._problem])
        else:
            self._outage = Outage(now, told=False)
        self._follow_attempt(now)
        self._backlog.read()
        if not (self._attempt or self._backlog.is_reading) and (outgoing := self._compose(now)):
            self._outgoing, self._confirmed = outgoing, 0
            self._attempt = Attempt(self._url, [one.notification for one in outgoing])
        self._report_health(now)

    def save(self) -> None:
        """Write down what was delivered, and post the reminders that are due."""
        reminders = self._reminders_due()
        facts: dict[str, Any] = {
            "reminded": time.time() if reminders else self._reminded,
            "told": self._outage.told,
        }
        if self._backlog.finished or facts != self._saved:
            with self._store.transaction():
                self._outbox.remove(self._backlog.finished)
                for alert in reminders:
                    self._outbox.post_reminder(alert)
                self._outbox.remember(facts)
            self._backlog.finished, self._saved, self._reminded = [], facts, facts["reminded"]

    def stop(self) -> None:
        """What is under way stays in the outbox, and may arrive twice."""
        if self._attempt:
            self._attempt.cancel()
            self._note_deliveries(self._attempt, time.monotonic())
            self._attempt = None
        health.report(self._outbox.output, None)

    def _follow_attempt(self, now: float) -> None:
        if not (attempt := self._attempt):
            return
        is_over = attempt.is_over  # asked first, since `delivered` grows until then
        self._note_deliveries(attempt, now)
        if not is_over:
            return
        if self._confirmed < len(self._outgoing):
            self._failure = attempt.failure
            self._pace.failed(now)
            notification, alerts = self._outgoing[self._confirmed]
            self._backlog.failed(alerts)
            self._news_failed = notification.event == "health"
            log.warning(
                "a notification failed, and will be tried again",
                destination=self._label,
                reason=self._failure,
                waiting=len(self._backlog.waiting),
            )
        self._attempt, self._outgoing = None, []

    def _note_deliveries(self, attempt: Attempt, now: float) -> None:
        delivered = self._outgoing[self._confirmed : attempt.delivered]
        self._confirmed += len(delivered)
        for notification, alerts in delivered:
            self._pace.delivered(now)
            self._backlog.finish(alerts)
            if notification.event == "health":
                self._outage.delivered(now, notification)
            # An old alert that has only just arrived must not be repeated straight away.
            overdue = time.time() - self._repeat
            if any(one.standing == "critical" and one.issued < overdue for one in alerts):
                self._reminded = time.time()
        if delivered:
            self._failure = None
            count = sum(len(one.alerts) for one in delivered)
            log.info("notified", destination=self._label, messages=len(delivered), alerts=count)

    def _compose(self, now: float) -> list[Outgoing]:
        """What to send now, if anything."""
        waiting = self._backlog.waiting
        newest = next(reversed(waiting.values()), None)
        if not self._pace.may_try(now, has_news=bool(newest and not newest.tried)):
            return []
        outgoing = []
        if self._is_time_for_alerts(now):
            for one in waiting.values():
                one.tried = True
            outgoing = self._compose_alerts(now)
        if news := self._outage.news(now, self._repeat, self._wording):
            # As with alerts, what failed last must not keep the rest waiting.
            outgoing.insert(len(outgoing) if self._news_failed else 0, Outgoing(news, []))
        return outgoing

    def _is_time_for_alerts(self, now: float) -> bool:
        if not (oldest := self._backlog.oldest):
            return False
        if self._is_webhook:  # one process then serves many alerts
            return now - oldest.since >= pace.QUIET
        if self._pace.allowance(now) < 1:
            return False
        is_quiet = now - self._backlog.last_arrival >= pace.QUIET
        return now - oldest.since >= pace.LONGEST_WAIT or (
            is_quiet and not notifications.has_stale_engines(self._store)
        )

    def _compose_alerts(self, now: float) -> list[Outgoing]:
        alerts = self._backlog.in_order()
        alerts = self._backlog.without_needless(alerts[:AT_A_TIME] if self._is_webhook else alerts)
        if self._is_webhook or len(alerts) <= self._pace.allowance(now):
            return [
                Outgoing(self._wording.alert(*self._look_up(one), reminder=one.reminder), [one])
                for one in alerts
            ]
        # Each alert is listed once, as it stands after its last revision.
        latest = {one.episode: one for one in sorted(alerts, key=lambda one: one.id)}
        urgent = sorted(latest.values(), key=lambda one: one.urgency)
        digest = self._wording.digest(
            [one.standing for one in urgent],
            [self._look_up(one) for one in urgent[:AT_A_TIME]],
            reminder=all(one.reminder for one in alerts),
        )
        return [Outgoing(digest, alerts)]

    def _look_up(self, waiting: Waiting) -> tuple[Alert, Prediction | None]:
        alert = self._outbox.alert(waiting.id)
        return alert, notifications.newest_prediction(self._store, alert)

    def _reminders_due(self) -> list[Alert]:
        """All unacknowledged critical alerts are repeated together, once any of them is due."""
        now, overdue = time.monotonic(), time.time() - self._repeat
        # A `_reminded` in the future means that the clock was set back.
        is_recent = overdue < self._reminded <= time.time()
        if is_recent or now < self._next_reminder_check or self._backlog.is_reading:
            return []
        self._next_reminder_check = now + min(REMINDER_CHECK, self._repeat / 4)
        unsent = {one.subject for one in self._backlog.waiting.values()}
        alerts = [
            alert
            for alert in notifications.unacknowledged_critical(self._store)
            if self._destination.wants(alert)
            and (alert.fleet, alert.engine, alert.kind) not in unsent
        ]
        return alerts if any(alert.issued.timestamp() <= overdue for alert in alerts) else []

    def _report_health(self, now: float) -> None:
        oldest, self._problem = self._backlog.oldest, None
        if oldest and now - oldest.since >= UNHEALTHY_AFTER:
            self._problem = (
                f"alerts are not reaching {self._label}: {self._failure or 'it is too slow'}; "
                "they are kept, and `rulwatch doctor --send-test` tries it"
            )
        health.report(self._outbox.output, self._problem)
