"""What is remembered of an engine: its rolling window and the running averages of its life.

A life is one fixed-size record, updated a cycle at a time, so a cycle costs the same at any age
and nothing can depend on a later one. Many engines take each step together.
"""

from collections.abc import Iterator, Sequence
from enum import IntFlag, auto
from typing import NewType

import numpy as np
from numpy.typing import NDArray

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.screening import Standardised, standardise, tolerated_faults

State = NewType("State", bytes)  # one record, as callers keep it
States = NDArray[np.void]  # (engines,) records
NEW_STATE = State(b"")

# Lengths are shares of the RUL cap, so that they suit slow machines as well as fast ones.
BASELINE_SHARE = 0.24
SPAN_SHARES = (0.04, 0.1, 0.24, 0.56, 1.2)

# The rows of a record's `sums` and `weights`.
BASELINE, LIFELONG, FASTEST = 0, 1, 2
AVERAGES = FASTEST + len(SPAN_SHARES)

_CHUNK = 2048  # records handed out at a time: this bounds memory on large inputs


class Flag(IntFlag):
    """What a reader of a prediction should know about the cycles behind it."""

    WARMING_UP = auto()
    JOINED_LATE = auto()
    GAP = auto()
    MISSING_SENSOR = auto()
    STUCK_SENSOR = auto()
    OUTLIER = auto()
    BEYOND_TRAINING = auto()


def spans(manifest: Manifest) -> Floats:
    """The spans of the exponential averages, in cycles."""
    return np.array([max(manifest.cap * share, 2) for share in SPAN_SHARES])


