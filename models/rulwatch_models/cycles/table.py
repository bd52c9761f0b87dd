"""Cycles of many engines, as they came from a file or a DataFrame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.open_cycle import OpenCycle
from rulwatch_models.cycles.samples import Sampling

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Sampled:
    """How a table's cycles were made of samples, so that more samples can carry on from them."""

    sampling: Sampling  # its rules are by channel, for those that do not take the mean
    first_steps: Ints  # (engines,) the step that is cycle 1
    last_step: Callable[[int], OpenCycle]  # an engine's, which may be unfinished


@dataclass(frozen=True)
class Table:
    """One row for each cycle, in the order of the source, which need not be sorted."""

    channels: Channels
    names: tuple[str, ...]  # of the engines, in order of first appearance
    engines: Ints  # (rows,) indices into `names`
    cycles: Ints  # (rows,) as the source numbers them, which may be from 0
    readings: Floats  # (rows, channels), float64, NaN where missing
    statuses: Mapping[str, str] = field(default_factory=dict)  # of the engines that have one
    unused: tuple[str, ...] = ()  # columns of the source that hold something and were not read
    status_column: str | None = None  # the column of the source that gave `statuses`
    failure_cycles: Floats | None = None  # (engines,) where the source's RUL column reaches 0
    folded: bool = False  # rows were made from several of the source's, and are sorted
    sampled: Sampled | None = None
    times: Floats | None = None  # (rows,) Unix time of each cycle, or NaN, if the source has times
    why_no_times: str | None = None  # if some or all of the source's times could not be used

    def __len__(self) -> int:
        return len(self.cycles)

    @property
    def unfailed(self) -> frozenset[str]:
        """The engines marked as still running, or as removed."""
        return frozenset(name for name, status in self.statuses.items() if status != "failed")

    @property
    def truth(self) -> Floats | None:
        """(engines,) the RUL after each engine's last row, if the source has a sound RUL column."""
        return None if self.failure_cycles is None else self.failure_cycles - self.last_cycles()

    def take(self, rows: Ints | Bools | slice) -> "Table":
        """These rows, in this order. `names` stays whole, so engines keep their indices."""
        return replace(
            self,
            engines=self.engines[rows],
            cycles=self.cycles[rows],
            readings=self.readings[rows],
            times=None if self.times is None else self.times[rows],
        )

    def last_cycles(self) -> Ints:
        """(engines,) the highest cycle number of each of `names`."""
        last = np.zeros(len(self.names), np.int64)
        np.maximum.at(last, self.engines, self.cycles)
        return last

    def to_frame(self) -> "pd.DataFrame":
        """The columns `engine`, `cycle` and one for each channel."""
        import pandas as pd  # the daemon uses tables, and must start without it

        frame = pd.DataFrame(self.readings, columns=self.channels.names, copy=True)
        frame.insert(0, "cycle", self.cycles)
        frame.insert(0, "engine", pd.Index(self.names)[self.engines])
        return frame
