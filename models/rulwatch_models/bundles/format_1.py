"""Restates the manifest of a format 1 bundle as today's, so that it predicts as it always did."""

from statistics import NormalDist
from typing import Any

import numpy as np

from rulwatch_models.arrays import Floats

_SUMMARY = (
    *("baseline", "change", "trend", "conditions", "filled_in", "skipped"),
    *("counter", "seen", "unseen"),
)
# Format 1 has no quantile further out than its widest interval, and `risk` needs some.
_OUTER_LEVELS = (0.0001, 0.001)


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Spell out, as fields, the rules that were fixed when format 1 was written."""
    return content | {
        "format": 2,
        "pace": {"step": 1, "warm_up": content["window"], "late_after": 0.24 * content["cap"] / 3},
        "scaling": _scaling(content["scaling"]),
        "inputs": {"summary": _SUMMARY},
        "output": "mean",
        "least_noise": 0.004,
        "calibration": _calibration(**content["calibration"]),
    }


def _scaling(scaling: dict[str, Any]) -> dict[str, Any]:
    low, high = np.array(scaling["low"]), np.array(scaling["high"])
    uncompressed = np.zeros_like(scaling["mean"])
    believed = np.array([low - (high - low) / 2, high + (high - low) / 2])[:, None] + uncompressed
    return scaling | {
        "median": uncompressed,
        "knee": uncompressed,
        "believed": believed,
        "ordinary": believed,
        "clips": False,
        "spare_sensors": min(len(low) - 1, max(1, len(low) // 4)),
    }


def _calibration(
    confidences: list[float], bands: list[float], factors: dict[str, Any]
) -> dict[str, Any]:
    """The two bounds at each confidence become two quantiles: 90% gives those at 5% and 95%."""
    tails = [*(round((1 - confidence) / 2, 6) for confidence in confidences), *_OUTER_LEVELS[::-1]]
    deviations = np.array([NormalDist().inv_cdf(tail) for tail in tails[-3:]])

    def quantiles(by_confidence: Floats) -> Floats:
        reach = by_confidence.transpose(2, 1, 3, 0)  # (2 tails, histories, bands, confidences)
        outer = reach[..., -1:] * deviations[1:] / deviations[0]  # as if the tails were normal
        below, above = np.concatenate([reach, outer], axis=-1)
        return np.concatenate([-below[..., ::-1], 0 * below[..., :1], above], axis=-1)

    return {
        "levels": [*tails[::-1], 0.5, *(1 - tail for tail in tails)],
        "bands": bands,
        "factors": {name: quantiles(np.array(table)) for name, table in factors.items()},
        "highest_confidence": confidences[-1],
    }
