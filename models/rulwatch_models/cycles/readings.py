"""From readings given by name to a row in the order of a bundle's channels."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import TypeVar

from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import match_channel
from rulwatch_models.errors import DataError

MAX_NAME = 200  # characters of a name that count, which bounds the cache of names

T = TypeVar("T")


class NamedReadings:
    """Reads names through the user's column map. With `EGT=T50`, "EGT" and "s4" both mean T50."""

    def __init__(self, channels: Channels, columns: Mapping[str, str]) -> None:
        self._names = channels.names
        self._match = lru_cache(4096)(partial(match_channel, channels=channels, columns=columns))

    def channel(self, name: str) -> str | None:
        return self._match(name[:MAX_NAME])

    def by_channel(self, values: Mapping[str, T]) -> dict[str, T]:
        """Those of `values` that name a channel. Two for one channel raise DataError."""
        names: dict[str, str] = {}
        for name in values:
            if (channel := self.channel(name)) and names.setdefault(channel, name) != name:
                raise DataError(
                    f"{name!r} is the second value for {channel}, after {names[channel]!r}; "
                    "map one to ignore"
                )
        return {channel: values[name] for channel, name in names.items()}

    def row(self, by_channel: Mapping[str, T]) -> list[T | None]:
        """A reading for each channel, with None for those that are missing."""
        return [by_channel.get(name) for name in self._names]
