"""The query behind the outlook. It only reads."""

from typing import NamedTuple

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED, WATCHED
from rulwatch_models.low_rul import Severity


class Candidate(NamedTuple):
    """A watched engine, which the outlook counts if it can."""

    fleet: str
    name: str
    lower: float | None  # None without a prediction
    parked: bool
    outdated: bool
    stale: bool
    low_rul: Severity | None  # of that alert, if it is open
    has_other_alert: bool
    prospect: bytes | None


def candidates(store: Store, fleet: str) -> list[Candidate]:
    """Those of one fleet, or if its name is empty, of all but replays."""
    open_ = "FROM alerts WHERE engine = engines.id AND state != 'cleared'"
    query = f"""
        SELECT fleet, name, lower, status = 'parked', outdated, stale,
            (SELECT severity {open_} AND kind = 'low_rul'),
            EXISTS (SELECT 1 {open_} AND kind != 'low_rul'), prospect
        FROM engines WHERE {WATCHED} AND iif(?1 = '', NOT {REPLAYED}, fleet = ?1) ORDER BY id
    """
    return list(map(Candidate._make, store.execute(query, (fleet,))))
