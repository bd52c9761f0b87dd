"""Sorts the fields of a record, nested or not, into channels, roles such as `cycle`, and others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from rulwatch_daemon.cycle import UnusableError
from rulwatch_models.cycles import words
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import CYCLE, ENGINE, IGNORE, mapped, match_channel, spelling
from rulwatch_models.cycles.readings import MAX_NAME

MAX_FIELDS = 1000

TIME, LIFE, FLEET, VALUES, SETTINGS, SENSORS = (
    *("time", "life", "fleet"),
    *("values", "settings", "sensors"),
)
LABEL = "label"  # the role of a field that looks like an engine's name, and is not mapped as one
_SPELLINGS = {
    CYCLE: words.CYCLE_SPELLINGS,
    TIME: words.TIME_SPELLINGS,
    LABEL: words.ENGINE_SPELLINGS,
    **{role: (role,) for role in (LIFE, VALUES, SETTINGS, SENSORS)},
}
NOT_READINGS = ("errors", "metas")  # Neuron gives error codes under the names of their tags


class Meaning(NamedTuple):
    """What a name stands for."""

    channel: str | None  # the bundle's
    role: str | None
    rank: int  # among the fields of one role, the lowest counts
    is_source: bool  # whether `cycle_from` names it
    chosen: bool  # whether the user's map has it, or the bundle has it by its path


@dataclass(slots=True)
class Fields:
    """What one record holds."""

    readings: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by channel: name, value
    roles: dict[str, tuple[int, str, Any]] = field(default_factory=dict)  # rank, name and value
    source: Any = None  # the value of the field that `cycle_from` names
    unread: dict[str, Any] = field(default_factory=dict)

    def get(self, role: str) -> Any:
        return self.roles[role][2] if role in self.roles else None

    def add_reading(self, channel: str, name: str, value: Any) -> None:
        if channel in self.readings:
            first = self.readings[channel][0]
            detail = f"{name[:80]!r} is the second value for {channel[:80]}, after {first[:80]!r}"
            raise UnusableError("unmapped", f"{detail}; map one to ignore")
        self.readings[channel] = name, value

    def leave_unread(self, role: str) -> None:
        _, name, value = self.roles.pop(role)
        self.unread[name] = value


class FieldSorter:
    """`routes` are those of `engine` and `fleet` that come from the payload."""

    def __init__(
        self,
        channels: Channels,
        columns: Mapping[str, str],
        source: str | None = None,
        routes: frozenset[str] = frozenset(),
    ) -> None:
        self._channels, self._columns = channels, columns
        self._source, self._routes = source and spelling(source), routes
        self._cached = lru_cache(maxsize=2**14)(self._find_meaning)
        self._in_group = lru_cache(maxsize=2**14)(self._find_in_group)

    def meaning(self, name: str) -> Meaning:
        return self._cached(name[:MAX_NAME])

    def knows(self, name: str) -> bool:
        meaning = self.meaning(name)
        return meaning.channel is not None or meaning.chosen or meaning.is_source

    def reads(self, name: str) -> bool:
        """Whether a number under this name is a reading."""
        return self.meaning(name).channel is not None

    def sort(self, record: dict[str, Any]) -> Fields:
        """Readings are taken from the shallowest level that has any.

        So in `{"T50": 1400, "limits": {"T24": 650}}` the limit is no reading. The user's map can
        name a field at any depth by its path, such as `limits.T24`.
        """
        fields, level, depth = Fields(), [("", record)], 0
        while level:
            has_readings = bool(fields.readings) or SENSORS in fields.roles
            deeper: list[tuple[str, dict[str, Any]]] = []
            for path, group in level:  # it grows as we go, since `values` is of its parent's level
                self._sort_group(fields, path, group, depth, has_readings, level, deeper)
            level, depth = deeper, depth + 1
        return fields

    def _sort_group(
        self,
        fields: Fields,
        path: str,
        group: dict[str, Any],
        depth: int,
        has_readings: bool,
        level: list[tuple[str, dict[str, Any]]],
        deeper: list[tuple[str, dict[str, Any]]],
    ) -> None:
        if len(group) + len(level) + len(fields.unread) > MAX_FIELDS + 1:
            raise UnusableError("too_large", f"a cycle has at most {MAX_FIELDS} fields", keep=False)
        for key, value in group.items():
            name = path + key
            meaning = self._in_group if len(name) <= MAX_NAME else self._find_in_group
            channel, role, rank, is_source, chosen = meaning(path, key)
            if is_source and fields.source is None:
                fields.source = value
            if channel is not None and (chosen or not has_readings):
                fields.add_reading(channel, name, value)
            elif self._take_unknown(fields, name, key, value):
                continue
            elif isinstance(value, dict) and role != IGNORE and key not in NOT_READINGS:
                (level if role == VALUES else deeper).append((f"{name}.", value))
            elif role and role != IGNORE and value is not None:
                _claim(fields, role, rank + depth * (rank > 0) * 10, name, value)
            elif not (role in _SPELLINGS or is_source):
                fields.unread[name] = value

    def _take_unknown(self, fields: Fields, name: str, key: str, value: Any) -> bool:
        """Take a field that is no channel of the bundle for a reading, or return False."""
        return False

    def _find_in_group(self, path: str, key: str) -> Meaning:
        """A nested field means what its own name does, unless its whole path was asked for."""
        whole = self.meaning(path + key)
        if not path or whole.chosen or whole.is_source:
            return whole
        return self.meaning(key)._replace(chosen=False)

    def _find_meaning(self, name: str) -> Meaning:
        target = mapped(name, self._columns)
        chosen, spelt = name in self._columns or target != name, spelling(target)
        if target == IGNORE and chosen:
            return Meaning(None, IGNORE, 0, False, True)
        is_source = bool(self._source) and self._source in (spelling(name), spelt)
        # A bundle that was trained on recorded cycles names nested readings by their paths.
        if not chosen and "." in (path := name.removeprefix(f"{VALUES}.")):
            if path in self._channels.names:
                return Meaning(path, None, 0, is_source, True)
            if path != name and mapped(path, self._columns) != path:
                return self._find_meaning(path)
        channel = match_channel(name, self._channels, self._columns)
        if channel and name not in (CYCLE, TIME, LIFE, VALUES, SETTINGS, SENSORS):
            return Meaning(channel, None, 0, is_source, chosen)
        if target in self._routes and target in (ENGINE, FLEET):
            return Meaning(None, target, int(not chosen), False, chosen)
        for role, patterns in _SPELLINGS.items():
            for rank, pattern in enumerate(patterns, 1):
                if re.fullmatch(pattern, spelt):
                    return Meaning(None, role, 0 if chosen else rank, is_source, chosen)
        return Meaning(None, None, 0, is_source, chosen)


def _claim(fields: Fields, role: str, rank: int, name: str, value: Any) -> None:
    """Give a role to a field, unless another has a better claim."""
    rival = fields.roles.get(role)
    if rival and rival[0] == rank and rival[2] != value and role not in (TIME, LIFE, LABEL):
        detail = f"{rival[1][:80]!r} and {name[:80]!r} both mean {role}; map one to ignore"
        raise UnusableError("unmapped", detail)
    is_positional = role in (SETTINGS, SENSORS)
    if (rival and rival[0] <= rank) or role == VALUES or (is_positional and rank >= 10):
        fields.unread[name] = value
        return
    if rival:
        fields.leave_unread(role)
    fields.roles[role] = rank, name, value
