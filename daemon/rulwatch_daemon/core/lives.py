"""The commands that end, begin or rename a life: `overhaul`, `retire` and `move`."""

from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.intake import retake
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.errors import CommandError
from rulwatch_daemon.messages import Move, Overhaul, Retire
from rulwatch_daemon.names import REPLAY_PREFIX, split_engine
from rulwatch_daemon.store.archive import Stored
from rulwatch_daemon.store.quarantine import Held
from rulwatch_models.cycles.admission import CONFLICT, WITNESSES


def overhaul(context: Context, engine: Engine, command: Overhaul) -> str:
    """Start a new life, with whatever cycles of it came before the command."""
    life = context.archive.life(engine.id, engine.life)
    held = context.quarantine.held(engine)
    if command.at_cycle > engine.first_cycle:  # the counter runs on
        stored, adopted = [row for row in life if row.number >= command.at_cycle], held
    else:
        stored, adopted = [], _since_restart(engine, life, held, command.at_cycle)
    context.quarantine.pin_to_life([row.id for row in set(held) - set(adopted)], engine.life)
    cycles = [context.archive.supersede(row, context.journal.now) for row in stored]
    cycles += context.quarantine.release([row.id for row in adopted])

    _end_life(context, engine, command, "the engine was overhauled")
    engine.life += 1
    engine.first_cycle = command.at_cycle
    engine.consecutive_rejections = engine.recent_unusable = engine.calm_cycles = 0
    context.forecaster.revise(engine)
    taken = _watch_again(context, engine, cycles)
    return f"life {engine.life} began at cycle {command.at_cycle}, and has {taken} cycles so far"


def retire(context: Context, engine: Engine, command: Retire) -> str:
    if command.undo:
        return _undo_retirement(context, engine)
    if not engine.watched:
        raise CommandError(f"{engine} has already {engine.status}")
    _end_life(context, engine, command, "the engine was retired")
    context.journal.withdraw_prediction(engine)
    engine.status = "retired"
    context.engines.recount()
    return f"{engine} is retired"


def move(context: Context, engine: Engine, command: Move) -> str:
    """Rename the engine, and leave a marker under the old name for cycles that still go there."""
    fleet, name = split_engine(command.to)
    target = context.engines.find(fleet, name)
    if engine.status == "moved" and target and target.id == engine.moved_to:
        context.alerts.clear_all(engine, f"its cycles went to {target}", **command.signature())
        cycles = context.quarantine.release_all(engine)
        return f"{retake(context, target, cycles)} held cycles went to {target}"
    _check_move(context, engine, target, fleet, command)

    old_fleet, old_name = engine.fleet, engine.name
    engine.moved_to = None
    cycles = _absorb(context, engine, target) if target else []
    context.journal.withdraw_all(engine)
    context.engines.rename(engine, fleet, name)
    marker = context.engines.create(old_fleet, old_name, engine.heard, engine.heard_online)
    # The next engine of this name goes on from our life number, so that its alerts get other ids.
    marker.status, marker.moved_to, marker.life = "moved", engine.id, engine.life
    context.engines.recount()

    for alert in list(engine.alerts.values()):
        detail = f"moved from {marker}; {alert.detail}"[:500]
        # It keeps its signature, or the mover would seem to have acknowledged or raised it.
        context.alerts.change(engine, alert, detail, by=alert.by, note=alert.note)
    context.forecaster.revise(engine)
    retake(context, engine, cycles)
    return f"{marker} is now {engine}"


def _since_restart(engine: Engine, life: list[Stored], held: list[Held], first: int) -> list[Held]:
    """The held cycles that belong to the next life, whose counter has restarted at `first`.

    They are those that came after all but the last few cycles of the old life, which may straggle.
    A conflicting cycle 39 counts only if a cycle near `first` came before it. Otherwise it is more
    likely a correction of the old life's cycle 39.
    """
    stopped = life[-WITNESSES - 1].id if len(life) > WITNESSES else 0
    adopted, restarted = [], False
    for row in held:
        recent = row.follows >= stopped
        restarted |= recent and row.number is not None and row.number < first + WITNESSES
        if row.life == engine.life + 1 or (recent and (restarted or row.reason != CONFLICT)):
            adopted.append(row)
    return adopted


def _end_life(context: Context, engine: Engine, command: Overhaul | Retire, detail: str) -> None:
    context.engines.end_life(engine, context.journal.now, failed=command.failed)
    context.alerts.clear_all(engine, detail, **command.signature())


def _undo_retirement(context: Context, engine: Engine) -> str:
    if engine.status != "retired":
        raise CommandError(f"{engine} is not retired")
    context.engines.reopen_life(engine)
    engine.status = "running"
    engine.consecutive_rejections = engine.recent_unusable = 0
    context.forecaster.revise(engine)
    cycles = context.quarantine.release_all(engine)
    _watch_again(context, engine, cycles)
    return f"{engine} is watched again"


def _watch_again(context: Context, engine: Engine, cycles: list[Cycle]) -> int:
    if not engine.watched:
        engine.status = "running"
    engine.heard_online = context.journal.online_seconds
    context.engines.recount()
    return retake(context, engine, cycles)


def _check_move(
    context: Context, engine: Engine, target: Engine | None, fleet: str, command: Move
) -> None:
    if engine.status == "moved" or target is engine:
        raise CommandError(f"{engine} has already moved; `rulwatch history {engine}` says where")
    if not context.policy.settings.takes(fleet):
        raise CommandError(f"this daemon does not take the fleet {fleet}; add it to `fleets`")
    if engine.replayed != fleet.startswith(REPLAY_PREFIX):
        raise CommandError("an engine cannot move between a replay and a real fleet")
    if target is None or target.status == "moved":
        return
    if context.engines.has_ended_life(target):
        raise CommandError(f"{target} is another engine, with lives of its own; move that first")
    if target.has_cycles and not command.merge:
        raise CommandError(f"{target} already has cycles; add --merge if they are this engine's")


def _absorb(context: Context, engine: Engine, target: Engine) -> list[Cycle]:
    """Free the name `target`. Its record passes to `engine`, and its cycles are returned."""
    life = context.archive.life(target.id, target.life)
    cycles = [context.archive.supersede(row, context.journal.now) for row in life]
    cycles += context.quarantine.release_all(target)
    context.alerts.clear_all(target, f"the name passed to {engine}")
    context.journal.withdraw_all(target)
    context.engines.hand_over_record(target, engine)
    if target.moved_to != engine.id:
        engine.moved_to = target.moved_to
    context.engines.delete(target)
    return cycles
