"""Shares engines out, so that each prediction that is judged is of an engine not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rulwatch_models.arrays import Ints
from rulwatch_models.errors import DataError
from rulwatch_training.data.runs import Run

if TYPE_CHECKING:  # recipes need the `train` extra, and a bundle that only watches does not
    from rulwatch_training.recipes import Recipe

FOLDS = 5
FEWEST_FAILURES = 3
_MOST_CALIBRATING = 100  # beyond this, an engine does more good in fitting


def check_failures(runs: Sequence[Run]) -> None:
    failures = sum(run.failed for run in runs)
    if failures < FEWEST_FAILURES:
        raise DataError(
            f"training needs at least {FEWEST_FAILURES} engines that failed, and {failures} of"
            f" these {len(runs):,} did: add engines, or check the status column"
        )


def assign_folds(runs: Sequence[Run], seed: int) -> Ints:
    """Each engine's fold, (engines,). Failures are dealt out evenly, and every fold gets one."""
    survived = np.array([not run.failed for run in runs])
    order = np.lexsort((np.random.default_rng(seed).random(len(runs)), survived))
    folds = np.empty(len(runs), np.int64)
    folds[order] = np.arange(len(runs)) % min(FOLDS, int((~survived).sum()))
    return folds


@dataclass(frozen=True)
class Split:
    """Engines by their use, for networks that are too slow to fit once for each fold."""

    fitting: list[Run]
    validation: list[Run]
    calibration: list[Run]


def split_engines(runs: Sequence[Run], recipe: "Recipe", seed: int) -> Split:
    """Set some engines aside. Failures and survivors are each shared out in the same proportion."""
    if recipe.shuffle:
        runs = [runs[index] for index in np.random.default_rng(seed).permutation(len(runs))]
    failed, survivors = ([run for run in runs if run.failed == fate] for fate in (True, False))
    calibrating = min(round(recipe.calibration_share * len(failed)), _MOST_CALIBRATING)
    calibrating = max(calibrating, FEWEST_FAILURES)
    validating = int(np.ceil(recipe.validation_share * len(failed)))
    fitting = len(failed) - calibrating - validating
    if fitting < FEWEST_FAILURES:
        raise DataError(
            f"this recipe sets engines aside, and {len(failed)} failures are too few for that:"
            " add engines, or train afresh with --recipe default or lite"
        )
    kept = round(len(survivors) * (1 - calibrating / len(failed)))
    return Split(
        failed[:fitting] + survivors[:kept],
        failed[fitting:-calibrating],
        failed[-calibrating:] + survivors[kept:],
    )
