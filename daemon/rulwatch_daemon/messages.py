"""The payloads: cycles and commands that come in, and all that the daemon publishes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    model_validator,
)

from rulwatch_models.low_rul import Severity

AlertKind = Literal["low_rul", "data_quality", "anomaly", "silent", "scorecard", "damaged"]
AlertState = Literal["raised", "acknowledged", "cleared"]
SensorFault = Literal["missing", "wild", "stuck", "shifted"]
Ordinal = Annotated[int, Field(ge=1, lt=2**31)]
CycleNumber = Annotated[int, Field(ge=0, lt=2**31)]
# Beyond this a reading overflows the networks' float32, and no instrument gives one.
Reading = Annotated[float, Field(strict=True, ge=-1e30, le=1e30)] | None


class CycleMessage(BaseModel):
    """Read from `{prefix}/{fleet}/{engine}/cycle`, alone or in an array.

    Readings are positional (`settings` and `sensors`), named (`values`), or named at the top level.
    """

    model_config = ConfigDict(strict=True, extra="allow")

    cycle: CycleNumber
    life: Ordinal | None = None
    time: Annotated[AwareDatetime, Field(strict=False)] | None = None
    settings: list[Reading] | None = None
    sensors: list[Reading] | None = None
    values: dict[str, Any] | None = None


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Interval(Message):
    """Remaining useful life, in cycles."""

    rul: float
    lower: float
    upper: float


class Due(Message):
    """When `lower`, `rul` and `upper` run out, at the engine's recent pace.

    Each is null where its figure is at the bundle's cap, or over 100 years ahead.
    """

    earliest: AwareDatetime | None = None
    expected: AwareDatetime | None = None
    latest: AwareDatetime | None = None


class Prediction(Message):
    """Published on `{prefix}/{fleet}/{engine}/prediction`, for each new cycle."""

    fleet: str
    engine: str
    life: int
    cycle: int
    rul: float
    lower: float
    upper: float
    risk: float | None = None
    """The probability of failure within `threshold` cycles. Both are null if 0.1.0 made this."""
    threshold: float | None = None
    due: Due | None = None
    """Null while the engine's pace, or the time of this cycle, is unknown."""
    time: AwareDatetime | None
    """The cycle's own time, if it gave one."""
    issued: AwareDatetime
    confidence: float
    capped: bool
    """Whether `upper` stands for "this much or more"."""
    flags: tuple[str, ...]
    bundle: str
    models: dict[str, Interval]
    revised: bool = False
    """Whether this replaces an earlier prediction for the same cycle."""
    outdated: bool = False
    """Whether newer cycles have come that could not be predicted. The engine may be far worse."""


@dataclass(slots=True)
class Predicted:
    """A `Prediction` as the core makes it: its JSON, and the fields that every cycle needs."""

    message: str
    cycle: int
    lower: float
    upper: float
    risk: float
    threshold: float
    confidence: float
    capped: bool
    outdated: bool


class Evidence(Message):
    """How far a sensor has moved from the engine's own baseline, in standard deviations."""

    sensor: str
    drift: float


class Alert(Message):
    """Published on `{prefix}/{fleet}/{engine}/alert/{kind}`, for each change of an alert."""

    id: str
    """The same for a whole episode. Drop repeats by `id` and `revision` together."""
    revision: int
    kind: AlertKind
    state: AlertState
    severity: Severity
    issued: AwareDatetime
    replay: bool
    """Whether the engine belongs to a replay, and so should page nobody."""
    fleet: str
    engine: str
    life: int
    cycle: int | None
    detail: str
    """What changed, in a sentence."""
    reason: str | None = None
    """Why cycles are unusable, in `data_quality` and a critical `anomaly`. In an `anomaly` warning
    it is `recovered`, `left_own_normal` or `unlike_fleet`, and in `scorecard` `missed_failure` or
    `too_optimistic`."""
    sensors: dict[str, SensorFault] = {}
    """The faulty sensors, in `data_quality`."""
    remedy: str | None = None
    """The command that records the overhaul of a `recovered` engine."""
    rul: float | None = None
    lower: float | None = None
    threshold: float | None = None
    due: Due | None = None
    confidence: float | None = None
    evidence: tuple[Evidence, ...] = ()
    bundle: str | None = None
    by: str | None = None
    """Who gave the command that made this change, if one did."""
    note: str | None = None


