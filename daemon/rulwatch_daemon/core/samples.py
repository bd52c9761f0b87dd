"""Folds an engine's samples into steps. `closing.py` makes cycles of those."""

from functools import partial
from math import isnan

from rulwatch_daemon import metrics
from rulwatch_daemon.channels import check_room
from rulwatch_daemon.core import closing, intake, rejections
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import check_label
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.steps import Step
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.cycles.open_cycle import Sample
from rulwatch_models.cycles.samples import LONGEST_SILENCE, TICKS, Sampling

DAY = 86_400
MAX_AHEAD = DAY  # of our clock. A local time without a zone can be 14 hours ahead.
# A bad sample among good ones costs no cycle, so it counts towards `data_quality` only when no
# good one has come for so many seconds.
PATIENCE = 900


def take(context: Context, engine: Engine, samples: list[Cycle], *, trust: bool = False) -> int:
    """Fold samples, and hold those that cannot be. Return how many were taken.

    With `trust`, believe one from before the life's first step, or of a counter that has fallen.
    """
    sampling = context.policy.sampling
    assert sampling
    refused: list[tuple[Cycle, UnusableError]] = []
    held_counter = None  # a held sample must not take the counter's value of today
    for sample in samples:
        position = sample.position
        if sampling.by_clock:
            received = sample.held.received if sample.held else context.journal.now
            position = round(received * TICKS) if position is None else position
        elif sample.held:
            position = held_counter = held_counter if position is None else position
        else:
            position = engine.counter = engine.counter if position is None else position
        try:
            _take_one(context, engine, sample, position, sampling, trust)
        except UnusableError as problem:
            refused.append((sample, problem.with_traceback(None)))
    if refused:
        context.forecaster.catch_up(engine)
        intake.refuse_samples(context, engine, refused, partial(_counts, context, engine, sampling))
    return len(samples) - len(refused)


def _counts(context: Context, engine: Engine, sampling: Sampling, reason: str) -> bool:
    """Whether a sample that is refused for this reason counts towards `data_quality`."""
    patience: float = PATIENCE
    # A backlog that is sent again is harmless. A clock that has jumped back costs every cycle.
    if reason == intake.TOO_LATE:
        patience = max(PATIENCE, 2 * sampling.step / TICKS if sampling.by_clock else DAY)
    return context.journal.now - engine.sampled > patience or not engine.watched


def _take_one(
    context: Context,
    engine: Engine,
    sample: Cycle,
    position: int | None,
    sampling: Sampling,
    trust: bool,
) -> None:
    _check_engine(context, engine, sample)
    if position is None:
        detail = f"no value of {sampling.source} has come; check `cycle_from` and `columns`"
        raise UnusableError("unmapped", detail)
    number, moment = sampling.step_of(position), sample.moment
    is_late = moment is not None and moment < (engine.sample_time or 0)
    if sampling.by_clock and not trust:
        _check_clock(position - round(context.journal.now * TICKS))
    elif not (sampling.by_clock or trust or is_late):
        _check_counter(engine, number, sampling)
    if sample.held and not sampling.by_clock and not is_late:
        engine.counter = position
    if sample.row is None or all(map(isnan, sample.row)):
        return
    is_old = moment is not None and moment <= (engine.sample_time or 0)
    if engine.first_step is None and engine.life > 1 and is_old and not trust:
        raise UnusableError(intake.WENT_BACK, "the sample's time lies in a life that has ended")
    step = context.steps.find(engine.id, number)
    if step is None or engine.first_step is None or _steps_too_early(engine, number, sampling):
        begun = _begin_step(context, engine, number, sampling, trust)
        step = step or begun
    _check_channels(context, engine, step, sample)
    if not context.steps.add(step, Sample(position, sample.row, moment), sample.channels):
        context.store.count(metrics.REPEATS.inc)
        return
    engine.label = engine.label or (sample.label and sample.label[1])
    engine.sampled = context.journal.now
    if moment and not is_old and moment < (engine.sampled + MAX_AHEAD) * TICKS:
        engine.sample_time = moment
    rejections.mark_heard(context, engine)
    _wait(context, step, sampling)


