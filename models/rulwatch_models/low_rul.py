"""The low-RUL rule. The daemon alerts by it, and the backtest measures it."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["warning", "critical"]

# A lower bound is noisy, so an alert clears only if it stays well above the threshold.
CLEAR_FACTOR = 1.5
CLEAR_CYCLES = 5


@dataclass(frozen=True)
class LowRul:
    """Where one engine stands with the rule."""

    severity: Severity | None = None
    calm_cycles: int = 0


@dataclass(frozen=True)
class LowRulRule:
    """Warn when the lower bound is below `threshold`, and escalate below `critical`."""

    threshold: float
    critical: float

    def step(self, before: LowRul, lower: float) -> LowRul:
        """Take one more cycle's lower bound. Severity never steps down except by clearing."""
        if lower < min(self.critical, self.threshold):
            return LowRul("critical")
        if lower < self.threshold:
            return LowRul(before.severity or "warning")
        if before.severity is None:
            return before
        calm_cycles = before.calm_cycles + 1 if lower >= CLEAR_FACTOR * self.threshold else 0
        return LowRul() if calm_cycles >= CLEAR_CYCLES else LowRul(before.severity, calm_cycles)
