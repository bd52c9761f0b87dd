"""The Python interface: the daemon's numbers, without a broker."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from os import PathLike
from typing import Literal

import pandas as pd

from rulwatch.feeding import Feed, read_frame
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.request import DateOrder
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictions, Predictor
from rulwatch_models.inference.questions import Questions, quantile, risk_within


@dataclass(frozen=True)
class Interval:
    """RUL and its bounds, in cycles."""

    rul: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Prediction(Interval):
    """The fused interval for one cycle, and each model's own."""

    cycle: int
    capped: bool  # `upper` stands for "this much or more"
    flags: tuple[str, ...]
    models: dict[str, Interval]
    risk: float  # the probability of failure within the threshold
    # Not a field, so that `dataclasses.asdict` gives plain data that can be written as JSON.
    source: InitVar[tuple[Manifest, Predictions]]

    def __post_init__(self, source: tuple[Manifest, Predictions]) -> None:
        vars(self)["_source"] = source

    def quantile(self, level: float) -> float:
        """The RUL that the engine falls short of with probability `level`: 0.5 gives the median."""
        manifest, made = vars(self)["_source"]
        return float(quantile(manifest, made, level)[-1])

    def risk_within(self, cycles: float) -> float:
        """The probability that the engine has fewer than so many cycles left."""
        manifest, made = vars(self)["_source"]
        return float(risk_within(manifest, made, cycles)[-1])


class Model:
    """A loaded bundle. Make one with `load`."""

    def __init__(self, predictor: Predictor, threshold: float | None = None) -> None:
        manifest = predictor.bundle.manifest
        Questions(threshold).check(manifest)
        self._predictor = predictor
        self._threshold = manifest.threshold if threshold is None else threshold

    @property
    def bundle(self) -> str:
        """The bundle's name and hash, as the daemon's messages give them."""
        return self._predictor.bundle.label

    @property
    def cap(self) -> int:
        """The highest RUL that the bundle tells apart. It stands for "this much or more"."""
        return self._predictor.bundle.manifest.cap

    @property
    def threshold(self) -> float:
        """`risk` is the probability of failure within this many cycles."""
        return self._threshold

    def predict(
        self,
        frame: pd.DataFrame,
        *,
        last: bool = False,
        columns: Mapping[str, str] | None = None,
        quantiles: Sequence[float] = (),
        within: Sequence[float] = (),
        cycle_from: str | None = None,
        cycle_step: str | float | None = None,
        cycle_rules: Mapping[str, str] | None = None,
        date_order: DateOrder | None = None,
    ) -> pd.DataFrame:
        """What `rulwatch predict` writes, for a frame of engine, cycle and readings.

        Rows keep the index of the rows they came from. `quantiles=[0.1]` adds the column
        `quantile_0.1`, and `within=[50]` adds `risk_within_50`.

        With `cycle_from="time", cycle_step="1h"` the frame holds samples. Then, as for a long
        table, the result has a row for each cycle and an index of its own.
        """
        manifest = self._predictor.bundle.manifest
        table = read_frame(
            manifest, frame, columns, cycle_from, cycle_step, cycle_rules, date_order
        )
        if table.why_no_times:
            warnings.warn(f"due dates are missing: {table.why_no_times}", stacklevel=2)
        questions = Questions(self._threshold, tuple(quantiles), tuple(within))
        result = predict_table(self._predictor, table, last=last, questions=questions)
        return result if table.folded else result.set_axis(frame.index[result.index])

    def engine(self, columns: Mapping[str, str] | None = None) -> "Engine":
        """Begin following one engine."""
        return Engine(self._predictor, columns or {}, self._threshold)


class Engine:
    """One engine, fed a cycle at a time. Make one with `Model.engine`."""

    def __init__(self, predictor: Predictor, columns: Mapping[str, str], threshold: float) -> None:
        self._predictor, self._threshold = predictor, threshold
        self._state, self._feed = NEW_STATE, Feed(predictor.bundle.manifest, columns)

    def feed(self, cycle: int, values: Mapping[str, float | None]) -> Prediction:
        """Predict from the engine's next cycle, whose readings are given by name.

        A cycle that cannot be used raises `DataError`, and the engine carries on without it.
        """
        manifest = self._predictor.bundle.manifest
        made, (self._state,) = self._predictor.advance(
            [self._state], *self._feed.take(cycle, values)
        )
        return Prediction(
            rul=float(made.rul[-1]),
            lower=float(made.lower[-1]),
            upper=float(made.upper[-1]),
            cycle=int(cycle),
            capped=bool(made.capped[-1]),
            flags=made.flags[-1],
            models={name: Interval(*bounds[-1].tolist()) for name, bounds in made.models.items()},
            risk=float(made.risk(self._threshold)[-1]),
            source=(manifest, made),
        )


def load(
    bundle: str | PathLike[str] = "default",
    *,
    confidence: float = 0.9,
    threshold: float | None = None,
    device: Literal["cpu", "cuda", "auto"] = "cpu",
    passes: int | None = None,
) -> Model:
    """Load a shipped bundle by its name, or any other from its folder.

    `threshold` is the number of cycles that `risk` looks ahead; the bundle's own if not given.
    """
    return Model(Predictor(load_bundle(bundle), confidence, device, passes), threshold)
