"""Reading a record when there is no bundle: each number in it is a channel, under its own name."""

import re
from math import isnan
from typing import Any

from rulwatch_daemon.channels import ChannelSet, check_room
from rulwatch_daemon.core.policy import FIELD_ROLES
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.fields import (
    LABEL,
    NOT_READINGS,
    SENSORS,
    SETTINGS,
    TIME,
    VALUES,
    Fields,
    FieldSorter,
)
from rulwatch_daemon.inputs.rows import NO_NUMBER
from rulwatch_models.cycles.columns import IGNORE, mapped, spelling
from rulwatch_models.cycles.readings import MAX_NAME
from rulwatch_models.cycles.renaming import positional_names

# Sparkplug's own metrics, and those that no birth has named.
_NOT_CHANNELS = re.compile(r"\s*|bdSeq|alias \d+|((Node|Device) Control|Properties)/.*")
# With a number in them, these words for an engine more often name a part that is measured.
_PARTS = ("pump", "motor", "turbine")
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")


class OpenSorter(FieldSorter):
    """A nested field is named by its path, so `inlet.temp` and `outlet.temp` stay apart."""

    def reads(self, name: str) -> bool:
        meaning = self.meaning(name)
        if meaning.is_source or len(name) > MAX_NAME:
            return False
        if meaning.chosen:
            return mapped(name, self._columns) not in FIELD_ROLES
        is_free = meaning.role is None or (meaning.role == LABEL and spelling(name) in _PARTS)
        return is_free and not _NOT_CHANNELS.fullmatch(name)

    def _take_unknown(self, fields: Fields, name: str, key: str, value: Any) -> bool:
        # Unless the map has its path, a field's own name says whether it is a time or the like.
        meaning = self.meaning(name)
        judged = name if meaning.chosen or meaning.is_source else key
        if key in NOT_READINGS and isinstance(value, dict):
            return False
        if not (len(name) <= MAX_NAME and self.reads(judged) and self._is_reading(name, value)):
            return False
        short = name.removeprefix(f"{VALUES}.")
        fields.add_reading(mapped(name if meaning.chosen else short, self._columns), name, value)
        return True

    def _is_reading(self, name: str, value: Any) -> bool:
        """Whether it is a number or stands for a missing one, bare or with its quality."""
        if isinstance(value, dict):
            keys = {key.lower() for key in value if self.meaning(key).role != TIME}
            # Beside other numbers, `v` is as likely a voltage.
            is_bare = keys and keys <= {*values.VALUE_KEYS, *values.QUALITY_KEYS}
            if not (is_bare or {"value", "val"} & keys):
                return False
        elif isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value[:100]):
            raise UnusableError("invalid", f"{name[:80]}: {NO_NUMBER}")
        return values.number(value) is not None


class OpenRows:
    def __init__(self, channels: ChannelSet) -> None:
        self._channels = channels

    def fill(self, cycle: Cycle, fields: Fields, *, is_sample: bool) -> None:
        """Give the cycle its readings, and the names of those that are not missing."""
        sent = {channel: value for channel, (_, value) in fields.readings.items()}
        given = {}
        for name, value in (self._listed(fields) | sent).items():
            if (reading := values.number(value)) is None:
                raise UnusableError("invalid", f"{name[:80]}: {NO_NUMBER}")
            if not isnan(reading):
                given[name] = reading
        if is_sample:
            self._check_no_tags(fields)
            cycle.row = list(given.values())
        elif not given:
            raise self.no_channel()
        cycle.channels, cycle.readings = tuple(given), self._channels.pack(given)

    def no_channel(self) -> UnusableError:
        detail = "no field holds a reading; send numbers, or set `select` for a list of tags"
        return UnusableError("unmapped", detail)

    def _listed(self, fields: Fields) -> dict[str, Any]:
        lists = fields.get(SETTINGS), fields.get(SENSORS)
        settings, sensors = (one if isinstance(one, list) else [] for one in lists)
        check_room((), names := positional_names(len(settings), len(sensors)))
        listed = dict(zip(names, settings + sensors, strict=True))
        return {ours: listed[name] for ours, name in self._channels.rename(names, "{}").items()}

    def _check_no_tags(self, fields: Fields) -> None:
        """Of `{"seq": 7, "vals": [{...}]}` only `seq` would be kept, and nobody would notice."""
        for name, value in fields.unread.items():
            is_tags = isinstance(value, list) and value and isinstance(value[0], dict)
            if is_tags and mapped(name, self._channels.columns) != IGNORE:
                detail = f"{name[:80]!r} is a list of objects; set `select`, or map it to ignore"
                raise UnusableError("unmapped", detail)
