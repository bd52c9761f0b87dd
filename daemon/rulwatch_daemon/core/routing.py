"""Brings cycles and samples to their engines, as they arrive and as they leave the quarantine."""

from dataclasses import replace

from rulwatch_daemon.core import intake, rejections, samples
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import decide, screen
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Rejection


def take(context: Context, fleet: str, name: str, cycles: list[Cycle]) -> None:
    """Take a message's screened cycles, or samples. The names are for those that give none."""
    for (its_fleet, its_name), own in by_engine(fleet, name, cycles).items():
        if not (engine := find_or_enrol(context, its_fleet, its_name)):
            continue
        if context.policy.sampling and own[0].number is None:
            samples.take(context, engine, own)
        else:
            intake.take_cycles(context, engine, own)


def retake(
    context: Context,
    engine: Engine,
    cycles: list[Cycle],
    streak: rejections.Streak,
    *,
    trust: bool = False,
) -> int:
    """Take cycles that have left the quarantine, and count those accepted. The rest go back."""
    folded = bool(context.policy.sampling)
    unnumbered = [cycle for cycle in cycles if folded and cycle.number is None]
    cycles = [cycle for cycle in cycles if not folded or cycle.number is not None]
    screen(context.policy, cycles)
    intake.carry_out(context, engine, decision := decide(context, engine, cycles, trust=trust))
    rejections.resume(context, engine, streak, decision)
    taken = samples.take(context, engine, unnumbered, trust=trust) if unnumbered else 0
    context.forecaster.catch_up(engine)
    return len(decision.accepted) + taken


def reprocess(context: Context, engine: Engine, *, trust: bool) -> tuple[int, int]:
    """Read all that is held afresh. Return how many were held, and how many are now taken."""
    streak, released = rejections.Streak.of(engine), context.quarantine.release_all(engine)
    cycles = []
    for held in released:
        for index, cycle in enumerate(context.reader.read_again(held)):
            # Only one of a message's cycles can have its place in the quarantine back.
            arrival = held.held and held.held._replace(quarantine_id=None) if index else held.held
            cycles.append(replace(cycle, held=arrival, life=cycle.life or held.life))
    groups, taken = by_engine(engine.fleet, engine.name, cycles), 0
    own: list[Cycle] = []
    for names, group in groups.items():
        other = find_or_enrol(context, *names)
        if other is engine:
            own += group
        elif other:
            context.forecaster.catch_up(other)
            taken += retake(context, other, group, rejections.Streak.of(other), trust=trust)
        else:
            for cycle in group:
                context.quarantine.hold(engine, cycle, "too_many_engines", context.journal.now)
    return len(released), taken + retake(context, engine, own, streak, trust=trust)


def find_or_enrol(context: Context, fleet: str, name: str) -> Engine | None:
    """The engine, for which predictions may still be waiting. None if there is no room for it."""
    if engine := context.engines.find(fleet, name, catch_up=False):
        return engine
    limit, journal = context.policy.settings.max_engines, context.journal
    if context.engines.census().watched < limit:
        return context.engines.create(fleet, name, journal.now, journal.online_seconds)
    detail = f"the daemon watches {limit} engines already; retire some, or raise max_engines"
    journal.rejection(fleet, name, Rejection(reason="too_many_engines", detail=detail))
    if not context.store.recall("turned_away"):  # checkup.py reports it, until there is room
        context.store.remember("turned_away", f"{fleet}/{name}")
    return None


def by_engine(fleet: str, name: str, cycles: list[Cycle]) -> dict[tuple[str, str], list[Cycle]]:
    groups: dict[tuple[str, str], list[Cycle]] = {}
    for cycle in cycles:
        groups.setdefault((cycle.fleet or fleet, cycle.engine or name), []).append(cycle)
    return groups
