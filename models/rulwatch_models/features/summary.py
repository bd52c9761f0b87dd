"""What the networks and the calibration read from a life. Training and serving both use this."""

from enum import IntEnum

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.state import (
    AVERAGES,
    BASELINE,
    BASELINE_SHARE,
    FASTEST,
    LIFELONG,
    States,
    spans,
)


class History(IntEnum):
    """How much of an engine's life was seen. Each kind is calibrated apart."""

    WHOLE = 0
    JOINED_LATE = 1
    JUST_JOINED = 2
    INTERRUPTED = 3


def summarise(manifest: Manifest, states: States) -> Floats:
    """The life summaries, (engines, summary_size). The columns of wear come first."""
    sensors, channels, cap = len(manifest.used.sensors), len(manifest.used.names), manifest.cap
    averages = _averages(states)
    baseline = averages[:, BASELINE, channels:-1]
    later = averages[:, LIFELONG:, channels:-1]
    age = np.minimum(states["used_age"], manifest.oldest) / cap
    seen = np.minimum(states["seen"], manifest.oldest) / cap
    unseen = np.minimum(states["first_age"] - 1, manifest.oldest) / cap
    columns = [
        baseline,
        (later - baseline[:, None]).reshape(len(states), -1),
        3 * (later[:, 1:-1] - later[:, 2:]).reshape(len(states), -1),
        averages[:, LIFELONG, sensors:channels],  # the mix of operating conditions
        10 * averages[:, [BASELINE, FASTEST + 1], -1],  # how much was filled in
        2 * states["weights"][:, FASTEST:] / (spans(manifest) + 1) - 1,  # how much was skipped
        *(age - 1, np.log(age + 0.1), seen - 1, np.log(seen + 0.02), unseen, np.tanh(4 * unseen)),
    ]
    return np.column_stack(columns).astype(np.float32)


def wear_columns(manifest: Manifest) -> int:
    """How many columns of a life summary are made from wear indicators."""
    return (AVERAGES + AVERAGES - FASTEST - 1) * int(manifest.scaling.wear.shape[2])


def summary_size(manifest: Manifest) -> int:
    """The length of a life summary."""
    return wear_columns(manifest) + len(manifest.used.settings) + 2 + (AVERAGES - FASTEST) + 6


def history(manifest: Manifest, states: States) -> Ints:
    """The `History` of each life, (engines,)."""
    baseline_cycles = BASELINE_SHARE * manifest.cap
    late = states["first_age"] > baseline_cycles / 3
    kinds = np.where(late, History.JOINED_LATE, History.WHOLE)
    kinds[states["longest_gap"] > baseline_cycles / 2] = History.INTERRUPTED
    kinds[late & (states["seen"] < baseline_cycles)] = History.JUST_JOINED
    return kinds


def drift(manifest: Manifest, states: States) -> Floats:
    """How far each sensor is from the engine's own baseline, (engines, sensors)."""
    averages = _averages(states)[..., : len(manifest.used.sensors)]
    return averages[:, FASTEST + 1] - averages[:, BASELINE]


def _averages(states: States) -> Floats:
    averages: Floats = states["sums"] / states["weights"][..., None]
    return averages