class StateTracker:
    """Takes engines' states through their cycles."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._sensors = sensors = len(manifest.used.sensors)
        self._decay = np.concatenate([[1, 1], 1 - 2 / (spans(manifest) + 1)])
        channels = len(manifest.used.names)
        self._record = np.dtype(
            [
                ("age", "i8"),  # at the newest cycle
                ("used_age", "i8"),  # at the newest cycle that had enough working sensors
                ("first_age", "i8"),
                ("gap_age", "i8"),  # just after the newest gap
                ("longest_gap", "i8"),
                ("seen", "i8"),
                ("flags", "i8"),
                ("raw", "f8", (sensors,)),
                # Columns: sensors, settings, wear indicators, the share of sensors filled in.
                ("sums", "f8", (AVERAGES, channels + manifest.scaling.wear.shape[2] + 1)),
                ("weights", "f8", (AVERAGES,)),
                ("window", "f4", (manifest.window, channels)),
                ("repeats", "i4", (sensors,)),
                ("jumped", "?", (sensors,)),
            ],
            align=True,
        )

    def unpack(self, states: Sequence[State]) -> States:
        """Copy states into records that `follow` may change."""
        blank = bytes(self._record.itemsize)
        return np.frombuffer(bytearray().join(life or blank for life in states), self._record)

    def pack(self, states: States) -> list[State]:
        """The inverse of `unpack`."""
        return list(self._opaque(states).tolist())

    def follow(
        self, states: States, engines: Ints, ages: Ints, readings: Floats, wanted: Bools
    ) -> Iterator[tuple[Ints, States]]:
        """Advance `states` in place, yielding the `wanted` rows and the life after each.

        `engines`, `ages` and `wanted` are (rows,), and `readings` is (rows, channels). Each
        engine's rows are in order of age, and have passed screening.
        """
        turn = _turns(engines)
        order = np.argsort(turn, kind="stable")
        opaque = self._opaque(states)
        # Wanted rows may be few and far between, and the networks like them in bulk.
        gathered: list[tuple[Ints, States]] = []
        for start in range(0, len(order), _CHUNK):
            rows = order[start : start + _CHUNK]
            cycles = standardise(self._manifest, readings[rows])
            after = np.empty(len(rows), opaque.dtype)
            edges = [0, *np.flatnonzero(np.diff(turn[rows])) + 1, len(rows)]
            for step in map(slice, edges, edges[1:]):
                after[step] = opaque[engines[rows[step]]]
                self._step(after[step].view(self._record), ages[rows[step]], cycles, step)
                opaque[engines[rows[step]]] = after[step]
            gathered.append((rows[wanted[rows]], after[wanted[rows]]))
            count = sum(len(kept) for kept, _ in gathered)
            if count >= _CHUNK or (count and start + _CHUNK >= len(order)):
                rows, after = map(np.concatenate, zip(*gathered, strict=True))
                yield rows, after.view(self._record)
                gathered = []

    def _opaque(self, states: States) -> States:
        # NumPy copies plain bytes many times faster than it copies records field by field.
        return states.view(f"V{self._record.itemsize}")

    def _step(self, states: States, ages: Ints, cycles: Standardised, rows: slice) -> None:
        """Take one cycle into each of `states`."""
        stuck, outlier = self._find_faults(states, ages, cycles, rows)
        faulty = stuck | outlier | np.isnan(cycles.sensors[rows])
        scaling, condition = self._manifest.scaling, cycles.condition[rows]
        sensors = _fill_in(cycles.sensors[rows], faulty, condition, scaling.precision)
        projection = scaling.wear[condition]
        wear = (sensors[:, None] @ projection[:, :-1])[:, 0] + projection[:, -1]
        faults = faulty.sum(axis=1)
        values = np.column_stack([sensors, cycles.settings[rows], wear, faults / self._sensors])

        usable = faults <= tolerated_faults(self._sensors)
        if usable.all():
            self._remember(states, ages, values)
        else:
            kept = states[usable]
            self._remember(kept, ages[usable], values[usable])
            states[usable] = kept

        window = self._manifest.window
        states["age"] = ages
        states["flags"] = (
            Flag.WARMING_UP.value * (states["seen"] < window)
            + Flag.JOINED_LATE.value * (states["first_age"] > 1)
            + Flag.GAP.value * (states["gap_age"] > np.maximum(ages - window, 0))
            + Flag.MISSING_SENSOR.value * ~cycles.complete[rows]
            + Flag.STUCK_SENSOR.value * stuck.any(axis=1)
            + Flag.OUTLIER.value * outlier.any(axis=1)
            + Flag.BEYOND_TRAINING.value * (ages > self._manifest.oldest)
        )

    def _find_faults(
        self, states: States, ages: Ints, cycles: Standardised, rows: slice
    ) -> tuple[Bools, Bools]:
        """Find the stuck sensors and the outliers, each (engines, sensors)."""
        scaling = self._manifest.scaling
        states["repeats"] = (states["repeats"] + 1) * (cycles.raw[rows] == states["raw"])
        states["raw"] = cycles.raw[rows]
        stuck = states["repeats"] >= scaling.stuck_after

        # A jump is doubted only once, and only if it is alone. One that lasts, or that other
        # sensors share, may be real damage, and must reach the networks.
        weights = np.maximum(states["weights"][:, FASTEST, None], 1)
        recent = states["sums"][:, FASTEST, : self._sensors] / weights
        jumped = np.abs(cycles.sensors[rows] - recent) > scaling.jump
        alone = (jumped.sum(axis=1) == 1) & (states["seen"] > 0) & (ages == states["used_age"] + 1)
        doubted = jumped & alone[:, None] & ~states["jumped"]
        states["jumped"] = jumped
        return stuck, (cycles.wild[rows] | doubted) & ~stuck

    def _remember(self, states: States, ages: Ints, values: Floats) -> None:
        """Roll the window on, and add `values`, (engines, columns), to the averages."""
        new = states["seen"] == 0
        elapsed = np.where(new, 1, ages - states["used_age"])
        decay = self._decay ** elapsed[:, None]
        share = np.ones_like(decay)
        share[:, BASELINE] = states["seen"] < BASELINE_SHARE * self._manifest.cap
        states["sums"] = states["sums"] * decay[..., None] + share[..., None] * values[:, None]
        states["weights"] = states["weights"] * decay + share

        window = states["window"]
        window[:, :-1] = window[:, 1:]
        window[:, -1] = values[:, : window.shape[2]]
        if new.any():
            window[new] = values[new, None, : window.shape[2]]
            states["first_age"][new] = ages[new]
        states["gap_age"] = np.where(elapsed > 1, ages, states["gap_age"])
        states["longest_gap"] = np.maximum(states["longest_gap"], elapsed - 1)
        states["used_age"] = ages
        states["seen"] += 1


def _turns(engines: Ints) -> Ints:
    """Number each engine's rows 0, 1, 2 and so on."""
    order = np.argsort(engines, kind="stable")
    turns = np.empty(len(engines), np.int64)
    turns[order] = np.arange(len(engines)) - np.searchsorted(engines[order], engines[order])
    return turns


def _fill_in(sensors: Floats, faulty: Bools, condition: Ints, precision: Floats) -> Floats:
    """Replace faulty readings, (engines, sensors), by their expected value given the others."""
    if not faulty.any():
        return sensors
    filled = np.where(faulty, 0, sensors)
    rows = faulty.any(axis=1)
    unknown, precision = faulty[rows], precision[condition[rows]]
    system = np.where(unknown[:, :, None] & unknown[:, None], precision, np.eye(faulty.shape[1]))
    pull = -(precision @ filled[rows, :, None]) * unknown[..., None]
    filled[rows] += np.linalg.solve(system, pull)[..., 0]
    return filled
