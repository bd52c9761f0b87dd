"""One engine's current life, as its view on the web page shows it."""

from array import array
from datetime import UTC, datetime

from pydantic import AwareDatetime

from rulwatch_daemon.messages import Alert, Evidence, Interval
from rulwatch_daemon.store import Store, reports
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.web.overview import Standing, standings

MAX_POINTS = 1000
MAX_CHANGES = 100


class Point(Interval):
    """The latest word on one cycle."""

    cycle: int
    models: dict[str, Interval]


class Detail(Standing):
    """Served at `/api/engine`."""

    now: AwareDatetime
    cap: int | None
    """A RUL of this many cycles stands for "this much or more"."""
    history: list[Point]
    """This life, oldest first. Of a long one, the lowest lower bound in each run of cycles."""
    changes: list[Alert]
    """The latest changes of this life's alerts, newest first."""
    drift: list[Evidence]
    """Every sensor that the bundle uses, the furthest from its baseline first."""


def detail(store: Store, fleet: str, name: str) -> Detail | None:
    if not (engine := Engines(store).find(fleet, name)):
        return None
    [standing] = standings(store, reports.engine_standing(store, engine))
    policy, drift = store.recall("policy"), reports.newest_drift(store, engine)
    drifts = zip(policy["sensors"], array("f", drift), strict=True) if drift else ()
    changes = reports.alert_changes(store, engine, MAX_CHANGES)
    run = ((engine.newest or 0) - (engine.earliest or 0)) // (MAX_POINTS - 1) + 1
    points = reports.thinned_predictions(store, engine, run)
    return Detail(
        **dict(standing),
        now=datetime.now(UTC),
        cap=policy["cap"],
        history=[Point.model_validate_json(message) for message, _ in points],
        changes=[Alert.model_validate_json(message) for (message,) in changes],
        drift=[
            Evidence(sensor=sensor, drift=round(value, 2))
            for sensor, value in sorted(drifts, key=lambda pair: -abs(pair[1]))
        ],
    )
