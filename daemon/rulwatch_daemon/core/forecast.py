"""Gathers the cycles of a batch, and predicts them all in one call."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from rulwatch_daemon import metrics
from rulwatch_daemon.core import anomaly, data_quality
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import Finding, Role
from rulwatch_daemon.core.policy import RulPolicy
from rulwatch_daemon.cycle import Cycle, stack
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.store.archive import Archive, Stored
from rulwatch_daemon.store.journal import Journal
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.features.state import NEW_STATE, State
from rulwatch_models.inference.predictor import Predictions
from rulwatch_models.low_rul import CLEAR_CYCLES

# These bound the memory and the time of one call.
MAX_WAITING_ROWS = 50_000
MAX_WAITING_PREDICTIONS = 2500


class Request(NamedTuple):
    """A prediction to make."""

    cycle: int
    time: str | None
    role: Role
    outlived: bool = False  # whether an alert at this cycle could have cleared since
    held: bool = False  # whether the cycle came earlier, and a command or a witness has let it in


@dataclass
class Waiting:
    """The arguments of the next `Predictor.advance`, and who waits for its results."""

    states: list[State] = field(default_factory=list)
    # These four have an entry for each cycle. Its slot is the index of the state that it advances.
    slots: list[int] = field(default_factory=list)
    ages: list[int] = field(default_factory=list)
    readings: list[bytes] = field(default_factory=list)
    wanted: list[bool] = field(default_factory=list)  # false if it only rebuilds the state
    slot_of: dict[Engine, int] = field(default_factory=dict)  # each engine's newest slot
    messages: list[tuple[Engine, list[Request]]] = field(default_factory=list)
    predictions: int = 0

    @property
    def full(self) -> bool:
        return len(self.ages) >= MAX_WAITING_ROWS or self.predictions >= MAX_WAITING_PREDICTIONS

    def begin(self, engine: Engine, state: State) -> None:
        self.slot_of[engine] = len(self.states)
        self.states.append(state)

    def add(self, engine: Engine, number: int, readings: bytes, *, wanted: bool) -> None:
        self.slots.append(self.slot_of[engine])
        self.ages.append(engine.age(number))
        self.readings.append(readings)
        self.wanted.append(wanted)
        self.predictions += wanted


class Forecaster:
    """Predicts at once, unless it is told to `defer`, which lets a whole batch share one call.

    Deferring is safe as the last thing done to an engine: `Engines.find` catches up before it
    gives that engine out again, and the monitor does before it commits.
    """

    def __init__(
        self, policy: RulPolicy, archive: Archive, journal: Journal, alerts: Alerts
    ) -> None:
        self._policy = policy
        self._archive = archive
        self._journal = journal
        self._alerts = alerts
        self._width = len(policy.manifest.channels.names)
        self._waiting = Waiting()

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        """Predict `cycles`, just stored and in order. `previous` was the newest before them."""
        requests = {
            number: Request(
                number,
                cycle.time,
                "late" if previous and number < previous else "next",
                held=bool(cycle.held),
            )
            for number, cycle in cycles.items()
        }
        waiting = self._waiting
        start = NEW_STATE if previous is None else engine.state
        in_order = previous is None or next(iter(cycles)) > previous
        if in_order and start is not None and engine not in waiting.slot_of:
            waiting.begin(engine, start)
        if in_order and engine in waiting.slot_of:
            for number, cycle in cycles.items():
                waiting.add(engine, number, cycle.readings, wanted=True)
            waiting.messages.append((engine, list(requests.values())))
        else:
            self._rebuild(engine, requests)
        if self._waiting.full or not defer:
            self.predict_waiting()

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        """Predict the newest cycle again, from the stored life."""
        engine.earliest, engine.newest = self._archive.span(engine.id, engine.life)
        engine.state = None
        if engine.newest is None:
            self._journal.withdraw_prediction(engine)
        elif engine.watched:
            self._rebuild(engine, {})
        if self._waiting.full or not defer:
            self.predict_waiting()

    def catch_up(self, engine: Engine) -> None:
        """Make the predictions that wait, if any is for this engine."""
        if engine in self._waiting.slot_of:
            self.predict_waiting()

    def predict_waiting(self) -> None:
        """Predict all that waits, then record and judge the results in order of arrival."""
        waiting, self._waiting = self._waiting, Waiting()
        if not waiting.messages:
            return
        results, states = self._policy.predictor.advance(
            waiting.states,
            np.array(waiting.slots),
            np.array(waiting.ages),
            stack(waiting.readings, self._width),
            np.array(waiting.wanted),
        )
        for engine, slot in waiting.slot_of.items():
            engine.state = states[slot]
        self._record_and_judge(waiting, results)
        self._journal.after_commit(partial(metrics.PREDICTIONS.inc, len(results.rul)))

    def _rebuild(self, engine: Engine, requests: dict[int, Request]) -> None:
        """The one path for a restart, a late or corrected cycle, and a new bundle."""
        life = self._archive.life(engine.id, engine.life)
        refused = self._policy.predictor.screen(stack([row.readings for row in life], self._width))
        if refusal := refused.get(len(life) - 1):
            self.catch_up(engine)
            engine.state = None
            detail = f"{self._policy.label} cannot judge the newest cycle: {refusal.detail}"
            self._alerts.raise_(engine, "data_quality", "critical", detail, reason=refusal.reason)
            self._journal.outdate_prediction(engine)
        else:
            newest = life[-1]
            requests.setdefault(newest.number, Request(newest.number, newest.time, "revised"))
        if requests:
            self._waiting.begin(engine, NEW_STATE)
            for index, row in enumerate(life):
                request = requests.get(row.number)
                if index not in refused:
                    self._waiting.add(engine, row.number, row.readings, wanted=bool(request))
                if request and request.role == "late":
                    requests[row.number] = request._replace(outlived=self._is_outlived(life, index))
            self._waiting.messages.append((engine, list(requests.values())))

    def _is_outlived(self, life: list[Stored], index: int) -> bool:
        """Whether enough cycles follow this one to clear an alert that it raised.

        They must follow closely: cycle 60,041 after cycle 50 may only be a garbled number.
        """
        step, last = longest_step(self._policy.manifest), index + CLEAR_CYCLES
        return last < len(life) and life[last].number - life[index].number <= step

    def _record_and_judge(self, waiting: Waiting, results: Predictions) -> None:
        shared = {
            "issued": self._journal.issued,
            "confidence": self._policy.settings.confidence,
            "bundle": self._policy.label,
        }
        thresholds = [
            self._policy.rule(engine.fleet).threshold
            for engine, requests in waiting.messages
            for _ in requests
        ]
        risks, recovered = results.risk(np.array(thresholds)), results.recovered_age.tolist()
        faulty = np.count_nonzero(results.faults, axis=1).tolist()
        columns = (results.rul, results.lower, results.upper, risks, results.capped)
        fused = zip(*(column.tolist() for column in columns), results.flags, strict=True)
        models = {name: bounds.tolist() for name, bounds in results.models.items()}
        drifts = results.drift.astype(np.float32)
        rows = enumerate(fused)
        for engine, requests in waiting.messages:
            findings: list[Finding] = []
            for request, (row, (rul, lower, upper, risk, capped, flags)) in zip(
                requests, rows, strict=False
            ):
                prediction = Prediction(
                    fleet=engine.fleet,
                    engine=engine.name,
                    life=engine.life,
                    cycle=request.cycle,
                    time=request.time,
                    revised=request.role == "revised",
                    rul=rul,
                    lower=lower,
                    upper=upper,
                    risk=risk,
                    threshold=thresholds[row],
                    outdated=engine.behind and request.role != "late",
                    capped=capped,
                    flags=flags,
                    models={name: _interval(*bounds[row]) for name, bounds in models.items()},
                    **shared,
                )
                drift = None if request.role == "late" else drifts[row].tobytes()
                fresh = request.role == "next" and not request.held
                self._journal.prediction(engine, prediction, drift, fresh=fresh)
                if not request.outlived:
                    evidence = partial(results.evidence, row)
                    faults = results.faulty_sensors(row) if faulty[row] else {}
                    since = engine.cycle(recovered[row]) if recovered[row] else None
                    findings.append(Finding(prediction, request.role, evidence, faults, since))
            if findings:
                self._judge(engine, findings)

    def _judge(self, engine: Engine, findings: list[Finding]) -> None:
        """Apply the rules to one message's predictions. Only what holds at the end is raised."""
        reaches_newest = findings[-1].role != "late"
        if reaches_newest:  # first, since a recovery explains why `low_rul` clears
            anomaly.judge(self._alerts, self._policy, engine, findings[-1])
        self._alerts.judge_low_rul(engine, findings, self._policy.rule(engine.fleet))
        if reaches_newest:
            data_quality.judge(self._alerts, self._policy, engine, findings)


def _interval(rul: float, lower: float, upper: float) -> dict[str, float]:
    return {"rul": rul, "lower": lower, "upper": upper}
