"""A comparison of a candidate with the running bundle, in words."""

from collections.abc import Callable

from rulwatch_training.evaluation.comparison import (
    FEWEST_TO_COMPARE,
    FEWEST_TO_JUDGE,
    FOLDS,
    Comparison,
    Side,
)

_ROWS: dict[str, Callable[[Side], str]] = {
    "Error (RMSE), in cycles": lambda side: f"{side.rmse:.4g}",
    "Intervals that held": lambda side: f"{side.coverage:.0%}",
    "Their mean width": lambda side: f"{side.width:.4g}",
    "Interval score (lower is better)": lambda side: f"{side.interval_score:.4g}",
    "Failures warned of": lambda side: f"{side.warned:,} of {side.warned + side.missed:,}",
    "Median notice (a miss has 0)": lambda side: f"{side.median_notice or 0:g}",
    "False alarms": lambda side: f"{side.false_alarms:,}",
    "Cycles not predicted": lambda side: f"{side.refused:,}",
}
_VERDICTS = {
    "better": "The candidate is better",
    "worse": "The candidate is WORSE",
    "unclear": "Neither is clearly better",
    "withheld": "No verdict: it depends on what the lives that were removed on an alert had left",
    "too_few": f"It takes {FEWEST_TO_JUDGE} such failures to say which is better",
}


def describe_basis(result: Comparison) -> str:
    text = (
        f"The running bundle was trained on {result.seen:,} of the stored lives. Of the others,"
        f" {result.failures:,} failed and {result.censored:,} are censored."
    )
    if result.gain:
        text += f" Each is scored by one of {FOLDS} candidates that was trained without it."
    return text


def rows(result: Comparison) -> list[tuple[str, str, str]]:
    """A measure, and its value for the running bundle and for the candidate."""
    if not (result.running and result.candidate):
        return []
    return [(name, show(result.running), show(result.candidate)) for name, show in _ROWS.items()]


def describe_verdict(result: Comparison) -> str:
    if result.problem:
        return f"The two cannot be compared: {result.problem}."
    if not (result.gain and result.running and result.candidate):
        return f"That is too few to compare the two, which takes {FEWEST_TO_COMPARE} failures."
    text = _VERDICTS[result.verdict]
    if result.verdict not in ("too_few", "withheld"):
        gain = result.gain
        text += (
            f": the interval score gains {gain.value:,.1f} cycles"
            f" ({gain.low:,.1f} to {gain.high:,.1f}, with 95% confidence)"
        )
    if (more := result.candidate.missed - result.running.missed) > 0:
        text += f". Mind that the candidate missed {more:,} more of the failures"
    if (fewer := result.running.alerted_removals - result.candidate.alerted_removals) > 0:
        text += f". The candidate gave no alert for {fewer:,} of the lives that were removed on one"
    return f"{text}."
