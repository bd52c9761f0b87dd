"""One engine's current life, as its view on the web page shows it."""

from array import array
from datetime import UTC, datetime

from pydantic import AwareDatetime

from rulwatch_daemon.messages import Alert, Evidence, Interval
from rulwatch_daemon.store import Store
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
    cap: int
    """A RUL of this many cycles stands for "this much or more"."""
    history: list[Point]
    """This life, oldest first. Of a long one, the lowest lower bound in each run of cycles."""
    changes: list[Alert]
    """The latest changes of this life's alerts, newest first."""
    drift: list[Evidence]
    """Every sensor that the bundle uses, the furthest from its baseline first."""


def detail(store: Store, fleet: str, name: str) -> Detail | None:
    query = "SELECT id, earliest, newest, drift FROM engines WHERE fleet = ? AND name = ?"
    if not (row := store.execute(query, (fleet, name)).fetchone()):
        return None
    id_, earliest, newest, drift = row
    [standing] = standings(store, "id = :id", {"id": id_})
    policy = store.recall("policy")
    drifts = zip(policy["sensors"], array("f", drift), strict=True) if drift else ()
    changes = store.execute(
        "SELECT message FROM events WHERE engine = ? AND kind = 'alert' AND life = ?"
        " ORDER BY id DESC LIMIT ?",
        (id_, standing.life, MAX_CHANGES),
    )
    return Detail(
        **dict(standing),
        now=datetime.now(UTC),
        cap=policy["cap"],
        history=_history(store, id_, standing.life, earliest, newest) if newest else [],
        changes=[Alert.model_validate_json(message) for (message,) in changes],
        drift=[
            Evidence(sensor=sensor, drift=round(value, 2))
            for sensor, value in sorted(drifts, key=lambda pair: -abs(pair[1]))
        ],
    )


def _history(store: Store, engine: int, life: int, earliest: int, newest: int) -> list[Point]:
    # With min(), SQLite takes the other columns from the row that has the minimum. So thinning
    # hides no dip. The newest cycle is a run of its own, and a voided cycle is left out.
    rows = store.execute(
        """
        SELECT message, min(json_extract(message, '$.lower')) FROM predictions
        WHERE id IN (
            SELECT max(id) FROM predictions WHERE engine = :engine AND life = :life GROUP BY cycle
        ) AND cycle IN (
            SELECT cycle FROM cycles WHERE engine = :engine AND life = :life AND superseded IS NULL
        )
        GROUP BY (:newest - cycle + :run - 1) / :run ORDER BY cycle
        """,
        {
            "engine": engine,
            "life": life,
            "newest": newest,
            "run": (newest - earliest) // (MAX_POINTS - 1) + 1,
        },
    )
    return [Point.model_validate_json(message) for message, _ in rows]
