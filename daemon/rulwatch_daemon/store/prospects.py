"""The query behind the outlook. It only reads."""

from typing import NamedTuple

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED, WATCHED


class Candidate(NamedTuple):
    """A watched engine, which the outlook counts if it can."""

    predicted: bool
    parked: bool
    outdated: bool
    stale: bool
    prospect: bytes | None


def candidates(store: Store, fleet: str) -> list[Candidate]:
    """Those of one fleet, or if its name is empty, of all but replays."""
    query = (
        "SELECT lower NOT NULL, status = 'parked', outdated, stale, prospect FROM engines"
        f" WHERE {WATCHED} AND iif(?1 = '', NOT {REPLAYED}, fleet = ?1) ORDER BY id"
    )
    return list(map(Candidate._make, store.execute(query, (fleet,))))
