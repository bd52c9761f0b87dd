"""The events that each output has yet to deliver."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rulwatch_daemon.store.database import Store

EventKind = Literal["prediction", "alert", "rejection", "response"]

_SUBJECT = "kind, fleet, engine, alert_kind"
# OR FAIL spares SQLite a journal for each statement. Any failure rolls the transaction back.
_INSERT = f"INSERT OR FAIL INTO outbox (output, {_SUBJECT}, message, latest)"
# With CROSS JOIN the events are the outer loop, and so keep their order.
_POST = (
    f"{_INSERT} SELECT output, posted.* FROM (VALUES {{}}) AS posted"
    " CROSS JOIN subscriptions ON kind = column1"
)


class Event(NamedTuple):
    """Something that the core has to tell. schema.sql describes the fields."""

    kind: EventKind
    fleet: str | None
    engine: str | None
    alert_kind: str | None
    message: str
    latest: bool


def post(store: Store, event: Event) -> None:
    """Put an event in the outbox of each output that subscribes to its kind."""
    store.write_later(_POST, event)


def count_unsent(store: Store) -> int:
    """The messages that wait for the broker."""
    return int(store.value("SELECT count(*) FROM outbox WHERE output = 'mqtt'"))


def published_names(store: Store) -> list[str]:
    """Every `FLEET/ENGINE` that events may be about."""
    return [row[0] for row in store.execute("SELECT fleet || '/' || name FROM engines")]


def last_event_id(store: Store) -> int:
    return int(store.value("SELECT coalesce(max(id), 0) FROM outbox"))


def drop_outdated_predictions(store: Store, after: int) -> None:
    """Of the predictions posted after this id, keep only each engine's latest."""
    store.execute(
        "DELETE FROM outbox WHERE id > ?1 AND kind = 'prediction' AND id NOT IN"
        f" (SELECT max(id) FROM outbox WHERE id > ?1 AND latest GROUP BY output, {_SUBJECT})",
        (after,),
    )


@dataclass(frozen=True)
class Outbox:
    """One output's events. Each stays until that output removes it, whatever the others do."""

    _store: Store
    output: str

    def subscribe(self, kinds: Iterable[EventKind]) -> None:
        """Get these kinds of event from now on, and no others. This outlasts the process."""
        self._store.execute("DELETE FROM subscriptions WHERE output = ?", (self.output,))
        rows = [(kind, self.output) for kind in kinds]
        self._store.executemany("INSERT INTO subscriptions VALUES (?, ?)", rows)

    def read(self, *, alerts: bool, after: int, limit: int) -> list[tuple[int, Event]]:
        """The oldest alerts, or the oldest other events, with their ids, after the id `after`."""
        rows = self._store.execute(
            f"SELECT id, {_SUBJECT}, message, latest FROM outbox WHERE output = ? AND id > ?"
            f" AND kind {'=' if alerts else '!='} 'alert' ORDER BY id LIMIT ?",
            (self.output, after, limit),
        )
        return [(row[0], Event._make(row[1:])) for row in rows]

    def count(self) -> int:
        return int(self._store.value("SELECT count(*) FROM outbox WHERE output = ?", self.output))

    def oldest(self, *, only_alerts: bool) -> int | None:
        """The lowest id that is still to be delivered."""
        kinds = "AND kind = 'alert'" if only_alerts else ""
        query = f"SELECT id FROM outbox WHERE output = ? {kinds} ORDER BY id LIMIT 1"
        oldest: int | None = self._store.value(query, self.output)
        return oldest

    def remove(self, ids: Iterable[int]) -> None:
        delete = "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))"
        self._store.execute(delete, (json.dumps(list(ids)),))

    def mark_outdated(self) -> None:
        """Of the events about one subject, such as an engine's prediction, leave one `latest`."""
        self._store.execute(
            "UPDATE outbox SET latest = 0 WHERE output = ?1 AND latest AND id NOT IN"
            f" (SELECT max(id) FROM outbox WHERE output = ?1 AND latest GROUP BY {_SUBJECT})",
            (self.output,),
        )

    def repost(self, *, everything: bool) -> None:
        """Post the open alerts again, or all the latest alerts and predictions, unless unsent."""
        self._store.execute(
            f"""
            {_INSERT} SELECT ?1, *, 1 FROM (
                SELECT 'alert' AS kind, fleet, name, kind AS alert_kind, message
                FROM alerts JOIN engines ON engines.id = engine WHERE ?2 OR state != 'cleared'
                UNION ALL
                SELECT 'prediction', fleet, name, NULL, prediction
                FROM engines WHERE ?2 AND prediction IS NOT NULL
            ) WHERE fleet || '/' || name || '/' || coalesce(alert_kind, kind) NOT IN (
                SELECT fleet || '/' || engine || '/' || coalesce(alert_kind, kind)
                FROM outbox WHERE output = ?1 AND latest
            )
            """,
            (self.output, everything),
        )
