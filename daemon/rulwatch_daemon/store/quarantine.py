"""Cycles that cannot be used yet. They wait, as sent, for a command or for more cycles."""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from pydantic_core import from_json, to_json

from rulwatch_daemon.channels import ChannelSet
from rulwatch_daemon.cycle import Arrival, Cycle, Form, Reader, in_our_names
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.database import Store
from rulwatch_models.cycles.admission import CONFLICT, MANY, WILD

MAX_HELD_FOR_A_REASON = 5000  # for each engine, so that one fault leaves room for another
MAX_HELD = 200_000
MAX_HELD_BYTES = 2**14  # for each cycle
MAX_LARGE_BYTES = 2**26  # for all the larger messages that could not be read, together
# A jump or a restart of the counter is recognised from the cycles that are held. So however full
# the quarantine is, each engine's latest few with these reasons find room.
_NEEDED_AS_WITNESSES = (WILD, CONFLICT)
RESERVE = 2 * MANY


class Held(NamedTuple):
    id: int
    life: int | None
    number: int | None
    reason: str
    follows: int


def count_held(store: Store) -> int:
    return int(store.value("SELECT count(*) FROM quarantine"))


class Quarantine:
    def __init__(self, store: Store, reader: Reader, channels: ChannelSet) -> None:
        self._store = store
        self._reader, self._channels = reader, channels
        self._size: int | None = None  # counted when first needed
        self._without_wild: set[int] = set()  # engines; this spares most cycles a query

    def contains(self, engine: Engine, cycle: Cycle, reason: str) -> bool:
        query = (
            "SELECT 1 FROM quarantine"
            " WHERE engine = ? AND reason = ? AND cycle IS ? AND checksum = ? AND message = ?"
        )
        _, checksum, text = self._stored_form(cycle, reason)
        return bool(self._store.value(query, engine.id, reason, cycle.number, checksum, text))

    def hold(self, engine: Engine, cycle: Cycle, reason: str, now: float) -> bool:
        """Keep a cycle, and say whether there was room. One that was held before always fits."""
        form, checksum, text = self._stored_form(cycle, reason)
        if self._size is None:
            self._size = count_held(self._store)
        if not cycle.held and not (self._fits(cycle, text) and self._make_room(engine, reason)):
            return False
        last_stored = "SELECT coalesce(max(id), 0) FROM cycles"
        received, follows, id_, rejections = cycle.held or Arrival(
            now, self._store.value(last_stored)
        )
        rejections = rejections if cycle.was_quarantined else engine.rejections
        self._store.execute(
            "INSERT INTO quarantine VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(id_, engine.id, cycle.life, cycle.number, reason),
                *(received, follows, form, checksum, text, rejections),
            ),
        )
        self._size += 1
        self._without_wild.discard(engine.id)
        return True

    def held(self, engine: Engine) -> list[Held]:
        """All that is held for an engine, in order of arrival."""
        query = "SELECT id, life, cycle, reason, follows FROM quarantine WHERE engine=? ORDER BY id"
        return [Held(*row) for row in self._store.execute(query, (engine.id,))]

    def wild(self, engine: Engine, lowest: int = 0) -> dict[int, int]:
        """By id, the number of each cycle that waits for neighbours to confirm it."""
        if engine.id in self._without_wild:
            return {}
        any_held = "SELECT 1 FROM quarantine WHERE engine = ? AND reason = ?"
        lowest = lowest if self._store.value(any_held, engine.id, WILD) else 0
        rows = self._store.execute(
            "SELECT id, cycle FROM quarantine"
            " WHERE engine = ? AND reason = ? AND (life IS NULL OR life = ?) AND cycle >= ?"
            " ORDER BY id",
            (engine.id, WILD, engine.life, lowest),
        ).fetchall()
        if not (rows or lowest):
            self._without_wild.add(engine.id)
        return dict(rows)

    def conflicts(self, engine: Engine) -> set[int]:
        """The numbers that came again with other readings since the newest cycle was stored."""
        rows = self._store.execute(
            "SELECT cycle FROM quarantine WHERE engine = :id AND reason = :reason AND follows >="
            " (SELECT max(id) FROM cycles WHERE engine = :id AND cycle = :newest)",
            {"id": engine.id, "reason": CONFLICT, "newest": engine.newest},
        )
        return {number for (number,) in rows}

    def count_between(self, engine: Engine, reasons: Sequence[str], low: int, high: int) -> int:
        """How many numbers from `low` to `high` are held for these reasons, in the current life."""
        query = (
            "SELECT count(DISTINCT cycle) FROM quarantine"
            " WHERE engine = ? AND cycle BETWEEN ? AND ?"
            f" AND coalesce(life, ?4) = ?4 AND reason IN ({', '.join('?' * len(reasons))})"
        )
        return int(self._store.value(query, engine.id, low, high, engine.life, *reasons))

    def release_all(self, engine: Engine) -> list[Cycle]:
        return self.release([held.id for held in self.held(engine)])

    def read(self, id_: int) -> Cycle:
        """A held cycle, read with today's bundle and column map."""
        columns = "life, received, follows, rejections, form, message"
        life, received, follows, rejections, form, text = self._store.execute(
            f"SELECT {columns} FROM quarantine WHERE id = ?", (id_,)
        ).fetchone()
        cycle = self._reader.read_one(from_json(text), Form(form))
        cycle.life, cycle.held = cycle.life or life, Arrival(received, follows, id_, rejections)
        return cycle

    def release(self, ids: list[int]) -> list[Cycle]:
        cycles = [self.read(id_) for id_ in ids]
        self.remove(ids)
        return cycles

    def remove(self, ids: list[int]) -> None:
        self._store.executemany("DELETE FROM quarantine WHERE id = ?", zip(ids))
        if self._size is not None:
            self._size -= len(ids)

    def pin_to_life(self, ids: list[int], life: int) -> None:
        """Keep these out of later lives."""
        update = "UPDATE quarantine SET life = ? WHERE id = ? AND life IS NULL"
        self._store.executemany(update, [(life, id_) for id_ in ids])

    def recount(self) -> None:
        self._size = None

    def _fits(self, cycle: Cycle, text: str) -> bool:
        """A long list of tags must wait whole for the `select` that can read it."""
        if len(text) <= MAX_HELD_BYTES or cycle.readings:
            return len(text) <= MAX_HELD_BYTES
        query = "SELECT total(length(message)) FROM quarantine WHERE length(message) > 16384"
        return bool(self._store.value(query) + len(text) <= MAX_LARGE_BYTES)

    def _make_room(self, engine: Engine, reason: str) -> bool:
        """Whether one more cycle may be held. A witness may take the place of an earlier one."""
        alike = "FROM quarantine WHERE engine = ? AND reason = ?"
        count = self._store.value(f"SELECT count(*) {alike}", engine.id, reason)
        if count < MAX_HELD_FOR_A_REASON and (self._size or 0) < MAX_HELD:
            return True
        if reason in _NEEDED_AS_WITNESSES and count >= RESERVE:
            # The first stay, since they show where a counter restarted, and so do the latest.
            middle = f"SELECT id {alike} ORDER BY id DESC LIMIT 1 OFFSET {MANY - 1}"
            self.remove([self._store.value(middle, engine.id, reason)])
        return reason in _NEEDED_AS_WITNESSES

    def _stored_form(self, cycle: Cycle, reason: str) -> tuple[Form, int, str]:
        """The columns `form`, `checksum` and `message`. A huge witness keeps its readings."""
        form, message = cycle.form, to_json(cycle.source, inf_nan_mode="null")
        if len(message) > MAX_HELD_BYTES and reason in _NEEDED_AS_WITNESSES:
            source = in_our_names(cycle.number, cycle.time, self._channels.unpack(cycle.readings))
            form, message = Form.OURS, to_json(source)
        return form, crc32(message), message.decode()
