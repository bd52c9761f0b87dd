"""Decides what is to become of each cycle of a message. It reads the store, and changes nothing.

This finds each cycle's life. Within a life, the rules are those of `admit`, which `predict` shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from rulwatch_daemon.channels import check_room
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Stored
from rulwatch_models.cycles.admission import ANY_AGE, CONFLICT, WILD, LifeSoFar, admit, longest_step

OTHER_ENGINE = "other_engine"


@dataclass(slots=True)
class Decision:
    life: int  # the engine's current life, once this is carried out
    cycles: list[Cycle]  # all that were decided on, as they came
    accepted: dict[int, Cycle] = field(default_factory=dict)  # into that life, by number
    stragglers: dict[int, dict[int, Cycle]] = field(default_factory=dict)  # by number, then life
    refused: list[tuple[Cycle, UnusableError]] = field(default_factory=list)
    repeats: int = 0
    label: str | None = None  # the life's, once this is carried out
    believed: range = range(0)  # the ages that are not wild
    outvotes_first: bool = False  # whether the life's only cycle so far has turned out to be wild
    released: list[int] = field(default_factory=list)  # the ids that leave the quarantine
    far_below: int | None = None  # a stored cycle that lies a long gap above the accepted ones
    channels: set[str] = field(default_factory=set)  # the life's, where cycles bring their own

    def up_to_last_accepted(self) -> list[Cycle]:
        """The cycles in order of number, up to the highest that was accepted.

        One whose number cannot be read keeps its place behind the cycle that came before it.
        """
        if not self.accepted:
            return []
        number, places = -1, {}
        for cycle in self.cycles:
            places[id(cycle)] = number = number if cycle.number is None else cycle.number
        ordered = sorted(self.cycles, key=lambda cycle: places[id(cycle)])
        last = self.accepted[max(self.accepted)]
        return [*takewhile(lambda cycle: cycle is not last, ordered), last]

    def is_routine(self, engine: Engine) -> bool:
        """Whether it can be carried out while earlier predictions for the engine still wait.

        Those are judged by the engine's counts of bad cycles, so the counts must not change first.
        """
        unusual = self.refused or self.stragglers or self.outvotes_first or self.far_below
        counting = engine.consecutive_rejections or engine.recent_unusable or engine.behind
        return not (unusual or counting or engine.anomaly_countdown)


def screen(policy: Policy, cycles: Sequence[Cycle]) -> None:
    """Give a problem to each cycle that the bundle cannot judge."""
    if readable := [cycle for cycle in cycles if not cycle.problem and cycle.number is not None]:
        for row, refusal in policy.screen([cycle.readings for cycle in readable]).items():
            readable[row].problem = UnusableError(refusal.reason, refusal.detail)


def decide(
    context: Context, engine: Engine, cycles: list[Cycle], *, trust: bool = False
) -> Decision:
    """Decide on screened cycles. With `trust`, believe their numbers whatever they are."""
    wild = context.quarantine.wild(engine, _lowest_to_confirm(context, engine, cycles))
    if len(cycles) == 1 and not wild and (number := _plainly_next(context, engine, cycles[0])):
        return Decision(engine.life, cycles, {number: cycles[0]}, label=engine.label)
    decision = _admit(context, engine, cycles, wild, ANY_AGE if trust else None)
    confirmed = wild and [id_ for id_, n in wild.items() if engine.age(n) in decision.believed]
    if confirmed and not trust:  # decide again, with the held cycles that the new ones confirm
        first, released = decision, [context.quarantine.read(id_) for id_ in confirmed]
        screen(context.policy, released)
        decision = _admit(context, engine, cycles + released, wild, first.believed)
        decision.released, decision.outvotes_first = confirmed, first.outvotes_first

    last = next(reversed(decision.accepted), None)  # they are in order
    if last is not None and last < (engine.newest or 0) and not decision.outvotes_first:
        following = context.archive.next_after(engine.id, engine.life, last)
        if following and following - last > longest_step(context.policy.lives):
            decision.far_below = following
    return decision


def _plainly_next(context: Context, engine: Engine, cycle: Cycle) -> int | None:
    """The number of a cycle that follows the newest, if no rule below has anything to look at.

    Nearly every message is such a one. This only saves time, and changes no decision.
    """
    if engine.newest is None or cycle.number != engine.newest + 1 or not cycle.readings:
        return None
    has_claims = cycle.life not in (None, engine.life) or cycle.label or cycle.channels
    is_troubled = not engine.watched or engine.moved_to or engine.consecutive_rejections
    if cycle.problem or has_claims or is_troubled:
        return None
    return None if context.archive.numbered(engine.id, cycle.number) else cycle.number


def _lowest_to_confirm(context: Context, engine: Engine, cycles: list[Cycle]) -> int:
    """Thousands may be held below a life. Only a cycle that extends it downwards can free them."""
    if engine.earliest is None or engine.earliest == engine.newest or engine.earliest <= 1:
        return 0
    near = range(engine.earliest - longest_step(context.policy.lives), engine.earliest)
    extends = any(cycle.number is not None and cycle.number in near for cycle in cycles)
    return 0 if extends else engine.earliest


def _admit(
    context: Context,
    engine: Engine,
    cycles: list[Cycle],
    wild: dict[int, int],
    believed: range | None,
) -> Decision:
    """Find each cycle's life, and ask `admit` about those that are new to the current one."""
    decision, lives = Decision(engine.life, cycles, label=engine.label), context.policy.lives
    offered: list[tuple[int, Cycle]] = []
    first_offers: dict[int, bytes] = {}  # their readings, by number
    for cycle in cycles:
        try:
            if (number := _new_number(context, engine, cycle, decision, first_offers)) is not None:
                offered.append((number, cycle))
                first_offers.setdefault(number, cycle.readings)
        except UnusableError as problem:
            decision.refused.append((cycle, problem.with_traceback(None)))
    if not offered:
        return decision

    life = _life_so_far(context, engine, decision, wild)
    ages = [engine.age(number) for number, _ in offered]
    admission = admit(ages, [cycle.readings for _, cycle in offered], life, lives, believed)
    decision.accepted = dict(sorted([offered[index] for index in admission.accepted.values()]))
    decision.repeats += len(admission.repeats)
    decision.believed, decision.outvotes_first = admission.believed, admission.outvotes_first
    for index in admission.conflicts:
        decision.refused.append((offered[index][1], _conflict(decision.life, offered[index][0])))
    for index in admission.after_restart:
        detail = "it continues a counter that seems to have restarted"
        decision.refused.append((offered[index][1], UnusableError(CONFLICT, detail)))
    for index in admission.wild:
        number, cycle = offered[index]
        detail = (
            f"cycle {number} is over {longest_step(lives)} cycles from this life's others"
            if life.from_new or (life.span and not admission.outvotes_first)
            else f"cycle {number} is later than any that the bundle was trained on"
        )
        decision.refused.append((cycle, UnusableError(WILD, detail)))
    return decision


