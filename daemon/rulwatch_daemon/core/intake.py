"""Carries out a decision: stores and predicts accepted cycles, and holds and reports the rest."""

import shlex
from functools import partial

from rulwatch_daemon import metrics
from rulwatch_daemon.core import troubles
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import Decision, decide, screen
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Rejection
from rulwatch_models.cycles.admission import CONFLICT, WILD

MAX_REPORTED = 100  # rejections published for one message, and recorded for one bad streak

_REMEDIES = {
    CONFLICT: "rulwatch overhaul {engine} if a new life began, "
    "rulwatch amend {engine} --cycle {cycle} --held if this is a correction, "
    "or else rulwatch reprocess {engine} --trust --discard",
    WILD: "rulwatch reprocess {engine} --trust if the number is right, "
    "or rulwatch overhaul {engine} if a new life began",
    "unknown_life": "rulwatch overhaul {engine}",
    "retired": "rulwatch overhaul {engine} for a new life, or rulwatch retire {engine} --undo",
    "moved": "rulwatch move {engine} to its new name once more, "
    "or rulwatch overhaul {engine} if another engine has this name now",
}
_UNREADABLE_REMEDY = "fix the bundle or `columns` and reload, then rulwatch reprocess {engine}"
_RESEND = "send it again once the cause is fixed; rulwatch doctor --message checks it"


def carry_out(context: Context, engine: Engine, decision: Decision, *, defer: bool = False) -> None:
    """With `defer`, the accepted cycles are predicted later, together with the batch's others."""
    engine.life = decision.life
    if decision.repeats:
        context.store.after_commit(partial(metrics.REPEATS.inc, decision.repeats))
    if decision.outvotes_first:
        _hold_first_cycle(context, engine)
    if decision.released:
        context.quarantine.remove(decision.released)
    stragglers = [pair for by_life in decision.stragglers.values() for pair in by_life.items()]
    for life, cycle in stragglers:
        context.archive.add(engine.id, life, cycle, context.journal.now)
    if decision.accepted:
        _accept(context, engine, decision, defer=defer)
    elif any(not cycle.held for _, cycle in stragglers):
        # One straggler is normal. A stream of them means a wrong `life` or `at_cycle`.
        detail = (
            f"its cycles belong to a life that has ended, and are not predicted: "
            f"it is in life {engine.life}, which began at cycle {engine.first_cycle}"
        )
        troubles.count_rejection(context, engine, UnusableError(troubles.ENDED_LIFE, detail))
    if decision.refused:
        _refuse(context, engine, decision)


def retake(
    context: Context,
    engine: Engine,
    cycles: list[Cycle],
    streak: troubles.Streak,
    *,
    trust: bool = False,
) -> int:
    """Take cycles that have left the quarantine, and count those accepted. The rest go back."""
    screen(context.policy, cycles)
    carry_out(context, engine, decision := decide(context, engine, cycles, trust=trust))
    troubles.resume(context, engine, streak, decision)
    return len(decision.accepted)


def _hold_first_cycle(context: Context, engine: Engine) -> None:
    """Move the only cycle of a life to the quarantine, since its number has turned out wild."""
    (stored,) = context.archive.life(engine.id, engine.life)
    cycle = context.archive.supersede(stored, context.journal.now)
    detail = f"cycle {stored.number} came first, but the cycles since are far below it"
    context.quarantine.hold(engine, cycle, WILD, context.journal.now)
    _report(context, engine, cycle, UnusableError(WILD, detail), held=True)
    context.forecaster.revise(engine)


def _accept(context: Context, engine: Engine, decision: Decision, *, defer: bool) -> None:
    cycles, previous = decision.accepted, engine.newest
    troubles.mark_heard(context, engine)
    overtaken = troubles.count_accepted(context, engine, decision)
    for cycle in cycles.values():
        context.archive.add(engine.id, engine.life, cycle, context.journal.now)
    engine.earliest = min(cycles) if engine.earliest is None else min(engine.earliest, *cycles)
    engine.newest = max(previous or 0, *cycles)
    context.forecaster.predict_new(engine, cycles, previous, defer=defer)
    if overtaken:  # only now, since the predictions end an earlier, critical alert
        troubles.warn_if_many(context, engine, overtaken)
    context.store.after_commit(partial(metrics.CYCLES.inc, len(cycles)))


def _refuse(context: Context, engine: Engine, decision: Decision) -> None:
    """Hold and report what was refused. A cycle that was held before goes back unreported."""
    quarantine, now = context.quarantine, context.journal.now
    reported, overtaken = 0, {id(cycle) for cycle in decision.up_to_last_accepted()}
    for cycle, problem in decision.refused:
        if cycle.was_quarantined:
            quarantine.hold(engine, cycle, problem.reason, now)
        elif not cycle.held and problem.keep and quarantine.contains(engine, cycle, problem.reason):
            context.store.after_commit(metrics.REPEATS.inc)
        else:
            held = problem.keep and quarantine.hold(engine, cycle, problem.reason, now)
            _report(context, engine, cycle, problem, held=held, publish=reported < MAX_REPORTED)
            reported += 1
            if id(cycle) not in overtaken:  # the others were counted with the accepted ones
                troubles.count_rejection(context, engine, problem, cycle.number)


def _report(
    context: Context,
    engine: Engine,
    cycle: Cycle,
    problem: UnusableError,
    *,
    held: bool,
    publish: bool = True,
) -> None:
    remedy = _REMEDIES.get(problem.reason, _UNREADABLE_REMEDY) if held else _RESEND
    rejection = Rejection(
        reason=problem.reason,
        detail=problem.detail,
        cycle=cycle.number,
        held=held,
        remedy=remedy.format(engine=shlex.quote(str(engine)), cycle=cycle.number),
    )
    journal = context.journal
    journal.rejection(engine.fleet, engine.name, rejection, publish=publish)
    if publish and engine.consecutive_rejections < MAX_REPORTED:
        journal.add_to_history(engine, "rejection", rejection.model_dump_json())
