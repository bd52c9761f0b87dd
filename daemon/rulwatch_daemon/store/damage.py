"""Finding damage, and reading a table's rows past it.

SQLite notices a page whose structure is broken, but keeps no checksums. So each value that the
daemon must decode is tried too, and each cycle is compared with a checksum of its own.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from rulwatch_daemon import systemd
from rulwatch_daemon.cycle import Form
from rulwatch_daemon.messages import Alert, Prediction
from rulwatch_daemon.store.checksums import COVERED, checksum
from rulwatch_daemon.store.database import Store, disk_advice
from rulwatch_daemon.store.mark import Mark
from rulwatch_daemon.store.packing import unpack_message, unpack_readings
from rulwatch_models.cycles.open_cycle import OpenCycle

Row = tuple[Any, ...]

_AT_A_TIME = 2000  # rows
_LAST_ROWID = 2**63 - 1
_BYTES_PER_READING = 8
# What decoding a bad value raises. The sqlite3 module gives a bad error message as a ValueError.
UNDECODABLE = (ValueError, LookupError, TypeError, AttributeError)
UNREADABLE = (sqlite3.DatabaseError, MemoryError, *UNDECODABLE)


def raise_unless_damage(error: BaseException) -> None:
    """Sound rows must not be given up because the disk is busy, or somebody has pressed Ctrl-C."""
    if getattr(error, "sqlite_errorname", "") == "SQLITE_INTERRUPT":
        raise KeyboardInterrupt from None  # SQLite swallowed it, in the call of `_show_life`
    if disk_advice(error):
        raise error


def _json(text: str | None) -> None:
    if text:  # it may be null, or the empty message that withdraws another
        json.loads(text)


# By table and column, something that raises if a value is bad.
_DECODERS: dict[str, dict[str, Callable[[Any], object]]] = {
    "engines": {
        "status": ("running", "parked", "retired", "moved").index,
        "prediction": lambda text: text and Prediction.model_validate_json(text),
        "sound_for": lambda text: dict(json.loads(text or "{}")),
    },
    "alerts": {"message": Alert.model_validate_json},
    "quarantine": {"message": json.loads, "form": Form},
    "steps": {"layout": json.loads, "applied": _json, "fold": OpenCycle.from_json},
    "sparkplug": {"state": json.loads},
    "outbox": {"message": _json},
    "meta": {"value": json.loads},
    "layouts": {"channels": json.loads, "applied": _json},
    "cycles": {"unread": _json},
    "events": {"message": json.loads},
    "commands": {"message": json.loads, "response": json.loads},
}
_PACKED = {"cycles": "readings", "predictions": "figures"}  # these need another table to decode


class Table:
    """One table of a store that may be damaged. Each row that it gives ends with its rowid."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name
        query = "SELECT name FROM pragma_table_info(?)"
        self.columns = [column for (column,) in store.execute(query, (name,))]
        self.has_holes = False  # whether `rows` had to skip any
        decoders = _DECODERS.get(name, {}).items()
        self._decoders = [(self.columns.index(column), decode) for column, decode in decoders]
        self._sizes = _reading_sizes(store) if name == "cycles" else {}
        self._templates = _templates(store) if name == "predictions" else {}

    def rows(self) -> Iterator[Row]:
        """Every row that can be reached, in order of rowid."""
        start: int | None = 0
        single = 0  # how many more to read one at a time, to get all that lie before the damage
        while start is not None and start <= _LAST_ROWID:
            _show_life()
            rows = self._read(start, 1 if single else _AT_A_TIME)
            if rows == []:
                return
            if rows:
                yield from rows
                start, single = max(start, rows[-1][-1]) + 1, max(single - 1, 0)
            elif single:
                self.has_holes, start, single = True, self._first_readable_after(start), 0
            else:
                single = _AT_A_TIME

    def sound_rows(self) -> Iterator[Row]:
        return filterfalse(self.bad_columns, self.rows())

    def row(self, rowid: int) -> Row | None:
        rows = self._read(rowid, 1)
        return rows[0] if rows and rows[0][-1] == rowid else None

    def bad_columns(self, row: Row) -> list[str]:
        bad = []
        for index, decode in self._decoders:
            try:
                decode(row[index])
            except UNDECODABLE:
                bad.append(self.columns[index])
        if self.name in _PACKED and not self._unpacks(dict(zip(self.columns, row, strict=False))):
            bad.append(_PACKED[self.name])
        if self.name == "meta" and row[0] == "mark" and not (bad or Mark.parse(row[1].encode())):
            bad.append("value")
        return bad

    def _unpacks(self, row: dict[str, Any]) -> bool:
        """Whether a cycle fits its checksum and its layout, or a prediction its template."""
        try:
            if self.name == "cycles":
                return (
                    row["checksum"] == checksum(*(row[column] for column in COVERED))
                    and row["superseded"] != 0  # which is one flipped bit away from null
                    and len(unpack_readings(row["readings"])) == self._sizes[row["layout"]]
                )
            template = self._templates[row["template"]]
            json.loads(unpack_message(template, row["fleet"], row["name"], row["figures"]))
        except UNDECODABLE:
            return False
        return True

    def _read(self, start: int, limit: int) -> list[Row] | None:
        query = f"SELECT *, rowid FROM {self.name} WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        try:
            return self._store.execute(query, (start, limit)).fetchall()
        except UNREADABLE as error:
            raise_unless_damage(error)
            return None

    def _first_readable_after(self, bad: int) -> int | None:
        """Take ever longer strides out of the damage, then bisect back to its edge."""
        stride = 1
        while self._read(good := bad + stride, 1) is None:
            bad, stride = good, 2 * stride
            if bad + stride > _LAST_ROWID:
                return None
        while good - bad > 1:
            middle = (bad + good) // 2
            bad, good = (middle, good) if self._read(middle, 1) is None else (bad, middle)
        return good


