"""Logging to standard error: JSON for the journal, and readable lines for a terminal."""

import sys
import time
from collections import Counter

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
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._seen = minute, Counter()
        kind = event["event"], event.get("reason")
        self._seen[kind] += 1
        if self._seen[kind] > BURST:
            self._dropped[kind] += 1
            raise structlog.DropEvent
        if dropped := self._dropped.pop(kind, 0):
            event["not_logged_since"] = dropped
        return event


def configure_logs(form: str) -> None:
    """`form` is json, text, or auto for text only in a terminal."""
    terminal = sys.stderr.isatty()
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(colors=terminal, sort_keys=False, repr_native_str=False)
        if form == "text" or (form == "auto" and terminal)
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            Throttle(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
