"""Carries out a decision: stores and predicts accepted cycles, and holds and reports the rest."""

import shlex
from collections.abc import Callable

from rulwatch_daemon import metrics
from rulwatch_daemon.core import rejections
from rulwatch_daemon.core.anomaly import CANNOT_JUDGE
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import OTHER_ENGINE, Decision, decide
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Rejection
from rulwatch_models.cycles.admission import CONFLICT, WILD

MAX_REPORTED = 100  # rejections published for one message, and recorded for one bad streak

# Why a sample is refused.
TOO_LATE, WENT_BACK, WILD_TIME = "too_late", "went_back", "wild_time"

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
    OTHER_ENGINE: "in `columns`, map the field to engine if engines share this topic, or else to "
    "ignore, and reload, then rulwatch reprocess {engine}; "
    "or rulwatch overhaul {engine} if the engine was replaced",
    WENT_BACK: "rulwatch overhaul {engine} if a new life began, "
    "rulwatch reprocess {engine} --trust if the sample is of this life, "
    "or else rulwatch reprocess {engine} --discard",
    TOO_LATE: "rulwatch reprocess {engine} --discard; or to make a cycle of this life from its "
    "held samples alone, void it with rulwatch amend, then rulwatch reprocess {engine}",
    WILD_TIME: "rulwatch reprocess {engine} --trust if the time is right, "
    "or else rulwatch reprocess {engine} --discard",
    "too_many_missing": "map the missing sensors in `columns` and reload, or if a cycle comes in "
    'several messages set cycle_from = "cycle" and cycle_step = 1 and restart; '
    "then rulwatch reprocess {engine}",
    "too_many_channels": "map names, or the objects that hold them, to ignore in `columns` and "
    "reload, then rulwatch reprocess {engine}",
    "no_birth": 'map names like "alias 7" in `columns` and reload, then rulwatch reprocess '
    "{engine}; or else rulwatch reprocess {engine} --discard",
    "not_json": "send it again as JSON, then rulwatch reprocess {engine} --discard",
    "invalid": "send it again corrected, then rulwatch reprocess {engine} --discard; or if the "
    "field means something else, map it in `columns` and reload, then rulwatch reprocess {engine}",
}
_UNREADABLE_REMEDY = (
    "fix the bundle, `columns` or `select` and reload, then rulwatch reprocess {engine}"
)
_FOLDED_REMEDY = (  # its samples are gone, so no other map can read them again
    "fix the bundle and reload, then rulwatch reprocess {engine}; or fix the gateway, `columns` or "
    "`select` for the samples to come, then rulwatch reprocess {engine} --discard"
)
_RESEND = "send it again once the cause is fixed; rulwatch doctor --message checks it"


def take_cycles(context: Context, engine: Engine, cycles: list[Cycle]) -> Decision:
    """The one place that acts on an engine while predictions for it may still be waiting."""
    decision = decide(context, engine, cycles)
    if not decision.is_routine(engine):
        context.forecaster.catch_up(engine)
    carry_out(context, engine, decision, defer=True)
    return decision


def carry_out(context: Context, engine: Engine, decision: Decision, *, defer: bool = False) -> None:
    """With `defer`, the accepted cycles are predicted later, together with the batch's others."""
    engine.life, engine.label = decision.life, decision.label
    if decision.repeats:
        context.store.count(metrics.REPEATS.inc, decision.repeats)
    if decision.outvotes_first:
        _hold_first_cycle(context, engine)
    if decision.released:
        context.quarantine.remove(decision.released)
    has_new_straggler = False
    for by_life in decision.stragglers.values():
        for life, cycle in by_life.items():
            context.archive.add(engine.id, life, cycle, context.journal.now)
            context.scorekeeper.note_straggler(engine, life)
            has_new_straggler |= not cycle.held
    if decision.accepted:
        _accept(context, engine, decision, defer=defer)
    elif has_new_straggler:
        # One straggler is normal. A stream of them means a wrong `life` or `at_cycle`.
        detail = (
            f"its cycles belong to a life that has ended, and are not predicted: "
            f"it is in life {engine.life}, which began at cycle {engine.first_cycle}"
        )
        rejections.count_rejection(context, engine, UnusableError(rejections.ENDED_LIFE, detail))
    if decision.refused:
        _refuse(context, engine, decision)


def refuse_samples(
    context: Context,
    engine: Engine,
    refused: list[tuple[Cycle, UnusableError]],
    counts: Callable[[str], bool],
) -> None:
    """Hold and report samples. Those whose reason `counts` count as rejected cycles do."""
    for index, (sample, problem) in enumerate(refused):
        is_new = _hold_and_report(context, engine, sample, problem, publish=index < MAX_REPORTED)
        if is_new and counts(problem.reason):
            rejections.count_rejection(context, engine, problem)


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
    rejections.mark_heard(context, engine)
    overtaken = rejections.count_accepted(context, engine, decision)
    for number, cycle in cycles.items():
        context.archive.add(engine.id, engine.life, cycle, context.journal.now)
        if engine.earliest is None or number < engine.earliest:
            engine.earliest = number
        if engine.newest is None or number > engine.newest:
            engine.newest = number
    context.forecaster.predict_new(engine, cycles, previous, defer=defer)
    if overtaken and engine.recent_unusable:
        context.forecaster.catch_up(engine)  # the predictions end an earlier, critical alert
        rejections.warn_if_many(context, engine, overtaken)
    context.store.count(metrics.CYCLES.inc, len(cycles))


def _refuse(context: Context, engine: Engine, decision: Decision) -> None:
    """Hold and report what was refused. A cycle that was held before goes back unreported."""
    reported, overtaken = 0, {id(cycle) for cycle in decision.up_to_last_accepted()}
    for cycle, problem in decision.refused:
        if _hold_and_report(context, engine, cycle, problem, publish=reported < MAX_REPORTED):
            reported += 1
            if id(cycle) not in overtaken:  # the others were counted with the accepted ones
                context.forecaster.catch_up(engine)
                rejections.count_rejection(context, engine, problem, cycle.number)


def _hold_and_report(
    context: Context, engine: Engine, cycle: Cycle, problem: UnusableError, *, publish: bool
) -> bool:
    """Return whether it is new, and so was reported."""
    quarantine, now = context.quarantine, context.journal.now
    if cycle.was_quarantined:
        quarantine.hold(engine, cycle, problem.reason, now)
        return False
    held = not cycle.held and problem.keep and quarantine.contains(engine, cycle, problem.reason)
    if held and rejections.can_be_known_again(context, cycle, problem):
        context.store.count(metrics.REPEATS.inc)
        return False
    held = held or (problem.keep and quarantine.hold(engine, cycle, problem.reason, now))
    _report(context, engine, cycle, problem, held=held, publish=publish)
    return True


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
    if held and context.policy.sampling and problem.reason in CANNOT_JUDGE:
        remedy = _FOLDED_REMEDY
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
