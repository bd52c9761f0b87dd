"""The Python interface to a bundle that only watches. Nothing here has a RUL."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

import pandas as pd

from rulwatch.feeding import Feed, read_frame
from rulwatch_models.bundles.bundle import WatchBundle, load_any_bundle
from rulwatch_models.errors import BundleError
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.request import DateOrder
from rulwatch_models.watching.batch import watch_table
from rulwatch_models.watching.watcher import Watcher


@dataclass(frozen=True)
class Observation:
    """How an engine stands after one cycle."""

    cycle: int
    score: float | None  # 1 is the limit; None in its first two cycles, or if no sensor works
    anomalous: bool
    reason: str | None  # `left_own_normal` or `unlike_fleet`, if anomalous
    sensors: dict[str, float]  # if anomalous, those that moved most, in usual deviations
    flags: tuple[str, ...]


class WatchModel:
    """A loaded bundle that only watches. Make one with `load_watcher`."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    @property
    def bundle(self) -> str:
        """The bundle's name and hash, as the daemon's messages give them."""
        return self._watcher.bundle.label

    def watch(
        self,
        frame: pd.DataFrame,
        *,
        last: bool = False,
        columns: Mapping[str, str] | None = None,
        cycle_from: str | None = None,
        cycle_step: str | float | None = None,
        cycle_rules: Mapping[str, str] | None = None,
        date_order: DateOrder | None = None,
    ) -> pd.DataFrame:
        """What `rulwatch predict` writes. The arguments are those of `Model.predict`."""
        manifest = self._watcher.bundle.manifest
        table = read_frame(
            manifest, frame, columns, cycle_from, cycle_step, cycle_rules, date_order
        )
        result = watch_table(self._watcher, table, last=last)
        return result if table.folded else result.set_axis(frame.index[result.index])

    def engine(self, columns: Mapping[str, str] | None = None) -> "WatchedEngine":
        """Begin following one engine."""
        return WatchedEngine(self._watcher, columns or {})


class WatchedEngine:
    """One engine, fed a cycle at a time. Make one with `WatchModel.engine`."""

    def __init__(self, watcher: Watcher, columns: Mapping[str, str]) -> None:
        self._watcher, self._state = watcher, NEW_STATE
        self._feed = Feed(watcher.bundle.manifest, columns)

    def feed(self, cycle: int, values: Mapping[str, float | None]) -> Observation:
        """Take the engine's next cycle, whose readings are given by name.

        A cycle that cannot be used raises `DataError`, and the engine carries on without it.
        """
        seen, (self._state,) = self._watcher.advance([self._state], *self._feed.take(cycle, values))
        score, anomalous = float(seen.score[-1]), bool(seen.anomalous[-1])
        return Observation(
            cycle=int(cycle),
            score=None if math.isnan(score) else score,
            anomalous=anomalous,
            reason=seen.reasons[-1],
            sensors=dict(seen.evidence(-1)) if anomalous else {},
            flags=seen.flags[-1],
        )


def load_watcher(bundle: str | PathLike[str]) -> WatchModel:
    """Load a bundle that only watches, from its folder."""
    loaded = load_any_bundle(bundle)
    if not isinstance(loaded, WatchBundle):
        raise BundleError(f"the bundle {bundle} predicts RUL: open it with rulwatch.load")
    return WatchModel(Watcher(loaded))
