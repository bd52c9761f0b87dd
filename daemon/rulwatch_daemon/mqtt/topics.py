"""Where messages are read from and published."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rulwatch_daemon.names import NAME_RULE, is_name

_PLACEHOLDERS = {"{fleet}": "(?P<fleet>[^/]*)", "{engine}": "(?P<engine>[^/]*)", "+": "[^/]*"}


class Route(NamedTuple):
    kind: Literal["cycle", "command"]
    fleet: str
    engine: str


@dataclass(frozen=True)
class Topics:
    prefix: str
    daemon: str
    cycle_template: str
    fleets: tuple[str, ...]  # empty for all

    def of_engine(self, fleet: str, engine: str, leaf: str) -> str:
        return f"{self.prefix}/{fleet}/{engine}/{leaf}"

    def of_daemon(self, leaf: str) -> str:
        return f"{self.prefix}/daemon/{self.daemon}/{leaf}"

    def filters(self, leaf: str) -> list[str]:
        """Filters for one kind of message about every engine that this daemon takes."""
        return [self.of_engine(fleet, "+", leaf) for fleet in self.fleets or ["+"]]

    def input_filters(self) -> list[str]:
        template = self.cycle_template.replace("{engine}", "+")
        cycles = [template.replace("{fleet}", fleet) for fleet in self.fleets or ["+"]]
        return cycles + self.filters("command")

    def route(self, topic: str) -> Route | None:
        """What an incoming topic is about, or None if it is not for this daemon."""
        kind: Literal["cycle", "command"] = "cycle"
        if not (match := self._cycle_pattern.fullmatch(topic)):
            kind, match = "command", self._command_pattern.fullmatch(topic)
        if match is None:
            return None
        fleet = match["fleet"] if "fleet" in match.re.groupindex else self.fleets[0]
        return Route(kind, fleet, match["engine"]) if fleet in (self.fleets or [fleet]) else None

    def is_alert(self, topic: str) -> bool:
        return self._alert_pattern.fullmatch(topic) is not None

    def check(self) -> None:
        """Raise ValueError unless the prefix and the template can work together."""
        if not all(map(is_name, self.prefix.split("/"))) or self.prefix.startswith("$"):
            raise ValueError(f"prefix: each level is {NAME_RULE}, and none starts with $")
        levels = self.cycle_template.split("/")
        fixed = [level for level in levels if level and level not in _PLACEHOLDERS]
        if not all(is_name(level) and "{" not in level for level in fixed):
            raise ValueError("cycle_topic: {fleet}, {engine} and + must each fill a whole level")
        if levels[0].startswith("$"):
            raise ValueError("cycle_topic: a $share subscription would scatter an engine's cycles")
        if levels.count("{engine}") != 1 or levels.count("{fleet}") > 1:
            raise ValueError("cycle_topic: it needs {engine} once, and {fleet} at most once")
        if "{fleet}" not in levels and len(self.fleets) != 1:
            raise ValueError("cycle_topic has no {fleet}, so `fleets` must name exactly one")
        leaves = ("prediction", "rejected", "command", "response", "alert/low_rul")
        ours = [self.of_engine("+", "+", leaf) for leaf in leaves] + [self.of_daemon("status")]
        if any(_overlap(levels, topic.split("/")) for topic in ours):
            raise ValueError("cycle_topic also matches the daemon's own topics; change the prefix")

    @cached_property
    def _cycle_pattern(self) -> re.Pattern[str]:
        return _pattern(self.cycle_template)

    @cached_property
    def _command_pattern(self) -> re.Pattern[str]:
        return _pattern(self.of_engine("{fleet}", "{engine}", "command"))

    @cached_property
    def _alert_pattern(self) -> re.Pattern[str]:
        return _pattern(self.of_engine("+", "+", "alert/+"))


def _overlap(template: list[str], filter_: list[str]) -> bool:
    return len(template) == len(filter_) and all(
        ours in (theirs, "+") or theirs in _PLACEHOLDERS
        for theirs, ours in zip(template, filter_, strict=True)
    )


def _pattern(template: str) -> re.Pattern[str]:
    levels = template.split("/")
    return re.compile("/".join(_PLACEHOLDERS.get(level, re.escape(level)) for level in levels))
