"""Readings of channels that the bundle lacks. They are stored, so the next bundle can use them."""

from collections.abc import Mapping
from math import isnan

from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.any_channel import OpenSorter
from rulwatch_daemon.inputs.fields import Fields
from rulwatch_models.cycles.channels import Channels


class OtherChannels:
    """Takes of a record's unread fields those that `bundle = "none"` would have recorded."""

    def __init__(self, known: Channels, columns: Mapping[str, str]) -> None:
        self._known = known.names
        self._sorter = OpenSorter(Channels((), ()), columns)

    def fill(self, cycle: Cycle, fields: Fields) -> None:
        """Call this once the cycle has the bundle's readings."""
        # A bundle that had learnt one more channel would no longer fit positional lists.
        if not (fields.unread and fields.readings):
            return
        others = {name: one for name, one in self._readings(fields) if name not in self._known}
        if cycle.row is None:
            cycle.others = others
        elif others:  # a sample's are folded with the rest of its row
            cycle.channels, cycle.row = (*self._known, *others), [*cycle.row, *others.values()]

    def _readings(self, fields: Fields) -> list[tuple[str, float]]:
        found = []
        for name, value in fields.unread.items():
            try:
                readings = self._sorter.sort({name: value}).readings
            except UnusableError:  # a field that the bundle does without must not cost the cycle
                continue
            found += [(channel, values.number(one)) for channel, (_, one) in readings.items()]
        return [(channel, one) for channel, one in found if one is not None and not isnan(one)]
