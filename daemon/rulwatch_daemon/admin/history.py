"""What was received, predicted, alerted and commanded for one engine."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from typing import Any, Literal

from rulwatch_daemon.cycle import by_name
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store import Store, reports
from rulwatch_daemon.store.archive import layouts
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.packing import unpack_readings


@dataclass(frozen=True)
class Entry:
    at: datetime
    kind: Literal["cycle", "held", "prediction", "rejection", "alert", "command"]
    life: int | None
    cycle: int | None
    content: Any  # as JSON

    def describe(self) -> str:
        """The content, in a line."""
        it = self.content
        match self.kind:
            case "cycle":
                count = sum(reading is not None for reading in it["values"].values())
                fate = f", superseded {it['superseded']:%F %T}" if it["superseded"] else ""
                return f"{count} readings{fate}"
            case "held":
                return f"still in quarantine: {it['reason']}"
            case "prediction":
                notes = ", ".join([it["bundle"], *it["flags"], *["revised"] * it["revised"]])
                notes += ", outdated" * it.get("outdated", False)
                upper = f"{it['upper']:g}{' or more' * it['capped']}"
                return f"RUL {it['rul']:g}, from {it['lower']:g} to {upper} ({notes})"
            case "rejection":
                return f"{it['reason']}: {it['detail']}"
            case "alert":
                change = f"{it['kind']} {it['state']}{_signed(it)}"
                return f"{change}, {it['severity']}, revision {it['revision']}: {it['detail']}"
            case "command":
                command, response = it["command"], it["response"]
                outcome = response["detail"] if response["ok"] else f"refused: {response['error']}"
                return f"{command['action']}{_signed(command)}: {outcome}"


def history(store: Store, fleet: str, name: str) -> list[Entry]:
    """The engine's record, oldest first. A name that an engine has left leads to that engine."""
    if not (engine := Engines(store).find(fleet, name)):
        raise StoreError(f"there is no engine {fleet}/{name}; `rulwatch status` lists them")
    ids = {engine.id, engine.moved_to if engine.status == "moved" else None}
    entries = [entry for id_ in ids if id_ for entry in _entries(store, id_)]
    # A batch has one time, and within it the cycles give the order.
    return sorted(entries, key=lambda e: (e.at, e.life or inf, inf if e.cycle is None else e.cycle))


def _entries(store: Store, engine: int) -> Iterator[Entry]:
    channels = layouts(store)
    for row in reports.cycles_received(store, engine):
        at, life, cycle, time, layout, readings, unread, superseded = row
        content = {
            "time": time,
            "values": by_name(channels[layout], unpack_readings(readings)),
            "unread": unread and json.loads(unread),
            "superseded": superseded and _moment(superseded),
        }
        yield Entry(_moment(at), "cycle", life, cycle, content)
    for at, kind, life, message in reports.predictions_then_events(store, engine):
        content = json.loads(message)
        yield Entry(_moment(at), kind, life, content.get("cycle"), content)
    for at, life, cycle, reason, message in reports.cycles_held(store, engine):
        content = {"reason": reason, "sent": json.loads(message)}
        yield Entry(_moment(at), "held", life, cycle, content)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _signed(message: dict[str, Any]) -> str:
    by = f" by {message['by']}" if message["by"] else ""
    return by + (f" ({message['note']})" if message["note"] else "")
