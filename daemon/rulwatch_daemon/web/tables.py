"""The overview as rows: for a spreadsheet, and for a terminal."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil, floor

from rulwatch_daemon.messages import Alert
from rulwatch_daemon.web.overview import Overview, Standing
from rulwatch_models.files.spreadsheet import as_text

TERMINAL_HEADER = ("engine", "cycle", "RUL", "interval", "heard", "alerts and flags")

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))


def csv_rows(engines: list[Standing]) -> Iterator[list[object]]:
    """A header, then a row for each engine. One without a prediction has no numbers."""
    figures = ("cycle", "rul", "lower", "upper", "capped", "confidence")
    yield [
        *("fleet", "engine", "status", "life", *figures),
        *("threshold", "alerts", "flags", "heard", "bundle"),
        *("risk", "outdated", "issued"),
    ]
    for one in engines:
        said = one.prediction
        yield [
            *(as_text(one.fleet), as_text(one.engine), one.status, one.life),
            *(said and getattr(said, figure) for figure in figures),
            one.threshold,
            "; ".join(map(_label, one.alerts)),
            said and " ".join(["outdated"] * said.outdated + [*said.flags]),
            one.heard.isoformat(),
            said and as_text(said.bundle),
            *(said and said.risk, said and said.outdated, said and said.issued.isoformat()),
        ]


def terminal_rows(overview: Overview) -> Iterator[list[object]]:
    """Bounds are rounded outwards, so that an interval never reads narrower than it is."""

    def cycles(value: int) -> str:
        return f"{overview.cap} or more" if overview.cap and value >= overview.cap else str(value)

    for one in overview.engines:
        notes = [*map(_label, one.alerts), *[one.status] * (one.status != "running")]
        notes += ["being judged again"] * one.stale
        figures: list[object] = [None, None, "no prediction"]
        if said := one.prediction:
            bounds = dict.fromkeys([cycles(floor(said.lower)), cycles(ceil(said.upper))])
            figures = [said.cycle, cycles(floor(said.rul + 0.5)), " to ".join(bounds)]
            if said.outdated:
                figures[1:] = ["outdated", f"was {figures[2]}"]
            notes += said.flags
        heard = _ago(overview.now - one.heard)
        yield [f"{one.fleet}/{one.engine}", *figures, heard, ", ".join(notes)]


def summary(overview: Overview) -> str:
    if not overview.fleets:
        return "No engines yet."
    counts = overview.counts
    text = (
        f"Engines: {counts['all']:,}, of which {counts['critical']:,} critical, "
        f"{counts['warning']:,} warning and {counts['blind']:,} with data problems. "
        f"Bundle {overview.bundle}, "
    )
    text += f"{100 * overview.confidence:g}% intervals." if overview.confidence else "no RUL."
    if not overview.engines:
        return f"No engines match.\n{text}"
    unlisted = overview.matching - len(overview.engines)
    return f"... and {unlisted:,} more; raise --limit.\n" * bool(unlisted) + text


def _label(alert: Alert) -> str:
    label = f"{alert.kind} {alert.severity}"
    label += f" [{' '.join(alert.sensors)}]" * bool(alert.sensors)
    return label + " (acknowledged)" * (alert.state == "acknowledged")


def _ago(elapsed: timedelta) -> str:
    seconds = max(int(elapsed.total_seconds()), 0)
    length, unit = next((pair for pair in _UNITS if seconds >= pair[0]), (1, "s"))
    return f"{seconds // length} {unit} ago"
