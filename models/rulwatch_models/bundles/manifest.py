"""`manifest.json`: what a bundle expects, what it was trained on and how it scored."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.channels import Channels

FORMAT = 1
FUSED = "fused"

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
    # Each sensor within each condition: (conditions, sensors).
    mean: Array
    std: Array
    # In standard deviations, (sensors,): the range seen, and the largest credible move in a cycle.
    low: Array
    high: Array
    jump: Array
    stuck_after: Array  # (sensors,) repeats of one value that no working sensor showed
    precision: Array  # (conditions, sensors, sensors) inverse covariance, to fill in a sensor
    # From standardised sensors, and a constant 1, to wear indicators that mean the same in every
    # condition: (conditions, sensors + 1, indicators).
    wear: Array


class ModelSpec(_Record):
    """One network, and the Monte Carlo passes that it makes by default."""

    architecture: Architecture
    life_summary: bool  # whether it sees the life summary and predicts a noise scale
    sampled: tuple[str, ...] = ()  # weights and masks that vary between the fast passes
    passes: int = Field(default=1, ge=1)
    seed: int = 0
    spread_gain: float = 1.0  # spread of plain passes over that of the fast ones


class Calibration(_Record):
    """How many predicted scales each bound lies from the estimate."""

    confidences: tuple[float, ...]
    bands: Array  # (bands,) centres, in cycles of predicted RUL
    factors: dict[str, Array]  # by model and FUSED: (confidences, histories, 2 tails, bands)


class Provenance(_Record):
    """Where a bundle came from. An engine is known by a hash of its first readings."""

    recipe: str
    seed: int
    data: dict[str, str]  # SHA-256 of each table's readings, by file name
    fitted_on: tuple[str, ...] = ()
    calibrated_on: tuple[str, ...] = ()
    adapted_from: str | None = None
    validation: dict[str, dict[str, float]] = {}  # by model and FUSED, on calibration engines


class Manifest(_Record):
    """Everything in a bundle but its weights and graphs."""

    format: int = FORMAT
    name: str
    channels: Channels
    used: Channels
    window: int = Field(ge=1)
    cap: int = Field(ge=1)
    threshold: float
    critical: float
    oldest: int
    scaling: Scaling
    models: dict[str, ModelSpec] = {}
    calibration: Calibration | None = None
    provenance: Provenance
    files: dict[str, str] = {}  # SHA-256 by file name

    @model_validator(mode="after")
    def _scaling_fits_the_channels(self) -> Self:
        shape = len(self.scaling.condition_low), len(self.used.sensors)
        if self.scaling.mean.shape != shape or not {*self.used.names} <= {*self.channels.names}:
            raise ValueError("the scaling does not fit the channels")
        return self

    @property
    def unused(self) -> tuple[str, ...]:
        """The channels that a cycle may leave out."""
        return tuple(name for name in self.channels.names if name not in self.used.names)

    @property
    def sensor_columns(self) -> list[int]:
        """Where the used sensors are among all the channels."""
        return [self.channels.names.index(name) for name in self.used.sensors]
