"""How each life's predictions turned out, and the record that this is worked out from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from operator import itemgetter
from typing import Literal, NamedTuple

from pydantic_core import from_json

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED, WATCHED
from rulwatch_daemon.store.predictions import select

# `continued`: it went on in another fleet or under another bundle. `unscored`: it ended, and was
# not being predicted. `warned` and `missed` are failures, with and without an open `low_rul`.
Fate = Literal[
    "running", "continued", "warned", "missed", "removed", "removed_on_alert", "unscored"
]


class Said(NamedTuple):
    """A stored prediction."""

    cycle: int
    timely: bool  # published as its cycle came in, as the engine's newest
    fleet: str
    bundle: str
    lower: float
    upper: float
    capped: bool
    confidence: float


class AlertChange(NamedTuple):
    """A revision of `low_rul`."""

    at: float
    state: str
    cycle: int
    calm: bool  # if it was cleared, whether by the engine's predictions rather than by a command
    fleet: str
    bundle: str
    threshold: float


class Ending(NamedTuple):
    at: float
    failed: bool


@dataclass
class LifeScore:
    """One life, as far as it was in one fleet under one bundle. schema.sql describes the fields."""

    fleet: str
    bundle: str
    fate: Fate = "continued"
    notice: int | None = None
    false_alarm: bool = False
    held: int = 0
    failed_early: int = 0
    outlived: int = 0
    undecided: int = 0
    promised: float = 0


class Totals(NamedTuple):
    """The sums of the scores of one fleet and bundle."""

    fleet: str
    bundle: str
    false_alarms: int
    held: int
    failed_early: int
    outlived: int
    undecided: int
    promised: float
    squares: float  # the sum over lives of the square of their decided predictions
    fates: dict[Fate, int]


_COLUMNS = [column.name for column in fields(LifeScore)]
_FROM_MESSAGE = itemgetter(*Said._fields[2:])
_OF_LIFE = "engine = ? AND life = ?"


def predictions(store: Store, engine: int, life: int) -> list[Said]:
    """A life's predictions, in the order in which they were made. Scoring reads no others."""
    return [
        Said(one.cycle, one.timely, *_FROM_MESSAGE(from_json(one.message)))
        for one in select(store, f"{_OF_LIFE} ORDER BY id", engine, life)
    ]


def low_rul_changes(store: Store, engine: int, life: int) -> list[AlertChange]:
    # A command clears an alert with its figures as they were, and so still under the threshold.
    rows = store.execute(
        """
        SELECT at, json_extract(message, '$.state'), json_extract(message, '$.cycle'),
            json_extract(message, '$.lower') >= json_extract(message, '$.threshold'),
            json_extract(message, '$.fleet'), json_extract(message, '$.bundle'),
            json_extract(message, '$.threshold')
        FROM events WHERE engine = ? AND life = ? AND kind = 'alert'
        AND json_extract(message, '$.kind') = 'low_rul' ORDER BY id
        """,
        (engine, life),
    )
    return list(map(AlertChange._make, rows))


def arrivals(store: Store, engine: int, life: int) -> dict[int, float]:
    """When each cycle of a life first came, even if it was corrected since."""
    query = f"SELECT cycle, min(received) FROM cycles WHERE {_OF_LIFE} GROUP BY cycle"
    return dict(store.execute(f"{query} HAVING max(superseded IS NULL)", (engine, life)))


def count_held_after(
    store: Store, engine: Engine, life: int, cycle: int, reasons: Sequence[str]
) -> int:
    """How many later cycles of a life are in quarantine for these reasons."""
    query = (
        "SELECT count(DISTINCT cycle) FROM quarantine WHERE engine = ? AND cycle > ?"
        f" AND coalesce(life, ?) = ? AND reason IN ({', '.join('?' * len(reasons))})"
    )
    return int(store.value(query, engine.id, cycle, engine.life, life, *reasons))


def ending(store: Store, engine: int, life: int) -> Ending | None:
    query = f"SELECT ended, outcome = 'failed' FROM ended_lives WHERE {_OF_LIFE}"
    row = store.execute(query, (engine, life)).fetchone()
    return Ending(row[0], bool(row[1])) if row else None


