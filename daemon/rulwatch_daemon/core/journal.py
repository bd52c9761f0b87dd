"""Puts each result on record, and posts it as an event for the outputs, in the open transaction."""

from datetime import UTC, datetime
from functools import partial
from typing import get_args

import structlog

from rulwatch_daemon import metrics
from rulwatch_daemon.core.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind, Prediction, Rejection, Response
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.outbox import Event, post
from rulwatch_daemon.store.record import Record

log = structlog.get_logger()


class Journal:
    def __init__(self, store: Store) -> None:
        self.record = Record(store)
        self._post, self.after_commit = partial(post, store), store.after_commit
        self.set_time(0.0, 0.0)

    def set_time(self, now: float, online_seconds: float) -> None:
        self.now, self.online_seconds = now, online_seconds
        self.issued = datetime.fromtimestamp(round(now, 3), UTC)

    def prediction(self, engine: Engine, prediction: Prediction, drift: bytes | None) -> None:
        """`drift` is None for a late cycle, whose prediction must not displace the newest."""
        message = prediction.model_dump_json()
        self.record.add_prediction(engine, prediction, message, self.now, drift)
        self._post(Event("prediction", engine.fleet, engine.name, None, message, drift is not None))

    def alert(self, engine: Engine, alert: Alert) -> None:
        message = alert.model_dump_json()
        self.record.add_alert(engine, alert, message, self.now)
        self._post(Event("alert", engine.fleet, engine.name, alert.kind, message, latest=True))
        fields = alert.model_dump(include={"id", "state", "severity", "detail"})
        self.after_commit(partial(log.info, "alert", **fields))

    def rejection(
        self, fleet: str | None, name: str | None, rejection: Rejection, *, publish: bool = True
    ) -> None:
        self.after_commit(metrics.REJECTIONS.labels(rejection.reason).inc)
        if publish:
            self._post(Event("rejection", fleet, name, None, rejection.model_dump_json(), False))
            fields = rejection.model_dump(include={"reason", "detail", "cycle"})
            self.after_commit(partial(log.warning, "rejected", fleet=fleet, engine=name, **fields))

    def response(self, fleet: str, name: str, response: Response) -> None:
        self._post(Event("response", fleet, name, None, response.model_dump_json(), latest=False))

    def withdraw_prediction(self, engine: Engine) -> None:
        """Say that the newest prediction no longer describes the engine."""
        if self.record.forget_newest_prediction(engine):
            self._post(Event("prediction", engine.fleet, engine.name, None, "", latest=True))

    def withdraw_all(self, engine: Engine) -> None:
        """Withdraw the prediction and the alerts that stand under the engine's name."""
        self.withdraw_prediction(engine)
        for kind in get_args(AlertKind):
            if self.record.forget_latest_alert(engine, kind):
                self._post(Event("alert", engine.fleet, engine.name, kind, "", latest=True))
