"""What the store keeps for notifications: an outbox for each destination, and a few facts."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rulwatch_daemon.messages import Alert, Prediction
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.outbox import Outbox

PREFIX = "notify:"  # of each destination's output, and of its key in `meta`

_POST = "INSERT INTO outbox (output, kind, fleet, engine, alert_kind, message, latest)"
# The latest revision of each alert that is open, and that nobody has acknowledged.
_RAISED = "FROM alerts JOIN engines ON engines.id = engine WHERE state = 'raised'"

Subject = tuple[str, str, str]  # what an alert is about: its fleet, engine and kind


class Row(NamedTuple):
    """Names a row of the outbox. An id alone will not do: a replaced store gives it out again."""

    id: int
    message: str


@dataclass(frozen=True)
class DestinationOutbox(Outbox):
    """The alerts that one destination has yet to get. One that is not `latest` is a reminder."""

    def remove_rows(self, rows: Iterable[Row]) -> None:
        delete = "DELETE FROM outbox WHERE id = ? AND message = ? AND output = ?"
        self._store.executemany(delete, ((*row, self.output) for row in rows))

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
    post_unacknowledged(store, new)
    for output in gone:
        Outbox(store, output).subscribe([])
        store.execute("DELETE FROM outbox WHERE output = ?", (output,))
        store.execute("DELETE FROM meta WHERE key = ?", (output,))
    return unsent


def post_unacknowledged(store: Store, outputs: Iterable[str]) -> None:
    """Give these destinations each alert that nobody has acknowledged, unless it waits already."""
    store.executemany(
        f"{_POST} SELECT ?1, 'alert', fleet, name, kind, message, 1 {_RAISED}"
        " AND message NOT IN (SELECT message FROM outbox WHERE output = ?1)",
        zip(outputs),
    )


def unacknowledged_critical(store: Store) -> list[Alert]:
    rows = store.execute(f"SELECT message {_RAISED} AND severity = 'critical'")
    return [Alert.model_validate_json(message) for (message,) in rows]


def latest_alert(store: Store, *subject: str | None) -> Alert | None:
    """The latest revision for this fleet, engine and kind."""
    query = (
        "SELECT message FROM alerts JOIN engines ON engines.id = engine"
        " WHERE fleet = ? AND name = ? AND kind = ?"
    )
    message = store.value(query, *subject)
    return Alert.model_validate_json(message) if message else None


def is_settled(store: Store, subject: Subject) -> bool:
    """Whether its alert has been acknowledged, cleared or withdrawn."""
    return not store.value(f"SELECT 1 {_RAISED} AND fleet = ? AND name = ? AND kind = ?", *subject)


def newest_prediction(store: Store, alert: Alert) -> Prediction | None:
    """That of the life which the alert is about."""
    query = "SELECT prediction FROM engines WHERE fleet = ? AND name = ? AND life = ?"
    message = store.value(query, alert.fleet, alert.engine, alert.life)
    return Prediction.model_validate_json(message) if message else None


def has_stale_engines(store: Store) -> bool:
    """Whether a new bundle or threshold has yet to judge some engines, and may raise alerts."""
    return bool(store.value("SELECT 1 FROM engines WHERE stale LIMIT 1"))
