"""Engines' lives, from a table into the store and from the store into a table."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

import numpy as np

from rulwatch_daemon.archive import by_name, layouts
from rulwatch_daemon.engines import REPLAYED
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.monitor import CHORE_SIZE, Monitor
from rulwatch_daemon.parsing import CycleMessage
from rulwatch_daemon.store import Store
from rulwatch_daemon.topics import split_engine
from rulwatch_models.cycles.columns import CYCLE, IGNORE
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.spreadsheet import as_text


@dataclass
class Imported:
    stored: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # by reason


def file_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """The daemon's column map, for a table, which has no place for a message's `time` or `life`."""
    only_in_messages = CycleMessage.model_fields.keys() - {CYCLE}
    return {old: IGNORE if new in only_in_messages else new for old, new in columns.items()}


def import_table(monitor: Monitor, table: Table, fleet: str) -> Imported:
    """Take each engine's rows as one array of cycles. Doing it twice changes nothing."""
    _check_import(monitor, table, fleet)
    store = monitor.store
    order = np.argsort(table.engines, kind="stable")
    edges = np.searchsorted(table.engines[order], np.arange(1, len(table.names)))
    engines = list(zip(table.names, np.split(order, edges), strict=True))
    imported = Imported()
    for start in range(0, len(engines), CHORE_SIZE):
        before = store.value("SELECT coalesce(max(id), 0) FROM outbox")
        with monitor.transaction(time.time(), store.recall("watch") or 0):
            for name, rows in engines[start : start + CHORE_SIZE]:
                outcome = monitor.load(fleet, name, _as_messages(table.take(rows)))
                imported.stored += len(outcome.fresh)
                imported.refused.update(problem.reason for _, problem in outcome.refused)
        with store.transaction():
            # The past stays on record, and subscribers need only hear where each engine stands.
            store.execute(
                "DELETE FROM outbox WHERE id > :before AND kind = 'prediction' AND id NOT IN"
                " (SELECT max(id) FROM outbox WHERE id > :before AND retain GROUP BY topic)",
                {"before": before},
            )
    return imported


def export_rows(store: Store, fleets: Sequence[str]) -> Iterator[list[object]]:
    """A header, then every life as corrected. Replays are left out unless they are named."""
    chosen = f"fleet IN ({', '.join('?' * len(fleets))})" if fleets else f"NOT {REPLAYED}"
    lives = store.execute(
        f"""
        SELECT engines.id, fleet, name, cycles.life, group_concat(DISTINCT layout),
            coalesce(ended.first_cycle, iif(cycles.life = engines.life, engines.first_cycle, 1)),
            coalesce(outcome, iif(cycles.life = engines.life, 'running', 'removed'))
        FROM engines JOIN cycles ON cycles.engine = engines.id AND superseded IS NULL
        LEFT JOIN ended_lives AS ended ON (ended.engine, ended.life) = (engines.id, cycles.life)
        WHERE {chosen} GROUP BY fleet, name, cycles.life
        """,
        fleets,
    ).fetchall()
    if not lives:
        raise StoreError("there are no cycles to export; replays need naming with --fleet")
    stored = layouts(store)
    used = sorted({int(layout) for life in lives for layout in life[4].split(",")})
    channels = list(dict.fromkeys(channel for layout in used for channel in stored[layout]))
    yield ["engine", "cycle", *map(as_text, channels), "status"]
    for id_, fleet, name, life, _, first_cycle, status in lives:
        label = as_text(f"{_escaped(fleet)}:{_escaped(name)}:{life}")
        for cycle, layout, readings in store.execute(
            "SELECT cycle, layout, readings FROM cycles"
            " WHERE engine = ? AND life = ? AND superseded IS NULL ORDER BY cycle",
            (id_, life),
        ):
            values = by_name(stored[layout], readings)
            yield [label, cycle - first_cycle + 1, *map(values.get, channels), status]


def _check_import(monitor: Monitor, table: Table, fleet: str) -> None:
    for name in table.names:
        split_engine(f"{fleet}/{name}")
    if not monitor.topics.takes(fleet):
        raise DataError(f"this daemon does not take the fleet {fleet}; add it to `fleets`")
    # Taken for running, an engine that failed long ago would page someone today.
    if ended := [name for name, status in table.statuses.items() if status != "running"]:
        raise DataError(
            f"the status column does not say that engine {ended[0]} is running; "
            "import only the rows of running engines, or move a whole store with `rulwatch backup`"
        )
    new = sum(monitor.engines.find(fleet, name) is None for name in table.names)
    if monitor.engines.census().watched + new > monitor.policy.settings.max_engines:
        raise DataError(f"{new} more engines are too many; raise max_engines")


def _as_messages(table: Table) -> list[dict[str, object]]:
    split = len(table.channels.settings)
    readings = np.where(np.isnan(table.readings), None, table.readings).tolist()  # type: ignore[call-overload]
    return [
        {"cycle": cycle, "settings": row[:split], "sensors": row[split:]}
        for cycle, row in zip(table.cycles.tolist(), readings, strict=True)
    ]


def _escaped(name: str) -> str:
    """Keeps the labels of two engines apart, whatever their names hold."""
    return "".join(quote(char) if char in ":%" else char for char in name)
