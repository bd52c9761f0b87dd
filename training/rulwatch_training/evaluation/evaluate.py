"""Scores a bundle on engines whose true RUL is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from rulwatch_models import metrics
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.errors import DataError
from rulwatch_models.files.results import BOUNDS
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.runs import Run, table_of

_RESAMPLES = 1000
_BAND_SHARES = (0, 0.24, 0.48, 0.72, 0.96, 1)  # of the cap


@dataclass(frozen=True)
class Figure:
    """A measure, and its 95% bootstrap interval over engines."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Scores:
    """How a set of predictions did. Truth is capped as the predictions are, unless said."""

    engines: int
    cycles: int
    rmse: Figure
    rmse_uncapped: Figure
    score: Figure
    coverage: Figure
    width: Figure


@dataclass(frozen=True)
class Evaluation:
    """Scores of the groups of predictions worth telling apart, by their names."""

    bundle: str
    confidence: float
    refused: int  # cycles without a prediction
    seen_in_training: int  # engines
    mean_rmse: float  # of the files, at the last cycle
    last_cycle: dict[str, Scores]
    models: dict[str, Scores]  # at the last cycle
    all_cycles: dict[str, Scores]


def outcomes(predictor: Predictor, runs: Sequence[Run]) -> pd.DataFrame:
    """Every cycle's prediction, with its `run` (an index), its `truth`, and if it is `last`."""
    table = table_of(runs, predictor.bundle.manifest.channels)
    frame = predict_table(predictor, table)
    if frame["rul"].isna().all():
        raise DataError(f"the bundle can judge none of these cycles: {frame['detail'].iloc[0]}")
    truth = np.concatenate([run.rul for run in runs])
    return frame.assign(run=table.engines, truth=truth, last=np.diff(table.engines, append=-1) != 0)


def count_seen(manifest: Manifest, runs: Sequence[Run]) -> int:
    """How many of the engines the bundle was fitted or calibrated on."""
    seen = {*manifest.provenance.fitted_on, *manifest.provenance.calibrated_on}
    return sum(run.fingerprint(manifest) in seen for run in runs)


def evaluate(
    predictor: Predictor, frame: pd.DataFrame, files: Sequence[str], seen: int
) -> Evaluation:
    """Score `outcomes`. `files` names the file that each run came from."""
    manifest = predictor.bundle.manifest
    cap, threshold = manifest.cap, manifest.threshold
    refused, frame = int(frame["rul"].isna().sum()), frame.dropna(subset="rul")
    last = frame[frame["last"]]
    by_file = {name: last[np.array(files)[last["run"]] == name] for name in dict.fromkeys(files)}
    by_model = {
        model: last.assign(**{bound: last[f"{model}_{bound}"] for bound in BOUNDS})
        for model in manifest.models
    }
    groups = {
        "all": frame,
        "truth under the cap": frame[frame["truth"] < cap],
        f"truth {threshold:g} or less": frame[frame["truth"] <= threshold],
    }
    for low, high in pairwise(round(share * cap) for share in _BAND_SHARES):
        inside = frame["rul"].between(low, high, inclusive="both" if high == cap else "left")
        groups[f"predicted {low} to {high}"] = frame[inside]

    def scored(groups: dict[str, pd.DataFrame]) -> dict[str, Scores]:
        return {name: _scores(rows, cap) for name, rows in groups.items() if len(rows)}

    each_file = scored(by_file)
    if not each_file:
        raise DataError("the bundle can judge no engine's last cycle: rulwatch predict says why")
    return Evaluation(
        bundle=predictor.bundle.label,
        confidence=predictor.confidence,
        refused=refused,
        seen_in_training=seen,
        mean_rmse=round(float(np.mean([scores.rmse.value for scores in each_file.values()])), 4),
        last_cycle=scored({"all": last}) | (each_file if len(by_file) > 1 else {}),
        models=scored(by_model),
        all_cycles=scored(groups),
    )


def _scores(rows: pd.DataFrame, cap: int) -> Scores:
    rul, lower, upper, uncapped = (rows[name].to_numpy() for name in (*BOUNDS, "truth"))
    truth = np.minimum(uncapped, cap)
    _, engine, counts = np.unique(rows["run"], return_inverse=True, return_counts=True)
    # The first row takes each engine once; the others are the resamples.
    rng, size = np.random.default_rng(0), len(counts)
    taken = np.vstack([np.ones(size), rng.multinomial(size, np.ones(size) / size, _RESAMPLES)])

    def figure(each: np.ndarray, finish: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Figure:
        values = finish(taken @ np.bincount(engine, each) / (taken @ counts))
        return Figure(*np.round([values[0], *np.quantile(values[1:], [0.025, 0.975])], 4).tolist())

    return Scores(
        engines=size,
        cycles=len(rows),
        rmse=figure((rul - truth) ** 2, np.sqrt),
        rmse_uncapped=figure((rul - uncapped) ** 2, np.sqrt),
        score=figure(len(rows) * metrics.penalties(rul, truth)),
        coverage=figure(metrics.covered(lower, upper, truth)),
        width=figure(upper - lower),
    )
