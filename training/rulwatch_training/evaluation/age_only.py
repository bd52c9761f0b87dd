"""What a bundle's age model alone would have predicted, to set beside the bundle's own figures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rulwatch_models.bundles.manifest import AGE_ONLY, Manifest
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.features.summary import history
from rulwatch_models.features.tracker import StateTracker
from rulwatch_models.files.results import BOUNDS, RISK
from rulwatch_models.inference.calibrated import from_age
from rulwatch_training.data.runs import Run, concatenate


def with_age_only(
    frame: pd.DataFrame,
    runs: Sequence[Run],
    manifest: Manifest,
    confidence: float,
    threshold: float,
) -> pd.DataFrame:
    """Add `age_only_rul` and so on to the `outcomes` of `runs`, if the bundle has an age model."""
    if manifest.age is None:
        return frame
    predicted = np.flatnonzero(frame["rul"].notna())
    engines, ages, readings = concatenate(runs)
    engines, ages, readings = engines[predicted], ages[predicted], readings[predicted]
    figures = np.full((len(frame), len(BOUNDS) + 1), np.nan)
    # The age model is calibrated apart for each kind of history, which only the states tell.
    tracker, every = StateTracker(manifest), np.ones(len(ages), bool)
    records = tracker.unpack([NEW_STATE] * len(runs))
    for rows, states in tracker.follow(records, engines, ages, readings, every):
        made = from_age(manifest, ages[rows], history(manifest, states))
        figures[predicted[rows]] = np.column_stack([made.bounds(confidence), made.cdf(threshold)])
    names = [f"{AGE_ONLY}_{name}" for name in (*BOUNDS, RISK)]
    return frame.assign(**dict(zip(names, figures.T, strict=True)))
