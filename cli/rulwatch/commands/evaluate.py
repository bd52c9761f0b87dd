"""`rulwatch evaluate` and `rulwatch backtest`: how well a bundle does on a fleet's history."""

import json
import math
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.commands.bundle import refuse_rul_options
from rulwatch.options import (
    AllFailedOption,
    BundleOption,
    ConfidenceOption,
    DeviceOption,
    JsonOption,
    PassesOption,
    reads_files,
)
from rulwatch_models.errors import RulwatchError
from rulwatch_models.extras import require

if TYPE_CHECKING:
    from rulwatch_models.bundles.bundle import AnyBundle, WatchBundle
    from rulwatch_models.files.request import Dialect
    from rulwatch_training.data.runs import Run
    from rulwatch_training.evaluation.backtest import Backtest
    from rulwatch_training.evaluation.evaluate import Evaluation
    from rulwatch_training.evaluation.findings import Findings, Origin
    from rulwatch_training.evaluation.plots import Plot
    from rulwatch_training.watching.trial import Trial


def _fault_name(name: str) -> str:
    # Imported here, and so not listed in the help, which must appear without loading NumPy.
    from rulwatch_models.cycles.faults import FAULTS

    if name not in FAULTS:
        raise typer.BadParameter(f"choose one of {', '.join(FAULTS)}")
    return name


DisturbOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        parser=_fault_name,
        help="First damage every engine's history in this way. An unknown name lists them all.",
    ),
]
FilesArgument = Annotated[
    list[Path], typer.Argument(help="Tables of engines that failed, and any that have not.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(metavar="N", help="In cycles; the bundle's own if not given.")
]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write an HTML report with plots here.")
]


@reads_files
def evaluate(
    files: FilesArgument,
    truth: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="RUL_FILE",
            help="For engines stopped early: RUL after each one's last row. One for each file.",
        ),
    ] = None,
    bundle: BundleOption = "default",
    threshold: ThresholdOption = None,
    confidence: ConfidenceOption = 0.9,
    all_failed: AllFailedOption = False,
    disturb: DisturbOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
    passes: PassesOption = None,
    device: DeviceOption = "cpu",
    *,
    dialect: "Dialect",
) -> None:
    """Score a bundle beside age alone: its error, its intervals and its risk."""
    from rulwatch_models.bundles.bundle import WatchBundle, load_any_bundle
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_training.evaluation import evaluate as scoring
    from rulwatch_training.evaluation.age_only import with_age_only
    from rulwatch_training.evaluation.evaluation_summary import summarise_evaluation

    if report:
        require("train", "matplotlib")
    if isinstance(loaded := load_any_bundle(bundle), WatchBundle):
        refuse_rul_options(loaded, threshold=threshold, passes=passes)
        read = _read(loaded, files, truth, disturb, dialect, all_failed=all_failed)
        _try_watching(loaded, read, None, as_json, report and report / "evaluation.html")
        return
    predictor = Predictor(loaded, confidence, device, passes)
    manifest = predictor.bundle.manifest
    threshold = manifest.threshold if threshold is None else threshold
    read = _read(predictor.bundle, files, truth, disturb, dialect, all_failed=all_failed)
    frame = scoring.outcomes(predictor, read.runs, threshold)
    frame = with_age_only(frame, read.runs, manifest, confidence, threshold)
    result = scoring.evaluate(predictor, frame, read.sources, read.seen, threshold)
    findings = summarise_evaluation(result, read.origin)
    _show(result, read.origin, findings, as_json)
    if report:
        from rulwatch_training.evaluation import plots

        figures = {
            "Calibration": plots.plot_coverage(result),
            "Failures, from best to worst": plots.plot_failures(frame, manifest.cap, threshold),
        }
        _write(report / "evaluation.html", findings, figures)


@reads_files
def backtest(
    files: FilesArgument,
    bundle: BundleOption = "default",
    threshold: ThresholdOption = None,
    confidence: ConfidenceOption = 0.9,
    lead: Annotated[
        float | None,
        typer.Option(
            metavar="N", min=0, help="Cycles to replace an engine; half the bundle's threshold."
        ),
    ] = None,
    failure_cost: Annotated[
        float, typer.Option(metavar="X", min=1, help="A failure's cost, in planned replacements.")
    ] = 10,
    all_failed: AllFailedOption = False,
    disturb: DisturbOption = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
    device: DeviceOption = "cpu",
    *,
    dialect: "Dialect",
) -> None:
    """Run the daemon's alert rule over a fleet's history, to choose a threshold."""
    from rulwatch_models.bundles.bundle import WatchBundle, load_any_bundle
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_training.evaluation import backtest as testing
    from rulwatch_training.evaluation.backtest_summary import summarise_backtest
    from rulwatch_training.evaluation.costs import Costs
    from rulwatch_training.evaluation.evaluate import outcomes

    if not math.isfinite((lead or 0) + failure_cost):
        raise RulwatchError("--lead and --failure-cost must be finite numbers")
    if report:
        require("train", "matplotlib")
    if isinstance(loaded := load_any_bundle(bundle), WatchBundle):
        refuse_rul_options(loaded, threshold=threshold)
        read = _read(loaded, files, None, disturb, dialect, all_failed=all_failed)
        _try_watching(loaded, read, lead, as_json, report and report / "backtest.html")
        return
    predictor = Predictor(loaded, confidence, device)
    manifest = predictor.bundle.manifest
    threshold = manifest.threshold if threshold is None else threshold
    testing.check_threshold(manifest, threshold)
    # A lead time that followed --threshold would decide in advance which threshold is cheapest.
    costs = Costs(manifest.threshold / 2 if lead is None else lead, failure_cost, lead is None)
    read = _read(predictor.bundle, files, None, disturb, dialect, all_failed=all_failed)
    frame = outcomes(predictor, read.runs)
    result = testing.backtest(predictor, frame, threshold, costs, read.seen)
    findings = summarise_backtest(result, read.origin)
    _show(result, read.origin, findings, as_json)
    if report:
        from rulwatch_training.evaluation import plots

        figures = {
            "The spread of notice": plots.plot_notice(result),
            "Failures, from best to worst": plots.plot_failures(frame, manifest.cap, threshold),
            "False alarms": plots.plot_false_alarms(frame, manifest.cap, threshold),
        }
        _write(report / "backtest.html", findings, figures)


