"""An engine's state: its rolling buffer, and the running averages of its life.

A state is one record of fixed size, updated a cycle at a time. So a cycle costs the same at any
age, and nothing can depend on a later cycle. `tracker` updates states, and `summary` reads them.
"""

from enum import IntFlag, auto
from functools import cache
from typing import NewType

import numpy as np
from numpy.typing import NDArray

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest

State = NewType("State", bytes)  # one record, as callers keep it
States = NDArray[np.void]  # (engines,) records
NEW_STATE = State(b"")

# Lengths are shares of the RUL cap, so that they suit slow machines as well as fast ones. With a
# cap of 125 the baseline is the first 30 cycles, and the spans run from 5 to 150.
BASELINE_SHARE = 0.24
SPAN_SHARES = (0.04, 0.1, 0.24, 0.56, 1.2)
LATEST_SHARE = 0.008

# The rows of a record's `sums` and `weights`: the baseline, the mean of the whole life, then an
# exponential average for each span.
BASELINE, LIFELONG, FASTEST = 0, 1, 2
AVERAGES = FASTEST + len(SPAN_SHARES)
EVERY_AVERAGE = slice(None)
ROUGHNESS_SPAN = FASTEST + 2  # the average whose span the roughness shares


class Flag(IntFlag):
    """What a reader of a prediction should know about the cycles behind it."""

    WARMING_UP = auto()
    JOINED_LATE = auto()
    GAP = auto()
    MISSING_SENSOR = auto()
    STUCK_SENSOR = auto()
    OUTLIER = auto()
    BEYOND_TRAINING = auto()
    SHIFTED_SENSOR = auto()
    RECOVERED = auto()


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    return tuple(name.lower() for name, flag in Flag.__members__.items() if bits & flag)


def spans(manifest: Manifest) -> Floats:
    """The spans of the exponential averages, in cycles."""
    return _lengths(manifest.cap, manifest.pace.step)[0]


def full_weights(manifest: Manifest) -> Floats:
    """The weight that each exponential average reaches if no cycle is missing."""
    return _lengths(manifest.cap, manifest.pace.step)[1]


@cache  # every cycle asks for them several times
def _lengths(cap: int, step: int) -> tuple[Floats, Floats]:
    lengths = np.maximum(cap * np.array(SPAN_SHARES), 2 * step)
    weights = (lengths + 1) / (2 * step)
    lengths.flags.writeable = weights.flags.writeable = False
    return lengths, weights


def averages(states: States, which: list[int] | slice = EVERY_AVERAGE) -> Floats:
    """(engines, which, columns), in the columns of `sums`."""
    # After a very long gap, or before the first usable cycle, a weight can be 0.
    means: Floats = states["sums"][:, which] / np.maximum(states["weights"][:, which, None], 1e-300)
    return means


def record_type(manifest: Manifest) -> np.dtype[np.void]:
    """The fields of a state."""
    sensors, channels = len(manifest.used.sensors), len(manifest.used.names)
    indicators = manifest.scaling.wear.shape[2]
    return np.dtype(
        [
            ("age", "i8"),  # at the newest cycle
            ("used_age", "i8"),  # at the newest cycle that had enough working sensors
            ("first_age", "i8"),
            ("gap_age", "i8"),  # just after the newest gap
            ("longest_gap", "i8"),
            ("seen", "i8"),  # how many cycles were used
            ("flags", "i8"),
            ("recovered_age", "i8"),  # when it last came to read like new, or 0
            ("raw", "f8", (sensors,)),  # the newest readings, to notice that they repeat
            # Columns: sensors, settings, wear indicators, the share of sensors filled in.
            ("sums", "f8", (AVERAGES, channels + indicators + 1)),
            ("weights", "f8", (AVERAGES,)),
            ("latest", "f8", (indicators,)),  # the wear indicators, hardly smoothed
            ("roughness", "f8", (indicators,)),  # a sum of how far they stray from their average
            ("disorder", "f8", (2,)),  # how unlike training the sensors move: lately, and since new
            ("pause_age", "i8"),  # just after the newest gap that emptied the fastest average
            ("before_pause", "f8", (indicators,)),  # the wear indicators as that gap began
            ("window", "f4", (manifest.window, manifest.buffer_width)),  # the buffer
            ("conditions", "i4", (len(manifest.scaling.wear),)),  # the cycles used in each
            ("repeats", "i4", (sensors,)),
            ("jumped", "?", (sensors,)),
            ("aside", "?", (sensors,)),  # suspected of a shift, and left out of the summary
            ("shifted", "?", (sensors,)),  # beyond doubt
            ("ambiguous", "?"),  # whether another sensor may as well be to blame
            ("noisy", "?"),  # whether all the sensors disagree more than usual
            ("unusable", "i1", (sensors,)),  # how often it was wild or missing of late
            ("fault", "i1", (sensors,)),  # a `SensorFault`
        ],
        align=True,
    )
