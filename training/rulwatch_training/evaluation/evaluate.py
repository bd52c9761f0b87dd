"""Scores a bundle on engines that failed, were stopped with a known RUL, or are still running."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from rulwatch_models import metrics
from rulwatch_models.bundles.manifest import AGE_ONLY, FUSED, AnyManifest, Manifest
from rulwatch_models.cycles import turbofan
from rulwatch_models.errors import DataError
from rulwatch_models.files.results import BOUNDS
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.inference.questions import Questions
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.data.runs import Run, table_of
from rulwatch_training.evaluation.resampling import Figure, Resampler
from rulwatch_training.evaluation.risk import RiskScores, score_risk

_BAND_SHARES = (0, 0.24, 0.48, 0.72, 0.96, 1)  # of the cap


@dataclass(frozen=True)
class Scores:
    """How a set of predictions did. Truth is capped as the predictions are, unless said."""

    engines: int
    cycles: int  # whose capped truth is known
    rmse: Figure
    rmse_uncapped: Figure | None  # unknown if any engine is censored
    score: Figure | None  # NASA's, whose scale in cycles suits only the turbofan
    coverage: Figure
    width: Figure


@dataclass(frozen=True)
class Evaluation:
    """Scores of the groups of predictions worth telling apart, by their names."""

    bundle: str
    confidence: float
    threshold: float
    failures: int  # engines whose failure is known, though it may come after their last row
    censored: int
    refused: int  # cycles without a prediction
    seen_in_training: int  # engines
    # These three are empty if any engine is censored. A survivor's last cycle has no known truth,
    # and the others' alone would all be failures.
    mean_rmse: float | None  # of the files, at the last cycle
    last_cycle: dict[str, Scores]
    models: dict[str, Scores]  # at the last cycle
    compared: dict[str, Scores]  # over all cycles: fused, each of several models, and age alone
    all_cycles: dict[str, Scores]
    risk: dict[str, RiskScores]


def outcomes(
    predictor: Predictor, runs: Sequence[Run], threshold: float | None = None
) -> pd.DataFrame:
    """Every cycle's prediction, with its `run` (an index), its `truth`, and if it is `last`.

    Where the run has not `failed`, the true RUL is only known to be greater than `truth`. The
    cycles of an earlier life, before an overhaul, are left out.
    """
    table = table_of(runs, predictor.bundle.manifest.channels)
    frame = predict_table(predictor, table, questions=Questions(threshold))
    if frame["rul"].isna().all():
        raise DataError(f"the bundle can judge none of these cycles: {frame['detail'].iloc[0]}")
    frame = frame.assign(
        run=table.engines,
        truth=np.concatenate([run.rul for run in runs]),
        failed=np.array([run.failed for run in runs])[table.engines],
        last=np.diff(table.engines, append=-1) != 0,
    )
    begun = table.cycles >= np.array([run.begins for run in runs])[table.engines]
    return frame[begun].reset_index(drop=True)


def were_seen(manifest: AnyManifest, runs: Sequence[Run]) -> list[bool]:
    """Whether the bundle was fitted or calibrated on each engine, which may have run on since."""
    seen = {*manifest.provenance.fitted_on, *manifest.provenance.calibrated_on}
    return [not seen.isdisjoint(run.fingerprints_so_far(manifest)) for run in runs]


def evaluate(
    predictor: Predictor, frame: pd.DataFrame, files: Sequence[str], seen: int, threshold: float
) -> Evaluation:
    """Score `outcomes` whose risk is at `threshold`. `files` names the file of each run."""
    manifest = predictor.bundle.manifest
    fates = frame.loc[frame["last"], "failed"]
    censored = int((~fates).sum())
    truth, failed = frame["truth"].to_numpy(), frame["failed"].to_numpy()
    frame = frame.assign(weight=truth_weights(truth, failed, manifest.cap, np.ones(len(frame))))
    predicted = frame.dropna(subset="rul")
    known = predicted[predicted["weight"] > 0]
    if known.empty:
        raise DataError(
            "no predicted cycle has a known RUL: add engines that failed, or that ran on for the"
            f" cap of {manifest.cap} cycles"
        )

    def scored(groups: dict[str, pd.DataFrame]) -> dict[str, Scores]:
        return {
            name: _scores(rows, manifest, censored=bool(censored))
            for name, rows in groups.items()
            if len(rows)
        }

    last = known[known["last"] & (censored == 0)]
    by_file = {name: last[np.array(files)[last["run"]] == name] for name in dict.fromkeys(files)}
    each_file = scored(by_file)
    errors = [scores.rmse.value for scores in each_file.values()]
    rivals = [*manifest.models] if len(manifest.models) > 1 else []
    rivals += [AGE_ONLY] if f"{AGE_ONLY}_rul" in frame else []
    all_cycles = scored(_groups(known, manifest.cap, threshold))
    return Evaluation(
        bundle=predictor.bundle.label,
        confidence=predictor.confidence,
        threshold=threshold,
        failures=len(fates) - censored,
        censored=censored,
        refused=len(frame) - len(predicted),
        seen_in_training=seen,
        mean_rmse=round(float(np.mean(errors)), 4) if errors else None,
        last_cycle=scored({"all": last}) | (each_file if len(by_file) > 1 else {}),
        models=scored({model: _as_predicted_by(model, last) for model in manifest.models}),
        compared={FUSED: all_cycles["all"]}
        | scored({model: _as_predicted_by(model, known) for model in rivals}),
        all_cycles=all_cycles,
        risk=score_risk(predicted, threshold),
    )


def _as_predicted_by(model: str, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{bound: rows[f"{model}_{bound}"] for bound in BOUNDS})


def _groups(frame: pd.DataFrame, cap: int, threshold: float) -> dict[str, pd.DataFrame]:
    groups = {
        "all": frame,
        "truth under the cap": frame[frame["truth"] < cap],
        f"truth {threshold:g} or less": frame[frame["failed"] & (frame["truth"] <= threshold)],
    }
    for low, high in pairwise(sorted({round(share * cap) for share in _BAND_SHARES})):
        inside = frame["rul"].between(low, high, inclusive="both" if high == cap else "left")
        groups[f"predicted {low} to {high}"] = frame[inside]
    return groups


def _scores(rows: pd.DataFrame, manifest: Manifest, *, censored: bool) -> Scores:
    rul, lower, upper, uncapped = (rows[name].to_numpy() for name in (*BOUNDS, "truth"))
    truth = np.minimum(uncapped, manifest.cap)
    sample = Resampler(rows["run"].to_numpy(), rows["weight"].to_numpy())
    is_turbofan = turbofan.describes(manifest.channels)
    return Scores(
        engines=sample.engines,
        cycles=len(rows),
        rmse=sample.mean((rul - truth) ** 2, np.sqrt),
        rmse_uncapped=None if censored else sample.mean((rul - uncapped) ** 2, np.sqrt),
        score=sample.mean(len(rows) * metrics.penalties(rul, truth)) if is_turbofan else None,
        coverage=sample.mean(metrics.covered(lower, upper, truth)),
        width=sample.mean(upper - lower),
    )