def of_life(store: Store, engine: int, life: int) -> list[LifeScore]:
    query = f"SELECT {', '.join(_COLUMNS)} FROM scores WHERE {_OF_LIFE}"
    return [LifeScore(*row) for row in store.execute(query, (engine, life))]


def replace(store: Store, engine: int, life: int, newest: int, scores: list[LifeScore]) -> None:
    """`newest` is the highest cycle that they take into account."""
    store.execute(f"DELETE FROM scores WHERE {_OF_LIFE}", (engine, life))
    columns, marks = ", ".join(_COLUMNS), ", ?" * len(_COLUMNS)
    insert = f"INSERT INTO scores (engine, life, newest, {columns}) VALUES (?, ?, ?{marks})"
    store.executemany(insert, [(engine, life, newest, *astuple(one)) for one in scores])


def mark_stale(store: Store, engine: int, life: int) -> None:
    store.execute(f"UPDATE scores SET newest = NULL WHERE {_OF_LIFE}", (engine, life))


def disown_predictions(store: Store, engine: int, life: int) -> None:
    """Take a life's predictions so far out of the score."""
    store.execute(f"UPDATE predictions SET timely = 0 WHERE {_OF_LIFE}", (engine, life))


def stale(store: Store, limit: int) -> list[tuple[str, str, int]]:
    """The fleet, name and life of those that got a straggler after they were scored."""
    return store.execute(
        "SELECT DISTINCT engines.fleet, name, scores.life FROM scores JOIN engines ON id = engine"
        " WHERE scores.newest IS NULL LIMIT ?",
        (limit,),
    ).fetchall()


def run_on(store: Store, after: int, limit: int) -> list[tuple[str, str, int]]:
    """The same for engines that have run on since, from the id after `after` and round again."""
    return store.execute(
        f"SELECT fleet, name, life FROM engines WHERE {WATCHED} AND prediction NOT NULL"
        " AND NOT EXISTS (SELECT 1 FROM scores"
        "  WHERE engine = id AND life = engines.life AND newest = engines.newest)"
        " ORDER BY id <= ?, id LIMIT ?",
        (after, limit),
    ).fetchall()


def totals(store: Store, fleet: str) -> list[Totals]:
    """Of this fleet or, if it is empty, of all but replays."""
    rows = store.execute(
        f"""
        SELECT fleet, bundle, fate, count(*), sum(false_alarm), sum(held), sum(failed_early),
            sum(outlived), sum(undecided), total(promised),
            total((held + failed_early + outlived) * (held + failed_early + outlived))
        FROM scores WHERE {"fleet = :fleet" if fleet else f"NOT {REPLAYED}"} GROUP BY 1, 2, 3
        """,
        {"fleet": fleet},
    )
    groups = defaultdict(list)
    for row in rows:
        groups[row[:2]].append(row[2:])
    found = []
    for names, by_fate in groups.items():
        fates, lives, *columns = zip(*by_fate, strict=True)
        found.append(
            Totals._make((*names, *map(sum, columns), dict(zip(fates, lives, strict=True))))
        )
    return found


def notices(store: Store, fleet: str, bundle: str) -> list[int]:
    """The notice of each failure that was warned of, rising."""
    query = "SELECT notice FROM scores WHERE (fleet, bundle, fate) = (?, ?, 'warned') ORDER BY 1"
    return [notice for (notice,) in store.execute(query, (fleet, bundle))]


def latest_missed(
    store: Store, fleet: str, bundle: str, limit: int
) -> list[tuple[str, str, int, float]]:
    """Each one's fleet and name as they are now, its life, and when that ended."""
    return store.execute(
        "SELECT engines.fleet, name, scores.life, ended FROM scores"
        " JOIN ended_lives USING (engine, life) JOIN engines ON id = engine"
        " WHERE (scores.fleet, bundle, fate) = (?, ?, 'missed') ORDER BY ended DESC LIMIT ?",
        (fleet, bundle, limit),
    ).fetchall()


def count_ended_since(store: Store, fleet: str, bundle: str, time: float) -> int:
    query = (
        "SELECT count(*) FROM scores JOIN ended_lives USING (engine, life)"
        " WHERE fleet = ? AND bundle = ? AND ended > ? AND fate != 'continued'"
    )
    return int(store.value(query, fleet, bundle, time))
