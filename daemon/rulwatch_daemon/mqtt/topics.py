"""Where messages are read from and published."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rulwatch_daemon.names import NAME_RULE, UNNAMED, is_name

SPARKPLUG = "spBv1.0"
BROKER_VERSION = "$SYS/broker/version"  # session.py says why the daemon reads it
ESCAPABLE = " .*>"  # MQTT allows these in a topic, but RabbitMQ or NATS gives them a meaning

_PLACEHOLDERS = {
    **{f"{{{name}}}": f"(?P<{name}>[^/]*)" for name in ("fleet", "engine", "channel")},
    "+": "[^/]*",
}


class Route(NamedTuple):
    kind: Literal["cycle", "command"]
    fleet: str
    engine: str
    channel: str | None = None


@dataclass(frozen=True)
class Topics:
    prefix: str
    daemon: str
    cycle_template: str
    fleets: tuple[str, ...]  # empty for all
    escapes: str = ""  # the characters of a name that are written as in a URL

    def level(self, name: str) -> str:
        """A name as it stands in a topic. If `.` is escaped, `pump.7` is `pump%2E7`."""
        for character in self.escapes:
            name = name.replace(character, f"%{ord(character):02X}")
        return name

    def name(self, level: str) -> str:
        for character in self.escapes:
            level = level.replace(f"%{ord(character):02X}", character)
        return level

    def of_engine(self, fleet: str, engine: str, leaf: str) -> str:
        return f"{self.prefix}/{self.level(fleet)}/{self.level(engine)}/{leaf}"

    def of_daemon(self, leaf: str) -> str:
        return f"{self.prefix}/daemon/{self.level(self.daemon)}/{leaf}"

    def filters(self, leaf: str) -> list[str]:
        """Filters for one kind of message about every engine that this daemon takes."""
        return [self.of_engine(fleet, "+", leaf) for fleet in self.fleets or ["+"]]

    @cached_property
    def placeholders(self) -> frozenset[str]:
        """Those of `fleet`, `engine` and `channel` that the cycle topic gives."""
        return frozenset(re.findall(r"\{(\w+)\}", self.cycle_template))

    @cached_property
    def is_sparkplug(self) -> bool:
        return self.cycle_template.startswith(f"{SPARKPLUG}/")

    def input_filters(self) -> list[str]:
        template = self.cycle_template.replace("{engine}", "+").replace("{channel}", "+")
        if self.is_sparkplug:  # a device needs its node's births, deaths and sequence numbers
            template = "/".join([*template.split("/")[:4], "#"])
        cycles = [template.replace("{fleet}", self.level(fleet)) for fleet in self.fleets or ["+"]]
        return [*dict.fromkeys(cycles), *self.filters("command")]

    def route(self, topic: str) -> Route | None:
        """What an incoming topic is about, or None if it is not for this daemon."""
        kind: Literal["cycle", "command"] = "cycle"
        if not (match := self._cycle_pattern.fullmatch(topic)):
            kind, match = "command", self._command_pattern.fullmatch(topic)
        if match is None or topic == BROKER_VERSION:
            return None
        names = {key: self.name(level) for key, level in match.groupdict().items()}
        fleet = names.get("fleet", self.fleets[0] if self.fleets else UNNAMED)
        if fleet not in (self.fleets or [fleet]):
            return None
        return Route(kind, fleet, names.get("engine", UNNAMED), names.get("channel"))

    def is_alert(self, topic: str) -> bool:
        return "/alert/" in topic and self._alert_pattern.fullmatch(topic) is not None

    def check(self, from_payload: frozenset[str]) -> None:
        """Raise ValueError unless the prefix and the template can work together."""
        if not all(map(is_name, self.prefix.split("/"))) or self.prefix.startswith("$"):
            raise ValueError(f"prefix: each level is {NAME_RULE}, and none starts with $")
        if not set(self.escapes) <= set(ESCAPABLE):
            raise ValueError(f"topic_escapes: give only characters out of {ESCAPABLE!r}")
        levels = self.cycle_template.split("/")
        fixed = [level for level in levels if level and level not in _PLACEHOLDERS]
        if not all(is_name(level) and "{" not in level for level in fixed):
            raise ValueError(
                "cycle_topic: {fleet}, {engine}, {channel} and + must each fill a whole level"
            )
        if levels[0].startswith("$"):
            raise ValueError("cycle_topic: a $share subscription would scatter an engine's cycles")
        self._check_names(levels, from_payload)
        leaves = ("prediction", "rejected", "command", "response", "alert/low_rul")
        ours = [self.of_engine("+", "+", leaf) for leaf in leaves] + [self.of_daemon("status")]
        if any(_overlap(levels, topic.split("/")) for topic in ours):
            raise ValueError("cycle_topic also matches the daemon's own topics; change the prefix")

    def _check_names(self, levels: list[str], from_payload: frozenset[str]) -> None:
        if any(levels.count(f"{{{name}}}") > 1 for name in self.placeholders):
            raise ValueError("cycle_topic: {fleet}, {engine} and {channel} may each stand once")
        given = self.placeholders | from_payload
        if "engine" not in given:
            raise ValueError("cycle_topic has no {engine}, so `columns` must map a field to engine")
        if "fleet" not in given and len(self.fleets) != 1:
            raise ValueError(
                "cycle_topic has no {fleet}, so `fleets` must name exactly one, or `columns` map a "
                "field to fleet"
            )
        fits = len(levels) in (4, 5) and levels[2] == "+" and "{channel}" not in levels
        if self.is_sparkplug and not fits:
            raise ValueError(
                "cycle_topic: for Sparkplug write spBv1.0/{fleet}/+/+/{engine} if devices are "
                "engines, or spBv1.0/{fleet}/+/{engine} if edge nodes are"
            )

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
