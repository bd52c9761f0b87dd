"""How the Python interface takes its cycles, for either kind of bundle."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import AnyManifest
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.cycles.admission import LifeSoFar, admit
from rulwatch_models.cycles.readings import NamedReadings
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen
from rulwatch_models.files.parts import MAX_CYCLE
from rulwatch_models.files.reading import table_from_frame
from rulwatch_models.files.request import DateOrder, sampling_of


def read_frame(
    manifest: AnyManifest,
    frame: pd.DataFrame,
    columns: Mapping[str, str] | None,
    cycle_from: str | None,
    cycle_step: str | float | None,
    cycle_rules: Mapping[str, str] | None,
    date_order: DateOrder | None,
) -> Table:
    """A table with the bundle's channels."""
    sampling = sampling_of(cycle_from, cycle_step, cycle_rules)
    return table_from_frame(
        frame,
        channels=manifest.channels,
        required=manifest.used,
        columns=columns,
        sampling=sampling_for(manifest, sampling, columns or {}),
        date_order=date_order,
    )


class Feed:
    """Screens and admits one engine's cycles, as they come."""

    def __init__(self, manifest: AnyManifest, columns: Mapping[str, str]) -> None:
        self._manifest, self._named = manifest, NamedReadings(manifest.channels, columns)
        self._known = range(0)
        self._wild: dict[int, Floats] = {}  # cycles after a jump, until others confirm it

    def take(self, cycle: int, values: Mapping[str, float | None]) -> tuple[Ints, Ints, Floats]:
        """The engine, ages and readings to advance by: this cycle, after any that it confirms."""
        manifest = self._manifest
        if not self._known.stop <= cycle <= MAX_CYCLE or cycle != int(cycle):
            raise DataError(
                f"cycle {cycle} must be a whole number from {self._known.stop} up to {MAX_CYCLE:,}"
            )
        readings = np.array(self._named.row(self._named.by_channel(values)), np.float64)
        for refusal in screen(manifest, readings[None]).values():
            raise DataError(f"cycle {cycle}: {refusal.detail}")

        life = LifeSoFar(self._known, wild=list(self._wild))
        admission = admit([int(cycle)], [readings.tobytes()], life, manifest)
        waiting = self._wild | {int(cycle): readings}
        if admission.wild:
            self._wild = waiting
            raise DataError(f"cycle {cycle} is far from the others; it waits for more like it")
        ages = np.array(sorted(age for age in waiting if self._known.stop <= age <= cycle))
        self._known = range(admission.believed.start, int(cycle) + 1)
        self._wild = {age: held for age, held in waiting.items() if age > cycle}
        return np.zeros_like(ages), ages, np.array([waiting[age] for age in ages])
