"""The quantities that a machine reports in each cycle."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Channels:
    """Settings say how a machine is being run; sensors say how it responds."""

    settings: tuple[str, ...]
    sensors: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """Every channel, in the order of the columns of a readings array."""
        return self.settings + self.sensors
