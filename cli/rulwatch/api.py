"""The Python interface: the daemon's numbers, without a broker."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.cycles.admission import LifeSoFar, admit
from rulwatch_models.cycles.readings import NamedReadings
from rulwatch_models.errors import DataError
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.parts import MAX_CYCLE
from rulwatch_models.files.reading import table_from_frame
from rulwatch_models.files.request import sampling_of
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
    ) -> pd.DataFrame:
        """What `rulwatch predict` writes, for a frame of engine, cycle and readings.

        Rows keep the index of the rows they came from. `quantiles=[0.1]` adds the column
        `quantile_0.1`, and `within=[50]` adds `risk_within_50`.

        With `cycle_from="time", cycle_step="1h"` the frame holds samples. Then, as for a long
        table, the result has a row for each cycle and an index of its own.
        """
        manifest = self._predictor.bundle.manifest
        table = table_from_frame(
            frame,
            channels=manifest.channels,
            required=manifest.used,
            columns=columns,
            sampling=sampling_for(
                manifest, sampling_of(cycle_from, cycle_step, cycle_rules), columns or {}
            ),
        )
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
        self._named = NamedReadings(predictor.bundle.manifest.channels, columns)
        self._state, self._known = NEW_STATE, range(0)
        self._wild: dict[int, np.ndarray] = {}  # cycles after a jump, until others confirm it

    def feed(self, cycle: int, values: Mapping[str, float | None]) -> Prediction:
        """Predict from the engine's next cycle, whose readings are given by name.

        A cycle that cannot be used raises `DataError`, and the engine carries on without it.
        """
        manifest = self._predictor.bundle.manifest
        if not self._known.stop <= cycle <= MAX_CYCLE or cycle != int(cycle):
            raise DataError(
                f"cycle {cycle} must be a whole number from {self._known.stop} up to {MAX_CYCLE:,}"
            )
        readings = np.array(self._named.row(self._named.by_channel(values)), np.float64)
        for refusal in self._predictor.screen(readings[None]).values():
            raise DataError(f"cycle {cycle}: {refusal.detail}")

        life = LifeSoFar(self._known, wild=list(self._wild))
        admission = admit([int(cycle)], [readings.tobytes()], life, manifest)
        waiting = self._wild | {int(cycle): readings}
        if admission.wild:
            self._wild = waiting
            raise DataError(f"cycle {cycle} is far from the others; it waits for more like it")
        ages = np.array(sorted(age for age in waiting if self._known.stop <= age <= cycle))
        made, (self._state,) = self._predictor.advance(
            [self._state], np.zeros_like(ages), ages, np.array([waiting[age] for age in ages])
        )
        self._known = range(admission.believed.start, int(cycle) + 1)
        self._wild = {age: held for age, held in waiting.items() if age > cycle}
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
