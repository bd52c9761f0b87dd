"""Decides what becomes of each cycle: stored, dropped as a repeat, held, or rejected."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from rulwatch_daemon import metrics
from rulwatch_daemon.alerts import Alerts
from rulwatch_daemon.archive import Archive, Stored, stack
from rulwatch_daemon.engines import Engine
from rulwatch_daemon.forecast import Forecaster
from rulwatch_daemon.journal import Journal
from rulwatch_daemon.messages import Rejection
from rulwatch_daemon.parsing import Cycle, UnusableError
from rulwatch_daemon.policy import Policy
from rulwatch_daemon.quarantine import Quarantine
from rulwatch_daemon.store import Store
from rulwatch_models.cycles.admission import CONFLICT, WILD, WITNESSES, believed_ages, longest_step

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


@dataclass
class Sorted:
    """The cycles of one message, by what is to become of them."""

    fresh: dict[int, Cycle] = field(default_factory=dict)  # new to the current life, by number
    bygone: list[Cycle] = field(default_factory=list)  # stored in a life that has ended
    refused: list[tuple[Cycle, UnusableError]] = field(default_factory=list)


@dataclass(frozen=True)
class Intake:
    """`take` is the way in. It only decides: the archive, quarantine and forecaster do the rest."""

    store: Store
    policy: Policy
    archive: Archive
    quarantine: Quarantine
    journal: Journal
    alerts: Alerts
    forecaster: Forecaster

    def screen(self, cycles: Sequence[Cycle]) -> None:
        """Give a problem to each cycle that the bundle cannot judge."""
        if readable := [cycle for cycle in cycles if not cycle.problem]:
            width = len(self.policy.manifest.channels.names)
            readings = stack([cycle.readings for cycle in readable], width)
            for row, refusal in self.policy.predictor.screen(readings).items():
                readable[row].problem = UnusableError(refusal.reason, refusal.detail)

    def take(self, engine: Engine, cycles: Sequence[Cycle], *, trust: bool = False) -> Sorted:
        """Take the screened cycles of one message."""
        sorted_ = Sorted()
        self._sort(engine, cycles, sorted_)
        if sorted_.fresh and not trust and (engine.strikes or sorted_.refused):
            self._doubt_restart(engine, sorted_)
        if sorted_.fresh and not trust:
            self._check_numbers(engine, sorted_)
        if sorted_.fresh:
            self._accept(engine, dict(sorted(sorted_.fresh.items())))
        elif any(not cycle.held for cycle in sorted_.bygone):
            # A straggler is normal. A stream of them means a wrong `life` or `at_cycle`.
            self._strike(
                engine,
                f"its cycles belong to a life that has ended, and are not predicted: "
                f"it is in life {engine.life}, which began at cycle {engine.first_cycle}",
            )
        if sorted_.refused:
            self._refuse(engine, sorted_)
        return sorted_

    def retake(self, engine: Engine, cycles: Sequence[Cycle], *, trust: bool = False) -> int:
        """Take cycles out of quarantine, and count those that join the life. The rest go back."""
        self.screen(cycles)
        return len(self.take(engine, cycles, trust=trust).fresh)

    def _sort(self, engine: Engine, cycles: Sequence[Cycle], sorted_: Sorted) -> None:
        for cycle in cycles:
            try:
                self._place(engine, cycle, sorted_)
            except UnusableError as problem:
                sorted_.refused.append((cycle, problem.with_traceback(None)))

    def _place(self, engine: Engine, cycle: Cycle, sorted_: Sorted) -> None:
        """Drop a repeat, or put a cycle with its life. Raise UnusableError to refuse it."""
        number, fresh = cycle.number, sorted_.fresh
        if number is None or not cycle.readings:
            assert cycle.problem
            raise cycle.problem
        versions = self.archive.numbered(engine.id, number)
        left = self.archive.numbered(engine.moved_to, number) if engine.moved_to else []
        twin = fresh.get(number)
        if (twin and twin.readings == cycle.readings) or any(
            _repeats(cycle, stored, engine.life) for stored in versions + left
        ):
            self.store.after_commit(metrics.REPEATS.inc)
            return
        if not engine.watched:
            raise UnusableError(engine.status, f"{engine} has {engine.status}")
        if cycle.problem:
            raise cycle.problem
        life = self._life_of(engine, cycle, number, is_first=not fresh)
        taken = any(stored.life == life and not stored.superseded for stored in versions)
        if taken or (twin and life == engine.life):
            detail = f"life {life} already has a cycle {number}, with other readings"
            raise UnusableError(CONFLICT, detail)
        if life == engine.life:
            fresh[number] = cycle
        else:
            self.archive.add(engine, life, cycle, self.journal.now)
            sorted_.bygone.append(cycle)

    def _life_of(self, engine: Engine, cycle: Cycle, number: int, *, is_first: bool) -> int:
        """The life that a cycle belongs to, which is the current one or one that has ended."""
        if cycle.life and cycle.life > engine.life:
            if engine.newest or not is_first or self._was_overhauled(engine):
                detail = f"the cycle is of life {cycle.life}, and the engine is in {engine.life}"
                raise UnusableError("unknown_life", detail)
            engine.life = cycle.life  # an engine that joins in a later life keeps its numbering
        if cycle.life and cycle.life < engine.life:
            return cycle.life
        if number >= engine.first_cycle:
            return engine.life
        # The counter ran on through an overhaul, so this may be a straggler of the life before.
        if not cycle.life and self.archive.reaches_back(engine.id, engine.life - 1, number):
            return engine.life - 1
        raise UnusableError("unknown_life", f"this life began at cycle {engine.first_cycle}")

    def _was_overhauled(self, engine: Engine) -> bool:
        return bool(self.store.value("SELECT 1 FROM ended_lives WHERE engine = ?", engine.id))

    def _doubt_restart(self, engine: Engine, sorted_: Sorted) -> None:
        """A counter that restarted must not creep into the old life's gaps, or on past its end."""
        again = {c.number for c, why in sorted_.refused if c.number and why.reason == CONFLICT}
        if engine.strikes:
            again |= self.quarantine.conflicts(engine)
        restarted = len(again) >= WITNESSES and engine.age(min(again)) <= WITNESSES
        if restarted and min(sorted_.fresh) <= max(again) + WITNESSES:
            problem = UnusableError(CONFLICT, "it continues a counter that seems to have restarted")
            sorted_.refused += [(cycle, problem) for cycle in sorted_.fresh.values()]
            sorted_.fresh.clear()

    def _check_numbers(self, engine: Engine, sorted_: Sorted) -> None:
        """Hold back wild cycle numbers, and bring in those that the fresh ones bear out."""
        manifest, fresh = self.policy.manifest, sorted_.fresh
        ages = [engine.age(number) for number in fresh]
        held = self.quarantine.wild(engine)
        all_ages = ages + [age for _, age in held]
        self._doubt_lone_cycle(engine, all_ages)
        known = self._known_ages(engine)
        believed = believed_ages(ages, known, manifest)
        if held:
            # An engine that merely approaches a held number does not make it true.
            borne_out = believed_ages(all_ages, known, manifest)
            stop = believed.stop if max(ages) in believed else borne_out.stop
            believed = range(borne_out.start, stop)
            released = self.quarantine.release([id_ for id_, age in held if age in believed])
            self.screen(released)
            self._sort(engine, released, sorted_)
        for number in [number for number in fresh if engine.age(number) not in believed]:
            detail = (
                f"cycle {number} is over {longest_step(manifest)} cycles from this life's others"
                if known
                else f"cycle {number} is later than any that the bundle was trained on"
            )
            sorted_.refused.append((fresh.pop(number), UnusableError(WILD, detail)))

    def _known_ages(self, engine: Engine) -> range | None:
        """The ages believed so far. After an overhaul, a life is known to start from nothing."""
        if engine.earliest and engine.newest:
            return range(engine.age(engine.earliest), engine.age(engine.newest) + 1)
        return range(1) if engine.life > 1 and self._was_overhauled(engine) else None

    def _doubt_lone_cycle(self, engine: Engine, ages: list[int]) -> None:
        """An engine's first cycle is believed on its own, until witnesses far below outvote it."""
        if not engine.newest or engine.earliest != engine.newest or len(ages) < WITNESSES:
            return
        lone = engine.age(engine.newest)
        below = {age for age in ages if age < lone}
        step = longest_step(self.policy.manifest)
        if len(below) >= WITNESSES and all(abs(age - lone) > step for age in ages):
            self.forecaster.settle_for(engine)
            (stored,) = self.archive.life(engine.id, engine.life)
            cycle = self.archive.supersede(stored, self.journal.now)
            detail = f"cycle {stored.number} came first, but the cycles since are far below it"
            self.quarantine.hold(engine, cycle, WILD, self.journal.now)
            self._report(engine, cycle, UnusableError(WILD, detail), held=True)
            self.forecaster.revise(engine)

    def _accept(self, engine: Engine, cycles: dict[int, Cycle]) -> None:
        stranded = self._stranded(engine, max(cycles))
        if stranded or engine.strikes or engine.troubles:
            # The predictions that wait must be judged by the counts as they stood.
            self.forecaster.settle_for(engine)
        self._hear(engine)
        self.alerts.count_good_cycles(engine, 0 if stranded else len(cycles))
        if stranded:
            self.alerts.count_trouble(engine, stranded)
        for cycle in cycles.values():
            self.archive.add(engine, engine.life, cycle, self.journal.now)
        previous = engine.newest
        engine.earliest = min(engine.earliest or min(cycles), *cycles)
        engine.newest = max(previous or 0, *cycles)
        self.forecaster.follow(engine, cycles, previous)
        self.store.after_commit(partial(metrics.CYCLES.inc, len(cycles)))

    def _stranded(self, engine: Engine, number: int) -> str | None:
        """Why a late cycle hardly reaches the newest prediction, if a long gap lies between."""
        if number > (engine.newest or 0):
            return None
        following = self.archive.next_after(engine.id, engine.life, number)
        if following is None or following - number <= longest_step(self.policy.manifest):
            return None
        return (
            f"its cycles arrive far below cycle {following}, so its prediction may be out of date; "
            "if the numbers from there on are wrong, void them with `rulwatch amend`"
        )

    def _refuse(self, engine: Engine, sorted_: Sorted) -> None:
        """Hold and report what was refused. What was held before is no news, and only goes back."""
        self.forecaster.settle_for(engine)
        now, reported, last_good = self.journal.now, 0, max(sorted_.fresh, default=0)
        for cycle, problem in sorted_.refused:
            if cycle.held:
                self.quarantine.hold(engine, cycle, problem.reason, now)
            elif problem.keep and self.quarantine.contains(engine, cycle, problem.reason):
                self.store.after_commit(metrics.REPEATS.inc)
            else:
                held = problem.keep and self.quarantine.hold(engine, cycle, problem.reason, now)
                self._report(engine, cycle, problem, held=held, publish=reported < MAX_REPORTED)
                reported += 1
                # Within an array, a bad cycle that good ones follow is already over.
                if not (cycle.number and cycle.number < last_good):
                    cause = f"({problem.reason}): {problem.detail}"
                    self._strike(engine, f"its cycles are being rejected {cause}")

    def _strike(self, engine: Engine, detail: str) -> None:
        self.forecaster.settle_for(engine)
        engine.heard = self.journal.now
        # Noise must not end a silence, or put one off, until `data_quality` speaks in its place.
        if self.alerts.count_strike(engine, detail) or engine.status == "parked":
            self._hear(engine)

    def _report(
        self,
        engine: Engine,
        cycle: Cycle,
        problem: UnusableError,
        *,
        held: bool,
        publish: bool = True,
    ) -> None:
        remedy = _REMEDIES.get(problem.reason, _UNREADABLE_REMEDY)
        rejection = Rejection(
            reason=problem.reason,
            detail=problem.detail,
            cycle=cycle.number,
            held=held,
            remedy=(
                remedy.format(engine=shlex.quote(str(engine)), cycle=cycle.number)
                if held
                else "send it again once the cause is fixed; rulwatch doctor --message checks it"
            ),
        )
        topic = self.journal.topics.of_engine(engine.fleet, engine.name, "rejected")
        self.journal.rejection(topic, rejection, publish=publish)
        if publish and engine.strikes < MAX_REPORTED:
            self.journal.event(engine, "rejection", rejection.model_dump_json())

    def _hear(self, engine: Engine) -> None:
        """The engine has reported, so its time towards `silent` starts again."""
        engine.heard, engine.heard_watch = self.journal.now, self.journal.watch
        if engine.status == "parked":
            engine.status = "running"
        self.alerts.clear(engine, "silent", "the engine has reported again")


def _repeats(cycle: Cycle, stored: Stored, current_life: int) -> bool:
    """Whether `cycle` is `stored` over again, even if that has since been amended or voided."""
    if cycle.readings != stored.readings or cycle.life not in (None, stored.life):
        return False
    if cycle.held and stored.superseded:
        return False
    times_differ = cycle.time and stored.time and cycle.time != stored.time
    return stored.life == current_life or not times_differ