class Rejection(Message):
    """Published on `{prefix}/{fleet}/{engine}/rejected`, for input that gave no prediction."""

    reason: str
    detail: str
    cycle: int | None = None
    held: bool = False
    """Whether the cycle is kept in quarantine."""
    remedy: str | None = None
    """The command that would resolve it."""


class Response(Message):
    """Published on `{prefix}/{fleet}/{engine}/response`, for each command."""

    id: str | None
    ok: bool
    error: str | None = None
    detail: str | None = None
    """What was done."""


class Status(Message):
    """Retained on `{prefix}/daemon/{name}/status`. Its `offline` form is the daemon's will."""

    state: Literal["online", "offline"]
    name: str
    version: str
    bundle: str
    confidence: float
    settings: tuple[str, ...]
    """The channels of a positional cycle's `settings`, in order."""
    sensors: tuple[str, ...]
    """The channels of a positional cycle's `sensors`, in order."""
    unused: tuple[str, ...]
    """The channels that the bundle does without."""
    cap: int | None
    """The highest RUL that the bundle tells apart. Null if the daemon predicts none."""
    cycle_topic: str
    """Where cycles are read from, with `{fleet}` and `{engine}` to fill in."""
    fleets: tuple[str, ...]
    """The fleets that this daemon takes. Empty means all of them."""
    real_engines: bool
    """Whether it watches any engine that is not part of a replay."""
    problems: tuple[str, ...] = ()
    """Why it cannot be relied on, although it is online. Empty while it is healthy."""


class BaseCommand(Message):
    # A misspelt `at_cycle` must not start the wrong life.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    id: Annotated[str, Field(min_length=1, max_length=200)]
    """Chosen by the sender. An engine obeys each id once, ever."""
    by: Annotated[str, Field(max_length=200)] | None = None
    note: Annotated[str, Field(max_length=1000)] | None = None

    def signature(self) -> dict[str, str | None]:
        """What an alert says of the command that changed it."""
        return {"by": self.by, "note": self.note}


class Ack(BaseCommand):
    """Say that someone has seen an alert."""

    action: Literal["ack"] = "ack"
    revision: int
    kind: AlertKind = "low_rul"
    alert: str | None = None
    """The alert's id, so that a delayed command cannot reach a later episode."""


class Overhaul(BaseCommand):
    """End the engine's life, and start a new one."""

    action: Literal["overhaul"] = "overhaul"
    at_cycle: Ordinal = 1
    """The number of the new life's first cycle."""
    failed: bool = False
    """Whether the old life ended in failure."""


class Retire(BaseCommand):
    """End the engine's life, and stop watching it."""

    action: Literal["retire"] = "retire"
    failed: bool = False
    """Whether the life ended in failure."""
    undo: bool = False
    """Take back a retirement: the same life goes on."""


class Park(BaseCommand):
    """Raise no `silent` alert until the engine has reported again."""

    action: Literal["park"] = "park"


class Move(BaseCommand):
    """Take the engine, with its life and open alerts, to another fleet or name."""

    action: Literal["move"] = "move"
    to: str
    """`FLEET/ENGINE`."""
    merge: bool = False
    """Whether cycles that already came under the new name are this engine's."""


class Amend(BaseCommand):
    """Correct or void a stored cycle. The original stays on record."""

    action: Literal["amend"] = "amend"
    cycle: CycleNumber
    life: Ordinal | None = None
    """The current life, if not given."""
    values: dict[str, Any] | None = None
    """New readings by channel. Those not named stay as they are."""
    void: bool = False
    held: bool = False
    """Take the readings of the cycle of this number that is held in quarantine."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if bool(self.values) + self.void + self.held != 1:
            raise ValueError("give exactly one of values, void and held")
        return self


class Reprocess(BaseCommand):
    """Try the engine's quarantine again."""

    action: Literal["reprocess"] = "reprocess"
    trust: bool = False
    """Believe wild cycle numbers."""
    discard: bool = False
    """Throw away what still cannot be used."""


Command = Ack | Overhaul | Retire | Park | Move | Amend | Reprocess
COMMAND: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="action")])
