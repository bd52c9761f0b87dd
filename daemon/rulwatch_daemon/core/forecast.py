"""Says which predictions a new, late or changed cycle calls for. `jobs.py` makes them.

Under a bundle that only watches, they are observations, and all else is the same.

A late cycle changes the state of every cycle after it, so those must be taken in again. Doing that
for each cycle of a backlog would cost the square of their number. So each engine runs up a *debt*
of the cycles that were taken in again, and pays it off with those that it sends. While it owes too
much, its late cycles are *set aside*, and later taken in together.
"""

from rulwatch_daemon.core.backfill import Backfill
from rulwatch_daemon.core.jobs import Jobs
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.core.rounds import Row
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.journal import Journal
from rulwatch_daemon.store.unpredicted import Job, Late, Unpredicted
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.low_rul import CLEAR_CYCLES

# Debts are in cycles. Going back at all costs about as much as taking in a few.
ALLOWED_DEBT, MAX_DEBT, GOING_BACK, PAID_BY_A_CYCLE = 30, 60_000, 8, 0.4
# Late cycles that are set aside wait for a pause, which grows with the debt. All in seconds.
SHORTEST_PAUSE, PAUSE_FOR_A_CYCLE, LONGEST_WAIT = 2.0, 0.001, 300.0


class Forecaster:
    """Predicts at once, unless it is told to `defer`, which lets many engines share one call.

    Deferring is safe as the last thing done to an engine: `Engines.find` catches up before it
    gives that engine out again.
    """

    def __init__(
        self, policy: Policy, archive: Archive, journal: Journal, aside: Unpredicted, jobs: Jobs
    ) -> None:
        self._policy = policy
        self._archive = archive
        self._journal = journal
        self._aside = aside
        self._jobs = jobs
        self._backfill = Backfill(aside, jobs.resumed)

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        """Predict `cycles`, just stored and in order. `previous` was the newest before them."""
        previous, now = -1 if previous is None else previous, self._journal.now
        rows, held = [], set()
        for number, cycle in cycles.items():
            if number > previous:
                received = cycle.held.received if cycle.held else now
                rows.append(Row(number, cycle.time, cycle.readings, received))
                if cycle.held:
                    held.add(number)
        if engine.late_debt:
            engine.late_debt = max(engine.late_debt - PAID_BY_A_CYCLE * len(cycles), 0)
        late: Late = {}
        if len(rows) < len(cycles):
            late = {n: not self._is_outlived(engine, n) for n in cycles if n < previous}
            if defer and engine.late_debt > ALLOWED_DEBT:
                self._set_aside(engine, late, has_new=bool(rows))
                late = {}
            else:
                late = self._charge(engine, self._aside.release(engine) | late)
        if rows or late:
            newest = rows[-1].number if rows else previous
            self._add(engine, Job(previous, newest, late, len(rows), held), None if late else rows)
        if not defer:
            self.catch_up(engine)

    def predict_late(self, engine: Engine) -> None:
        """Take in the late cycles that are set aside, if any are. It is always deferred."""
        if (late := self._aside.release(engine)) and engine.newest is not None:
            self._add(engine, Job(engine.newest, engine.newest, self._charge(engine, late)))

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        """Predict the newest cycle again, from the stored life."""
        engine.earliest, engine.newest = self._archive.span(engine.id, engine.life)
        engine.progress = engine.before_gap = None
        aside = self._aside.release(engine)
        if engine.newest is None:
            engine.late_debt = 0
            self._journal.withdraw_prediction(engine)
        elif engine.watched:
            late = {number: may for number, may in aside.items() if number < engine.newest}
            self._add(engine, Job(engine.newest, engine.newest, late))
        if not defer:
            self.catch_up(engine)

    def catch_up(self, engine: Engine) -> None:
        """Make the predictions that were deferred for this engine."""
        self._jobs.finish(engine)

    def _add(self, engine: Engine, job: Job, rows: list[Row] | None = None) -> None:
        # A watcher needs no backfill: its state at the newest cycle says whether an alert stands.
        wider = self._backfill.widen(engine, job) if self._policy.cap else None
        self._jobs.add(engine, wider or job, None if wider else rows)

    def _set_aside(self, engine: Engine, late: Late, *, has_new: bool) -> None:
        self._aside.set_aside(engine.id, late)
        now = self._journal.now
        if engine.late_since is None:
            engine.late_since = now
        pause = max(SHORTEST_PAUSE, PAUSE_FOR_A_CYCLE * engine.late_debt)
        engine.late_due = min(now + pause, engine.late_since + LONGEST_WAIT)
        if engine.behind and not has_new:  # no revised prediction follows that would say so
            self._journal.outdate_prediction(engine)

    def _charge(self, engine: Engine, late: Late) -> Late:
        again = self._aside.count_after(engine.id, engine.life, min(late), MAX_DEBT)
        engine.late_debt = min(engine.late_debt + GOING_BACK + again, MAX_DEBT)
        return late

    def _is_outlived(self, engine: Engine, number: int) -> bool:
        """Whether enough cycles follow this late one to clear an alert that it raised.

        They must follow closely: cycle 60,041 after cycle 50 may only be a garbled number.
        """
        last = self._aside.nth_after(engine.id, engine.life, number, CLEAR_CYCLES)
        return last is not None and last - number <= longest_step(self._policy.lives)
