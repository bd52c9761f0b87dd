"""The trials of the scorecard's sequential test, which core/trials.py explains."""

from typing import Literal, NamedTuple

from rulwatch_daemon.store.database import Store

Check = Literal["lower", "risk", "upper"]  # the field of a prediction that a trial tries


class Series(NamedTuple):
    """The trials that are tested together."""

    fleet: str
    bundle: str
    check: Check


class Trial(NamedTuple):
    series: Series
    cycle: int
    until: float
    missed: bool


class Miss(NamedTuple):
    position: float  # the sum of `allowed` over all earlier trials of its series
    allowed: float
    noticed: float


_NAMED = "(SELECT id FROM series WHERE (fleet, bundle, kind) = (?, ?, ?))"


def begin(
    store: Store, series: Series, engine: int, life: int, cycle: int, until: float, allowed: float
) -> None:
    """Put a trial at the end of its series."""
    id_, total = store.execute(
        "INSERT INTO series (fleet, bundle, kind, allowed) VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET allowed = allowed + excluded.allowed RETURNING id, allowed",
        (*series, allowed),
    ).fetchone()
    row = (engine, life, id_, cycle, until, total - allowed, allowed)
    store.execute("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row)


def of_life(store: Store, engine: int, life: int) -> list[Trial]:
    rows = store.execute(
        "SELECT fleet, bundle, kind, cycle, until, missed NOT NULL FROM trials"
        " JOIN series ON series.id = series WHERE engine = ? AND life = ? ORDER BY cycle",
        (engine, life),
    )
    return [Trial(Series(*row[:3]), row[3], row[4], bool(row[5])) for row in rows]


def mark(store: Store, engine: int, life: int, trial: Trial, missed_at: float | None) -> None:
    store.execute(
        f"UPDATE trials SET missed = ? WHERE (engine, life, cycle, series) = (?, ?, ?, {_NAMED})",
        (missed_at, engine, life, trial.cycle, *trial.series),
    )


def drop_after(store: Store, engine: int, life: int, cycle: int) -> None:
    """Drop the trials that began at cycles which have since left the life."""
    delete = "DELETE FROM trials WHERE engine = ? AND life = ? AND cycle > ?"
    store.execute(delete, (engine, life, cycle))


def misses(store: Store, series: Series) -> list[Miss]:
    query = "SELECT position, allowed, missed FROM trials WHERE missed NOT NULL AND series ="
    return [Miss(*row) for row in store.execute(f"{query} {_NAMED} ORDER BY position", series)]


def allowed(store: Store, series: Series) -> float:
    """How many of its trials may miss, on average, if the predictions are right."""
    return float(store.value(f"SELECT allowed FROM series WHERE id = {_NAMED}", *series) or 0)