def _new_number(
    context: Context, engine: Engine, cycle: Cycle, decision: Decision, offered: dict[int, bytes]
) -> int | None:
    """Return a cycle's number if it is new to the current life. Note a repeat or a straggler."""
    if (number := cycle.number) is None or not cycle.readings:
        raise cycle.problem or UnusableError("unmapped", "it was held before cycle_from was set")
    versions = context.archive.numbered(engine.id, number)
    for life, twin in decision.stragglers.get(number, {}).items():  # earlier in this message
        versions.append(Stored(0, life, number, twin.time, twin.readings, None))
    moved = context.archive.numbered(engine.moved_to, number) if engine.moved_to else []
    known = versions + moved
    is_stored = known and any(_repeats(context, cycle, one, decision.life) for one in known)
    if is_stored or offered.get(number) == cycle.readings:  # whichever life it claims
        decision.repeats += 1
        return None
    life = _life_of(context, engine, cycle, decision, is_first=not offered)
    if versions and any(stored.life == life and not stored.superseded for stored in versions):
        raise _conflict(life, number)
    if cycle.channels:
        decision.channels.update(context.archive.channels_of(engine.id, life))
        check_room(decision.channels, cycle.channels)
        decision.channels.update(cycle.channels)
    if life < decision.life:
        decision.stragglers.setdefault(number, {})[life] = cycle
        return None
    decision.life = life
    return number


