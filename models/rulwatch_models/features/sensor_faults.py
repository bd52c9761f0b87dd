"""Finds the sensors that an engine's own past shows to be faulty, and stands in for them."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest, Scaling
from rulwatch_models.features.screening import Standardised
from rulwatch_models.features.state import FASTEST, States


def find_faults(
    manifest: Manifest, states: States, ages: Ints, cycles: Standardised
) -> tuple[Bools, Bools]:
    """The stuck sensors and the outliers among each engine's next cycle: (engines, sensors)."""
    scaling = manifest.scaling
    states["repeats"] = (states["repeats"] + 1) * (cycles.raw == states["raw"])
    states["raw"] = cycles.raw
    stuck = states["repeats"] >= scaling.stuck_after

    # A jump is doubted only once, and only if it is alone. One that lasts, or that other sensors
    # share, may be real damage, and must reach the networks.
    weights = np.maximum(states["weights"][:, FASTEST, None], 1)
    recent = states["sums"][:, FASTEST, : stuck.shape[1]] / weights
    jumped = np.abs(cycles.sensors - recent) > scaling.jump
    follows_on = (states["seen"] > 0) & (ages <= states["used_age"] + manifest.pace.step)
    doubted = jumped & (follows_on & (jumped.sum(axis=1) == 1))[:, None] & ~states["jumped"]
    states["jumped"] = jumped
    return stuck, (cycles.wild | doubted) & ~stuck


def fill_in(scaling: Scaling, sensors: Floats, faulty: Bools, condition: Ints) -> Floats:
    """Replace faulty readings, (engines, sensors), by their expected value given the others."""
    if not faulty.any():
        return sensors
    filled = np.where(faulty, 0, sensors)
    rows = faulty.any(axis=1)
    unknown, precision = faulty[rows], scaling.precision[condition[rows]]
    system = np.where(unknown[:, :, None] & unknown[:, None], precision, np.eye(faulty.shape[1]))
    pull = -(precision @ filled[rows, :, None]) * unknown[..., None]
    filled[rows] += np.linalg.solve(system, pull)[..., 0]
    return filled
