"""Sends one destination its alerts, digests, reminders and news of the daemon's health."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import structlog
from pydantic import SecretStr

from rulwatch_daemon import health
from rulwatch_daemon.destination import Destination
from rulwatch_daemon.messages import Alert, Prediction
from rulwatch_daemon.outputs.notify import pace
from rulwatch_daemon.outputs.notify.answers import is_refusal, may_go_on
from rulwatch_daemon.outputs.notify.attempt import Attempt
from rulwatch_daemon.outputs.notify.backlog import Backlog, Waiting
from rulwatch_daemon.outputs.notify.notification import Notification
from rulwatch_daemon.outputs.notify.outage import Outage
from rulwatch_daemon.outputs.notify.wording import Wording
from rulwatch_daemon.store import Store, notifications
from rulwatch_daemon.store.damage import UNREADABLE

UNHEALTHY_AFTER = 300.0  # seconds that an alert has waited
REMINDER_CHECK = 60.0  # seconds between looks for alerts to repeat
AT_A_TIME = 200  # alerts in one attempt on a webhook, or listed in a digest

_WEBHOOK = re.compile(r"(json|form|xml)s?://", re.IGNORECASE)

log = structlog.get_logger()
T = TypeVar("T")


class Outgoing(NamedTuple):
    notification: Notification
    alerts: list[Waiting]  # those that it delivers
    overtakes: Sequence[Waiting] = ()  # refused revisions, which are given up if it is delivered


class Sender:
    """Nothing here waits for the destination. An alert leaves the outbox only after it is taken."""

    def __init__(self, store: Store, output: str, destination: Destination) -> None:
        """`configure` must follow."""
        self._store, self._outbox = store, notifications.DestinationOutbox(store, output)
        self._backlog = Backlog(store, self._outbox, destination)
        self._pace = pace.Pace()
        self._attempt: Attempt | None = None
        self._outgoing: list[Outgoing] = []  # in the attempt
        self._noted = 0  # how many of its answers have been acted on
        self._began = -math.inf  # the last attempt
        self._failure: str | None = None  # of the last attempt
        self._health_failed = False  # whether the last failure was of news about the daemon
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

    def read(self) -> None:
        self._backlog.read()

    def reread(self) -> None:
        self._backlog.reread()
        self._saved = {}

    def send(self, problems: Sequence[str]) -> None:
        """Note how the attempt went, and start the next. `problems` are those of the daemon."""
        now = time.monotonic()
        if self._wants_health:
            self._outage.observe(now, [one for one in problems if one != self._problem])
        else:
            self._outage = Outage(now, told=False)
        self._follow_attempt(now)
        if not self._attempt and (outgoing := self._compose(now)):
            self._outgoing, self._noted, self._began = outgoing, 0, now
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
                self._outbox.remove_rows(self._backlog.finished)
                for alert in reminders:
                    self._outbox.post_reminder(alert)
                self._outbox.remember(facts)
            self._backlog.finished.clear()
            self._saved, self._reminded = facts, facts["reminded"]

    def stop(self) -> None:
        """What is under way stays in the outbox, and may arrive twice."""
        if self._attempt:
            self._attempt.cancel()
            self._note_answers(self._attempt, time.monotonic())
            self._attempt = None
        health.report(self._outbox.output, None)

    def _follow_attempt(self, now: float) -> None:
        if not (attempt := self._attempt):
            return
        is_over = attempt.is_over  # asked first, since answers come until then
        self._note_answers(attempt, now)
        if not is_over:
            return
        answered = zip(self._outgoing, attempt.answers, strict=False)
        failures = [(outgoing, answer) for outgoing, answer in answered if answer]
        self._attempt, self._outgoing, self._failure = None, [], None
        if not failures:
            return
        outgoing, self._failure = failures[-1]
        self._health_failed = outgoing.notification.event == "health"
        # A destination that only turned some alerts down gets the untried ones with no pause.
        if not (may_go_on(self._failure) and self._backlog.has_untried):
            self._pace.failed(now)
        log.warning(
            "a notification failed, and will be tried again",
            destination=self._label,
            reason=self._failure,
            alert=outgoing.alerts[0].episode if len(outgoing.alerts) == 1 else None,
            waiting=len(self._backlog.waiting),
        )

    def _note_answers(self, attempt: Attempt, now: float) -> None:
        answered = list(zip(self._outgoing, attempt.answers, strict=False))[self._noted :]
        self._noted += len(answered)
        for outgoing, answer in answered:
            if answer:
                self._backlog.failed(outgoing.alerts, refused=is_refusal(answer))
            else:
                self._note_delivery(outgoing, now)
        if delivered := [outgoing for outgoing, answer in answered if not answer]:
            count = sum(len(one.alerts) for one in delivered)
            log.info("notified", destination=self._label, messages=len(delivered), alerts=count)

    def _note_delivery(self, outgoing: Outgoing, now: float) -> None:
        self._pace.delivered(now)
        given_up = [one for one in outgoing.overtakes if one.row in self._backlog.waiting]
        self._backlog.finish([*given_up, *outgoing.alerts])
        for one in given_up:
            event = "a refused revision is given up, since a later one was accepted"
            log.warning(event, destination=self._label, alert=one.episode)
        if outgoing.notification.event == "health":
            self._outage.delivered(now, outgoing.notification)
        # An old alert that has only just arrived must not be repeated straight away.
        overdue = time.time() - self._repeat
        if any(one.standing == "critical" and one.issued < overdue for one in outgoing.alerts):
            self._reminded = time.time()

    def _compose(self, now: float) -> list[Outgoing]:
        """What to send now, if anything."""
        if not self._pace.may_try(now, has_news=self._backlog.last_arrival > self._began):
            return []
        outgoing = self._compose_alerts(now) if self._is_time_for_alerts(now) else []
        if news := self._outage.news(now, self._repeat, self._wording):
            # As with alerts, what failed last must not keep the rest waiting.
            outgoing.insert(len(outgoing) if self._health_failed else 0, Outgoing(news, []))
        return outgoing

    def _is_time_for_alerts(self, now: float) -> bool:
        """A flood is given time to end, so that it makes one digest."""
        if self._backlog.is_reading or not (oldest := self._backlog.oldest):
            return False
        if self._is_webhook:  # it gets no digest, but one process can then send it many alerts
            return now - oldest.since >= pace.QUIET
        if self._pace.allowance(now) < 1:
            return False
        is_quiet = now - self._backlog.last_arrival >= pace.QUIET
        return now - oldest.since >= pace.LONGEST_WAIT or (
            is_quiet and not self._ask(notifications.has_stale_engines)
        )

    def _compose_alerts(self, now: float) -> list[Outgoing]:
        backlog = self._backlog
        if self._is_webhook or len(backlog.waiting) <= self._pace.allowance(now):
            return [
                Outgoing(
                    self._wording.alert(*self._look_up(one), reminder=one.reminder), [one], before
                )
                for one, before in backlog.next_up(AT_A_TIME)
                if not self._drop_if_needless(one)
            ]
        alerts = [one for one in [*backlog.waiting.values()] if not self._drop_if_needless(one)]
        # Each alert is listed once, as it stands after its last revision.
        urgent = sorted({one.episode: one for one in alerts}.values(), key=lambda one: one.urgency)
        digest = self._wording.digest(
            [one.standing for one in urgent],
            [self._look_up(one) for one in urgent[:AT_A_TIME]],
            reminder=all(one.reminder for one in alerts),
        )
        return [Outgoing(digest, alerts)] if alerts else []

    def _drop_if_needless(self, one: Waiting) -> bool:
        """A reminder is needless if its alert was acknowledged or cleared while it waited."""
        if is_needless := bool(one.reminder and self._ask(notifications.is_settled, one.subject)):
            self._backlog.finish([one])
        return is_needless

    def _look_up(self, waiting: Waiting) -> tuple[Alert, Prediction | None]:
        alert = Alert.model_validate_json(waiting.message)
        return alert, self._ask(notifications.newest_prediction, alert)

    def _ask(self, query: Callable[..., T], *arguments: object) -> T | None:
        """Ask the store something that an alert can go out without. None if it cannot be read."""
        try:
            return query(self._store, *arguments)
        except UNREADABLE:
            return None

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
