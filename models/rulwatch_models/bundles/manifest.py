"""`manifest.json`: what a bundle expects, what it was trained on and how it scored."""

from collections.abc import Sized
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.samples import Rule

FORMAT = 2  # of a bundle that predicts RUL
WATCH_FORMAT = 3  # of one that only watches, which a release that knows up to 2 thus refuses

# Beside the names of a bundle's models, these two name what is made without a network of its own.
FUSED = "fused"  # all the models together, which is what rulwatch publishes
AGE_ONLY = "age_only"

Architecture = Literal[
    "bilstm_gru_attention",
    "bilstm",
    "bilstm_attention",
    "bilstm_gru",
    "gru",
    "bayesian_ensemble",
    "lstm",
    "cnn",
    "sae",
    "summary_mlp",
]

# What a bundle's networks predict. `mean` is the capped RUL, as a share of the cap, as in the two
# papers. `survival` is the centre and width of a distribution that goes on past the cap, so that an
# engine that is still running can be learnt from: see `inference.timescale`.
Output = Literal["mean", "survival"]


def _finite_array(value: Any) -> Floats:
    array = np.asarray(value, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("holds a number that is not finite")
    return array


Array = Annotated[Floats, PlainValidator(_finite_array), PlainSerializer(np.ndarray.tolist)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Scaling(_Record):
    """What the training engines' readings looked like. Only used channels appear."""

    # An operating condition is a box in the space of settings: (conditions, settings).
    condition_low: Array
    condition_high: Array
    # A sensor that spans orders of magnitude is compressed: it keeps its scale within about one
    # `knee` of its `median`, and is logarithmic beyond. A knee of 0 leaves it as it is.
    median: Array  # (conditions, sensors)
    knee: Array  # (conditions, sensors)
    # Each sensor, once compressed, within each condition: (conditions, sensors).
    mean: Array
    std: Array
    # The lowest and the highest reading, in standard deviations: (2, conditions, sensors).
    believed: Array  # a reading beyond these is wild
    ordinary: Array  # several beyond these are believed only if they move as wear does
    # These are in standard deviations too, (sensors,).
    low: Array  # the range seen in training
    high: Array
    clips: bool  # whether a believed reading outside the range seen counts as the edge of it
    jump: Array  # the largest credible move in one cycle
    stuck_after: Array  # repeats of one value that no working sensor showed
    spare_sensors: int  # how many of a cycle's sensors may be unusable
    precision: Array  # (conditions, sensors, sensors) inverse covariance, to fill in a sensor
    # From standardised sensors, and a constant 1, to wear indicators that mean the same in every
    # condition: (conditions, sensors + 1, indicators).
    wear: Array


class ShiftTests(_Record):
    """How the sensors of sound engines move together: see `features.shifts`.

    That depends on an engine's *duty*. Those that keep to one operating condition may have a duty
    of their own, and duty 0 is for all others.
    """

    duties: tuple[int, ...]  # for each condition, the duty of an engine that keeps to it
    precision: Array  # (duties, tests, sensors, sensors) inverse covariance
    limits: Array  # (duties, tests, sensors) the misfit beyond which a sensor has shifted


class RecoveryTest(_Record):
    """What new engines read like: see `features.recovery`."""

    new: Array  # (indicators,) their mean wear
    new_precision: Array  # (indicators, indicators) its inverse covariance
    noise_precision: Array  # the same for the noise of one engine
    like_new: float  # the distance within which almost all of them lie
    least_gain: float  # how far back an engine must have gone


class Pace(_Record):
    """How an engine's cycles are counted."""

    step: int = Field(ge=1)  # by which the cycle number usually rises from one row to the next
    warm_up: int  # an engine is `warming_up` until it has sent this many rows
    late_after: float  # an engine first seen at a greater age has joined late


class Inputs(_Record):
    """What the networks read, besides the standardised channels of the buffer."""

    summary: tuple[str, ...] = ()  # the parts of the life summary, as `features.summary` names them
    # If given, the summary is put on this scale, (summary,).
    mean: Array | None = None
    std: Array | None = None
    # If given, each row of the buffer is a cycle's channels and its life summary times this,
    # (channels + summary, width), and the networks read nothing but the buffer.
    encoder: Array | None = None


class ModelSpec(_Record):
    """One network, and the fast passes that it makes by default."""

    architecture: Architecture
    life_summary: bool  # whether it is handed the newest life summary beside, or for, the buffer
    sampled: tuple[str, ...] = ()  # weights and masks that vary between the fast passes
    passes: int = Field(default=1, ge=1)
    seed: int = 0
    spread_gain: float = 1.0  # spread of plain passes over that of the fast ones
    # If given, the fast passes start the stacked LSTM only so many rows from the buffer's end.
    lstm_rows: int | None = Field(default=None, ge=1)

    def are_fast(self, drawn: Sized) -> bool:
        """Whether these draws are for the fast passes' network. A plain pass may draw more."""
        return len(drawn) <= len(self.sampled)

    @model_serializer(mode="wrap")
    def _without_absent_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A label is a hash of the manifest, so a bundle written without a field keeps its own."""
        return {name: value for name, value in serialize(self).items() if value is not None}


class Calibration(_Record):
    """Where each quantile of RUL lies, in predicted scales from the predicted centre."""

    levels: Array  # (levels,) the probabilities of the quantiles, rising
    bands: Array  # (bands,) centres, in cycles of predicted RUL
    factors: dict[str, Array]  # by model and FUSED: (histories, bands, levels)
    highest_confidence: float


class AgeModel(_Record):
    """A Weibull distribution of lives, which predicts from age alone."""

    shape: float = Field(gt=0)
    scale: float = Field(gt=0)
    factors: Array  # (histories, levels) the log of the cumulative hazard up to each quantile
    weight: Array  # (histories, bands) its share of the published prediction


class Provenance(_Record):
    """Where a bundle came from. An engine is known by a hash of some of its readings."""

    recipe: str
    seed: int
    data: dict[str, str]  # SHA-256 of each table's readings, by file name
    fitted_on: tuple[str, ...] = ()
    calibrated_on: tuple[str, ...] = ()
    failures: int | None = None  # among the engines; the others were censored
    adapted_from: str | None = None
    validation: dict[str, dict[str, float]] = {}  # scores on engines that were not fitted on


class CycleStep(_Record):
    """How the training samples were made into cycles, which are what the bundle's RUL counts."""

    step: str
    rules: dict[str, Rule] = {}  # by channel; the others take the mean


class _Head(_Record):
    """What both kinds of manifest begin with. The order of fields goes into a bundle's label."""

    format: int
    name: str
    channels: Channels
    used: Channels

    @property
    def unused(self) -> tuple[str, ...]:
        """The channels that a cycle may leave out."""
        return tuple(name for name in self.channels.names if name not in self.used.names)

    @property
    def sensor_columns(self) -> list[int]:
        """Where the used sensors are among all the channels."""
        return [self.channels.names.index(name) for name in self.used.sensors]

    def _check_scaling(self, scaling: Scaling) -> None:
        shape = len(scaling.condition_low), len(self.used.sensors)
        if scaling.mean.shape != shape or not {*self.used.names} <= {*self.channels.names}:
            raise ValueError("the scaling does not fit the channels")


class Manifest(_Head):
    """Everything in a bundle that predicts RUL, but its weights and graphs."""

    format: int = FORMAT
    window: int = Field(ge=1)
    cap: int = Field(ge=1)
    threshold: float
    critical: float
    oldest: int
    pace: Pace
    scaling: Scaling
    shift_tests: ShiftTests | None = None
    recovery_test: RecoveryTest | None = None
    inputs: Inputs
    output: Output
    least_noise: float  # added to the noise that a network predicts, in its own units
    models: dict[str, ModelSpec] = {}
    calibration: Calibration | None = None
    age: AgeModel | None = None
    sampling: CycleStep | None = None  # if it was trained from samples
    provenance: Provenance
    files: dict[str, str] = {}  # SHA-256 by file name

    @model_validator(mode="after")
    def _scaling_fits_the_channels(self) -> Self:
        self._check_scaling(self.scaling)
        return self

    @property
    def buffer_width(self) -> int:
        """The length of a row of an engine's buffer. The small networks need no buffer."""
        if self.inputs.encoder is not None:
            return int(self.inputs.encoder.shape[1])
        return 0 if self.output == "survival" else len(self.used.names)


class Normal(_Record):
    """The region in which some figure of each sensor stays, in sound engines."""

    centre: Array  # (sensors,)
    spread: Array  # (sensors,) how far each usually is from the centre
    precision: Array  # (sensors, sensors) scaled so that a Mahalanobis distance of 1 is the limit
    limits: Array  # (sensors,) how far each may go on its own, which is what bounds a counter


class WatchManifest(_Head):
    """All of a bundle that only watches for anomalies. It has no cap and no threshold of RUL."""

    format: int = WATCH_FORMAT
    window: int = Field(ge=1)  # an engine's baseline is the mean of its first so many readings
    oldest: int
    pace: Pace
    scaling: Scaling
    own: Normal  # of an engine's recent readings less its baseline
    fleet: Normal | None = None  # of its recent readings themselves; too few engines give none
    tolerance: float = Field(default=1.0, gt=0, allow_inf_nan=False)  # multiplies both limits
    notes: tuple[str, ...] = ()  # what training found, for the bundle's user
    sampling: CycleStep | None = None
    provenance: Provenance

    @model_validator(mode="after")
    def _limits_fit_the_channels(self) -> Self:
        self._check_scaling(self.scaling)
        count = len(self.used.sensors)
        for normal in filter(None, (self.own, self.fleet)):
            shapes = normal.centre.shape, normal.spread.shape, normal.limits.shape
            if {*shapes} != {(count,)} or normal.precision.shape != (count, count):
                raise ValueError("the limits do not fit the channels")
            if min(*normal.spread, *normal.limits, *normal.precision.diagonal()) <= 0:
                raise ValueError("the limits enclose no region")
        return self


AnyManifest = Manifest | WatchManifest
