"""What may be asked of a prediction's distribution, and how far a bundle can answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.errors import BundleError
from rulwatch_models.files.results import RISK
from rulwatch_models.inference.predictor import Predictions


@dataclass(frozen=True)
class Questions:
    """Figures wanted of each prediction besides its interval, each of which makes a column."""

    threshold: float | None = None  # of `risk`; the bundle's own if not given
    quantiles: Sequence[float] = ()
    within: Sequence[float] = ()

    def check(self, manifest: Manifest) -> None:
        """Refuse what the bundle cannot answer, before any work is done."""
        for cycles in (*self.within, self._threshold(manifest)):
            _check_horizon(manifest, cycles)
        for level in self.quantiles:
            _check_level(manifest, level)

    @property
    def columns(self) -> list[str]:
        return [
            RISK,
            *(f"quantile_{level:.12g}" for level in self.quantiles),
            *(f"{RISK}_within_{cycles:.12g}" for cycles in self.within),
        ]

    def answers(self, manifest: Manifest, made: Predictions) -> list[Floats]:
        """One array, (rows,), for each of `columns`."""
        return [
            risk_within(manifest, made, self._threshold(manifest)),
            *(quantile(manifest, made, level) for level in self.quantiles),
            *(risk_within(manifest, made, cycles) for cycles in self.within),
        ]

    def _threshold(self, manifest: Manifest) -> float:
        return manifest.threshold if self.threshold is None else self.threshold


def quantile(manifest: Manifest, made: Predictions, level: float) -> Floats:
    """The RUL that each engine falls short of with probability `level`, (rows,)."""
    _check_level(manifest, level)
    return made.distributions.quantile(level).round(2)


def risk_within(manifest: Manifest, made: Predictions, cycles: float) -> Floats:
    """The probability that each engine has fewer than so many cycles left, (rows,)."""
    _check_horizon(manifest, cycles)
    return made.risk(cycles)


def _check_level(manifest: Manifest, level: float) -> None:
    assert manifest.calibration, "load_bundle refuses a bundle without one"
    tail = round((1 - manifest.calibration.highest_confidence) / 2, 6)
    if not tail <= round(level, 9) <= round(1 - tail, 6):
        raise BundleError(
            f"the bundle {manifest.name} is not calibrated for the quantile {level:g}:"
            f" choose a level from {tail:g} to {1 - tail:g}"
        )


def _check_horizon(manifest: Manifest, cycles: float) -> None:
    if not 0 < cycles <= manifest.cap:
        raise BundleError(
            f"the bundle {manifest.name} cannot give the risk of failure within {cycles:g} cycles:"
            f" choose a number above 0, and at most its RUL cap, {manifest.cap}"
        )
