"""The overview as rows: for a spreadsheet, and for a terminal."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import ceil, floor

from rulwatch_daemon.messages import Alert, Due
from rulwatch_daemon.web.overview import Overview, Standing
from rulwatch_models.files.spreadsheet import as_text

TERMINAL_HEADER = (
    *("engine", "cycle", "RUL", "interval", "earliest due"),
    *("as of", "heard", "alerts and flags"),
)

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))


def csv_rows(engines: list[Standing], problem: str | None = None) -> Iterator[list[object]]:
    """A header, then a row for each engine. The daemon's `problem` goes in every row."""
    figures = ("rul", "lower", "upper", "capped", "confidence")
    yield [
        *("fleet", "engine", "status", "life", "cycle", *figures),
        *("threshold", "alerts", "flags", "heard", "bundle"),
        *("risk", "outdated", "issued"),
        *(f"due_{name}" for name in Due.model_fields),
        *("as_of", "doubt", "daemon_problem"),
    ]
    for one in engines:
        said = one.prediction
        yield [
            *(as_text(one.fleet), as_text(one.engine), one.status, one.life),
            said.cycle if said else one.cycle,
            *(said and getattr(said, figure) for figure in figures),
            one.threshold,
            "; ".join(map(_label, one.alerts)),
            said and " ".join(["outdated"] * said.outdated + [*said.flags]),
            one.heard.isoformat(),
            said and as_text(said.bundle),
            *(said and said.risk, said and said.outdated, said and said.issued.isoformat()),
            *(date and date.isoformat() for _, date in (said and said.due) or Due()),
            *(one.as_of and one.as_of.isoformat(), one.doubt, problem and as_text(problem)),
        ]


def terminal_rows(overview: Overview) -> Iterator[list[object]]:
    for one in overview.engines:
        notes = [*map(_label, one.alerts), *[one.status] * (one.status != "running")]
        notes += ["being judged again"] * one.stale
        notes += one.prediction.flags if one.prediction else ()
        ages = (when and _ago(overview.now - when) for when in (one.as_of, one.heard))
        yield [f"{one.fleet}/{one.engine}", *_figures(one, overview), *ages, ", ".join(notes)]


def _figures(one: Standing, overview: Overview) -> list[object]:
    """Bounds are rounded outwards, so that an interval never reads narrower than it is."""

    def cycles(value: int) -> str:
        return f"{overview.cap} or more" if overview.cap and value >= overview.cap else str(value)

    if not (said := one.prediction):
        return [one.cycle, None, "no prediction", None]
    interval = " to ".join(dict.fromkeys([cycles(floor(said.lower)), cycles(ceil(said.upper))]))
    due = said.due and said.due.earliest and _date(said.due.earliest, overview.now)
    if one.doubt in ("outdated", "silent"):
        return [said.cycle, one.doubt, f"was {interval}", due and f"was {due}"]
    mark = "?" if one.doubt or overview.problem else ""
    return [said.cycle, cycles(floor(said.rul + 0.5)) + mark, interval, due and due + mark]


def summary(overview: Overview) -> str:
    if not overview.fleets:
        return "No engines yet."
    counts = overview.counts
    predicts = overview.cap and overview.confidence
    text = (
        f"Engines: {counts['all']:,}, of which {counts['critical']:,} critical, "
        f"{counts['warning']:,} warning and {counts['blind']:,} with data problems. "
        f"Bundle {overview.bundle or 'none'}, "
        + (f"{100 * (overview.confidence or 0):g}% intervals." if predicts else "with no RUL.")
    )
    if any(one.prediction and (one.doubt or overview.problem) for one in overview.engines):
        text += " A figure with a ? is in doubt."
    text = "\n".join([text, *_bad_news(overview)])
    if not overview.engines:
        return f"No engines match.\n{text}"
    unlisted = overview.matching - len(overview.engines)
    return f"... and {unlisted:,} more; raise --limit.\n" * bool(unlisted) + text


def _bad_news(overview: Overview) -> Iterator[str]:
    for one in overview.objections:
        finding = one.finding.replace("_", " ").upper()
        yield f"The scorecard finds the bundle {finding} in {one.fleet}; see `rulwatch scorecard`."
    if overview.missed:
        yield f"Failures with no warning, not yet acknowledged: {overview.missed:,}."


def _date(due: datetime, now: datetime) -> str:
    """In local time, and with the hour if it is near."""
    is_near = abs(due - now) < timedelta(days=2)
    text = due.astimezone().strftime("%Y-%m-%d %H:%M" if is_near else "%Y-%m-%d")
    return text + " passed" * (due < now)


def _label(alert: Alert) -> str:
    label = f"{alert.kind} {alert.severity}"
    label += f" [{' '.join(alert.sensors)}]" * bool(alert.sensors)
    return label + " (acknowledged)" * (alert.state == "acknowledged")


def _ago(elapsed: timedelta) -> str:
    seconds = max(int(elapsed.total_seconds()), 0)
    length, unit = next((pair for pair in _UNITS if seconds >= pair[0]), (1, "s"))
    return f"{seconds // length} {unit} ago"
