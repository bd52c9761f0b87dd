"""Logging to standard error: JSON for the journal, and readable lines for a terminal."""

import logging
import sys
from collections import Counter
from time import monotonic

import structlog
from structlog.typing import EventDict, Processor

BURST = 10  # warnings and errors of one kind in a minute


class Throttle:
    """Keeps a flood of bad messages from becoming a flood of log lines."""

    def __init__(self) -> None:
        self._minute = 0
        self._seen: Counter[object] = Counter()
        self._dropped: Counter[object] = Counter()

    def __call__(self, _: object, level: str, event: EventDict) -> EventDict:
        if level == "info":
            return event
        if (minute := int(monotonic() // 60)) != self._minute:
            self._minute, self._seen = minute, Counter()
        kind = event["event"], event.get("reason")
        self._seen[kind] += 1
        if self._seen[kind] > BURST:
            self._dropped[kind] += 1
            raise structlog.DropEvent
        if dropped := self._dropped.pop(kind, 0):
            event["not_logged_since"] = dropped
        return event


def silence_logs() -> None:
    """For commands that use the daemon's logic, and report in their own words."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def configure_logs(form: str) -> None:
    """`form` is json, text, or auto for text only in a terminal."""
    terminal = sys.stderr.isatty()
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=terminal, sort_keys=False, repr_native_str=False)
        if form == "text" or (form == "auto" and terminal)
        else structlog.processors.JSONRenderer()
    )
    # Unlike a bare stream, the standard handler does not raise when the disk is full.
    sink = logging.Logger("rulwatch")
    sink.addHandler(logging.StreamHandler())
    structlog.configure(
        processors=[
            Throttle(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        logger_factory=lambda *_: sink,
    )