def _check_engine(context: Context, engine: Engine, sample: Cycle) -> None:
    if sample.problem:
        raise sample.problem
    if not engine.watched:
        raise UnusableError(engine.status, f"{engine} has {engine.status}")
    if sample.life and sample.life != engine.life:
        is_new = engine.first_step is None and not engine.has_cycles
        if not is_new or context.engines.has_ended_life(engine):
            detail = f"the sample is of life {sample.life}, and the engine is in {engine.life}"
            reason = intake.TOO_LATE if sample.life < engine.life else "unknown_life"
            raise UnusableError(reason, detail)
        engine.life = sample.life
    check_label(sample, engine.label)


def _check_channels(context: Context, engine: Engine, step: Step, sample: Cycle) -> None:
    if sample.channels and (new := set(sample.channels).difference(step.channels)):
        check_room({*context.archive.channels_of(engine.id, engine.life), *step.channels}, new)


def _check_clock(ahead: int) -> None:
    if ahead > MAX_AHEAD * TICKS or ahead < -LONGEST_SILENCE:
        when = "over a day ahead" if ahead > 0 else "over ten years ago"
        raise UnusableError(intake.WILD_TIME, f"the sample's time is {when}; check the clocks")


def _check_counter(engine: Engine, step: int, sampling: Sampling) -> None:
    """A meter that was reset would otherwise pass for late samples of the old life, for months."""
    newest = engine.newest if engine.first_step is not None else None
    if newest is not None and engine.number_of(step) < newest - 1:
        detail = f"{sampling.source} has fallen to that of cycle {engine.number_of(step)}"
        raise UnusableError(intake.WENT_BACK, f"{detail}, and the engine is at cycle {newest}")


def _steps_too_early(engine: Engine, number: int, sampling: Sampling) -> int:
    """How far a step lies before the life's first. Where numbers are given, `decide` judges."""
    assert engine.first_step is not None
    return 0 if sampling.is_numbered else max(engine.first_step - number, 0)


def _begin_step(
    context: Context, engine: Engine, number: int, sampling: Sampling, trust: bool
) -> Step:
    """The first sample of a step closes all that are before it."""
    if engine.first_step is None:
        closing.count_from(context, engine, _first_step(context, engine, number, sampling))
    if earlier := _steps_too_early(engine, number, sampling):
        # Until a life has a cycle, nobody has seen its numbers, and samples may come in any order.
        unseen = engine.life == 1 and not engine.has_cycles
        if not (trust or (unseen and earlier <= longest_step(context.policy.lives))):
            detail = f"the sample is {earlier} steps before this life's first"
            raise UnusableError(intake.WENT_BACK, detail)
        closing.renumber(context, engine, earlier)
    cycle = engine.number_of(number)
    if cycle >= 2**31:
        raise UnusableError("invalid", "the sample is over 2,147,483,647 steps after the first")
    versions = context.archive.numbered(engine.id, cycle)
    if any(one.life == engine.life and not one.superseded for one in versions):
        detail = f"cycle {cycle} was closed too long ago to take more samples"
        raise UnusableError(intake.TOO_LATE, detail)
    closing.close(context, engine, context.steps.open_before(engine.id, number))
    return context.steps.begin(engine.id, number)


def _first_step(context: Context, engine: Engine, number: int, sampling: Sampling) -> int:
    """The step that is the life's first cycle, given that of its first sample."""
    if sampling.is_numbered:
        return engine.first_cycle
    if engine.newest is not None:  # steps follow the numbered cycles that it has
        return number - engine.age(engine.newest)
    # After an overhaul the life is known to start here, whatever a meter has run up before.
    return number if context.engines.has_ended_life(engine) else sampling.first_step(number)


def _wait(context: Context, step: Step, sampling: Sampling) -> None:
    """Set when the step closes, should no later one begin.

    The wait doubles each time that it proves too short, so that slow samples do not each make a
    revision. A counter that never moves gets its cycle once a day.
    """
    now, wait = context.journal.now, context.policy.wait
    longest = max(wait, DAY)
    if step.waiting_since is None:
        step.waiting_since = now
    step.changed, wait = now, min(wait * 2 ** min(step.closings, 30), longest)
    if sampling.by_clock:
        step.due = max(now, (step.step + 1) * sampling.step / TICKS) + wait
    else:
        step.due = min(now + wait, step.waiting_since + longest)
    context.steps.put(step)
