"""A backtest in words and tables."""

from typing import NamedTuple

from rulwatch_training.evaluation.backtest import Backtest
from rulwatch_training.evaluation.findings import Findings, Origin, Section, opening_notes


class _Column(NamedTuple):
    head: str
    field: str  # of `ThresholdResult`
    form: str
    meaning: str = ""
    shown: bool = True


def summarise_backtest(result: Backtest, origin: Origin) -> Findings:
    levels = [each.threshold for each in result.policies]
    best = levels.index(result.cheapest.threshold) if result.cheapest else None
    sections = [
        _by_threshold(
            f"Alerts on {result.engines:,} engines", result, _alert_columns(result), best
        ),
        _by_threshold("Notice", result, _notice_columns(result)),
    ]
    if result.costs.lead_assumed and result.cheapest_by_lead:
        rows = [
            [f"{each.lead:g}", f"{each.threshold:.4g}", f"{each.relative_cost:.2f}"]
            for each in result.cheapest_by_lead
        ]
        head = ["Lead time", "Threshold", "Cost"]
        sections.append(Section("The cheapest threshold for each lead time", head, rows))
    notes = [*opening_notes(result, origin), *_verdict(result)]
    return Findings(f"Backtest of {result.bundle}", notes, sections)


def _verdict(result: Backtest) -> list[str]:
    (chosen,) = (each for each in result.policies if each.threshold == result.threshold)
    notes = [
        f"At {result.threshold:g} cycles, it warned of {chosen.warned:,} of {result.failures:,}"
        f" failures and missed {chosen.never:,}, with false alarms on {chosen.false_alarms:,} of"
        f" {result.censored:,} survivors."
    ]
    if not result.censored:
        notes.append(
            "With no survivors here, this cannot show how often sound engines are alerted."
        )
    if chosen.false_alarms_recent:
        notes.append(
            f"{chosen.false_alarms_recent:,} of those alarms came less than {result.threshold:g}"
            " cycles before the engine's last row, and may yet prove right."
        )
    if result.seen_too_late:
        notes.append(
            f"{result.seen_too_late:,} of the failures were first seen with less than the lead time"
            " left, so no alert could have been in time. They are in neither cost."
        )
    if result.costs.lead_assumed:
        notes.append(
            f"Replacing an engine is assumed to take {result.costs.lead:g} cycles. The cheapest"
            " threshold follows from that, so give your own with --lead."
        )
    return notes


def _by_threshold(
    title: str, result: Backtest, columns: list[_Column], best: int | None = None
) -> Section:
    columns = [_Column("Threshold", "threshold", ".4g"), *(one for one in columns if one.shown)]

    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    head = [column.head for column in columns]
    rows = [[cell(getattr(each, c.field), c.form) for c in columns] for each in result.policies]
    if best is not None:
        head.append("")
        rows = [[*row, "cheapest" if place == best else ""] for place, row in enumerate(rows)]
    legend = {column.head: column.meaning for column in columns if column.meaning}
    return Section(title, head, rows, legend, best)


def _alert_columns(result: Backtest) -> list[_Column]:
    baseline = "running every engine to failure, which no fixed age beats"
    if result.fixed_age is not None:
        baseline = (
            f"replacing every engine at age {result.fixed_age:g}, the best age in hindsight, which"
            f" leaves {result.fixed_age_life_unused:.1%} of life unused"
        )
    undecided = (
        "Engines whose rows stop before their failure, with no alert up to there. Leaving them out"
        " flatters the notice."
    )
    late = f"Failures missed, or with less notice than the lead time, {result.costs.lead:g} cycles"
    cost = (
        "For each cycle of service. A replacement costs 1, after a false alarm too, and a late"
        f" failure {result.costs.failure:g}. It is shown against {baseline}."
    )
    return [
        _Column("Warned", "warned", ",", "Failures with an alert before them"),
        _Column("Missed", "never", ",", "Failures with none"),
        _Column(
            "Undecided", "undecided", ",", undecided, any(p.undecided for p in result.policies)
        ),
        _Column("False alarms", "false_alarms", ",", "Survivors with an alert"),
        _Column("Late", "late", ",", late),
        _Column("Cost", "relative_cost", ".2f", cost, result.cheapest is not None),
    ]


def _notice_columns(result: Backtest) -> list[_Column]:
    notice = "Notice is the true RUL at a failure's first alert, and 0 if it was missed"
    needless = f"Failures with more than {result.needless_above:g} cycles of notice"
    unused = "The share of the watched cycles lost by replacement, the lead time after an alert"
    return [
        _Column("Least", "least_notice", "g", notice),
        _Column("90% got", "tenth_percentile_notice", "g", "At least this much notice"),
        _Column("Median", "median_notice", "g"),
        _Column("Needless", "needless", ",", needless),
        _Column("Twice", "twice", ",", "Engines whose alert cleared and was raised again"),
        _Column("Life unused", "life_unused", ".1%", unused),
    ]
