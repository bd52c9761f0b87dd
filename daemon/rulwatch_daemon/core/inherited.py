"""Alerts that another bundle raised. None may vanish unseen, or pass for this bundle's word."""

from collections.abc import Iterable

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind

# Each ends the `detail` of such an alert.
UNJUDGED = "the bundle was unloaded, so this stays open until one judges it again or the life ends"
HANDED_OVER = "so acknowledging this alert clears it"


def mark_unjudged(alerts: Alerts, engine: Engine, kinds: Iterable[AlertKind]) -> None:
    """Nothing can escalate or clear the open alerts of these kinds. They say so, once."""
    for alert in filter(None, map(engine.alerts.get, kinds)):
        if not (UNJUDGED in alert.detail or is_handed_over(alert)):
            alerts.reword(engine, alert, f"{alert.detail}; {UNJUDGED}")


def mark_judged(alerts: Alerts, engine: Engine, kinds: Iterable[AlertKind]) -> None:
    """Take that back."""
    for alert in filter(None, map(engine.alerts.get, kinds)):
        if UNJUDGED in alert.detail:
            alerts.reword(engine, alert, _unmarked(alert))


def hand_over(alerts: Alerts, engine: Engine, alert: Alert, why: str) -> None:
    """The bundle in force would never end this alert, so a person must, having read why."""
    if not is_handed_over(alert):
        alerts.change(engine, alert, f"{_unmarked(alert)}; {why}, {HANDED_OVER}", state="raised")


def is_handed_over(alert: Alert) -> bool:
    return HANDED_OVER in alert.detail


def _unmarked(alert: Alert) -> str:
    return alert.detail.replace(f"; {UNJUDGED}", "")
