"""Finds the readings that an engine's last few cycles show to be faulty, and stands in for them."""

from enum import IntEnum

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest, Manifest, Scaling
from rulwatch_models.features.screening import Standardised
from rulwatch_models.features.state import FASTEST, States

# A sensor's count rises with each cycle in which it is wild or missing, and falls with any other.
# The fault has lasted once the count reaches this, and is over when the count is back at 0.
_LASTING = 5


class SensorFault(IntEnum):
    """What has been wrong with a sensor for long enough that someone should look at it."""

    NONE = 0
    MISSING = 1
    WILD = 2
    STUCK = 3
    SHIFTED = 4


_, _MISSING, _WILD, _STUCK, _SHIFTED = map(int, SensorFault)  # NumPy is slow to take an enum


def find_faults(
    manifest: Manifest, states: States, ages: Ints, cycles: Standardised
) -> tuple[Bools, Bools]:
    """The stuck sensors and the outliers among each engine's next cycle: (engines, sensors)."""
    scaling = manifest.scaling
    stuck = find_stuck(scaling, states, cycles)

    # A jump is doubted only once, and only if it is alone. One that lasts, or that other sensors
    # share, may be real damage, and must reach the averages.
    weights = np.maximum(states["weights"][:, FASTEST, None], 1)
    recent = states["sums"][:, FASTEST, : stuck.shape[1]] / weights
    jumped = np.abs(cycles.sensors - recent) > scaling.jump
    follows_on = (states["seen"] > 0) & (ages <= states["used_age"] + manifest.pace.step)
    doubted = jumped & (follows_on & (jumped.sum(axis=1) == 1))[:, None] & ~states["jumped"]
    states["jumped"] = jumped
    return stuck, (cycles.wild | doubted) & ~stuck


def find_stuck(scaling: Scaling, states: States, cycles: Standardised) -> Bools:
    """Count each sensor's repeats, and say which have gone on too long: (engines, sensors)."""
    states["repeats"] = (states["repeats"] + 1) * (cycles.raw == states["raw"])
    states["raw"] = cycles.raw
    stuck: Bools = states["repeats"] >= scaling.stuck_after
    return stuck


def name_faults(sensors: tuple[str, ...], faults: Ints) -> dict[str, str]:
    """The sensors that have stayed `missing`, `wild`, `stuck` or `shifted`, by name."""
    each = zip(sensors, faults.tolist(), strict=True)
    return {sensor: SensorFault(fault).name.lower() for sensor, fault in each if fault}


def note_lasting_faults(states: States, stuck: Bools, wild: Bools, missing: Bools) -> None:
    """Update each sensor's `SensorFault` after a cycle. The arrays are (engines, sensors)."""
    unusable, shifted, before = wild | missing, states["shifted"], states["fault"]
    if not (unusable | stuck | shifted | (before | states["unusable"] > 0)).any():
        return
    count = (states["unusable"] + np.where(unusable, 1, -1)).clip(0, _LASTING)
    lingers = (count > 0) & ((before == _MISSING) | (before == _WILD))
    fault = np.where(lingers, before, _SHIFTED * shifted)  # each line outranks those above it
    fault[count == _LASTING] = _WILD
    fault[(count == _LASTING) & missing] = _MISSING
    fault[stuck] = _STUCK
    states["unusable"], states["fault"] = count, fault


def fill_in(precision: Floats, values: Floats, unknown: Bools) -> Floats:
    """Replace the `unknown` among `values`, (..., sensors), by what the others lead one to expect.

    `precision` is their inverse covariance, (..., sensors, sensors). Leading dimensions broadcast.
    """
    known = np.where(unknown, 0, values)
    pull = -(precision @ known[..., None])[..., 0] * unknown
    # Most often one sensor is unknown, and a division does. Several take a system of equations.
    implied = pull / precision.diagonal(axis1=-2, axis2=-1)
    if (several := unknown.sum(axis=-1) > 1).any():
        several = np.broadcast_to(several, pull.shape[:-1])
        each = np.broadcast_to(unknown, pull.shape)[several]
        own = np.broadcast_to(precision, (*pull.shape, pull.shape[-1]))[several]
        system = np.where(each[:, :, None] & each[:, None], own, np.eye(pull.shape[-1]))
        implied[several] = np.linalg.solve(system, pull[several][..., None])[..., 0]
    filled: Floats = known + implied
    return filled


def fill_in_cycles(
    manifest: AnyManifest, sensors: Floats, faulty: Bools, condition: Ints
) -> Floats:
    """`fill_in` for one cycle of each engine, (engines, sensors), in its operating `condition`."""
    if not (rows := faulty.any(axis=1)).any():
        return sensors
    filled = sensors.copy()
    filled[rows] = fill_in(manifest.scaling.precision[condition[rows]], sensors[rows], faulty[rows])
    return filled
