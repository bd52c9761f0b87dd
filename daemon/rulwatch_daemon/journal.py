"""Puts what the daemon has to say on record and in the outbox, within the open transaction."""

from datetime import UTC, datetime
from functools import partial
from typing import get_args

import structlog

from rulwatch_daemon import metrics
from rulwatch_daemon.engines import Engine
from rulwatch_daemon.messages import Alert, AlertKind, Prediction, Rejection
from rulwatch_daemon.store import Store
from rulwatch_daemon.topics import Topics

log = structlog.get_logger()


class Journal:
    def __init__(self, store: Store, topics: Topics) -> None:
        self._store = store
        self.topics = topics
        self.set_time(0.0, 0.0)

    def set_time(self, now: float, watch: float) -> None:
        """`now` is Unix time. `watch` is the seconds that the daemon has ever spent online."""
        self.now, self.watch = now, watch
        self.issued = datetime.fromtimestamp(round(now, 3), UTC)

    def prediction(self, engine: Engine, prediction: Prediction, drift: bytes | None) -> None:
        """`drift` is None for a late cycle, whose prediction must not displace the newest."""
        message = prediction.model_dump_json()
        self._store.execute(
            "INSERT INTO predictions VALUES (NULL, ?, ?, ?, ?, ?)",
            (engine.id, engine.life, prediction.cycle, self.now, message),
        )
        topic = self.topics.of_engine(engine.fleet, engine.name, "prediction")
        self._post("prediction", topic, message, retain=drift is not None)
        if drift is not None:
            self._store.execute(
                "UPDATE engines SET prediction = ?, lower = ?, drift = ? WHERE id = ?",
                (message, prediction.lower, drift, engine.id),
            )

    def alert(self, engine: Engine, alert: Alert) -> None:
        message = alert.model_dump_json()
        self._store.execute(
            "REPLACE INTO alerts VALUES (?, ?, ?, ?, ?)",
            (engine.id, alert.kind, alert.state, alert.severity, message),
        )
        self.event(engine, "alert", message)
        topic = self.topics.of_engine(engine.fleet, engine.name, f"alert/{alert.kind}")
        self._post("alert", topic, message, retain=True)
        fields = alert.model_dump(include={"id", "state", "severity", "detail"})
        self._store.after_commit(partial(log.info, "alert", **fields))

    def rejection(self, topic: str, rejection: Rejection, *, publish: bool = True) -> None:
        self._store.after_commit(metrics.REJECTIONS.labels(rejection.reason).inc)
        if publish:
            self.notice(topic, rejection.model_dump_json())
            fields = rejection.model_dump(include={"reason", "detail", "cycle"})
            self._store.after_commit(partial(log.warning, "rejected", topic=topic, **fields))

    def notice(self, topic: str, message: str) -> None:
        self._post("notice", topic, message, retain=False)

    def event(self, engine: Engine, kind: str, message: str) -> None:
        self._store.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
            (engine.id, engine.life, self.now, kind, message),
        )

    def last_revision(self, alert_id: str) -> int:
        """The highest revision that may ever have been published under this id, or 0."""
        query = (
            "SELECT max(json_extract(message, '$.revision')) FROM events"
            " WHERE kind = 'alert' AND json_extract(message, '$.id') = ?"
        )
        return int(
            max(self._store.value(query, alert_id) or 0, self._store.recall("revisions") or 0)
        )

    def withdraw_prediction(self, engine: Engine) -> None:
        """Remove the retained prediction, which no longer describes the engine."""
        if self._store.execute(
            "UPDATE engines SET prediction = NULL, lower = NULL, drift = NULL"
            " WHERE id = ? AND prediction IS NOT NULL",
            (engine.id,),
        ).rowcount:
            topic = self.topics.of_engine(engine.fleet, engine.name, "prediction")
            self._post("prediction", topic, "", retain=True)

    def withdraw_all(self, engine: Engine) -> None:
        """Remove all that is retained under the engine's name."""
        self.withdraw_prediction(engine)
        for kind in get_args(AlertKind):
            delete = "DELETE FROM alerts WHERE engine = ? AND kind = ?"
            if self._store.execute(delete, (engine.id, kind)).rowcount:
                topic = self.topics.of_engine(engine.fleet, engine.name, f"alert/{kind}")
                self._post("alert", topic, "", retain=True)

    def _post(self, kind: str, topic: str, message: str, *, retain: bool) -> None:
        insert = "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)"
        self._store.execute(insert, (kind, topic, message, retain))
