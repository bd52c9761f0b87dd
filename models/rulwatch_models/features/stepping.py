"""Takes many engines' states through their cycles together, whatever a state records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest
from rulwatch_models.features.screening import Standardised, standardise
from rulwatch_models.features.state import State, States

_CHUNK = 2048  # states handed out at a time: this bounds memory on large inputs
_Kind = TypeVar("_Kind", bound=AnyManifest)


class Stepper(ABC, Generic[_Kind]):
    """Each engine takes its cycles one at a time, so results never depend on the batching."""

    def __init__(self, manifest: _Kind, record: np.dtype[np.void]) -> None:
        self._manifest, self._record = manifest, record

    def unpack(self, states: Sequence[State]) -> States:
        """Copy states into records that `follow` may change."""
        blank = bytes(self._record.itemsize)
        return np.frombuffer(bytearray().join(state or blank for state in states), self._record)

    def pack(self, states: States) -> list[State]:
        """The inverse of `unpack`."""
        return list(self._opaque(states).tolist())

    def follow(
        self, states: States, engines: Ints, ages: Ints, readings: Floats, wanted: Bools
    ) -> Iterator[tuple[Ints, States]]:
        """Advance `states` in place, yielding the `wanted` rows and the state after each.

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
            records, whose, their_ages = after.view(self._record), engines[rows], ages[rows]
            edges = [0, *np.flatnonzero(np.diff(turn[rows])) + 1, len(rows)]
            for step in map(slice, edges, edges[1:]):
                # Unless it clips, `take` makes one more copy.
                opaque.take(whose[step], out=after[step], mode="clip")
                self._step(records[step], their_ages[step], cycles[step])
                opaque[whose[step]] = after[step]
            kept = wanted[rows]
            gathered.append((rows, after) if kept.all() else (rows[kept], after[kept]))
            count = sum(len(some) for some, _ in gathered)
            if count >= _CHUNK or (count and start + _CHUNK >= len(order)):
                rows, after = map(_joined, zip(*gathered, strict=True))
                yield rows, after.view(self._record)
                gathered = []

    def _opaque(self, states: States) -> States:
        # NumPy copies plain bytes many times faster than it copies records field by field.
        return states.view(f"V{self._record.itemsize}")

    @abstractmethod
    def _step(self, states: States, ages: Ints, cycles: Standardised) -> None:
        """Take one cycle into each of `states`."""


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _turns(engines: Ints) -> Ints:
    """Number each engine's rows 0, 1, 2 and so on."""
    order = np.argsort(engines, kind="stable")
    turns = np.empty(len(engines), np.int64)
    turns[order] = np.arange(len(engines)) - np.searchsorted(engines[order], engines[order])
    return turns
