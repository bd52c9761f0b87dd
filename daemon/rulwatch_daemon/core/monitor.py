"""The way into the core: decoded input and the time go in, and one transaction comes out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from rulwatch_daemon.core import closing, intake, routing
from rulwatch_daemon.core.commands import obey
from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import decide, screen
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle, Reader
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Command, Move, Rejection, Response
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.steps import Step
from rulwatch_models.cycles.open_cycle import OpenCycle

DAY = 86_400
ENGINES_AT_A_TIME = 250  # in one round of housekeeping, so that live cycles never wait long
STEPS_AT_A_TIME = 1000
SCREENED_AT_A_TIME = 500  # cycles, which are decoded before the first of them is taken


class CyclesIn(NamedTuple):
    """The cycles or samples of one message. The names are for those that give none."""

    fleet: str
    engine: str
    cycles: list[Cycle]


class CommandIn(NamedTuple):
    fleet: str
    engine: str
    command: Command | Response  # a refusal, if it could not be read


# A rejection stands for a message that names no engine, and None for one that asks for nothing.
Input = CyclesIn | CommandIn | Rejection | None


class Monitor:
    """All its memory is a cache of the store. After a failed transaction, make a new one."""

    def __init__(self, store: Store, policy: Policy, reader: Reader) -> None:
        self.store, self.policy = store, policy
        self._context = Context(store, policy, reader)
        self.engines, self._journal = self._context.engines, self._context.journal
        self.alerts = self._context.alerts
        before = store.recall("policy")
        self._policy_is_stored = before == policy.summary()
        # Jobs pass from one policy to the next only if both predict RUL.
        self._must_shelve = not (
            self._policy_is_stored or (policy.cap and (before or {}).get("cap"))
        )
        self._jobs, self._find = self._context.jobs, partial(self.engines.find, catch_up=False)
        if not self._must_shelve:
            self._jobs.resume(self._find)

    @property
    def busy(self) -> bool:
        """Whether predictions are left over, of which each transaction makes some."""
        return bool(self._jobs.queued)

    @contextmanager
    def transaction(
        self,
        now: float,
        online_seconds: float,
        *,
        finish: bool = True,
        keep_alive: Callable[[], object] = lambda: None,
    ) -> Iterator[None]:
        """`now` is Unix time. `online_seconds` is how long the daemon has ever been online.

        Without `finish`, long predicting is left to later transactions. `keep_alive` is called
        often during any that cannot be, such as that in the middle of a command.
        """
        with self.store.transaction():
            self._journal.set_time(now, online_seconds)
            self._jobs.keep_alive = keep_alive
            if not self._policy_is_stored:
                self.store.remember("policy", self.policy.summary())
                self.engines.mark_all_stale()
                if self._must_shelve:
                    self._context.unpredicted.shelve(self._find)
                self._policy_is_stored = True
            for engine in self._jobs.queued:  # so that what their results change is saved
                self._find(engine.fleet, engine.name)
            yield
            self._jobs.end_transaction(finish=finish)
            self._context.steps.save()
            self.engines.save()

    def take(self, inputs: Iterable[Input], time_is_up: Callable[[], bool] = lambda: False) -> int:
        """Handle a batch, with the results of taking its inputs one at a time.

        Return how many were taken, which is all of them unless the time is up first. It is none
        if all the time went into predictions that the first has to wait for.
        """
        taken = 0
        for one in self._screened(inputs):
            if taken and time_is_up():
                break
            may_wait = self._jobs.queued or isinstance(one, CommandIn)
            if may_wait and not self._make_way(self._awaited(one), time_is_up):
                break
            if isinstance(one, CyclesIn):
                routing.take(self._context, one.fleet, one.engine, one.cycles)
            elif isinstance(one, Rejection):
                self._journal.rejection(None, None, one)
            elif isinstance(one, CommandIn):
                self._journal.response(one.fleet, one.engine, obey(self._context, *one))
            taken += 1
        return taken

    def make_way_for(self, fleet: str, name: str, time_is_up: Callable[[], bool]) -> bool:
        """Predict until any message for this engine can be taken. False if the time is up first."""
        return self._make_way([self._find(fleet, name)], time_is_up)

    def _screened(self, inputs: Iterable[Input]) -> Iterator[Input]:
        """Screening needs no history, so many inputs share one call."""
        part: list[Input] = []
        cycles: list[Cycle] = []
        for one in inputs:
            part.append(one)
            if isinstance(one, CyclesIn):
                cycles += one.cycles
            if len(part) >= SCREENED_AT_A_TIME or len(cycles) >= SCREENED_AT_A_TIME:
                screen(self.policy, cycles)
                yield from part
                part, cycles = [], []
        screen(self.policy, cycles)
        yield from part

    def _awaited(self, one: Input) -> list[Engine | None]:
        """The engines whose predictions must all be made before this input is taken."""
        if isinstance(one, CommandIn):
            named = [(one.fleet, one.engine)]
            if isinstance(one.command, Move):
                fleet, _, name = one.command.to.partition("/")
                named.append((fleet, name))
            engines = [self._find(*names) for names in named]
            for found in filter(None, engines):
                self._context.forecaster.predict_late(found)
            return engines
        if not isinstance(one, CyclesIn):
            return []
        return [
            engine
            for names, cycles in routing.by_engine(*one).items()
            if (engine := self._find(*names)) and engine in self._jobs.queued
            if self.policy.sampling or not decide(self._context, engine, cycles).is_routine(engine)
        ]

    def _make_way(self, engines: list[Engine | None], time_is_up: Callable[[], bool]) -> bool:
        jobs = self._jobs
        while (first := next((e for e in engines if e in jobs.queued), None)) or jobs.overloaded:
            if time_is_up():
                return False
            jobs.work(first)
        return True

    def load(self, pasts: Iterable[CyclesIn]) -> Counter[str | None]:
        """Take each engine's past as if it had come in one array. There must be room for them all.

        Count the refused cycles by their reason, and the accepted ones under None.
        """
        self._journal.importing = True
        self._jobs.work_in_bulk()
        counts: Counter[str | None] = Counter()
        for past in self._screened(pasts):
            assert isinstance(past, CyclesIn)
            engine = routing.find_or_enrol(self._context, past.fleet, past.engine)
            assert engine
            decision = intake.take_cycles(self._context, engine, past.cycles)
            self._context.forecaster.predict_late(engine)
            counts[None] += len(decision.accepted)
            counts.update(problem.reason for _, problem in decision.refused)
        return counts

    def align_steps(self, fleet: str, name: str, first_step: int) -> int:
        """Before loading a past that begins at this step: what to add to its cycles' numbers."""
        engine = routing.find_or_enrol(self._context, fleet, name)
        assert engine
        if engine.first_step is None:
            closing.count_from(self._context, engine, first_step)
        elif first_step < engine.first_step and engine.life == 1:
            closing.renumber(self._context, engine, engine.first_step - first_step)
        return engine.number_of(first_step) - 1

    def carry_on(
        self, fleet: str, name: str, step: int, names: tuple[str, ...], fold: OpenCycle
    ) -> None:
        """Let live samples join the last step of a past, unless it has some already."""
        engine, steps = self.engines.find(fleet, name), self._context.steps
        assert engine
        if steps.find(engine.id, step):
            return
        last = Step(engine.id, step, names, fold, self._journal.now, closings=1)
        last.closed_as = steps.readings(last)
        steps.put(last)

    def is_anything_due(self, now: float) -> bool:
        """Whether the wait is over for a step, or for late cycles that are set aside."""
        steps_due = self.policy.sampling and self._context.steps.engines_due(now, 1)
        return bool(steps_due or self._context.unpredicted.engines_due(now, 1))

    def do_what_is_due(self, time_is_up: Callable[[], bool] = lambda: False) -> None:
        """Take in some of those late cycles, and make cycles of some of those steps."""
        context, now = self._context, self._journal.now
        for names in context.unpredicted.engines_due(now, ENGINES_AT_A_TIME):
            engine = self._find(*names)
            assert engine
            context.forecaster.predict_late(engine)
            if time_is_up():
                return
        for names in context.steps.engines_due(now, STEPS_AT_A_TIME):
            if not self.make_way_for(*names, time_is_up):
                return
            engine = self.engines.find(*names)
            assert engine
            steps = context.steps.open_before(engine.id)
            closing.close(context, engine, [step for step in steps if (step.due or 0) <= now])
            if time_is_up():
                return

    def keep_house(self, time_is_up: Callable[[], bool] = lambda: False) -> bool:
        """Do a share of the work that time or a new policy brings. Return whether more is left."""
        self.store.remember("online_seconds", self._journal.online_seconds)
        # A list, so that each task gets its turn even if the one before has more to do.
        more = any([self.judge_stale(time_is_up), self._notice_silence(), self._expire_replays()])
        if not more:
            self._context.scorekeeper.keep_up(partial(self.make_way_for, time_is_up=time_is_up))
        return more

    def empty_caches(self) -> None:
        """Or they would fill up with engines that have left."""
        self._context.archive.empty_caches()
        self._context.scorekeeper.empty_caches()

    def judge_stale(self, time_is_up: Callable[[], bool] = lambda: False) -> bool:
        """Judge some of the engines that today's policy has not. Return whether more are left."""
        if self.busy:
            return True
        engines = self.engines.stale(ENGINES_AT_A_TIME)
        for engine in engines:
            self.engines.mark_judged(engine)
            self._context.forecaster.revise(engine, defer=True)
            if time_is_up():
                return True
        return len(engines) == ENGINES_AT_A_TIME

    def _notice_silence(self) -> bool:
        days = self.policy.settings.silent_days
        since = self._journal.online_seconds - days * DAY
        engines = self.engines.newly_silent(since, ENGINES_AT_A_TIME)
        for engine in engines:
            self._context.alerts.raise_(engine, "silent", "warning", f"no report for {days:g} days")
        return len(engines) == ENGINES_AT_A_TIME

    def _expire_replays(self) -> bool:
        since = self._journal.now - self.policy.settings.replay_days * DAY
        engines = self.engines.old_replays(since, ENGINES_AT_A_TIME)
        for engine in engines:
            self._journal.withdraw_all(engine)
            self._journal.forget_commands(engine)
            self.engines.delete(engine)
            self._context.quarantine.recount()
        return len(engines) == ENGINES_AT_A_TIME
