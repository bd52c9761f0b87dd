"""Puts each result on record, and posts it as an event for the outputs, in the open transaction."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import structlog

from rulwatch_daemon import metrics
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind, Predicted, Prediction, Rejection, Response
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.outbox import Event, post
from rulwatch_daemon.store.predictions import PredictionLog

_KEEP_NEWEST = (
    "UPDATE engines SET prediction = ?, lower = ?, outdated = ?, drift = ?, prospect = ?"
    " WHERE id = ?"
)

log = structlog.get_logger()


class Newest(NamedTuple):
    """What is kept beside an engine's newest prediction."""

    drift: bytes
    prospect: bytes | None


class Journal:
    def __init__(self, store: Store) -> None:
        self._store, self._log = store, PredictionLog(store)
        self._post, self._after_commit = partial(post, store), store.after_commit
        self.set_time(0.0, 0.0)
        self.importing = False  # an imported past is predicted after the fact
        self.on_timely: Callable[[Engine, Predicted], None] = lambda *_: None

    def set_time(self, now: float, online_seconds: float) -> None:
        """All that one transaction does is stamped with one time."""
        self.now, self.online_seconds = now, online_seconds
        self.issued = datetime.fromtimestamp(round(now, 3), UTC)

    def prediction(self, engine: Engine, prediction: Predicted, *, fresh: bool) -> None:
        """Put it on record. `fresh` says that its cycle has just come."""
        message, timely = prediction.message, fresh and not (self.importing or prediction.outdated)
        self._log.add(engine.id, engine.life, prediction.cycle, self.now, message, timely=timely)
        self._store.count(metrics.PREDICTIONS.inc)
        if timely:
            self.on_timely(engine, prediction)

    def post_prediction(self, engine: Engine, prediction: Predicted, newest: Newest | None) -> None:
        """`newest` is None for a late cycle, whose prediction must not displace the newest."""
        message = prediction.message
        if newest:
            row = (message, prediction.lower, prediction.outdated, *newest, engine.id)
            self._store.write_later(_KEEP_NEWEST, row, key=engine.id)
        self._post(Event("prediction", engine.fleet, engine.name, None, message, bool(newest)))

    def keep_drift(self, engine: Engine, drift: bytes) -> None:
        """That of the newest cycle, where no prediction goes with it."""
        self._store.execute("UPDATE engines SET drift = ? WHERE id = ?", (drift, engine.id))

    def outdate_prediction(self, engine: Engine) -> None:
        """Post the newest prediction again as outdated, unless it says so already."""
        query = "SELECT prediction FROM engines WHERE id = ? AND NOT outdated"
        if stored := self._store.value(query, engine.id):
            marks = {"outdated": True, "revised": True}
            marked = Prediction.model_validate_json(stored).model_copy(update=marks)
            message = marked.model_dump_json()
            update = "UPDATE engines SET prediction = ?, outdated = 1 WHERE id = ?"
            self._store.execute(update, (message, engine.id))
            self._post(Event("prediction", engine.fleet, engine.name, None, message, latest=True))

    def alert(self, engine: Engine, alert: Alert) -> None:
        message = alert.model_dump_json()
        row = (engine.id, alert.kind, alert.state, alert.severity, message)
        self._store.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?)", row)
        self.add_to_history(engine, "alert", message)
        self._post(Event("alert", engine.fleet, engine.name, alert.kind, message, latest=True))
        fields = alert.model_dump(include={"id", "state", "severity", "detail"})
        self._after_commit(partial(log.info, "alert", **fields))

    def rejection(
        self, fleet: str | None, name: str | None, rejection: Rejection, *, publish: bool = True
    ) -> None:
        self._store.count(metrics.REJECTIONS.labels(rejection.reason).inc)
        if publish:
            self._post(Event("rejection", fleet, name, None, rejection.model_dump_json(), False))
            fields = rejection.model_dump(include={"reason", "detail", "cycle"})
            self._after_commit(partial(log.warning, "rejected", fleet=fleet, engine=name, **fields))

    def response(self, fleet: str, name: str, response: Response) -> None:
        self._post(Event("response", fleet, name, None, response.model_dump_json(), latest=False))

    def add_to_history(
        self, engine: Engine, kind: Literal["alert", "rejection", "command"], message: str
    ) -> None:
        row = (engine.id, engine.life, self.now, kind, message)
        self._store.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def withdraw_prediction(self, engine: Engine) -> None:
        """Say that the newest prediction, if there is one, no longer describes the engine."""
        update = (
            "UPDATE engines SET prediction = NULL, lower = NULL, outdated = 0, drift = NULL,"
            " prospect = NULL WHERE id = ? AND prediction IS NOT NULL"
        )
        if self._store.execute(update, (engine.id,)).rowcount:
            self._post(Event("prediction", engine.fleet, engine.name, None, "", latest=True))
        else:
            forget = "UPDATE engines SET drift = NULL WHERE id = ? AND drift NOT NULL"
            self._store.execute(forget, (engine.id,))

    def withdraw_all(self, engine: Engine) -> None:
        """Withdraw the prediction and the alerts under the engine's name. The history stays."""
        self.withdraw_prediction(engine)
        for kind in get_args(AlertKind):
            delete = "DELETE FROM alerts WHERE engine = ? AND kind = ?"
            if self._store.execute(delete, (engine.id, kind)).rowcount:
                self._post(Event("alert", engine.fleet, engine.name, kind, "", latest=True))

    def last_revision(self, alert_id: str) -> int:
        """The highest revision that may ever have been published under this id, or 0."""
        query = (
            "SELECT max(json_extract(message, '$.revision')) FROM events"
            " WHERE kind = 'alert' AND json_extract(message, '$.id') = ?"
        )
        on_record: int = self._store.value(query, alert_id) or 0
        return max(on_record, self._store.recall("revisions") or 0)

    def earlier_command(self, fleet: str, name: str, id_: str) -> Any:
        """The JSON of the command of this id and that of its response, or None."""
        query = "SELECT message, response FROM commands WHERE fleet = ? AND name = ? AND id = ?"
        return self._store.execute(query, (fleet, name, id_)).fetchone()

    def add_command(self, fleet: str, name: str, id_: str, message: str, response: str) -> None:
        row = (fleet, name, id_, message, response)
        self._store.execute("INSERT INTO commands VALUES (?, ?, ?, ?, ?)", row)

    def forget_commands(self, engine: Engine) -> None:
        delete = "DELETE FROM commands WHERE fleet = ? AND name = ?"
        self._store.execute(delete, (engine.fleet, engine.name))
