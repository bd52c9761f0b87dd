"""Between cycles and the units in which a bundle's networks predict.

Survival networks work in the square root of time, as a share of the cap. An error of five cycles
then counts for more near failure than far from it, as it does for a planner.
"""

import numpy as np

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest

# RUL is a whole number, so a RUL of n stands for the stretch from n - 0.5 to n + 0.5.
HALF_CYCLE = 0.5


def from_cycles(manifest: Manifest, rul: Floats) -> Floats:
    if manifest.output == "mean":
        return rul / manifest.cap
    return np.sqrt((rul + HALF_CYCLE) / manifest.cap)


def to_cycles(manifest: Manifest, predicted: Floats) -> Floats:
    """The inverse of `from_cycles`, held between 0 and the cap."""
    cap = manifest.cap
    if manifest.output == "mean":
        return np.clip(cap * predicted, 0, cap)
    cycles: Floats = cap * np.maximum(predicted, 0) ** 2 - HALF_CYCLE
    return cycles.clip(0, cap)
