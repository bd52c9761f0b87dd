"""Works off each engine's jobs in order, a round at a time, so that none holds up the others.

Most jobs fit into the round that is being gathered. One that does not, such as the rebuild of a
long life, waits in its engine's queue with all that follow it, and the queues take turns. What is
left at the end of a transaction is stored. Where the rounds are cut changes no result.
"""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from time import monotonic

from rulwatch_daemon.core.finding import JudgedCycle, Role
from rulwatch_daemon.core.policy import BundlePolicy
from rulwatch_daemon.core.rounds import Lane, Round, Row, Share
from rulwatch_daemon.engine import Engine, Progress
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.unpredicted import Job, Unpredicted

ROUND_SECONDS = 0.3  # each round is sized by the speed of the last, to take this long
LEAST_BUDGET, FIRST_BUDGET, MOST_BUDGET = 250, 2000, 50_000  # of a round, in work
BULK_BUDGET = 800_000  # where nobody waits, a round has room for 250 lives of 200 cycles
MAX_QUEUED = 10_000  # new cycles; beyond that, messages wait with the broker
RECENT_GAP = 16  # cycles; for so long, a gap is not given up for a newer one


@dataclass(slots=True)
class Queue:
    """An engine's jobs that are not yet wholly in a round."""

    jobs: deque[Job] = field(default_factory=deque)
    findings: list[JudgedCycle] | None = None  # of the first job, once it has begun
    unseen: set[int] = field(default_factory=set)  # the late cycles of jobs that have not begun


