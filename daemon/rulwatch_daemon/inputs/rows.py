"""From the fields of a record to the readings of a bundle's channels."""

from functools import lru_cache
from math import hypot, nan
from struct import Struct
from typing import Any

from rulwatch_daemon.channels import ChannelSet
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.fields import SENSORS, SETTINGS, Fields
from rulwatch_daemon.inputs.values import MAX_READING
from rulwatch_models.cycles.columns import IGNORE, mapped, match_channel
from rulwatch_models.cycles.renaming import positional_names

NO_NUMBER = "write a number within ±1e30 with a decimal point, or null"


class BundleRows:
    def __init__(self, channels: ChannelSet) -> None:
        self._channels, self._columns = channels.known, channels.columns
        self._names = channels.known.names
        self._used = {self._names.index(name) for name in channels.used.names}
        self._pack = Struct(f"{len(self._names)}d").pack
        self._channel_at = lru_cache(maxsize=4096)(self._find_channel_at)

    def fill(self, cycle: Cycle, fields: Fields, *, is_sample: bool) -> None:
        """Give the cycle its readings."""
        row = self._row(fields)
        cycle.readings = self._pack(*row)
        if is_sample:
            cycle.row = row

    def no_channel(self) -> UnusableError:
        detail = f"no field names a channel such as {self._channels.sensors[0]}"
        return UnusableError("unmapped", f"{detail}; set `columns`, or `select` for a list of tags")

    def _row(self, fields: Fields) -> list[float]:
        """A reading for each of the bundle's channels, NaN where it is missing."""
        names, named = self._names, fields.readings
        if isinstance(fields.get(SENSORS), list) or not named:
            row = self._positional(fields)
        else:
            row = [named[name][1] if name in named else nan for name in names]
        if set(map(type, row)) == {float} and hypot(*row) <= MAX_READING:  # the usual case, quickly
            return [value + 0.0 for value in row] if 0.0 in row else row
        for place, value in enumerate(row):
            if type(value) is float and -MAX_READING <= value <= MAX_READING:
                row[place] = value + 0.0
            elif value is not nan:
                reading = values.number(value)
                if reading is None and place in self._used:
                    raise UnusableError("invalid", f"{names[place]}: {NO_NUMBER}")
                row[place] = nan if reading is None else reading
        return row

    def _positional(self, fields: Fields) -> list[Any]:
        if fields.readings:
            raise UnusableError("invalid", "readings are both named and positional")
        if SENSORS not in fields.roles and SETTINGS not in fields.roles:
            return [nan] * len(self._names)
        settings, sensors = fields.get(SETTINGS) or [], fields.get(SENSORS) or []
        if not (isinstance(settings, list) and isinstance(sensors, list)):
            raise UnusableError("invalid", "settings and sensors are lists, or objects by name")
        expected = len(self._channels.settings), len(self._channels.sensors)
        if (len(settings), len(sensors)) == expected:
            return settings + sensors
        if row := self._as_recorded(settings, sensors):
            return row
        raise UnusableError(
            "wrong_length",
            f"got {len(settings)} settings and {len(sensors)} sensors, "
            f"where the bundle takes {expected[0]} and {expected[1]}",
        )

    def _as_recorded(self, settings: list[Any], sensors: list[Any]) -> list[Any] | None:
        """A bundle that was trained on such lists may take `sensor_3` for a setting, or lack one
        that was always null. They fit if they have all its channels, and no other reading.
        """
        found: dict[str | None, Any] = {}
        names = positional_names(len(settings), len(sensors))
        for name, value in zip(names, settings + sensors, strict=True):
            channel = self._channel_at(name)
            if channel != IGNORE and (channel or value is not None):
                if not channel or channel in found:
                    return None
                found[channel] = value
        return [found[name] for name in self._names] if len(found) == len(self._names) else None

    def _find_channel_at(self, name: str) -> str | None:
        is_ignored = mapped(name, self._columns) == IGNORE
        channel = match_channel(name, self._channels, self._columns)
        return channel or (IGNORE if is_ignored else None)
