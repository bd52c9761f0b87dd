"""Which cycles join a life. The daemon, `predict` and the Python interface all ask `admit`.

One garbled counter must not make an engine look ancient, nor put every true cycle after it out of
order. So a number far from the engine's others is *wild* until neighbours confirm it: after cycles
1 to 10, cycles 500 and 501 wait, and all three are admitted when 502 comes.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

# Why a cycle is held back: its number is not believed, or came before with other readings.
WILD, CONFLICT = "wild_cycle", "conflict"

WITNESSES = 3  # so many cycles close together are believed, however far they jumped
MANY = 10  # so many conflicts in a row are not taken for corrections
ANY_AGE = range(-(2**31), 2**31)


class Lives(Protocol):
    """How long lives are, in cycles. A bundle's manifest is one."""

    @property
    def window(self) -> int:
        """How many recent cycles a prediction rests on."""

    @property
    def oldest(self) -> int:
        """The longest life known, or 0 if none is, and then a record may begin at any age."""


class _Guess(NamedTuple):
    window: int
    oldest: int


# For when there is no bundle. Too short a window only makes a jump wait for its witnesses.
UNKNOWN_LIVES: Lives = _Guess(window=50, oldest=0)


@dataclass(slots=True)
class LifeSoFar:
    """What is known of a life before new cycles are offered. All numbers are ages."""

    span: range | None = None  # from the first cycle admitted to the newest
    from_new: bool = False  # whether it is known to have started at age 1, as after an overhaul
    wild: Sequence[int] = ()  # those that are held as wild
    # Those that conflicted since the newest was admitted. None where the order of arrival is
    # unknown, as in a table, so that a counter cannot be seen to restart.
    conflicts: Collection[int] | None = None


@dataclass(slots=True)
class Admission:
    """What becomes of each offered cycle, which is named by its index among them."""

    accepted: dict[int, int] = field(default_factory=dict)  # by age
    repeats: dict[int, int] = field(default_factory=dict)  # to the index of the cycle repeated
    conflicts: list[int] = field(default_factory=list)
    after_restart: list[int] = field(default_factory=list)  # would continue a restarted counter
    wild: list[int] = field(default_factory=list)
    believed: range = range(0)  # the ages believed now; a held wild cycle among them may join
    outvotes_first: bool = False  # whether the life's only cycle so far has turned out to be wild


def admit(
    ages: Sequence[int],
    readings: Sequence[bytes],
    life: LifeSoFar,
    lives: Lives,
    believed: range | None = None,
) -> Admission:
    """Decide on screened cycles of ages that the life does not have yet.

    Equal readings must be equal bytes. Give `believed` if it is settled which ages to believe.
    """
    admission = Admission()
    accepted = admission.accepted
    for index, age in enumerate(ages):
        if age not in accepted:
            accepted[age] = index
        elif readings[accepted[age]] == readings[index]:
            admission.repeats[index] = accepted[age]
        else:
            admission.conflicts.append(index)
    if not accepted:
        return admission

    if believed is None:
        conflicts = [ages[index] for index in admission.conflicts]
        if _has_restarted(life, conflicts, min(accepted), lives):
            admission.after_restart, admission.accepted = list(accepted.values()), {}
            return admission
        admission.outvotes_first = _outvotes_first(life, [*accepted, *life.wild], lives)
        span = None if admission.outvotes_first else life.span
        known = span or (range(1) if life.from_new else None)
        believed = _believed_with_held(accepted, life.wild, known, lives)
    admission.believed = believed
    admission.wild = [accepted.pop(age) for age in list(accepted) if age not in believed]
    return admission


def longest_step(lives: Lives) -> int:
    """How far a cycle number may lie from its neighbour, and be believed at once."""
    return max(lives.window, lives.oldest // 10)


def is_far_back(age: int, newest: int, lives: Lives) -> bool:
    """Whether a counter that goes back from `newest` to `age` may have restarted."""
    return age <= WITNESSES or age < max(newest / 2, newest - longest_step(lives))


def believed_ages(ages: Iterable[int], known: range | None, lives: Lives) -> range:
    """The stretch of a life that is believed once `ages` arrive, where `known` was before.

    Witnesses only ever carry it forwards. Numbers far below the known ones are more likely a
    counter that restarted than the engine's past, and only an overhaul can settle that.
    """
    step = longest_step(lives)
    runs: list[list[int]] = []
    for age in sorted({*ages, known[0], known[-1]} if known else set(ages)):
        if runs and (age - runs[-1][-1] <= step or (known and known[0] < age <= known[-1])):
            runs[-1].append(age)
        else:
            runs.append([age])
    if known:
        runs = [run for run in runs if run[-1] >= known[0]]
    anchored = bool(known) or not lives.oldest or (bool(runs) and runs[0][0] <= lives.oldest)
    believed = [run for run in runs if len(run) >= WITNESSES or (anchored and run is runs[0])]
    return range(believed[0][0], believed[-1][-1] + 1) if believed else range(0)


def _believed_with_held(
    ages: Collection[int], held: Sequence[int], known: range | None, lives: Lives
) -> range:
    """Held cycles count as witnesses, but reaching 110 in order does not make a held 120 true."""
    alone = believed_ages(ages, known, lives)
    if not held:
        return alone
    together = believed_ages([*ages, *held], known, lives)
    return range(together.start, alone.stop if max(ages) in alone else together.stop)


def _has_restarted(life: LifeSoFar, conflicts: list[int], youngest: int, lives: Lives) -> bool:
    """If cycles 4 to 90 came again with other readings, a new 91 is of the next life too.

    A few may be corrections, so they hold back only what closely follows them.
    """
    if life.conflicts is None or not (life.conflicts or conflicts):
        return False
    again = {*life.conflicts, *conflicts}
    if len(again) < WITNESSES or (len(again) < MANY and youngest > max(again) + WITNESSES):
        return False
    return is_far_back(min(again), life.span[-1] if life.span else 0, lives)


def _outvotes_first(life: LifeSoFar, ages: list[int], lives: Lives) -> bool:
    """A first cycle is believed on its own, but 150 turns wild once 1, 2 and 3 follow it."""
    if not life.span or len(life.span) > 1:
        return False
    first, step = life.span[0], longest_step(lives)
    below = {age for age in ages if age < first}
    return len(below) >= WITNESSES and all(abs(age - first) > step for age in ages)
