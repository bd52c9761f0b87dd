"""What the daemon keeps in memory about an engine. The store can give all of it back."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rulwatch_daemon.messages import Alert, AlertKind
from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_models.cycles.pace import RecentPace
from rulwatch_models.cycles.samples import cycle_number
from rulwatch_models.features.state import NEW_STATE, State


class Progress(NamedTuple):
    """What a life's cycles add up to, as far as one of them. By default, that is of none."""

    cycle: int = -1
    cycles_taken: int = 0
    state: State = NEW_STATE
    pace: RecentPace = RecentPace()


@dataclass(slots=True, eq=False)
class Engine:
    """All but the last three fields are columns of `engines`, which store/schema.sql describes."""

    id: int
    fleet: str
    name: str
    status: Literal["running", "parked", "retired", "moved"]
    moved_to: int | None
    life: int
    first_cycle: int
    earliest: int | None
    newest: int | None
    heard: float
    heard_online: float
    consecutive_rejections: int
    recent_unusable: int
    calm_cycles: int
    rejections: int
    behind: bool
    anomaly_countdown: int
    label: str | None
    first_step: int | None
    counter: int | None
    sampled: float
    sample_time: int | None
    late_debt: float
    late_since: float | None
    late_due: float | None
    sound_for: dict[str, int]
    alerts: dict[AlertKind, Alert] = field(default_factory=dict)  # the open ones
    progress: Progress | None = None  # None until it is rebuilt from the stored cycles
    before_gap: Progress | None = None  # where late cycles can start from

    def __str__(self) -> str:
        return f"{self.fleet}/{self.name}"

    @property
    def watched(self) -> bool:
        return self.status in ("running", "parked")

    @property
    def replayed(self) -> bool:
        return self.fleet.startswith(REPLAY_PREFIX)

    @property
    def has_cycles(self) -> bool:
        """Whether its current life has any."""
        return self.newest is not None

    def age(self, cycle: int) -> int:
        """Which cycle of this life it is. The models know only ages. Cycle 0 has age 0."""
        return cycle - self.first_cycle + 1

    def cycle(self, age: int) -> int:
        """The inverse of `age`."""
        return age + self.first_cycle - 1

    def number_of(self, step: int) -> int:
        """The number of the cycle that this step's samples make."""
        assert self.first_step is not None
        return self.cycle(cycle_number(step, self.first_step))

    def reset_rejection_counts(self) -> None:
        """Start the counts behind `data_quality` and `anomaly` afresh."""
        self.consecutive_rejections = self.recent_unusable = self.anomaly_countdown = 0
        self.behind, self.sound_for = False, {}