def table_names(store: Store, *, with_rowid: bool = True) -> list[str]:
    """In the order of schema.sql for a new store, which has the small ones first."""
    query = (
        "SELECT name FROM sqlite_schema WHERE name IN (SELECT name FROM pragma_table_list"
        " WHERE wr != ?) AND name NOT GLOB 'sqlite_*' ORDER BY rowid"
    )
    return [name for (name,) in store.execute(query, (with_rowid,))]


def check_essentials(store: Store) -> None:
    """Quickly check the tables whose damage would raise no error, but keep alerts from leaving."""
    for name in ("subscriptions", "meta", "engines", "alerts"):
        if store.value(f"PRAGMA quick_check({name})") != "ok":
            raise sqlite3.DatabaseError(f"the table `{name}` is malformed")
    query = "SELECT 1 FROM subscriptions WHERE kind = ? AND output = 'mqtt'"
    if not all(store.value(query, kind) for kind in ("prediction", "alert")):
        raise sqlite3.DatabaseError("a row of `subscriptions` is missing")


def find_damage(store: Store) -> str | None:
    """The first damage in a store of today's format, in a few words. It may read all of it."""
    store.connection.set_progress_handler(_show_life, 10**6)
    try:
        check_essentials(store)
        for name in table_names(store):
            table = Table(store, name)
            if any(map(table.bad_columns, table.rows())) or table.has_holes:
                return f"a row of `{name}` cannot be read"
        found = store.value("PRAGMA integrity_check(1)")
    except UNREADABLE as error:
        raise_unless_damage(error)
        return str(error)
    finally:
        store.connection.set_progress_handler(None, 0)
    return None if found == "ok" else " ".join(found.split())


def _reading_sizes(store: Store) -> dict[int, int]:
    """By sound layout, how many bytes a cycle's readings have."""
    sizes = {}
    for id_, channels, *_ in Table(store, "layouts").sound_rows():
        with suppress(*UNDECODABLE):
            sizes[id_] = _BYTES_PER_READING * len(json.loads(channels))
    return sizes


def _templates(store: Store) -> dict[int, str]:
    return {id_: text for id_, text, _ in Table(store, "templates").rows()}


def _show_life() -> None:
    """A large store takes longer to read than systemd waits for a start or a heartbeat."""
    systemd.notify("WATCHDOG=1", "EXTEND_TIMEOUT_USEC=120000000")
