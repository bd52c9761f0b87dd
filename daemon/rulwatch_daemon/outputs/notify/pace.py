"""When a destination may be sent to: not in the middle of a flood, nor too often, nor too soon."""

import math

# All in seconds.
QUIET = 2.0  # without a new alert, after which a flood is taken to be over
LONGEST_WAIT = 60.0  # of a new alert: for a flood to end, for the allowance, or for a retry
FIRST_RETRY, LAST_RETRY = 2.0, 600.0

BURST = 5  # messages that people may get at once. One more is allowed after each LONGEST_WAIT.


class Pace:
    """Every `now` is on the monotonic clock."""

    def __init__(self) -> None:
        self._allowance, self._counted = float(BURST), -math.inf
        self._pause, self._failed = 0.0, -math.inf

    def allowance(self, now: float) -> float:
        """How many messages people may get now."""
        return min(BURST, self._allowance + (now - self._counted) / LONGEST_WAIT)

    def may_try(self, now: float, *, has_news: bool) -> bool:
        """After many failures the pause is long. An alert that came since cuts it short."""
        return now - self._failed >= min(self._pause, LONGEST_WAIT if has_news else LAST_RETRY)

    def delivered(self, now: float) -> None:
        self._allowance, self._counted = max(self.allowance(now) - 1, 0), now
        self.forget_failures()

    def failed(self, now: float) -> None:
        self._pause, self._failed = min(max(2 * self._pause, FIRST_RETRY), LAST_RETRY), now

    def forget_failures(self) -> None:
        self._pause = 0.0
