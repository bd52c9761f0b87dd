"""The anomaly rule. The daemon alerts by it, and `predict` and the backtest show it."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints

# A score of 1 is the limit. A few cycles in a row above it raise the alert, or one far above it.
RAISE_CYCLES = 3
FAR_ABOVE = 3.0
# A score is noisy, so the alert clears only if it stays well below the limit.
CLEAR_BELOW = 0.7
CLEAR_CYCLES = 10


def step(anomalous: Bools, streak: Ints, score: Floats) -> tuple[Bools, Ints]:
    """Take one more score of each engine, and return its new `anomalous` and `streak`.

    All are (engines,), and start at False and 0. The streak counts the cycles in a row that speak
    for a change. A score of NaN, from a cycle that could not be scored, changes nothing.
    """
    for_a_change = np.where(anomalous, score < CLEAR_BELOW, score > 1)
    streak = np.where(np.isnan(score), streak, (streak + 1) * for_a_change)
    changes = np.where(
        anomalous, streak >= CLEAR_CYCLES, (streak >= RAISE_CYCLES) | (score > FAR_ABOVE)
    )
    return anomalous ^ changes, streak * ~changes
