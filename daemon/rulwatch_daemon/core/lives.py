"""The commands that end, begin or rename a life: `overhaul`, `retire` and `move`."""

from typing import Any

from rulwatch_daemon.core import anomaly, closing
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.rejections import Streak
from rulwatch_daemon.core.restarts import since_restart
from rulwatch_daemon.core.routing import retake
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.errors import CommandError
from rulwatch_daemon.messages import Move, Overhaul, Retire
from rulwatch_daemon.names import REPLAY_PREFIX, split_engine


def overhaul(context: Context, engine: Engine, command: Overhaul) -> str:
    """Start a new life, with whatever cycles of it came before the command."""
    closing.close_all(context, engine)
    life = context.archive.life(engine.id, engine.life)
    held = context.quarantine.held(engine)
    if command.at_cycle > engine.first_cycle:  # the counter runs on
        stored, adopted = [row for row in life if row.number >= command.at_cycle], held
    else:
        stored, adopted = [], since_restart(context, engine, life, held, command.at_cycle)
    context.quarantine.pin_to_life([row.id for row in set(held) - set(adopted)], engine.life)
    cycles = [context.archive.supersede(row, context.journal.now) for row in stored]
    cycles += context.quarantine.release([row.id for row in adopted])
    # Rejections before the new life's first cycle are the old life's.
    since = [engine.rejections - cycle.held.rejections for cycle in cycles if cycle.held]
    streak = Streak(min(max(since, default=0), engine.consecutive_rejections), engine.rejections)

    told = _end_life(context, engine, command, "the engine was overhauled")
    engine.reset_rejection_counts()
    closing.begin_life(context, engine, command.at_cycle)
    engine.life, engine.label = engine.life + 1, None
    engine.first_cycle = command.at_cycle
    engine.calm_cycles = 0
    context.forecaster.revise(engine)
    taken = _watch_again(context, engine, cycles, streak)
    done = f"life {engine.life} began at cycle {command.at_cycle}, and has {taken} cycles so far"
    left = len(context.quarantine.held(engine))
    return done + f"; {left} stay in quarantine" * bool(left) + told


def retire(context: Context, engine: Engine, command: Retire) -> str:
    if command.undo:
        return _undo_retirement(context, engine)
    if not engine.watched:
        raise CommandError(f"{engine} has already {engine.status}")
    closing.close_all(context, engine)
    told = _end_life(context, engine, command, "the engine was retired")
    context.journal.withdraw_prediction(engine)
    engine.status = "retired"
    context.engines.recount()
    return f"{engine} is retired" + told


def move(context: Context, engine: Engine, command: Move) -> str:
    """Rename the engine, and leave a marker under the old name for cycles that still go there."""
    fleet, name = split_engine(command.to)
    target = context.engines.find(fleet, name)
    if engine.status == "moved" and target and target.id == engine.moved_to:
        context.alerts.clear_all(engine, f"its cycles went to {target}", **command.signature())
        cycles, streak = context.quarantine.release_all(engine), Streak.of(engine)
        engine.reset_rejection_counts()
        return f"{retake(context, target, cycles, streak)} held cycles went to {target}"
    _check_move(context, engine, target, fleet, command)

    old_fleet, old_name = engine.fleet, engine.name
    engine.moved_to = None
    streak = Streak.of(target if target and target.watched else engine)
    if target and target.watched and not target.has_cycles:  # one streak went on under both names
        streak = streak._replace(length=streak.length + engine.consecutive_rejections)
    cycles = _absorb(context, engine, target) if target else []
    context.journal.withdraw_all(engine)
    context.engines.rename(engine, fleet, name)
    marker = context.engines.create(old_fleet, old_name, engine.heard, engine.heard_online)
    # The next engine of this name goes on from our life number, so that its alerts get other ids.
    marker.status, marker.moved_to, marker.life = "moved", engine.id, engine.life
    context.engines.recount()

    for alert in list(engine.alerts.values()):
        fields: dict[str, Any] = {"detail": alert.detail[:500]}
        if alert.reason == anomaly.RECOVERED:  # its command must name the engine as it is now
            fields = anomaly.question(engine, alert.cycle or 0)
        fields["detail"] = f"moved from {marker}; {fields['detail']}"
        # It keeps its signature, or the mover would seem to have acknowledged or raised it.
        context.alerts.reword(engine, alert, **fields)
    context.forecaster.revise(engine)
    retake(context, engine, cycles, streak)
    if engine.watched:
        context.scorekeeper.score(engine, engine.life)
    return f"{marker} is now {engine}"


def _end_life(context: Context, engine: Engine, command: Overhaul | Retire, detail: str) -> str:
    """Return what the scorecard makes of it, to add to the response."""
    context.engines.end_life(engine, context.journal.now, failed=command.failed)
    # A `scorecard` alert is about an earlier life or the whole fleet, and stays until it is seen.
    for kind in [kind for kind in engine.alerts if kind != "scorecard"]:
        context.alerts.clear(engine, kind, detail, **command.signature())
    told = context.scorekeeper.score(engine, engine.life)
    return told and f". Scorecard: {told}"


def _undo_retirement(context: Context, engine: Engine) -> str:
    if engine.status != "retired":
        raise CommandError(f"{engine} is not retired")
    context.engines.reopen_life(engine)
    engine.status, streak = "running", Streak.of(engine)
    engine.reset_rejection_counts()
    context.forecaster.revise(engine)
    cycles = context.quarantine.release_all(engine)
    _watch_again(context, engine, cycles, streak)
    context.scorekeeper.score(engine, engine.life)
    return f"{engine} is watched again"


def _watch_again(context: Context, engine: Engine, cycles: list[Cycle], streak: Streak) -> int:
    if not engine.watched:
        engine.status = "running"
    engine.heard_online = context.journal.online_seconds
    context.engines.recount()
    return retake(context, engine, cycles, streak)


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
    # It never had an overhaul, so only its cycles' own word can have put it in a later life.
    now = context.journal.now
    closing.close_all(context, target)
    cycles = context.archive.supersede_all(target.id, now, lives_known=target.life > 1)
    cycles += context.quarantine.release_all(target)
    cycles = closing.join_steps(context, engine, target, cycles)
    context.alerts.clear_all(target, f"the name passed to {engine}")
    context.journal.withdraw_all(target)
    context.archive.hand_over(target.id, engine.id, engine.life)
    context.engines.hand_over_record(target, engine)
    engine.rejections = max(engine.rejections, target.rejections)
    if target.moved_to != engine.id:
        engine.moved_to = target.moved_to
    context.engines.delete(target)
    return cycles
