"""The life summary: what the networks are told of an engine's whole life so far.

It is made of named parts, and a bundle's manifest lists those that its networks read. A part never
changes once a release has had it, or that release's bundles would predict differently.
"""

from enum import IntEnum

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.shifts import sound_averages
from rulwatch_models.features.state import (
    BASELINE,
    BASELINE_SHARE,
    FASTEST,
    LIFELONG,
    ROUGHNESS_SPAN,
    States,
    averages,
    full_weights,
    record_type,
)

_USUAL_DISORDER = 1.5


class History(IntEnum):
    """How much of an engine's life was seen, and how well. Each kind is calibrated apart."""

    WHOLE = 0
    JOINED_LATE = 1
    JUST_JOINED = 2
    INTERRUPTED = 3
    # The rest are whole too, but for the state of their sensors.
    NOISY = 4
    AMBIGUOUS_SHIFT = 5


class _Parts:
    """Each public method is a part, (engines, ...). Bare factors bring a part's size near 1."""

    def __init__(self, manifest: Manifest, states: States) -> None:
        self._manifest, self._states = manifest, states
        self._averages = sound_averages(manifest, states)
        self._wear = self._averages[..., len(manifest.used.names) : -1]

    def baseline(self) -> Floats:
        """The wear indicators when the engine was first seen."""
        return self._wear[:, BASELINE]

    def change(self) -> Floats:
        """How far each of their averages is from that."""
        return self._wear[:, LIFELONG:] - self._wear[:, BASELINE, None]

    def trend(self) -> Floats:
        """Each exponential average less the next slower one, which says how fast they move."""
        return 3 * (self._wear[:, FASTEST:-1] - self._wear[:, FASTEST + 1 :])

    def level(self) -> Floats:
        """Where they are now, whatever they were when new."""
        return self._wear[:, FASTEST]

    def latest(self) -> Floats:
        """What the very newest cycles add to the level."""
        level = averages(self._states, [FASTEST])[:, 0, len(self._manifest.used.names) : -1]
        latest: Floats = self._states["latest"] - level
        return latest

    def roughness(self) -> Floats:
        """How noisy they are, as a logarithm."""
        weights = np.maximum(self._states["weights"][:, ROUGHNESS_SPAN, None], 1e-300)
        roughness: Floats = np.log(0.03 + self._states["roughness"] / weights)
        return roughness

    def disorder(self) -> Floats:
        """How unfamiliar the pattern of the sensors' moves is. It is 0 for most sound engines."""
        disorder: Floats = np.log(np.maximum(self._states["disorder"] / _USUAL_DISORDER, 1))
        return disorder

    def conditions(self) -> Floats:
        """The mean settings, which stand for the mix of operating conditions."""
        used = self._manifest.used
        return self._averages[:, LIFELONG, len(used.sensors) : len(used.names)]

    def filled_in(self) -> Floats:
        """The share of readings that were filled in or set aside: at first, and lately."""
        aside = self._states["aside"].mean(axis=1, keepdims=True)
        filled_in: Floats = 10 * (self._averages[:, [BASELINE, FASTEST + 1], -1] + aside)
        return filled_in

    def skipped(self) -> Floats:
        """How empty each average is: 0 if no cycle is missing from its span, and -1 if all are."""
        skipped: Floats = self._states["weights"][:, FASTEST:] / full_weights(self._manifest) - 1
        return skipped

    def age(self) -> Floats:
        """The cycles that the engine is known to have run, and whether that is its whole life.

        A counter that starts at 400 may belong to an old engine, or to one just overhauled, so
        only the cycles since then count.
        """
        first_age, used_age = self._states["first_age"], self._states["used_age"]
        late = _start_unknown(self._manifest, self._states)
        age = self._in_caps(used_age - np.where(late, first_age - 1, 0))
        return np.column_stack([age, np.log(age + 0.1), np.log(age + 0.02), late])

    def counter(self) -> Floats:
        """The cycle number, taken at its word."""
        age = self._in_caps(self._states["used_age"])
        return np.column_stack([age - 1, np.log(age + 0.1)])

    def seen(self) -> Floats:
        """How many cycles were used."""
        seen = self._in_caps(self._states["seen"])
        return np.column_stack([seen - 1, np.log(seen + 0.02)])

    def unseen(self) -> Floats:
        """How many cycles the counter says came before the first that was seen."""
        unseen = self._in_caps(self._states["first_age"] - 1)
        return np.column_stack([unseen, np.tanh(4 * unseen)])

    def _in_caps(self, cycles: Ints) -> Floats:
        """No network has learnt what lies beyond the oldest training engine."""
        return np.minimum(np.maximum(cycles, 0), self._manifest.oldest) / self._manifest.cap


def _chosen_parts(manifest: Manifest, states: States) -> dict[str, Floats]:
    parts = _Parts(manifest, states)
    return {
        name: getattr(parts, name)().reshape(len(states), -1) for name in manifest.inputs.summary
    }


def summarise(manifest: Manifest, states: States) -> Floats:
    """The life summaries, (engines, summary), as the networks read them."""
    parts = _chosen_parts(manifest, states).values()
    summary = np.hstack([np.empty((len(states), 0)), *parts], dtype=np.float32)
    return rescale(manifest, summary)


def rescale(manifest: Manifest, summary: Floats) -> Floats:
    """Put summaries on the bundle's scale, if it has one, drawing in values that lie far out."""
    mean, std = manifest.inputs.mean, manifest.inputs.std
    if mean is None or std is None:
        return summary
    return 2 * np.arcsinh((summary - mean.astype(np.float32)) / (2 * std).astype(np.float32))


def summary_columns(manifest: Manifest) -> list[str]:
    """The part that each column of a life summary belongs to."""
    any_state = np.zeros(1, record_type(manifest))
    parts = _chosen_parts(manifest, any_state)
    return [name for name, part in parts.items() for _ in range(part.shape[1])]


def history(manifest: Manifest, states: States) -> Ints:
    """The `History` of each engine, (engines,)."""
    baseline_cycles = BASELINE_SHARE * manifest.cap
    late = _start_unknown(manifest, states)
    kinds = np.where(states["noisy"], History.NOISY, History.WHOLE)
    kinds[states["ambiguous"]] = History.AMBIGUOUS_SHIFT
    kinds[late] = History.JOINED_LATE
    kinds[(states["longest_gap"] > baseline_cycles / 2) & ~late] = History.INTERRUPTED
    kinds[late & (states["seen"] * manifest.pace.step < baseline_cycles)] = History.JUST_JOINED
    return kinds


def _start_unknown(manifest: Manifest, states: States) -> Bools:
    """Missing the first few cycles earns the flag `joined_late`, but leaves the age known."""
    unknown: Bools = states["first_age"] > manifest.pace.late_after
    return unknown


def apart_from_sensors(kinds: Ints) -> Ints:
    """The `History` of each engine as far as its age goes, which no sensor changes."""
    return np.where(kinds >= History.NOISY, History.WHOLE, kinds)


def drift(manifest: Manifest, states: States) -> Floats:
    """How far each sensor is from the engine's own baseline, (engines, sensors)."""
    means = sound_averages(manifest, states, [BASELINE, FASTEST + 1])
    return (means[:, 1] - means[:, 0])[:, : len(manifest.used.sensors)]
