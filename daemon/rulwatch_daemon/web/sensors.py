"""An engine's readings over one life, read from the stored cycles whatever bundle stored them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from math import ceil, isnan
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rulwatch_daemon.cycle import stack
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Message
from rulwatch_daemon.store import Store, reports
from rulwatch_daemon.store.archive import layouts
from rulwatch_daemon.store.ranking import plain
from rulwatch_daemon.web.detail import EngineQuery, drift
from rulwatch_models.arrays import Floats

MAX_POINTS = 200


class SensorQuery(EngineQuery):
    """Which channels to give."""

    search: Annotated[str, Field(max_length=300)] = ""
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=1, le=100)] = 12


class Series(Message):
    """One channel. `low` and `high` have an entry for each of `cycles`, null if it was missing."""

    name: str
    latest: float | None
    """Its reading in the life's newest cycle."""
    low: list[float | None]
    high: list[float | None]


class Sensors(Message):
    """Served at `/api/sensors`."""

    life: int
    cycles: list[int]
    """The last cycle of each run. A long life is cut into runs, each with its lowest and highest
    reading, so that no spike is lost."""
    total: int
    """The channels that this life was stored with."""
    matching: int
    channels: list[Series]
    """First those that an open alert names, then those that drifted furthest. Last come those
    that never changed."""


def sensors(store: Store, engine: Engine, query: SensorQuery) -> Sensors:
    life = query.life or engine.life
    counts, known = reports.count_cycles_by_layout(store, engine, life), layouts(store)
    names = list(dict.fromkeys(name for layout in counts for name in known[layout]))
    column = {name: index for index, name in enumerate(names)}
    columns = {layout: np.array([column[name] for name in known[layout]], int) for layout in counts}

    # One run at a time is in memory, however long the life.
    rows, length = iter(reports.readings(store, engine, life)), ceil(counts.total() / MAX_POINTS)
    cycles, lows, highs, latest = [], [], [], np.empty(0)
    while run := list(islice(rows, length)):
        table = _table(run, columns, len(names))
        cycles.append(run[-1][0])
        lows.append(np.fmin.reduce(table))  # unlike min, fmin passes over what is missing
        highs.append(np.fmax.reduce(table))
        latest = table[-1]
    if not cycles:
        return Sensors(life=life, cycles=[], total=0, matching=0, channels=[])

    low, high = np.array(lows), np.array(highs)  # (cycles, names)
    changed = np.fmax.reduce(high) > np.fmin.reduce(low)
    first = _of_interest(store, engine) if life == engine.life else {}
    search = plain(query.search).strip()
    found = [name for name in names if search in plain(name)]
    found.sort(key=lambda name: (first.get(name, len(first)), not changed[column[name]]))
    shown = [(name, column[name]) for name in found[query.offset : query.offset + query.limit]]
    newest = _nullable(latest)
    channels = [
        Series(name=name, latest=newest[at], low=_nullable(low[:, at]), high=_nullable(high[:, at]))
        for name, at in shown
    ]
    return Sensors(
        life=life, cycles=cycles, total=len(names), matching=len(found), channels=channels
    )


def _table(run: Sequence[Any], columns: Mapping[int, Any], width: int) -> Floats:
    """Cycles of any layouts as one array, (len(run), width). `columns` places each layout's."""
    rows_of = defaultdict(list)
    for row, (_, layout, _) in enumerate(run):
        rows_of[layout].append(row)
    table = np.full((len(run), width), np.nan)
    for layout, rows in rows_of.items():
        readings = stack([run[row][2] for row in rows], len(columns[layout]))
        table[np.array(rows)[:, None], columns[layout]] = readings
    return table


def _of_interest(store: Store, engine: Engine) -> dict[str, int]:
    """The sensors to show first, each with its place."""
    alerts = engine.alerts.values()
    names = [sensor for alert in alerts for sensor in alert.sensors]
    names += [one.sensor for alert in alerts for one in alert.evidence]
    names += [one.sensor for one in drift(store, engine)]
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


def _nullable(readings: Floats) -> list[float | None]:
    return [None if isnan(reading) else reading for reading in readings.tolist()]
