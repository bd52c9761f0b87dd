"""Makes cycles of steps, and keeps a life's cycle numbers in line with its steps."""

from dataclasses import replace
from datetime import UTC, datetime

from rulwatch_daemon.core import intake
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import screen
from rulwatch_daemon.cycle import Cycle, Form, in_our_names
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.steps import Step
from rulwatch_models.cycles.samples import TICKS


def close(context: Context, engine: Engine, steps: list[Step]) -> None:
    """Give each step its cycle. A step that had one, and has taken late samples, revises it."""
    if not steps:
        return
    cycles = [_cycle(context, engine, step) for step in steps]
    screen(context.policy, cycles)
    for step, cycle in zip(steps, cycles, strict=True):
        if not (step.closings and _revise(context, engine, step, cycle)):
            intake.take_cycles(context, engine, [cycle])
            step.closed_as = step.closed_as if cycle.problem else cycle.readings
        step.due = step.waiting_since = None
        step.closings += 1
        context.steps.put(step)
    context.steps.prune(engine.id)


def close_all(context: Context, engine: Engine) -> None:
    """Close the engine's open steps now, since its life is about to end."""
    if context.policy.sampling:
        close(context, engine, context.steps.open_before(engine.id))
        context.forecaster.catch_up(engine)


def count_from(context: Context, engine: Engine, step: int) -> None:
    """Make this step the life's first cycle."""
    assert context.policy.sampling
    engine.first_step = step
    context.store.remember("step", context.policy.sampling.step_text)


def begin_life(context: Context, engine: Engine, first_cycle: int) -> None:
    """Call this before the engine's `first_cycle` changes. If the numbers run on, so do steps."""
    if engine.first_step is not None and first_cycle > engine.first_cycle:
        engine.first_step += first_cycle - engine.first_cycle
    else:
        engine.first_step = None
        context.steps.prune(engine.id, keep=0)


def renumber(context: Context, engine: Engine, by: int) -> None:
    """The life began so many steps earlier than was known, so each of its cycles moves up."""
    assert engine.first_step is not None
    archive, quarantine, now = context.archive, context.quarantine, context.journal.now
    context.forecaster.catch_up(engine)
    engine.first_step -= by
    for stored in archive.life(engine.id, engine.life):
        archive.add(engine.id, engine.life, _moved_up(archive.supersede(stored, now), by), now)
    for held in quarantine.held(engine):
        if held.number is not None and held.life in (None, engine.life):
            (cycle,) = quarantine.release([held.id])
            quarantine.hold(engine, _moved_up(cycle, by), held.reason, now)
    context.forecaster.revise(engine)
    context.scorekeeper.start_afresh(engine)


def join_steps(context: Context, engine: Engine, other: Engine, cycles: list[Cycle]) -> list[Cycle]:
    """Cycles of `other` under the numbers that their steps have in `engine`, which makes room."""
    sampling = context.policy.sampling
    if not sampling or engine.first_step is None or other.first_step is None:
        return cycles
    close_all(context, engine)
    by = engine.number_of(other.first_step) - other.first_cycle
    numbers = [one.number for one in cycles if one.number is not None and one.form is Form.OURS]
    earlier = engine.first_cycle - (min(numbers) + by) if numbers else 0
    if earlier > 0 and not sampling.is_numbered:
        renumber(context, engine, earlier)
        by += earlier
    return [_moved_up(cycle, by) for cycle in cycles]


def _moved_up(cycle: Cycle, by: int) -> Cycle:
    if cycle.number is None or cycle.form is not Form.OURS:
        return cycle
    number = cycle.number + by
    return replace(cycle, number=number, source=cycle.source | {"cycle": number})


def _cycle(context: Context, engine: Engine, step: Step) -> Cycle:
    sampling, time = context.policy.sampling, None
    if sampling and sampling.by_clock:
        time = datetime.fromtimestamp(step.step * sampling.step / TICKS, UTC).isoformat()
    number, readings = engine.number_of(step.step), context.steps.readings(step)
    source = in_our_names(number, time, context.policy.channels.unpack(readings))
    others = context.steps.others(step)
    return Cycle(source, number, None, time, readings, form=Form.OURS, others=others)


def _revise(context: Context, engine: Engine, step: Step, cycle: Cycle) -> bool:
    """Replace what the step gave before. Return False if the cycle is yet to be decided on."""
    assert cycle.number is not None
    archive, quarantine, now = context.archive, context.quarantine, context.journal.now
    quarantine.remove([held.id for held in quarantine.held(engine) if held.number == cycle.number])
    versions = [one for one in archive.numbered(engine.id, cycle.number) if one.life == engine.life]
    made = [one for one in versions if one.readings == step.closed_as]
    if not made or cycle.problem:
        return False
    # If it is superseded, an operator has amended or voided it, and that stands.
    if not made[-1].superseded and made[-1].readings != cycle.readings:
        context.forecaster.catch_up(engine)
        archive.supersede(made[-1], now)
        archive.add(engine.id, engine.life, cycle, now)
        step.closed_as = cycle.readings
        context.forecaster.revise(engine, defer=True)
    return True
