"""What the alert rules need to know of each cycle that a bundle has judged."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Predicted
from rulwatch_daemon.store.journal import Newest

# A cycle is the next of its life, or comes after later ones, or is the newest predicted again.
Role = Literal["next", "late", "revised"]


@dataclass(slots=True)
class JudgedCycle:
    """What a bundle of any kind says of a cycle."""

    cycle: int
    role: Role
    evidence: Callable[[], Sequence[tuple[str, float]]]  # lazy, since few cycles need it
    faulty_sensors: Mapping[str, str]  # the lasting fault of each sensor that has one

    def sensors_moved(self) -> list[dict[str, object]]:
        """The `evidence` of an alert."""
        return [{"sensor": sensor, "drift": drift} for sensor, drift in self.evidence()]


@dataclass(slots=True)
class Finding(JudgedCycle):
    """What one that predicts RUL says."""

    prediction: Predicted
    recovered_at: int | None  # the cycle at which the engine last came to read like new
    newest: Callable[[], Newest]  # what to keep beside it, if it is the engine's newest


@dataclass(slots=True)
class Observation(JudgedCycle):
    """What one that only watches says."""

    reason: str | None  # None unless the engine is anomalous
    onset: int  # the cycle at which it became so


def overhaul_command(engine: Engine, cycle: int) -> str:
    """What to type in a shell to record that a new life began at this cycle."""
    name = shlex.quote(str(engine))
    if engine.fleet.startswith("-"):  # it would be taken for an option
        return f"rulwatch overhaul --at-cycle {cycle} -- {name}"
    return f"rulwatch overhaul {name} --at-cycle {cycle}"
