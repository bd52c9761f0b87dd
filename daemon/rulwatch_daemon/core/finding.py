"""A prediction, with what else the alert rules need to know of it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.store.journal import Newest

# A cycle is the next of its life, or comes after later ones, or is the newest predicted again.
Role = Literal["next", "late", "revised"]


class Finding(NamedTuple):
    prediction: Prediction
    role: Role
    evidence: Callable[[], Sequence[tuple[str, float]]]  # lazy, since few predictions need it
    faulty_sensors: Mapping[str, str]  # the lasting fault of each sensor that has one
    recovered_at: int | None  # the cycle at which the engine last came to read like new
    newest: Callable[[], Newest]  # what to keep beside it, if it is the engine's newest


def overhaul_command(engine: Engine, cycle: int) -> str:
    """What to type in a shell to record that a new life began at this cycle."""
    name = shlex.quote(str(engine))
    if engine.fleet.startswith("-"):  # it would be taken for an option
        return f"rulwatch overhaul --at-cycle {cycle} -- {name}"
    return f"rulwatch overhaul {name} --at-cycle {cycle}"
