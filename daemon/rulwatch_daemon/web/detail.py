"""One engine and one of its lives, as its view on the web page shows them."""

import time
from array import array
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, Evidence, Interval, Message, Ordinal
from rulwatch_daemon.store import Store, reports
from rulwatch_daemon.web.objections import Objection, objections_in_force
from rulwatch_daemon.web.overview import Standing, standings
from rulwatch_daemon.web.times import moment

MAX_POINTS = 1000
MAX_CHANGES = 100


class EngineQuery(Message):
    """Which engine, and which of its lives if not the current one."""

    fleet: Annotated[str, Field(min_length=1)]
    engine: Annotated[str, Field(min_length=1)]
    life: Ordinal | None = None


class Point(Interval):
    """The latest word on one cycle."""

    cycle: int
    models: dict[str, Interval]


class Overhauled(Message):
    """The command that began a life."""

    at: AwareDatetime
    by: str | None
    note: str | None


class Life(Message):
    life: int
    earliest: int | None
    """With `newest`, the lowest and highest cycle that is stored. Null if none is."""
    newest: int | None
    overhaul: Overhauled | None
    ended: AwareDatetime | None = None
    outcome: Literal["failed", "removed"] | None = None


class Detail(Standing):
    """Served at `/api/engine`."""

    now: AwareDatetime
    cap: int | None
    """A RUL of this many cycles stands for "this much or more". Null where nothing predicts RUL."""
    objections: list[Objection]
    """To the predictions for its fleet."""
    may_acknowledge: bool
    """Whether an operator's token is set, and so `/api/ack` is on."""
    moved_to: Standing | None
    """The engine that left this name, if one did."""
    lives: list[Life]
    """Newest first."""
    shown: int
    """The life that `history` and `changes` are of. All else is of the current one."""
    history: list[Point]
    """Oldest first. Of a long life, the lowest lower bound in each run of cycles."""
    changes: list[Alert]
    """The latest changes of that life's alerts, newest first."""
    drift: list[Evidence]
    """Every sensor that the bundle uses, the furthest from its baseline first."""


def detail(
    store: Store, engine: Engine, life: int | None = None, *, may_acknowledge: bool = False
) -> Detail | None:
    """None if the engine has had no such life."""
    lives = _lives(store, engine)
    if not (shown := lives.get(life or engine.life)):
        return None
    ids = [id_ for id_ in (engine.id, engine.moved_to) if id_]
    standing, *moved = standings(store, ids, objections := objections_in_force(store))
    changes = reports.alert_changes(store, engine, shown.life, MAX_CHANGES)
    first, last = shown.earliest or 0, shown.newest or 0
    run = (last - first) // (MAX_POINTS - 1) + 1
    points = reports.thinned_predictions(store, engine, shown.life, last, run)
    return Detail(
        **dict(standing),
        now=moment(time.time()),
        cap=(store.recall("policy") or {}).get("cap"),
        objections=[one for one in objections if one.fleet == engine.fleet],
        may_acknowledge=may_acknowledge,
        moved_to=moved[0] if moved else None,
        lives=[lives[number] for number in sorted(lives, reverse=True)],
        shown=shown.life,
        history=[Point.model_validate_json(message) for message, _ in points],
        changes=[Alert.model_validate_json(message) for (message,) in changes],
        drift=drift(store, engine),
    )


def drift(store: Store, engine: Engine) -> list[Evidence]:
    if not (stored := reports.newest_drift(store, engine)):
        return []
    drifts = zip(store.recall("policy")["sensors"], array("f", stored), strict=True)
    return [
        Evidence(sensor=sensor, drift=round(value, 2))
        for sensor, value in sorted(drifts, key=lambda pair: -abs(pair[1]))
    ]


def _lives(store: Store, engine: Engine) -> dict[int, Life]:
    overhauls = {
        life: Overhauled(at=moment(at), by=by, note=note)
        for life, at, by, note in reports.obeyed(store, engine, "overhaul")
    }
    # A retired engine's current life is among the ended ones too, which then has the last word.
    current = (engine.life, engine.earliest, engine.newest, None, None)
    return {
        life: Life(
            life=life,
            earliest=earliest,
            newest=newest,
            overhaul=overhauls.get(life),
            ended=ended and moment(ended),
            outcome=outcome,
        )
        for life, earliest, newest, ended, outcome in (current, *reports.ended_lives(store, engine))
    }
