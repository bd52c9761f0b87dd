"""Gathers the cycles of a batch, and predicts them all in one call."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from rulwatch_daemon import metrics
from rulwatch_daemon.alerts import Alerts, Finding, Role
from rulwatch_daemon.archive import Archive, Stored, stack
from rulwatch_daemon.engines import Engine
from rulwatch_daemon.journal import Journal
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.parsing import Cycle
from rulwatch_daemon.policy import Policy
from rulwatch_daemon.store import Store
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.features.state import NEW_STATE, State
from rulwatch_models.inference.predictor import Predictions
from rulwatch_models.low_rul import CLEAR_CYCLES

# These bound the memory and the time of one call.
MAX_WAITING_ROWS = 50_000
MAX_WAITING_PREDICTIONS = 2500


class Ask(NamedTuple):
    """A prediction to make."""

    cycle: int
    time: str | None
    role: Role
    is_over: bool = False  # whether an alert at this cycle could have cleared since


@dataclass
class Waiting:
    """The arguments of the next `Predictor.advance`, and who waits for its results."""

    lives: list[State] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # for each row, an index into `lives`
    ages: list[int] = field(default_factory=list)
    readings: list[bytes] = field(default_factory=list)
    wanted: list[bool] = field(default_factory=list)
    slot_of: dict[Engine, int] = field(default_factory=dict)  # where each engine's life now ends
    messages: list[tuple[Engine, list[Ask]]] = field(default_factory=list)
    predictions: int = 0

    @property
    def full(self) -> bool:
        return len(self.ages) >= MAX_WAITING_ROWS or self.predictions >= MAX_WAITING_PREDICTIONS

    def begin(self, engine: Engine, life: State) -> None:
        self.slot_of[engine] = len(self.lives)
        self.lives.append(life)

    def add(self, engine: Engine, number: int, readings: bytes, *, wanted: bool) -> None:
        self.slots.append(self.slot_of[engine])
        self.ages.append(engine.age(number))
        self.readings.append(readings)
        self.wanted.append(wanted)
        self.predictions += wanted


class Forecaster:
    """Nothing is published until `settle`, which gives what one message at a time would have."""

    def __init__(
        self, store: Store, policy: Policy, archive: Archive, journal: Journal, alerts: Alerts
    ) -> None:
        self._store = store
        self._policy = policy
        self._archive = archive
        self._journal = journal
        self._alerts = alerts
        self._width = len(policy.manifest.channels.names)
        self._waiting = Waiting()

    def follow(self, engine: Engine, cycles: dict[int, Cycle], previous: int | None) -> None:
        """Predict `cycles`, just stored and in order. `previous` was the newest before them."""
        asks = {
            number: Ask(number, cycle.time, "late" if previous and number < previous else "next")
            for number, cycle in cycles.items()
        }
        waiting = self._waiting
        start = NEW_STATE if previous is None else engine.summary
        if previous and next(iter(cycles)) < previous:
            self._rebuild(engine, asks)
        elif previous and engine in waiting.slot_of:
            self._extend(engine, cycles, asks)
        elif start is not None:
            waiting.begin(engine, start)
            self._extend(engine, cycles, asks)
        else:
            self._rebuild(engine, asks)
        if self._waiting.full:
            self.settle()

    def revise(self, engine: Engine) -> None:
        """Predict the newest cycle again, from the stored life."""
        self.settle_for(engine)
        engine.earliest, engine.newest = self._archive.span(engine.id, engine.life)
        engine.summary = None
        if engine.newest is None:
            self._journal.withdraw_prediction(engine)
        elif engine.watched:
            self._rebuild(engine, {})
        if self._waiting.full:
            self.settle()

    def settle_for(self, engine: Engine) -> None:
        """Make sure that nothing is still to be published about this engine."""
        if engine in self._waiting.slot_of:
            self.settle()

    def settle(self) -> None:
        """Predict all that waits, then record and judge the results in order of arrival."""
        waiting, self._waiting = self._waiting, Waiting()
        if not waiting.messages:
            return
        results, lives = self._policy.predictor.advance(
            waiting.lives,
            np.array(waiting.slots),
            np.array(waiting.ages),
            stack(waiting.readings, self._width),
            np.array(waiting.wanted),
        )
        for engine, slot in waiting.slot_of.items():
            engine.summary = lives[slot]
        self._publish(waiting.messages, results)
        self._store.after_commit(partial(metrics.PREDICTIONS.inc, len(results.rul)))

    def _extend(self, engine: Engine, cycles: dict[int, Cycle], asks: dict[int, Ask]) -> None:
        for number, cycle in cycles.items():
            self._waiting.add(engine, number, cycle.readings, wanted=True)
        self._waiting.messages.append((engine, list(asks.values())))

    def _rebuild(self, engine: Engine, asks: dict[int, Ask]) -> None:
        """The one path for a restart, a late or corrected cycle, and a new bundle."""
        life = self._archive.life(engine.id, engine.life)
        refused = self._policy.predictor.screen(stack([row.readings for row in life], self._width))
        if refusal := refused.get(len(life) - 1):
            self.settle_for(engine)
            engine.summary = None
            detail = f"{self._policy.label} cannot judge the newest cycle: {refusal.detail}"
            self._alerts.raise_(engine, "data_quality", "critical", detail)
        else:
            newest = life[-1]
            asks.setdefault(newest.number, Ask(newest.number, newest.time, "revised"))
        if asks:
            self._waiting.begin(engine, NEW_STATE)
            for index, row in enumerate(life):
                ask = asks.get(row.number)
                if index not in refused:
                    self._waiting.add(engine, row.number, row.readings, wanted=bool(ask))
                if ask and ask.role == "late":
                    asks[row.number] = ask._replace(is_over=self._is_outlived(life, index))
            self._waiting.messages.append((engine, list(asks.values())))

    def _is_outlived(self, life: list[Stored], index: int) -> bool:
        """Whether enough cycles follow this one to clear an alert that it raised.

        They must follow closely. Far ahead, they may be healthy readings under garbled numbers.
        """
        step, last = longest_step(self._policy.manifest), index + CLEAR_CYCLES
        return last < len(life) and life[last].number - life[index].number <= step

    def _publish(self, messages: list[tuple[Engine, list[Ask]]], results: Predictions) -> None:
        shared = {
            "issued": self._journal.issued,
            "confidence": self._policy.settings.confidence,
            "bundle": self._policy.label,
        }
        columns = (results.rul, results.lower, results.upper, results.capped)
        fused = zip(*(column.tolist() for column in columns), results.flags, strict=True)
        models = {name: bounds.tolist() for name, bounds in results.models.items()}
        drifts = results.drift.astype(np.float32)
        rows = enumerate(fused)
        for engine, asks in messages:
            findings: list[Finding] = []
            for ask, (row, (rul, lower, upper, capped, flags)) in zip(asks, rows, strict=False):
                prediction = Prediction(
                    fleet=engine.fleet,
                    engine=engine.name,
                    life=engine.life,
                    cycle=ask.cycle,
                    time=ask.time,
                    revised=ask.role == "revised",
                    rul=rul,
                    lower=lower,
                    upper=upper,
                    capped=capped,
                    flags=flags,
                    models={name: _interval(*bounds[row]) for name, bounds in models.items()},
                    **shared,
                )
                drift = None if ask.role == "late" else drifts[row].tobytes()
                self._journal.prediction(engine, prediction, drift)
                if not ask.is_over:
                    findings.append(Finding(prediction, ask.role, partial(results.evidence, row)))
            if findings:
                self._alerts.judge(engine, findings)


def _interval(rul: float, lower: float, upper: float) -> dict[str, float]:
    return {"rul": rul, "lower": lower, "upper": upper}
