"""Counts an engine's usable and unusable cycles, and says so when its prediction falls behind."""

from typing import NamedTuple, Self

from rulwatch_daemon.core import anomaly, data_quality
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import Decision
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_models.cycles.admission import WITNESSES

# The reasons that `data_quality` can give, besides those of rejections.
ENDED_LIFE, FAR_BELOW, NOT_HELD = "ended_life", "far_below", "not_held"


class Streak(NamedTuple):
    """The rejections since an engine's last good cycle, as they stood before a command."""

    length: int
    total: int  # `Engine.rejections`, by which a held cycle's place in the streak is known

    @classmethod
    def of(cls, engine: Engine) -> Self:
        return cls(engine.consecutive_rejections, engine.rejections)


def count_accepted(context: Context, engine: Engine, decision: Decision) -> UnusableError | None:
    """Count a message's cycles up to its last good one, before they are stored.

    Return the problem of the last among them that was refused, if one was.
    """
    last = max(decision.accepted)
    if engine.behind and _is_backlog(context, engine, last):
        return None
    if _is_newer(engine, last):
        engine.behind = False
    if not engine.behind:  # a late cycle says nothing of whether the new ones can be used
        engine.consecutive_rejections = 0
    if decision.far_below:
        _count_far_below(context, engine, decision.far_below)
        return None
    if not (decision.refused or engine.recent_unusable or engine.anomaly_countdown):
        return None
    return _count_in_order(context, engine, decision)


def _count_in_order(context: Context, engine: Engine, decision: Decision) -> UnusableError | None:
    problems, overtaken = {id(cycle): problem for cycle, problem in decision.refused}, None
    for cycle in decision.up_to_last_accepted():
        problem = problems.get(id(cycle))
        if problem:
            if cycle.was_quarantined or (
                can_be_known_again(context, cycle, problem)
                and context.quarantine.contains(engine, cycle, problem.reason)
            ):
                continue  # it was counted when it first came
            overtaken = problem
        elif cycle.number is None or decision.accepted.get(cycle.number) is not cycle:
            continue  # a repeat or a straggler
        data_quality.count_cycle(engine, usable=not problem)
        if _is_newer(engine, cycle.number):
            anomaly.count_cycle(engine, usable=not problem)
    return overtaken


def can_be_known_again(context: Context, cycle: Cycle, problem: UnusableError) -> bool:
    """Whether an equal one in the quarantine makes this a repeat, and not one more rejection.

    A broken gateway may send `ERROR` for ever, or a sensor one value with no time.
    """
    is_timeless = context.policy.sampling and cycle.number is None and cycle.moment is None
    return problem.reason not in ("not_json", "invalid") and not is_timeless


def warn_if_many(context: Context, engine: Engine, problem: UnusableError) -> None:
    data_quality.warn_if_many_unusable(context.alerts, engine, problem.reason, _detail(problem))


def count_rejection(
    context: Context, engine: Engine, problem: UnusableError, number: int | None = None
) -> None:
    """Count a cycle that has just come, gave no prediction, and is followed by no good one."""
    engine.heard = context.journal.now
    engine.rejections += 1
    # A gateway that sends one garbled message a week has told us nothing, so `silent` must still
    # come. Rejected input counts as a report only once `data_quality` is alerting in its place.
    if _count_unpredicted(context, engine, problem, number) or engine.status == "parked":
        mark_heard(context, engine)


def resume(context: Context, engine: Engine, streak: Streak, retaken: Decision) -> None:
    """A command has tried held cycles again. What it did not resolve must go on counting.

    If 20 cycles were rejected and the 15th is now the engine's newest, the last 5 still count.
    """
    missed = streak.length
    if (newest := retaken.accepted.get(engine.newest or 0)) and newest.held:
        missed = min(missed, streak.total - newest.held.rejections - 1)
    known = {  # by how many rejections have come since
        streak.total - cycle.held.rejections - 1: (problem, cycle.number)
        for cycle, problem in retaken.refused
        if cycle.held and cycle.was_quarantined
    }
    lost = UnusableError(NOT_HELD, "the latest could not be used, and are not in quarantine")
    # The last few tell all that the rules can ask, and some may have been counted already.
    uncounted = min(missed, data_quality.CRITICAL_REJECTIONS) - engine.consecutive_rejections
    for since in reversed(range(uncounted)):
        _count_unpredicted(context, engine, *known.get(since, (lost, None)))
    engine.consecutive_rejections = max(engine.consecutive_rejections, missed)


def mark_heard(context: Context, engine: Engine) -> None:
    """The engine has reported, so its time towards `silent` starts again."""
    engine.heard, engine.heard_online = context.journal.now, context.journal.online_seconds
    if engine.status == "parked":
        engine.status = "running"
    context.alerts.clear(engine, "silent", "the engine has reported again")


def _count_unpredicted(
    context: Context, engine: Engine, problem: UnusableError, number: int | None
) -> bool:
    """Return whether `data_quality` is now critical."""
    alerts, is_newer = context.alerts, _is_newer(engine, number)
    critical = data_quality.count_rejection(alerts, engine, problem.reason, _detail(problem))
    if engine.watched and engine.has_cycles:
        if is_newer:
            anomaly.count_cycle(engine, usable=False)
        if is_newer and critical and problem.reason in anomaly.CANNOT_JUDGE:
            anomaly.raise_unjudgeable(alerts, engine, problem, engine.newest)
        # One known or unreadable number may be a correction or noise. Several are not.
        if is_newer or critical:
            _fall_behind(context, engine)
    return critical


def _is_backlog(context: Context, engine: Engine, number: int) -> bool:
    """Whether later cycles are known that cannot be judged, so that a good one proves nothing."""
    later = number + 1, number + context.policy.lives.oldest
    return (
        engine.consecutive_rejections >= data_quality.CRITICAL_REJECTIONS
        and context.quarantine.count_between(engine, anomaly.CANNOT_JUDGE, *later) >= WITNESSES
    )


def _count_far_below(context: Context, engine: Engine, above: int) -> None:
    detail = (
        f"its cycles arrive far below cycle {above}, so its prediction may be out "
        "of date; if the numbers from there on are wrong, void them with `rulwatch amend`"
    )
    data_quality.count_cycle(engine, usable=False)
    if data_quality.warn_if_many_unusable(context.alerts, engine, FAR_BELOW, detail):
        engine.behind = True  # which the revised prediction that follows will say


def _fall_behind(context: Context, engine: Engine) -> None:
    if not engine.behind:
        engine.behind = True
        context.journal.outdate_prediction(engine)


def _is_newer(engine: Engine, number: int | None) -> bool:
    return number is not None and (engine.newest is None or number > engine.newest)


def _detail(problem: UnusableError) -> str:
    if problem.reason == ENDED_LIFE:
        return problem.detail
    return f"its cycles are being rejected ({problem.reason}): {problem.detail}"
