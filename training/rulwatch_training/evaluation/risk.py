"""Whether failures came as often as `risk` said they would."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from rulwatch_models.bundles.manifest import AGE_ONLY
from rulwatch_models.files.results import RISK
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.evaluation.resampling import Figure, Resampler

_BAND_EDGES = (0, 0.01, 0.05, 0.2, 0.5, 1)


@dataclass(frozen=True)
class RiskScores:
    """For a set of cycles, the foretold and the observed rate of failure within the threshold."""

    cycles: int
    failures: int  # engines that failed within the threshold of one of these cycles
    mean_risk: float
    observed: Figure | None  # if no cycle's outcome is known yet, there is none


def score_risk(frame: pd.DataFrame, threshold: float) -> dict[str, RiskScores]:
    """Score predicted `outcomes`: all together, by age alone, and in bands of risk."""
    groups = {"all": frame}
    if f"{AGE_ONLY}_{RISK}" in frame:
        groups[AGE_ONLY] = frame.assign(**{RISK: frame[f"{AGE_ONLY}_{RISK}"]})
    for low, high in pairwise(_BAND_EDGES):
        inside = frame[RISK].between(low, high, inclusive="right" if low else "both")
        groups[f"risk {low:.0%} to {high:.0%}"] = frame[inside]
    return {name: _scores(rows, threshold) for name, rows in groups.items() if len(rows)}


def _scores(rows: pd.DataFrame, threshold: float) -> RiskScores:
    truth, failed, run = (rows[name].to_numpy() for name in ("truth", "failed", "run"))
    came, evenly = failed & (truth < threshold), np.ones(len(rows))
    # A survivor's last cycles have no outcome yet. With these weights, the rate is Kaplan-Meier's.
    weights = truth_weights(truth, failed, int(np.ceil(threshold)), evenly)
    return RiskScores(
        cycles=len(rows),
        failures=len(np.unique(run[came])),
        mean_risk=round(float(rows[RISK].mean()), 6),
        observed=Resampler(run, evenly).mean(weights * came) if weights.any() else None,
    )
