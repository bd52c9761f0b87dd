"""The table of every prediction that was made. Its messages are packed: see packing.py."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.packing import pack_message, unpack_message


class Recorded(NamedTuple):
    life: int
    cycle: int
    issued: float
    timely: bool
    message: str  # exactly as it was published


class PredictionLog:
    """After a failed transaction, make a new one: it may know of a template that is not stored."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._id_of = lru_cache(maxsize=1024)(self._find_or_add)

    def add(
        self, engine: int, life: int, cycle: int, issued: float, message: str, *, timely: bool
    ) -> None:
        template, fleet, name, figures = pack_message(message)
        row = (engine, life, cycle, issued, timely, self._id_of(template), fleet, name, figures)
        insert = "INSERT OR FAIL INTO predictions SELECT NULL, * FROM (VALUES {})"
        self._store.write_later(insert, row)

    def _find_or_add(self, template: str) -> int:
        query = "SELECT id FROM templates WHERE text = ?"
        insert = "INSERT INTO templates VALUES (NULL, ?) RETURNING id"
        return int(self._store.value(query, template) or self._store.value(insert, template))


def select(store: Store, condition: str, *parameters: object) -> Iterator[Recorded]:
    """Those that meet a condition in SQL, which may end with an ORDER BY."""
    template = "(SELECT text FROM templates WHERE templates.id = template)"
    columns = f"life, cycle, issued, timely, {template}, fleet, name, figures"
    rows = store.execute(f"SELECT {columns} FROM predictions WHERE {condition}", parameters)
    for life, cycle, issued, timely, *packed in rows:
        yield Recorded(life, cycle, issued, timely, unpack_message(*packed))
