"""Shares engines out among fitting, validation and calibration. No engine is in two."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.errors import DataError
from rulwatch_training.calibrate.intervals import CONFIDENCES, engines_needed
from rulwatch_training.data.runs import Run
from rulwatch_training.recipes import Recipe

_MOST_CALIBRATING = 100  # beyond this, an engine does more good in fitting
_FEWEST_FITTING = 3


@dataclass(frozen=True)
class Split:
    """Run-to-failure engines, by their use."""

    fitting: list[Run]
    validation: list[Run]
    calibration: list[Run]


def split_engines(runs: Sequence[Run], recipe: Recipe, confidence: float, seed: int) -> Split:
    """Set aside enough engines to calibrate for `confidence`, and fit on the rest."""
    if confidence not in CONFIDENCES:
        raise DataError(f"confidence must be one of {', '.join(map(str, CONFIDENCES))}")
    needed = engines_needed(confidence)
    calibrating = max(needed, min(round(recipe.calibration_share * len(runs)), _MOST_CALIBRATING))
    validating = int(np.ceil(recipe.validation_share * len(runs)))
    fitting = len(runs) - calibrating - validating
    if fitting < _FEWEST_FITTING:
        least = int(np.ceil((needed + _FEWEST_FITTING) / (1 - recipe.validation_share)))
        raise DataError(
            f"confidence {confidence:g} needs at least {least} engines that ran to failure"
            f" ({needed} of them to calibrate), and there are {len(runs)}:"
            " add engines, or ask for a lower --confidence"
        )
    if recipe.shuffle:
        runs = [runs[index] for index in np.random.default_rng(seed).permutation(len(runs))]
    return Split(list(runs[:fitting]), list(runs[fitting:-calibrating]), list(runs[-calibrating:]))
