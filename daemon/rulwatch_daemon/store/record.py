"""What was predicted, alerted and commanded."""

from dataclasses import dataclass
from typing import Any, Literal

from rulwatch_daemon.messages import Alert, AlertKind, Prediction
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import EngineRow


@dataclass(frozen=True)
class Record:
    """A `message` is the JSON of the model beside it, which the caller has made already."""

    _store: Store

    def add_prediction(
        self,
        engine: EngineRow,
        prediction: Prediction,
        message: str,
        now: float,
        drift: bytes | None,
    ) -> None:
        """With `drift`, it also becomes the engine's newest."""
        row = (engine.id, engine.life, prediction.cycle, now, message)
        self._store.execute("INSERT INTO predictions VALUES (NULL, ?, ?, ?, ?, ?)", row)
        if drift is not None:
            update = "UPDATE engines SET prediction = ?, lower = ?, drift = ? WHERE id = ?"
            self._store.execute(update, (message, prediction.lower, drift, engine.id))

    def forget_newest_prediction(self, engine: EngineRow) -> bool:
        """Return whether there was one."""
        update = (
            "UPDATE engines SET prediction = NULL, lower = NULL, drift = NULL"
            " WHERE id = ? AND prediction IS NOT NULL"
        )
        return bool(self._store.execute(update, (engine.id,)).rowcount)

    def add_event(
        self,
        engine: EngineRow,
        kind: Literal["alert", "rejection", "command"],
        message: str,
        now: float,
    ) -> None:
        row = (engine.id, engine.life, now, kind, message)
        self._store.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def add_alert(self, engine: EngineRow, alert: Alert, message: str, now: float) -> None:
        row = (engine.id, alert.kind, alert.state, alert.severity, message)
        self._store.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?)", row)
        self.add_event(engine, "alert", message, now)

    def forget_latest_alert(self, engine: EngineRow, kind: AlertKind) -> bool:
        """Return whether there was one. Its revisions stay on record."""
        delete = "DELETE FROM alerts WHERE engine = ? AND kind = ?"
        return bool(self._store.execute(delete, (engine.id, kind)).rowcount)

    def open_alerts(self, engine: EngineRow) -> dict[AlertKind, Alert]:
        query = "SELECT kind, message FROM alerts WHERE engine = ? AND state != 'cleared'"
        rows = self._store.execute(query, (engine.id,))
        return {kind: Alert.model_validate_json(message) for kind, message in rows}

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

    def forget_commands(self, engine: EngineRow) -> None:
        delete = "DELETE FROM commands WHERE fleet = ? AND name = ?"
        self._store.execute(delete, (engine.fleet, engine.name))
