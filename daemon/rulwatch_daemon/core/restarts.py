"""Which held cycles an overhaul hands to the new life, when the counter has restarted."""

import numpy as np

from rulwatch_daemon.channels import as_row
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.intake import TOO_LATE
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Stored
from rulwatch_daemon.store.quarantine import Held
from rulwatch_models.cycles.admission import CONFLICT, WITNESSES, is_far_back


def since_restart(
    context: Context, engine: Engine, life: list[Stored], held: list[Held], first: int
) -> list[Held]:
    """The held cycles that belong to the next life, whose counter has restarted at `first`.

    The restart came after all but the last few cycles of the old life, which may straggle. What
    came before it, such as a failing engine's last wild readings, stays with the old life.
    """
    stopped = life[-WITNESSES - 1].id if len(life) > WITNESSES else 0
    recent = [row for row in held if row.follows >= stopped and row.life in (None, engine.life)]
    recent = [row for row in recent if row.reason != TOO_LATE]  # of steps that the old life had
    restart = _first_of_new_life(context, engine, life, recent, first)
    adopted = {row for row in recent if row.number is None or (restart and row.id >= restart.id)}
    return [row for row in held if row in adopted or row.life == engine.life + 1]


def _first_of_new_life(
    context: Context, engine: Engine, life: list[Stored], recent: list[Held], first: int
) -> Held | None:
    """The first cycle whose number has gone far back. The very first ones may have been lost.

    One conflicting cycle 39 is more likely a correction of the old life's, so it needs witnesses.
    """
    places = {stored.number: place for place, stored in enumerate(life)}
    witnesses: dict[int, Held] = {}
    for row in recent:
        if row.number is None:
            continue
        if row.number < first + WITNESSES or engine.newest is None:
            return next(iter(witnesses.values()), row)
        if not is_far_back(engine.age(row.number), engine.age(engine.newest), context.policy.lives):
            continue
        if row.reason != CONFLICT or row.number not in places:
            return next(iter(witnesses.values()), row)
        if not _is_correction(context, row, life, places[row.number]):
            witnesses.setdefault(row.number, row)
    return next(iter(witnesses.values())) if len(witnesses) >= WITNESSES else None


def _is_correction(context: Context, held: Held, life: list[Stored], place: int) -> bool:
    """A correction changes a few readings. Another cycle differs as much as a neighbour does."""
    if not (readings := context.quarantine.read(held.id).readings):
        return False
    rows = [life[place].readings, readings, life[place - 1].readings]
    named = [context.policy.channels.unpack(row) for row in rows]
    names = sorted({name for values in named for name in values})
    stored, *others = np.array([as_row(names, values) for values in named])
    ours, neighbours = (~np.isclose(others, stored, rtol=1e-6, atol=0, equal_nan=True)).sum(axis=1)
    return bool(2 * ours <= neighbours)
