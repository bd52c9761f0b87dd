"""Messages as they came while a loss was open. A restored store takes them again, in order."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rulwatch_daemon.store.database import Store

MAX_KEPT_BYTES = 200 * 10**6
_INSERT = "INSERT INTO kept VALUES (NULL, ?, ?, ?, ?, ?)"


class Kept(NamedTuple):
    received: float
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
    has_until = store.value("SELECT max(received) FROM kept") or 0
    new = ((*row[1:5], True) for row in rows if row[1] > has_until)
    return store.executemany(_INSERT, new).rowcount


def next_waiting(store: Store) -> list[tuple[int, Kept]]:
    """The oldest batch that this store has yet to take, with each message's id."""
    rows = store.execute(
        "SELECT id, received, topic, payload, retained FROM kept WHERE waiting"
        " AND received = (SELECT min(received) FROM kept WHERE waiting) ORDER BY id"
    )
    return [(row[0], Kept(*row[1:])) for row in rows]


def mark_taken(store: Store, ids: Iterable[int], *, keep: bool) -> None:
    change = "UPDATE kept SET waiting = 0" if keep else "DELETE FROM kept"
    store.executemany(f"{change} WHERE id = ?", zip(ids))