class Jobs:
    def __init__(
        self,
        policy: BundlePolicy,
        archive: Archive,
        stored: Unpredicted,
        conclude: Callable[[Round], None],
    ) -> None:
        """`conclude` runs a round, and acts on its results."""
        self._policy, self._archive, self._stored = policy, archive, stored
        self._conclude = conclude
        self._budget = FIRST_BUDGET
        self._round = Round(policy, self._budget)
        self._queues: dict[Engine, Queue] = {}  # in the order of their turns
        # The engines that need more than the round which is being gathered.
        self.queued: Collection[Engine] = self._queues.keys()
        self._queued_cycles = 0
        self._in_bulk = False
        self.resumed: set[int] = set()  # the ids of the engines that had stored jobs
        self.keep_alive: Callable[[], object] = lambda: None  # called between `finish`'s rounds

    @property
    def overloaded(self) -> bool:
        return self._queued_cycles > MAX_QUEUED

    def work_in_bulk(self) -> None:
        """Make rounds large, however long they take. Many engines then take each step together."""
        if not self._in_bulk:
            self._in_bulk, self._budget = True, BULK_BUDGET
            self._run()  # the round that is being gathered has the old budget

    def resume(self, find: Callable[[str, str], Engine | None]) -> None:
        """Queue the jobs that were stored."""
        for fleet, name, job in self._stored.jobs():
            engine = find(fleet, name)
            assert engine
            self.resumed.add(engine.id)
            self._enqueue(engine, job)

    def add(self, engine: Engine, job: Job, rows: list[Row] | None = None) -> None:
        """`rows` are the job's cycles if all are new, which may spare reading them."""
        if engine in self._queues:
            self._enqueue(engine, job)
        elif not (rows and len(rows) == 1 and self._go_straight_on(engine, job, rows[0])):
            self._enqueue(engine, job)
            self._feed(engine, rows)
        if self._round.full:
            self._run()

    def work(self, first: Engine | None = None) -> int:
        """Fill up the round from the queues, in turn, and run it. Return the work done."""
        if first:
            self._feed(first)
        for engine in list(self._queues):
            if self._round.full:
                break
            self._feed(engine)
        return self._run()

    def finish(self, engine: Engine) -> None:
        """Do all of one engine's jobs now, however long they take."""
        while engine in self._queues:
            self._feed(engine)
            self._run()
            self.keep_alive()
        if engine in self._round.lanes:
            self._run()

    def end_transaction(self, *, finish: bool) -> None:
        """Do all that is left, or else a round's worth of it, and store the rest."""
        done, budget = self.work(), self._budget
        while self._queues and (finish or done < budget / 2):
            done += self.work()
        for engine, queue in self._queues.items():
            if queue.jobs[-1].id is None:
                for job in queue.jobs:
                    if job.id is None:
                        self._stored.add_job(engine.id, job)

    def _go_straight_on(self, engine: Engine, job: Job, row: Row) -> bool:
        """The usual job is of the one cycle after the last. It needs no queue if there is room."""
        round_ = self._round
        if row.number != job.previous + 1 or round_.room(engine) <= 0:
            return False
        lane = round_.lane(engine)
        if lane.cycle != job.previous:
            return False
        round_.shares.append(share := Share(engine, job, [], [], ends_job=True))
        round_.add(share, lane, row, "next")
        return True

    def _enqueue(self, engine: Engine, job: Job) -> None:
        queue = self._queues.get(engine) or self._queues.setdefault(engine, Queue())
        queue.jobs.append(job)
        queue.unseen.update(job.late)
        self._queued_cycles += job.new_cycles

    def _feed(self, engine: Engine, rows: list[Row] | None = None) -> None:
        """Bring as much of an engine's queue into the round as it has room for."""
        queue = self._queues.pop(engine)
        while queue.jobs and self._round.room(engine) > 0 and self._feed_job(engine, queue, rows):
            self._queued_cycles -= queue.jobs.popleft().new_cycles
            queue.findings = None
        if queue.jobs:
            self._queues[engine] = queue

    def _feed_job(self, engine: Engine, queue: Queue, rows: list[Row] | None) -> bool:
        """Bring in a part of the first job. Return whether that was the last."""
        round_, job = self._round, queue.jobs[0]
        if queue.findings is None:
            queue.findings = []
            if job.late:
                queue.unseen.difference_update(job.late)
                if engine.before_gap and engine.before_gap.cycle >= min(job.late):
                    engine.before_gap = None
                round_.begin(engine, engine.before_gap or Progress())
        lane = round_.lane(engine)
        share = Share(engine, job, queue.findings)
        round_.shares.append(share)

        room = round_.room(engine)
        if rows and lane.cycle == job.previous:
            rows, reached = rows[:room], rows[min(room, len(rows)) - 1].number
        else:
            rows, reached = self._read(share, queue, lane.cycle, room)
        for row in rows:
            if self._is_gap_to_keep(engine, job, lane, row.number):
                if lane.rows:  # the state before it is known only once the round has run
                    return False
                engine.before_gap = lane.start
            round_.add(share, lane, row, _role(job, row.number))
        lane.cycle = reached
        share.ends_job = reached == job.newest
        return share.ends_job

    def _read(self, share: Share, queue: Queue, after: int, limit: int) -> tuple[list[Row], int]:
        """The next cycles of the life as the job knows it, and the number that they reach."""
        engine, newest = share.engine, share.job.newest
        stored = self._archive.part_of_life(engine.id, engine.life, after + 1, newest, limit)
        reached = stored[-1].number if len(stored) == limit else newest
        aside = self._stored.aside_between(engine.id, after, reached) if engine.late_due else ()
        rows = [
            Row(one.number, one.time, one.readings, one.received)
            for one in stored
            if one.number not in aside and one.number not in queue.unseen
        ]
        self._round.work += len(stored) - len(rows) + 1
        if not rows:
            return rows, reached
        # They may have been stored under another bundle.
        refused = self._policy.screen([row.readings for row in rows])
        if rows[-1].number == newest:
            share.refusal = refused.get(len(rows) - 1)
        return [row for index, row in enumerate(rows) if index not in refused], reached

    def _is_gap_to_keep(self, engine: Engine, job: Job, lane: Lane, number: int) -> bool:
        """Whether to keep the state from before this cycle, for late ones to go back to.

        Then a backlog that fills a gap costs the same in a long life as in a short one.
        """
        kept = engine.before_gap
        if lane.cycle < 0 or (kept and kept.cycle == lane.cycle):
            return False
        if job.late:
            return kept is None and number in job.late
        if lane.cycle != job.previous or number - lane.cycle <= self._policy.manifest.pace.step:
            return False
        taken = lane.start.cycles_taken + lane.rows
        return not kept or (taken - kept.cycles_taken >= RECENT_GAP and not engine.late_due)

    def _run(self) -> int:
        round_, began = self._round, monotonic()
        self._conclude(round_)
        for share in round_.shares:
            if share.job.id is not None:
                note = self._stored.remove_job if share.ends_job else self._stored.note_progress
                note(share.job)
        # A small round is mostly overhead, and says little of the processor's speed.
        seconds = max(monotonic() - began, 1e-6)
        if not self._in_bulk and (round_.work >= self._budget / 2 or seconds > ROUND_SECONDS):
            fitting = min(round_.work * ROUND_SECONDS / seconds, 4 * self._budget)
            self._budget = int(min(max(fitting, self._budget / 4, LEAST_BUDGET), MOST_BUDGET))
        self._round = Round(self._policy, self._budget)
        return round_.work


class NoJobs:
    """Stands in for `Jobs` where there is no bundle, and so nothing is ever put off."""

    queued: Collection[Engine] = ()
    overloaded = False
    keep_alive: Callable[[], object]

    def work_in_bulk(self) -> None:
        """There are no rounds."""

    def resume(self, find: Callable[[str, str], Engine | None]) -> None:
        """Those that were stored have been shelved."""

    def work(self, first: Engine | None = None) -> int:
        return 0

    def end_transaction(self, *, finish: bool) -> None:
        """Nothing is left."""


def _role(job: Job, number: int) -> Role | None:
    if number > job.previous:
        return "next"
    if number == job.newest:
        return "revised"
    return "late" if number in job.late else None
