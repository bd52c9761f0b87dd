"""Decides when to tell a destination that the daemon is unhealthy, and that it is well again."""

import math
from collections.abc import Sequence

from rulwatch_daemon.outputs.notify.notification import Notification
from rulwatch_daemon.outputs.notify.wording import Wording

# Both in seconds.
TELL_AFTER = 600.0  # longer than a restart of the broker or its machine
OVER_AFTER = 60.0  # of health, so that a connection which keeps dropping is one outage


class Outage:
    """Every `now` is on the monotonic clock."""

    def __init__(self, now: float, *, told: bool) -> None:
        self.told = told  # whether the last that the destination heard was "unhealthy"
        self._told_at = now
        self._began: float | None = None
        self._last_seen = now if told else -math.inf
        self._problems: Sequence[str] = ()

    def observe(self, now: float, problems: Sequence[str]) -> None:
        self._problems = problems
        if problems:
            self._began, self._last_seen = now if self._began is None else self._began, now
        elif now - self._last_seen >= OVER_AFTER:
            self._began = None

    def news(self, now: float, repeat: float, wording: Wording) -> Notification | None:
        """What the destination should hear now. It is told again every `repeat` seconds."""
        if self._began is None:
            is_over = now - self._last_seen >= OVER_AFTER
            return wording.healthy() if self.told and is_over else None
        is_due = not self.told or now - self._told_at >= repeat
        if self._problems and is_due and now - self._began >= TELL_AFTER:
            return wording.unhealthy(self._problems, now - self._began)
        return None

    def delivered(self, now: float, news: Notification) -> None:
        self.told, self._told_at = news.tone == "failure", now
