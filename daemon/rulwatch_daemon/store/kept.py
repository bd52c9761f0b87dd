"""Messages as they came while a loss was open. A restored store takes them again, in order."""

import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from rulwatch_daemon.store.database import Store

MAX_KEPT_BYTES = 200 * 10**6
_INSERT = "INSERT INTO kept VALUES (NULL, ?, ?, ?, ?, ?)"


class Kept(NamedTuple):
    received: float  # the same for a whole batch. It gives no order, since a clock can go back.
    topic: str
    payload: bytes
    retained: bool


def keep(store: Store, messages: Sequence[Kept]) -> None:
    """Keep messages that this store has taken, until there are too many."""
    if not is_full(store):
        store.executemany(_INSERT, [(*message, False) for message in messages])
        added = sum(len(message.topic) + len(message.payload) for message in messages)
        store.remember("kept_bytes", (store.recall("kept_bytes") or 0) + added)


def is_full(store: Store) -> bool:
    return bool((store.recall("kept_bytes") or 0) >= MAX_KEPT_BYTES)


def drop_taken(store: Store) -> None:
    store.execute("DELETE FROM kept WHERE NOT waiting")
    store.remember("kept_bytes", None)


def hand_over(store: Store, rows: Iterable[Sequence[Any]]) -> int:
    """Have a restored store wait for another's rows of `kept`, but for those it has. Count them."""
    batches = {received for (received,) in store.execute("SELECT received FROM kept")}
    new = ((*row[1:5], True) for row in rows if row[1] not in batches)
    return store.executemany(_INSERT, new).rowcount


def hand_over_refusals(store: Store, rows: Iterable[Sequence[Any]]) -> None:
    """Give a restored store the refused ones among another's rows of `commands`.

    Whoever was told "there is no engine north/17" will give that overhaul again after the restore.
    If the kept one were obeyed too, the engine would be overhauled twice.
    """
    refused = (row[:5] for row in rows if not json.loads(row[4])["ok"])
    store.executemany("INSERT OR IGNORE INTO commands VALUES (?, ?, ?, ?, ?)", refused)


def next_waiting(store: Store) -> list[tuple[int, Kept]]:
    """The first batch that this store has yet to take, with each message's id."""
    query = "SELECT id, received, topic, payload, retained FROM kept WHERE waiting ORDER BY id"
    with closing(store.execute(query)) as rows:
        _, batch = next(groupby(rows, itemgetter(1)), (None, ()))
        return [(row[0], Kept(*row[1:])) for row in batch]


def mark_taken(store: Store, ids: Iterable[int], *, keep: bool) -> None:
    """`keep` them if this store has a loss of its own, so that another restore may follow."""
    change = "UPDATE kept SET waiting = 0" if keep else "DELETE FROM kept"
    store.executemany(f"{change} WHERE id = ?", zip(ids))
