"""A round is one call of the predictor or watcher, for many engines, and of a bounded size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import numpy as np

from rulwatch_daemon.core.finding import Role
from rulwatch_daemon.core.policy import BundlePolicy
from rulwatch_daemon.cycle import stack
from rulwatch_daemon.engine import Engine, Progress
from rulwatch_daemon.store.unpredicted import Job
from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.pace import RecentPace, Timing
from rulwatch_models.features.screening import Refusal
from rulwatch_models.features.state import State

# Work is counted in cycles that are taken into a state. Predicting one costs more. So does each
# step of the longest lane, since only different engines can take a step together.
PREDICTION_WORK, STEP_WORK = 15, 20
# A lane whose cycles are all predicted fills a round just before it reaches its limit.
_WORK_OF_A_LANE = PREDICTION_WORK + STEP_WORK - 5

_Said = TypeVar("_Said")
Advance = Callable[[Sequence[State], Ints, Ints, Floats, Bools], tuple[_Said, list[State]]]


@dataclass(slots=True)
class Row:
    """A stored cycle."""

    number: int
    time: str | None
    readings: bytes
    received: float


@dataclass(slots=True)
class Request:
    """A prediction to make."""

    cycle: int
    time: datetime | None
    role: Role
    timing: Timing | None


@dataclass(slots=True)
class Share:
    """What one round does of a job."""

    engine: Engine
    job: Job
    findings: list[Any]  # the job's `JudgedCycle`s so far, which the rules get together, at its end
    requests: list[Request] = field(default_factory=list)
    ends_job: bool = False
    refusal: Refusal | None = None  # if the newest cannot be judged


@dataclass(slots=True)
class Lane:
    """One engine's way through a round."""

    start: Progress
    slot: int  # the index of its state
    cycle: int  # the last that it has passed
    pace: RecentPace
    rows: int = 0  # taken in since `start`
    steps: int = 0  # in this round, also before it went back for a late cycle


class Round:
    def __init__(self, policy: BundlePolicy, budget: int) -> None:
        self._policy, self._budget = policy, budget
        self.lanes: dict[Engine, Lane] = {}
        self.shares: list[Share] = []  # in the order of their predictions
        self.work = self._longest = 0
        self._states: list[State] = []
        # These four have an entry for each cycle.
        self._slots: list[int] = []
        self._ages: list[int] = []
        self._readings: list[bytes] = []
        self._wanted: list[bool] = []

    @property
    def full(self) -> bool:
        return self.work >= self._budget

    def room(self, engine: Engine) -> int:
        """How many more cycles this engine may bring."""
        lane = self.lanes.get(engine)
        return 0 if self.full else self._budget // _WORK_OF_A_LANE - (lane.steps if lane else 0)

    def lane(self, engine: Engine) -> Lane:
        """Where the engine has got to."""
        return self.lanes.get(engine) or self.begin(engine, engine.progress or Progress())

    def begin(self, engine: Engine, start: Progress) -> Lane:
        """Let the engine go on from `start`, wherever it had got to."""
        steps = self.lanes[engine].steps if engine in self.lanes else 0
        lane = Lane(start, len(self._states), start.cycle, start.pace, 0, steps)
        self.lanes[engine] = lane
        self._states.append(start.state)
        return lane

    def add(self, share: Share, lane: Lane, row: Row, role: Role | None) -> None:
        """Take a cycle in, and predict it if it has a role."""
        time, timing = datetime.fromisoformat(row.time) if row.time else None, None
        if cap := self._policy.cap:  # with no RUL there is nothing to date
            seconds = time.timestamp() if time else None
            lane.pace, timing = lane.pace.after(row.number, seconds, row.received, cap)
        self._slots.append(lane.slot)
        self._ages.append(share.engine.age(row.number))
        self._readings.append(row.readings)
        self._wanted.append(role is not None)
        lane.cycle = row.number
        lane.rows += 1
        lane.steps += 1
        self.work += 1
        if lane.steps > self._longest:
            self._longest = lane.steps
            self.work += STEP_WORK
        if role:
            is_dated = role != "late" or time is not None  # a late cycle ran before it arrived
            share.requests.append(Request(row.number, time, role, timing if is_dated else None))
            self.work += PREDICTION_WORK

    def run(self, advance: Advance[_Said]) -> _Said | None:
        """Move each engine on, and return what the bundle says for all the requests."""
        results, states = None, self._states
        if self._ages:
            results, states = advance(
                states,
                np.array(self._slots),
                np.array(self._ages),
                stack(self._readings, len(self._policy.manifest.channels.names)),
                np.array(self._wanted),
            )
        for engine, lane in self.lanes.items():
            taken = lane.start.cycles_taken + lane.rows
            engine.progress = Progress(lane.cycle, taken, states[lane.slot], lane.pace)
        return results
