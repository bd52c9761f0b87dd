"""Turns an estimate and its scale into a calibrated interval."""

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import FUSED, Manifest
from rulwatch_models.errors import BundleError
from rulwatch_models.inference.monte_carlo import Estimate


def band_weights(bands: Floats, rul: Floats) -> Floats:
    """Share each RUL between its two nearest bands, (engines, bands), so that no bound jumps."""
    return np.column_stack([np.interp(rul, bands, unit) for unit in np.eye(len(bands))])


class Intervals:
    """A bundle's calibration at one confidence."""

    def __init__(self, manifest: Manifest, confidence: float) -> None:
        calibration = manifest.calibration
        offered = calibration.confidences if calibration else ()
        if calibration is None or confidence not in offered:
            raise BundleError(
                f"the bundle {manifest.name} is not calibrated for confidence {confidence:g}:"
                f" choose one of {', '.join(map(str, offered))}"
            )
        level = offered.index(confidence)
        self._factors = {name: factors[level] for name, factors in calibration.factors.items()}
        self._bands, self._cap = calibration.bands, manifest.cap

    def around(self, estimate: Estimate, history: Ints, model: str = FUSED) -> Floats:
        """RUL, lower and upper bound, (engines, 3)."""
        rul, cap = estimate.mean, self._cap
        factors = self._factors[model][history] @ band_weights(self._bands, rul)[..., None]
        below, above = factors[..., 0].T * estimate.scale
        # Many true values lie at the cap, so a bound just short of it would only be wrong.
        upper = np.interp(rul + above, [0, 0.95 * cap, 0.97 * cap], [0, 0.95 * cap, cap])
        return np.column_stack([rul, np.maximum(rul - below, 0), upper])
