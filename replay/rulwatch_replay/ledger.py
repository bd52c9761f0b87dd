"""What a replay has sent, and what came back. It does no I/O."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from rulwatch_daemon.messages import Alert, Rejection
from rulwatch_models.arrays import Bools
from rulwatch_models.cycles.admission import WILD
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.results import BOUNDS, DUE_COLUMNS, RISK, results_frame

# Mosquitto silently drops what exceeds 1,000 queued messages for a client, and one cycle can bring
# two back.
WINDOW = 400

Key = tuple[str, int | None]  # engine and cycle


def cycle_message(table: Table, row: int, *, by_name: bool = False) -> str:
    """One row as a cycle. The lists are there even if empty: a daemon knows a replay by them."""
    readings, split = table.readings[row].tolist(), len(table.channels.settings)
    message: dict[str, object] = {"cycle": int(table.cycles[row])}
    if table.times is not None and not np.isnan(table.times[row]):
        message["time"] = datetime.fromtimestamp(table.times[row], UTC)
    if by_name:
        message["values"], readings = dict(zip(table.channels.names, readings, strict=True)), []
    message |= {"settings": readings[:split], "sensors": readings[split:]}
    return to_json(message, inf_nan_mode="null").decode()


class Ledger:
    """Follows the rows of a schedule. Each is due one answer, unless it repeats an earlier one."""

    def __init__(self, table: Table, window: int = WINDOW, *, by_name: bool = False) -> None:
        self.table, self._by_name = table, by_name
        self.due: Bools = ~table.to_frame().duplicated().to_numpy()
        self.sent = 0
        self.answered = 0
        self.newest: dict[str, dict[str, Any]] = {}  # each engine's latest prediction
        self.rejections: dict[int, Rejection] = {}  # by row
        self.alerts: dict[tuple[str, int], Alert] = {}  # by id and revision, in order of arrival
        self._window = window
        self._waiting: dict[Key, list[int]] = {}
        self._held: dict[Key, int] = {}  # in quarantine, where later cycles may yet free them
        self._last_due = self._last_answered = -1
        self._models: tuple[str, ...] = ()
        self._numbers = np.full((len(table), len(BOUNDS)), np.nan)
        self._flags = np.full(len(table), "", object)
        self._capped = np.zeros(len(table), bool)
        self._risk = np.full(len(table), np.nan)
        dates = {} if table.times is None else DUE_COLUMNS
        self._dates = {name: np.full(len(table), None) for name in dates}

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def done(self) -> bool:
        return self.sent == len(self.table) and not self._waiting

    @property
    def reached(self) -> int:
        """How many rows the daemon has got through."""
        return self._last_answered + 1

    @property
    def room(self) -> int:
        """How many rows to send now. The daemon works in order: an answer clears all before it."""
        queued = self.sent - 1 - self._last_answered if self._last_due > self._last_answered else 0
        return min(self._window - queued, len(self.table) - self.sent)

    def send(self) -> tuple[str, str]:
        """Enter the next row as sent, and return its engine and its message."""
        table, row = self.table, self.sent
        engine, cycle = table.names[table.engines[row]], int(table.cycles[row])
        self.sent += 1
        if self.due[row]:
            self._waiting.setdefault((engine, cycle), []).append(row)
            self._last_due = row
        return engine, cycle_message(table, row, by_name=self._by_name)

    def ask(self) -> tuple[str, str] | None:
        """An engine and a command to send now, if the cycles alone bring no answer."""
        return None

    def receive(self, engine: str, leaf: str, payload: bytes) -> None:
        """Enter a message from `{prefix}/{fleet}/{engine}/{leaf}`. A repeat changes nothing."""
        if not payload:
            return
        if leaf == "prediction":
            self._predicted(engine, from_json(payload))
        elif leaf == "rejected":
            self._rejected(engine, Rejection.model_validate_json(payload))
        elif leaf.startswith("alert/"):
            alert = Alert.model_validate_json(payload)
            self.alerts.setdefault((alert.id, alert.revision), alert)

    def frame(self) -> pd.DataFrame:
        """One row for each answer that was due, with the columns of `rulwatch predict`."""
        table, due = self.table, self.due
        rows, detail = np.arange(len(table)), np.full(len(table), "", object)
        more = {RISK: self._risk, **self._dates}
        frame = results_frame(
            table, rows, self._models, self._numbers, self._flags, self._capped, detail, more
        )
        unanswered = [row for rows in self._waiting.values() for row in rows]
        frame.loc[unanswered, "flags"] = frame.loc[self.sent :, "flags"] = "missing"
        for column, field in (("flags", "reason"), ("detail", "detail")):
            texts = [getattr(rejection, field) for rejection in self.rejections.values()]
            frame.loc[list(self.rejections), column] = texts
        order = np.lexsort((table.cycles, table.engines))
        return frame.take(order[due[order]]).reset_index(drop=True)

    def _predicted(self, engine: str, prediction: dict[str, Any]) -> None:
        key = engine, prediction["cycle"]
        if prediction["cycle"] >= self.newest.get(engine, prediction)["cycle"]:
            self.newest[engine] = prediction
        if prediction["revised"]:
            return
        if (row := self._answer(key)) is None:
            if (row := self._held.pop(key, None)) is None:
                return
            del self.rejections[row]
        models = prediction["models"]
        if models and not self._models:
            self._models = tuple(models)
            self._numbers = np.tile(self._numbers, 1 + len(models))
        intervals = (prediction, *models.values())
        self._numbers[row] = [interval[bound] for interval in intervals for bound in BOUNDS]
        self._flags[row], self._capped[row] = " ".join(prediction["flags"]), prediction["capped"]
        self._risk[row] = prediction.get(RISK, np.nan)  # an older daemon sends none
        for name, dates in self._dates.items():
            dates[row] = (prediction.get("due") or {}).get(name.removeprefix("due_"))

    def _rejected(self, engine: str, rejection: Rejection) -> None:
        key = engine, rejection.cycle
        if (row := self._answer(key)) is not None:
            self.rejections[row] = rejection
            if rejection.reason == WILD:
                self._held[key] = row

    def _answer(self, key: Key) -> int | None:
        if not (rows := self._waiting.get(key)):
            return None
        row = rows.pop(0)
        if not rows:
            del self._waiting[key]
        self.answered += 1
        self._last_answered = max(self._last_answered, row)
        return row
