"""Messages that the broker took from a gateway, and that never reached the daemon.

Unlike a loss, this leaves the store whole, so backups go on, and it ends by itself. Nobody knows
whose messages they were, so it lasts until every running engine has reported again or is `silent`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import structlog

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.engines import REPLAYED
from rulwatch_daemon.store.packets import PACKET_IDS

# All in seconds.
SHOWN_FOR = 86_400  # at least, so that a person sees it
SAMPLES_SHOWN_FOR = 3600  # for Sparkplug, whose messages cannot be sent again
RECHECK = 60

NO_ID_YET = -1

log = structlog.get_logger()


class Missed(NamedTuple):
    cause: str  # with its remedy
    at: float  # Unix time
    until: float  # when to look for engines that have not reported since
    unheard: str | None = None  # one such engine


def current(store: Store) -> Missed | None:
    found = store.recall("missed")
    return Missed(*found) if found else None


def record(store: Store, cause: str, now: float, shown_for: float = SHOWN_FOR) -> None:
    """Within a transaction. Of two causes, the one that is shown for longer stays."""
    new, old = Missed(cause, now, now + shown_for), current(store)
    store.remember("missed", old._replace(at=now) if old and old.until > new.until else new)
    store.after_commit(lambda: log.error("messages were missed", reason=cause))


def review(store: Store, now: float) -> None:
    """Between transactions, end what is over."""
    if not (missed := current(store)) or now < missed.until:
        return
    query = (
        "SELECT fleet || '/' || name FROM engines WHERE status = 'running'"
        f" AND max(heard, sampled) <= ? AND NOT {REPLAYED} AND id NOT IN"
        " (SELECT engine FROM alerts WHERE kind = 'silent' AND state != 'cleared') LIMIT 1"
    )
    with store.transaction():
        unheard = current(store) and store.value(query, missed.at)  # it may just have been accepted
        store.remember("missed", unheard and missed._replace(until=now + RECHECK, unheard=unheard))


def follow_ids(store: Store, packets: Iterable[tuple[int, bool]]) -> bool:
    """Within a transaction, note packet ids with their DUP flags. Return whether one is missing."""
    if (last := store.recall("counted_id")) is None:
        return False
    has_gap = False
    for id_, is_dup in packets:
        if last != NO_ID_YET and id_ != last % PACKET_IDS + 1:
            if is_dup and (last - id_) % PACKET_IDS < PACKET_IDS // 2:
                continue  # it was taken before, and the broker missed the acknowledgement
            has_gap = True
        last = id_
    store.remember("counted_id", last)
    return has_gap


def count_ids(store: Store, *, on: bool) -> None:
    """Within a transaction, say whether the broker gives its messages consecutive packet ids."""
    was_on = store.recall("counted_id") is not None
    if on != was_on:
        store.remember("counted_id", NO_ID_YET if on else None)


def recount_ids(store: Store) -> None:
    """Within a transaction, let any packet id come next."""
    if store.recall("counted_id") is not None:
        store.remember("counted_id", NO_ID_YET)
