"""An engine's *prospect*: its newest distribution of RUL, with what puts that on the calendar.

The daemon stores one with each prediction that has dates, and the outlook reads them all at once.
"""

from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.pace import Timing
from rulwatch_models.inference.distribution import Distributions

# Quantiles are kept at evenly spaced normal scores, so that a normal draw indexes them directly.
SCORES = np.linspace(-3.5, 3.5, 29)

# The stored form. `time`, `pace` and `longest_pause` are those of `Timing`.
_NUMBERS = ("time", "pace", "longest_pause", "cap", "rul")
_HEAD = Struct(f"<{len(_NUMBERS)}d")
_RECORD = np.dtype([*((name, "<f8") for name in _NUMBERS), ("quantiles", "<f4", len(SCORES))])

Prospects = NDArray[np.void]  # (engines,) records


def quantiles_at_scores(distributions: Distributions) -> NDArray[np.float32]:
    """(cycles, scores)"""
    return (distributions.quantiles @ _weights(tuple(distributions.levels))).astype("<f4")


def pack(timing: Timing, cap: int, rul: float, quantiles: NDArray[np.float32]) -> bytes:
    return _HEAD.pack(*timing, cap, rul) + quantiles.tobytes()


def timing_of(packed: bytes) -> Timing:
    return Timing(*_HEAD.unpack_from(packed)[: len(Timing._fields)])


def unpack(packed: Sequence[bytes]) -> Prospects:
    return np.frombuffer(b"".join(packed), _RECORD)


@cache
def _weights(levels: tuple[float, ...]) -> Floats:
    """(levels, scores): the straight lines of `Distributions.quantile`, as one matrix."""
    wanted = [NormalDist().cdf(score) for score in SCORES]
    return np.array([np.interp(wanted, levels, unit) for unit in np.eye(len(levels))])
