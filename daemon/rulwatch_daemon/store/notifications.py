"""What the store keeps for notifications: an outbox for each destination, and a few facts."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rulwatch_daemon.messages import Alert, Prediction
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.outbox import Outbox

PREFIX = "notify:"  # of each destination's output, and of its key in `meta`

_POST = "INSERT INTO outbox (output, kind, fleet, engine, alert_kind, message, latest)"
# The latest revision of each alert that is open, and that nobody has acknowledged.
_RAISED = "FROM alerts JOIN engines ON engines.id = engine WHERE state = 'raised'"


@dataclass(frozen=True)
class DestinationOutbox(Outbox):
    """The alerts that one destination has yet to get. One that is not `latest` is a reminder."""

    def alert(self, id_: int) -> Alert:
        message = self._store.value("SELECT message FROM outbox WHERE id = ?", id_)
        return Alert.model_validate_json(message)

    def post_reminder(self, alert: Alert) -> None:
        row = (self.output, alert.fleet, alert.engine, alert.kind, alert.model_dump_json())
        self._store.execute(f"{_POST} VALUES (?, 'alert', ?, ?, ?, ?, 0)", row)

    def recall(self) -> dict[str, Any]:
        return dict(self._store.recall(self.output) or {})

    def remember(self, facts: dict[str, Any]) -> None:
        self._store.remember(self.output, facts)


def subscribed(store: Store) -> set[str]:
    """The outputs of the destinations that the store is posting alerts to."""
    rows = store.execute("SELECT output FROM subscriptions WHERE output GLOB ?", (f"{PREFIX}*",))
    return {output for (output,) in rows}


def replace_destinations(store: Store, gone: Collection[str], new: Collection[str]) -> int:
    """Give each new destination what the gone ones left unsent, and the unacknowledged alerts.

    Return how many alerts were left unsent.
    """
    left = (
        f"FROM outbox WHERE output IN ({', '.join('?' * len(gone))}) AND latest AND message != ''"
    )
    unsent = int(store.value(f"SELECT count(DISTINCT message) {left}", *gone))
    for output in new:
        Outbox(store, output).subscribe(["alert"])
        store.execute(
            f"{_POST} SELECT ?, kind, fleet, engine, alert_kind, message, 1 {left}"
            " GROUP BY message ORDER BY min(id)",
            (output, *gone),
        )
        store.execute(
            f"{_POST} SELECT ?1, 'alert', fleet, name, kind, message, 1 {_RAISED}"
            " AND message NOT IN (SELECT message FROM outbox WHERE output = ?1)",
            (output,),
        )
    for output in gone:
        Outbox(store, output).subscribe([])
        store.execute("DELETE FROM outbox WHERE output = ?", (output,))
        store.execute("DELETE FROM meta WHERE key = ?", (output,))
    return unsent


def unacknowledged_critical(store: Store) -> list[Alert]:
    rows = store.execute(f"SELECT message {_RAISED} AND severity = 'critical'")
    return [Alert.model_validate_json(message) for (message,) in rows]


def is_unacknowledged(store: Store, fleet: str, engine: str, kind: str) -> bool:
    query = f"SELECT 1 {_RAISED} AND fleet = ? AND name = ? AND kind = ?"
    return bool(store.value(query, fleet, engine, kind))


def newest_prediction(store: Store, alert: Alert) -> Prediction | None:
    """That of the life which the alert is about."""
    query = "SELECT prediction FROM engines WHERE fleet = ? AND name = ? AND life = ?"
    message = store.value(query, alert.fleet, alert.engine, alert.life)
    return Prediction.model_validate_json(message) if message else None


def has_stale_engines(store: Store) -> bool:
    """Whether a new bundle or threshold has yet to judge some engines, and may raise alerts."""
    return bool(store.value("SELECT 1 FROM engines WHERE stale LIMIT 1"))
