"""Which cycle numbers to believe. The daemon and `predict` both go by this rule.

One garbled counter must not make an engine look ancient, nor put every true cycle after it out of
order. So a number far from the engine's others is wild until neighbours bear it out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rulwatch_models.arrays import Bools, Ints

if TYPE_CHECKING:
    from rulwatch_models.bundles.manifest import Manifest

# Why a cycle is held back: its number is not believed, or came before with other readings.
WILD, CONFLICT = "wild_cycle", "conflict"

WITNESSES = 3  # so many cycles close together are believed, however far they jumped


def longest_step(manifest: Manifest) -> int:
    """How far a cycle number may lie from its neighbour, and be believed at once."""
    return max(manifest.window, manifest.oldest // 10)


def believed_ages(ages: Iterable[int], known: range | None, manifest: Manifest) -> range:
    """The stretch of a life that is believed once `ages` arrive, where `known` was before.

    Witnesses only ever carry it forwards. Numbers far below the known ones are more likely a
    counter that restarted than the engine's past, and only an overhaul can settle that.
    """
    step = longest_step(manifest)
    runs: list[list[int]] = []
    for age in sorted({*ages, known[0], known[-1]} if known else set(ages)):
        if runs and (age - runs[-1][-1] <= step or (known and known[0] < age <= known[-1])):
            runs[-1].append(age)
        else:
            runs.append([age])
    if known:
        runs = [run for run in runs if run[-1] >= known[0]]
    anchored = bool(known) or (bool(runs) and runs[0][0] <= manifest.oldest)
    believed = [run for run in runs if len(run) >= WITNESSES or (anchored and run is runs[0])]
    return range(believed[0][0], believed[-1][-1] + 1) if believed else range(0)


def wild_cycles(cycles: Ints, manifest: Manifest) -> Bools:
    """Of one engine's sorted, distinct cycle numbers (n,), those left in quarantine (n,)."""
    believed = believed_ages(cycles.tolist(), None, manifest)
    return np.logical_or(cycles < believed.start, cycles >= believed.stop)