def _conflict(life: int, number: int) -> UnusableError:
    return UnusableError(CONFLICT, f"life {life} already has a cycle {number}, with other readings")


def _life_so_far(
    context: Context, engine: Engine, decision: Decision, wild: dict[int, int]
) -> LifeSoFar:
    conflicts = context.quarantine.conflicts(engine) if engine.consecutive_rejections else set()
    for cycle, problem in decision.refused:
        if problem.reason == CONFLICT and cycle.number is not None:
            conflicts.add(cycle.number)
    life = LifeSoFar(conflicts=[*map(engine.age, conflicts)] if conflicts else ())
    if wild:
        life.wild = [*map(engine.age, wild.values())]
    if engine.earliest is not None and engine.newest is not None:
        life.span = range(engine.age(engine.earliest), engine.age(engine.newest) + 1)
    if engine.life > 1 and engine.earliest == engine.newest:  # with more cycles it cannot matter
        life.from_new = context.engines.has_ended_life(engine)
    return life


def _life_of(
    context: Context, engine: Engine, cycle: Cycle, decision: Decision, *, is_first: bool
) -> int:
    """The life that a new cycle belongs to. Raise UnusableError if none can take it."""
    assert cycle.number is not None
    current = decision.life
    if not engine.watched:
        raise UnusableError(engine.status, f"{engine} has {engine.status}")
    if cycle.problem:
        raise cycle.problem
    if cycle.life and cycle.life < current:
        return cycle.life
    # Only a new engine may say that it is in a later life, and then it keeps that numbering.
    is_later = cycle.life and cycle.life > current
    if is_later and (engine.has_cycles or not is_first or context.engines.has_ended_life(engine)):
        detail = f"the cycle is of life {cycle.life}, and the engine is in {current}"
        raise UnusableError("unknown_life", detail)
    if cycle.number >= engine.first_cycle or _may_start_at_0(context, engine):
        check_label(cycle, decision.label)
        decision.label = decision.label or (cycle.label and cycle.label[1])
        return cycle.life or current
    # The counter ran on through an overhaul, so this may be a straggler of the life before.
    earlier = (n for n, lives in decision.stragglers.items() if current - 1 in lives)
    reaches_back = context.archive.reaches_back(engine.id, current - 1, cycle.number)
    if not cycle.life and (reaches_back or any(n <= cycle.number for n in earlier)):
        return current - 1
    raise UnusableError("unknown_life", f"this life began at cycle {engine.first_cycle}")


def check_label(cycle: Cycle, label: str | None) -> None:
    """Two engines that share a topic must not become one life."""
    if cycle.label and label and cycle.label[1] != label:
        field, value = cycle.label
        detail = f"its field {field!r} is {value!r}, and was {label!r} earlier in this life"
        raise UnusableError(OTHER_ENGINE, detail)


def _may_start_at_0(context: Context, engine: Engine) -> bool:
    """A life that counts from 1 may have a cycle 0, but not one that comes long after cycle 1.

    That is more likely a counter that was reset, and its worn readings would spoil the baseline.
    """
    step = longest_step(context.policy.lives)
    return engine.first_cycle == 1 and not (engine.earliest == 1 and (engine.newest or 0) > step)


def _repeats(context: Context, cycle: Cycle, stored: Stored, current_life: int) -> bool:
    """Whether `cycle` is `stored` over again, even if that has since been amended or voided."""
    is_same = context.archive.has_readings(stored, cycle.readings)
    if not is_same or cycle.life not in (None, stored.life):
        return False
    if cycle.held and stored.superseded:
        return False
    times_differ = cycle.time and stored.time and cycle.time != stored.time
    return stored.life == current_life or not times_differ
