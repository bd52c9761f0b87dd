"""Cycles of many engines, as they came from a file or a DataFrame."""

from dataclasses import dataclass

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.channels import Channels


@dataclass(frozen=True)
class Table:
    """One row for each cycle, in the order of the source, which need not be sorted."""

    channels: Channels
    names: tuple[str, ...]  # of the engines, in order of first appearance
    engines: Ints  # (rows,) indices into `names`
    cycles: Ints  # (rows,)
    readings: Floats  # (rows, channels), float64, NaN where missing
    unfailed: frozenset[str] = frozenset()  # engines marked as still running, or removed

    def __len__(self) -> int:
        return len(self.cycles)
