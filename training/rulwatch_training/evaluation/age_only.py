"""What a bundle's age model alone would have predicted, to set beside the bundle's own figures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rulwatch_models.bundles.manifest import AGE_ONLY, Manifest
from rulwatch_models.features.screening import judgeable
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
    engines, ages, readings = concatenate(runs)
    # The frame lacks the cycles of an earlier life, but the states must go through them.
    begun = ages >= np.array([run.begins for run in runs])[engines]
    place = np.cumsum(begun) - 1
    used = np.flatnonzero(judgeable(manifest, readings))
    used = used[~begun[used] | frame["rul"].notna().to_numpy()[place[used]]]
    figures = np.full((len(frame), len(BOUNDS) + 1), np.nan)
    # The age model is calibrated apart for each kind of history, which only the states tell.
    tracker = StateTracker(manifest)
    records, cycles = tracker.unpack([NEW_STATE] * len(runs)), (engines, ages, readings, begun)
    for rows, states in tracker.follow(records, *(column[used] for column in cycles)):
        made = from_age(manifest, states["age"], history(manifest, states))
        figures[place[used[rows]]] = np.column_stack([made.bounds(confidence), made.cdf(threshold)])
    names = [f"{AGE_ONLY}_{name}" for name in (*BOUNDS, RISK)]
    return frame.assign(**dict(zip(names, figures.T, strict=True)))
