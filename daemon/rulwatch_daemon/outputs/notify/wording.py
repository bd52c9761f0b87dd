"""What notifications say: which engine, how long it has, why, and where to look."""

import shlex
import socket
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import quote

from rulwatch_daemon.messages import Alert, Due, Prediction
from rulwatch_daemon.outputs.notify.notification import Notification, Tone
from rulwatch_daemon.settings import Settings

_HEADLINES = {
    "low_rul": "is nearing the end of its life",
    "data_quality": "is sending unsound data",
    "anomaly": "is behaving unusually",
    "silent": "has stopped reporting",
    "scorecard": "has had predictions that did not hold",
    "damaged": "has lost part of its stored record",
}


class Wording:
    def __init__(self, settings: Settings) -> None:
        self._daemon = f"rulwatch {settings.name}"
        self._page = page_address(settings)

    def alert(self, alert: Alert, newest: Prediction | None, *, reminder: bool) -> Notification:
        """`newest` is the engine's prediction now, which may be later than the alert's figures."""
        is_open = alert.state != "cleared"
        # A `scorecard` alert is about a life that has ended.
        lines = _time_left(alert, newest) if is_open and alert.kind != "scorecard" else []
        lines.append(f"Why: {alert.detail}")
        if is_open and alert.evidence:
            moves = ", ".join(f"{one.sensor} {one.drift:+.1f}" for one in alert.evidence)
            lines.append(f"Sensors that moved most, in standard deviations: {moves}")
        if alert.by:
            lines.append(f"By: {alert.by}")
        if alert.note:
            lines.append(f"Note: {alert.note}")
        lines.append(f"Alert: {alert.kind}, {alert.severity}, as of {_date(alert.issued)}")
        if alert.state == "raised":
            options = f"--kind {alert.kind} --revision {alert.revision}"
            lines.append(f"To acknowledge it: {_command('ack', alert, options)}")
        if not self._page:
            lines.append(f"For more: {_command('history', alert)}")
        return Notification(
            "reminder" if reminder else "alert",
            _tone([standing(alert)]),
            "Still unacknowledged. " * reminder + _title(alert, newest),
            lines,
            self._page
            and f"{self._page}#fleet={_quote(alert.fleet)}&engine={_quote(alert.engine)}",
            alert=alert.model_dump_json(),
        )

    def digest(
        self,
        standings: Sequence[str],
        listed: Sequence[tuple[Alert, Prediction | None]],
        *,
        reminder: bool,
    ) -> Notification:
        """`standings` has one for each alert. `listed` has the most urgent of them."""
        counts = ", ".join(f"{count:,} {what}" for what, count in Counter(standings).items())
        alerts = f"{len(standings):,} alert{'s' * (len(standings) != 1)}"
        title = f"{self._daemon}: {alerts}{' still unacknowledged' * reminder} ({counts})"
        lines = [] if self._page else ["For more: rulwatch status"]
        lines = [*(_digest_line(*one) for one in listed), *lines]
        more = len(standings) - len(listed)
        return Notification("digest", _tone(standings), title, lines, self._page, more)

    def unhealthy(self, problems: Sequence[str], seconds: float) -> Notification:
        opening = f"It has been unhealthy for {seconds / 60:,.0f} minutes. Alerts may be missing."
        lines = [opening, *(f"Why: {problem}" for problem in problems)]
        title = f"{self._daemon} cannot be relied on"
        return Notification("health", "failure", title, lines, self._page)

    def healthy(self) -> Notification:
        title, line = f"{self._daemon} is healthy again", "Its earlier problems are over."
        return Notification("health", "success", title, [line], self._page)

    def test(self) -> Notification:
        line = "This is a test from rulwatch doctor. It is about no engine, and needs no action."
        return Notification("test", "info", f"Test of {self._daemon}", [line], self._page)


def page_address(settings: Settings) -> str | None:
    """Where a reader finds the web page, ending in a slash."""
    if settings.public_url:
        return settings.public_url.rstrip("/") + "/"
    host, _, port = settings.http.rpartition(":")
    if settings.http == "off" or not int(port):
        return None
    host = host.strip("[]")
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def standing(alert: Alert) -> str:
    """Its severity while it is raised, and otherwise its state."""
    return alert.severity if alert.state == "raised" else alert.state


def _tone(standings: Sequence[str]) -> Tone:
    if "critical" in standings:
        return "failure"
    if "warning" in standings:
        return "warning"
    return "info" if "acknowledged" in standings else "success"


def _title(alert: Alert, newest: Prediction | None) -> str:
    opening = f"{standing(alert).capitalize()}: {alert.fleet}/{alert.engine}"
    if alert.state != "raised":
        return f"{opening}, {alert.kind}"
    figures = _figures(alert, newest)
    if alert.kind == "low_rul" and figures and _is_current(newest):
        return f"{opening} may have only {_cycles(figures.lower or 0)} left"
    return f"{opening} {_HEADLINES.get(alert.kind, alert.kind)}"


def _digest_line(alert: Alert, newest: Prediction | None) -> str:
    figures = _figures(alert, newest)
    line = _title(alert, newest)
    if alert.kind != "low_rul" or alert.state != "raised":
        line += f" ({alert.detail[:200]}{'…' * (len(alert.detail) > 200)})"
    elif figures and figures.due and figures.due.earliest and _is_current(newest):
        line += f", until {_date(figures.due.earliest)}"
    return line


def _figures(alert: Alert, newest: Prediction | None) -> Alert | Prediction | None:
    """The newest word on how long the engine has. Some bundles give none.

    The alert's own figures stand where a later prediction is less urgent, since it is still open.
    """
    known = [one for one in (newest, alert) if one and None not in (one.rul, one.lower)]
    return min(known, key=lambda one: one.lower or 0, default=None)


def _is_current(newest: Prediction | None) -> bool:
    """Without a prediction, as after the bundle was unloaded, an alert's own figures grow old."""
    return bool(newest and not newest.outdated)


def _time_left(alert: Alert, newest: Prediction | None) -> list[str]:
    if not (figures := _figures(alert, newest)):
        return ["Time left: unknown, since there is no prediction"]
    line = (
        f"Time left at cycle {figures.cycle}: about {_cycles(figures.rul or 0)}, "
        f"and perhaps only {_cycles(figures.lower or 0)}"
    )
    if not _is_current(newest) or alert.kind == "silent":
        return [f"{line}. That figure is old, and the engine may be far worse by now"]
    if alert.kind in ("data_quality", "anomaly", "damaged"):
        return [f"{line}. This alert puts that figure in doubt"]
    return [line, *_due(figures.due or alert.due)]


def _due(due: Due | None) -> list[str]:
    dates = [f"{word} {_date(date)}" for word, date in due or () if date]
    return [f"Due at its recent pace: {', '.join(dates)}"] if dates else []


def _cycles(count: float) -> str:
    """Rounded down, so that no engine seems to have longer than it has."""
    return f"{int(count):,} cycle{'s' * (int(count) != 1)}"


def _date(date: datetime) -> str:
    return f"{date:%Y-%m-%d %H:%M %Z}"


def _command(action: str, alert: Alert, *options: str) -> str:
    name = shlex.quote(f"{alert.fleet}/{alert.engine}")
    words = [*options, "--", name] if alert.fleet.startswith("-") else [name, *options]
    return " ".join(["rulwatch", action, *words])


def _quote(name: str) -> str:
    """Also encode what a chat would take for markup, or leave off the end of a link."""
    return quote(name, safe="").translate({ord(sign): f"%{ord(sign):X}" for sign in "_~.-"})
