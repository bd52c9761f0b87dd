"""Keeps the scorecard up to date: begins trials as predictions go out, and scores lives."""

from collections.abc import Callable
from functools import lru_cache
from typing import get_args

from rulwatch_daemon.core import anomaly, objecting, scoring
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.trials import has_missed, next_begins, objections, promise
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Predicted
from rulwatch_daemon.store import Store, scores, trials
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.journal import Journal
from rulwatch_daemon.store.scores import Ending
from rulwatch_daemon.store.trials import Check, Series

# One round of housekeeping scores no more than this, however large the fleet is.
LIVES_AT_A_TIME = 250
CYCLES_AT_A_TIME = 20_000

_CHECKS: tuple[Check, ...] = get_args(Check)


class Scorekeeper:
    """A life's score is always worked out afresh from its record, so any correction can be met."""

    def __init__(
        self, store: Store, journal: Journal, engines: Engines, alerts: Alerts, bundle: str
    ) -> None:
        self._store, self._journal, self._engines, self._bundle = store, journal, engines, bundle
        self._objector = objecting.Objector(store, engines, alerts, bundle)
        self._next_trials = lru_cache(maxsize=2**16)(self._read_next_trials)
        self._turn = 0  # the id of the engine that housekeeping scored last
        journal.on_timely = self._begin_trials

    def score(self, engine: Engine, life: int) -> str:
        """Score a life now, and alert if need be. Return what was alerted, or nothing."""
        return self._score(engine, life, self._read(engine, life))

    def note_straggler(self, engine: Engine, life: int) -> None:
        """A life that has ended has got another cycle. Many may follow, so scoring waits."""
        scores.mark_stale(self._store, engine.id, life)

    def start_afresh(self, engine: Engine) -> None:
        """The life's cycles have other numbers now, so its predictions cannot be checked."""
        scores.disown_predictions(self._store, engine.id, engine.life)
        trials.drop_after(self._store, engine.id, engine.life, -1)
        self._next_trials.cache_clear()
        self.score(engine, engine.life)

    def empty_caches(self) -> None:
        self._next_trials.cache_clear()

    def keep_up(self, make_way_for: Callable[[str, str], bool]) -> None:
        """Score some of the lives that have changed or run on, each in its turn.

        `make_way_for` makes an engine's queued predictions, and says whether there was time.
        """
        due = scores.stale(self._store, LIVES_AT_A_TIME)
        due += scores.run_on(self._store, self._turn, LIVES_AT_A_TIME)
        cycles = 0
        for fleet, name, number in due:
            if not make_way_for(fleet, name):
                break
            engine = self._engines.find(fleet, name)
            assert engine
            self._score(engine, number, life := self._read(engine, number))
            self._turn = self._turn if life.ending else engine.id
            if (cycles := cycles + len(life.arrivals)) >= CYCLES_AT_A_TIME:
                break

    def _begin_trials(self, engine: Engine, prediction: Predicted) -> None:
        cycle, begins = prediction.cycle, self._next_trials(engine.id, engine.life, engine.fleet)
        for check in _CHECKS:
            if cycle >= begins[check] and (promised := promise(prediction, check)):
                series = Series(engine.fleet, self._bundle, check)
                trials.begin(self._store, series, engine.id, engine.life, cycle, *promised)
                begins[check] = next_begins(check, promised.until)

    def _read_next_trials(self, engine: int, life: int, fleet: str) -> dict[Check, float]:
        """The cycle from which each check may begin its next trial."""
        return dict.fromkeys(_CHECKS, 0.0) | {
            trial.series.check: next_begins(trial.series.check, trial.until)
            for trial in trials.of_life(self._store, engine, life)
            if trial.series[:2] == (fleet, self._bundle)
        }

    def _read(self, engine: Engine, life: int) -> scoring.Life:
        store = self._store
        arrivals = scores.arrivals(store, engine.id, life)
        newest = max(arrivals, default=-1)
        # A failing engine's last cycles may be unlike any that the bundle knows. It still ran them.
        unjudged = scores.count_held_after(store, engine, life, newest, anomaly.CANNOT_JUDGE)
        # A gateway may begin at life 3, and send cycles of life 2, whose end is not on record.
        unrecorded = Ending(0, failed=False) if life < engine.life else None
        return scoring.Life(
            scores.predictions(store, engine.id, life),
            scores.low_rul_changes(store, engine.id, life),
            arrivals,
            newest + unjudged,
            scores.ending(store, engine.id, life) or unrecorded,
        )

    def _score(self, engine: Engine, number: int, life: scoring.Life) -> str:
        store, newest = self._store, max(life.arrivals, default=-1)
        before = scores.of_life(store, engine.id, number)
        had_ended = bool(before) and all(one.fate != "running" for one in before)
        if had_ended and life.ending and not life.predictions:  # pruned, so it keeps its score
            scores.replace(store, engine.id, number, newest, before)
            return ""
        after = scoring.score(life, engine.fleet, self._bundle) if life.arrivals else []
        scores.replace(store, engine.id, number, newest, after)
        was_missed, is_missed = ("missed" in [one.fate for one in each] for each in (before, after))
        gained, lost = self._decide_trials(engine, number, life)
        self._objector.withdraw(engine, number, lost, missed=was_missed and not is_missed)
        return self._objector.tell(engine, number, life, gained, missed=is_missed > was_missed)

    def _decide_trials(
        self, engine: Engine, number: int, life: scoring.Life
    ) -> tuple[list[Series], list[Series]]:
        """Return the series that have gained an objection by it, and those that have lost one."""
        store, newest = self._store, max(life.arrivals, default=-1)
        counts = {}
        for trial in (begun := trials.of_life(store, engine.id, number)):
            missed = trial.cycle in life.arrivals and has_missed(
                trial.series.check, trial.until, life.last, failed=life.failed
            )
            if missed != trial.missed:
                if trial.series not in counts:
                    counts[trial.series] = self._count_objections(trial.series)
                trials.mark(store, engine.id, number, trial, self._journal.now if missed else None)
        if begun and begun[-1].cycle > newest:
            trials.drop_after(store, engine.id, number, newest)
            self._next_trials.cache_clear()
        change = {series: self._count_objections(series) - was for series, was in counts.items()}
        gained = [series for series, by in change.items() if by > 0]
        lost = [series for series, by in change.items() if by < 0]
        return gained, lost

    def _count_objections(self, series: Series) -> int:
        return len(objections(trials.misses(self._store, series)))