@dataclass(frozen=True)
class _Input:
    runs: list["Run"]
    sources: list[str]  # the name of each run's file
    seen: int  # runs that the bundle was trained on
    origin: "Origin"


def _read(
    bundle: "AnyBundle",
    files: list[Path],
    truths: list[Path] | None,
    disturb: str | None,
    dialect: "Dialect",
    *,
    all_failed: bool,
) -> _Input:
    from rulwatch.fates import check_fates, check_unmarked, count_fates, with_fates
    from rulwatch.inputs import request_for
    from rulwatch_models.files.reading import read_tables, read_truth
    from rulwatch_training.data.runs import runs_of
    from rulwatch_training.evaluation.evaluate import were_seen
    from rulwatch_training.evaluation.findings import Origin

    # A truth file for each file says that each is a fleet of its own.
    groups = [[file] for file in files] if truths and len(truths) > 1 else [files]
    tables = [one for group in groups for one in read_tables(group, request_for(bundle, dialect))]
    if truths and len(truths) != len(tables):
        raise RulwatchError(f"give --truth once for each of the {len(files)} files, in their order")
    names = [Path(file).name for file, _ in tables]
    runs, sources, fates, untold = [], [], [], []
    for place, (file, table) in enumerate(tables):
        if truths:
            ruls = read_truth(truths[place], table, dialect.encoding, dialect.columns)
            runs += runs_of(table, ruls)
            fates.append(f"{file}: {truths[place]} says when each engine failed.")
        else:
            check_fates(file, table)
            # Here a RUL column outranks a status: it gives the truth of running engines too.
            deciding = table if table.truth is None else replace(table, statuses={})
            marked, how = with_fates(file, deciding, all_failed=all_failed)
            runs += runs_of(marked)
            fates.append(how)
            untold.append((file, marked))
        sources += [names[place] if names.count(names[place]) == 1 else file] * len(table.names)
    if not all_failed:
        check_unmarked(untold, "a RUL column if they were stopped early, or ")
    origin = Origin([*map(str, files)], str(date.today()), disturb, [*fates, count_fates(runs)])
    seen = sum(were_seen(bundle.manifest, runs))  # before any damage makes them look like others
    if disturb:
        require("train", "scipy")
        from rulwatch_training.data.disturbances import disturb_all

        runs = disturb_all(bundle.manifest, runs, disturb)
    return _Input(runs, sources, seen, origin)


def _try_watching(
    bundle: "WatchBundle", read: _Input, lead: float | None, as_json: bool, report: Path | None
) -> None:
    """With no RUL to score, both commands give the notice and the false alarms."""
    from rulwatch_training.watching.trial import summarise_trial, try_bundle

    result = try_bundle(bundle, read.runs, lead, read.seen)
    findings = summarise_trial(result, read.origin)
    _show(result, read.origin, findings, as_json)
    if report:
        _write(report, findings, {})


def _write(report: Path, findings: "Findings", figures: dict[str, list["Plot"]]) -> None:
    from rulwatch_training.evaluation.report import write_report

    write_report(report, findings, figures)
    typer.echo(f"Wrote {report}", err=True)


def _show(
    result: "Evaluation | Backtest | Trial", origin: "Origin", findings: "Findings", as_json: bool
) -> None:
    if as_json:
        typer.echo(json.dumps(asdict(origin) | asdict(result), indent=2))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    console.print(findings.title, style="bold")
    console.print(*findings.notes, sep="\n", end="\n\n", soft_wrap=not console.is_terminal)
    for section in findings.sections:
        console.print(section.title, style="italic")
        table = Table(*section.head, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for place, row in enumerate(section.rows):
            table.add_row(*row, style="bold" if place == section.best else None)
        console.print(table)
        if section.legend:
            legend = Table.grid(padding=(0, 2))
            for head, meaning in section.legend.items():
                legend.add_row(f" {head}", meaning)
            console.print(legend, "")
