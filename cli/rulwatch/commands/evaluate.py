"""`rulwatch evaluate` and `rulwatch backtest`: how well a bundle does on engines of known fate."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rulwatch.extras import require
from rulwatch.options import (
    BundleOption,
    ColumnsOption,
    ConfidenceOption,
    DeviceOption,
    EncodingOption,
    JsonOption,
    PassesOption,
)
from rulwatch_models.errors import DataError, RulwatchError

if TYPE_CHECKING:
    from rulwatch_training.evaluation.backtest import Backtest
    from rulwatch_training.evaluation.evaluate import Evaluation
    from rulwatch_training.evaluation.summaries import Findings

ReportOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write an HTML report with plots here.")
]
Disturbance = Literal[
    "joined-late", "skipped-cycles", "outage", "missing-sensor", "stuck-sensor", "spikes"
]


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Tables of engines that were stopped early.")],
    truth: Annotated[
        list[Path],
        typer.Option(
            metavar="RUL_FILE", help="RUL after each engine's last row; one for each file."
        ),
    ],
    bundle: BundleOption = "default",
    confidence: ConfidenceOption = 0.9,
    disturb: Annotated[
        Disturbance | None, typer.Option(help="First damage every engine's history in this way.")
    ] = None,
    as_json: JsonOption = False,
    report: ReportOption = None,
    passes: PassesOption = None,
    device: DeviceOption = "cpu",
    columns: ColumnsOption = None,
    encoding: EncodingOption = "utf-8",
) -> None:
    """Score a bundle: RMSE, NASA score, coverage and width."""
    from rulwatch.inputs import read_for
    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_models.files.reading import read_truth
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_training.data.disturbances import disturb_all
    from rulwatch_training.data.runs import runs_of
    from rulwatch_training.evaluation import evaluate as scoring
    from rulwatch_training.evaluation.summaries import summarise_evaluation

    if len(files) != len(truth):
        raise RulwatchError(f"give --truth once for each of the {len(files)} files, in their order")
    if report:
        require("train", "matplotlib")
    predictor = Predictor(load_bundle(bundle), confidence, device, passes)
    manifest = predictor.bundle.manifest
    runs, sources = [], []
    for file, ruls in zip(files, truth, strict=True):
        table = read_for(predictor.bundle, file, columns, encoding)
        runs += runs_of(table, read_truth(ruls, table, encoding))
        unique = [other.name for other in files].count(file.name) == 1
        sources += [file.name if unique else str(file)] * len(table.names)
    seen = scoring.count_seen(manifest, runs)
    frame = scoring.outcomes(predictor, disturb_all(manifest, runs, disturb) if disturb else runs)
    result = scoring.evaluate(predictor, frame, sources, seen)
    summary = summarise_evaluation(result)
    _show(result, summary, as_json)
    if report:
        from rulwatch_training.evaluation import report as html

        plots = {
            "Calibration": html.plot_calibration(result),
            "Lives, from best to worst": html.plot_lives(frame, manifest.cap, manifest.threshold),
        }
        html.write_report(report / "evaluation.html", summary, plots)
        typer.echo(f"Wrote {report / 'evaluation.html'}", err=True)


def backtest(
    files: Annotated[list[Path], typer.Argument(help="Tables of engines that ran to failure.")],
    bundle: BundleOption = "default",
    threshold: Annotated[
        float | None, typer.Option(metavar="N", help="The bundle's own, if not given.")
    ] = None,
    confidence: ConfidenceOption = 0.9,
    lead: Annotated[
        float | None,
        typer.Option(metavar="N", min=0, help="Cycles to replace an engine; half the threshold."),
    ] = None,
    failure_cost: Annotated[
        float, typer.Option(metavar="X", min=1, help="A failure's cost, in planned replacements.")
    ] = 10,
    as_json: JsonOption = False,
    report: ReportOption = None,
    device: DeviceOption = "cpu",
    columns: ColumnsOption = None,
    encoding: EncodingOption = "utf-8",
) -> None:
    """Run the daemon's alert rule over whole lives, to choose a threshold."""
    from rulwatch.inputs import read_for
    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_training.data.runs import runs_of
    from rulwatch_training.evaluation import backtest as testing
    from rulwatch_training.evaluation.evaluate import count_seen, outcomes
    from rulwatch_training.evaluation.summaries import summarise_backtest

    if report:
        require("train", "matplotlib")
    predictor = Predictor(load_bundle(bundle), confidence, device)
    manifest = predictor.bundle.manifest
    tables = (read_for(predictor.bundle, file, columns, encoding) for file in files)
    runs = [run for table in tables for run in runs_of(table)]
    if not runs:
        raise DataError("no engine here ran to failure, and a backtest needs some that did")
    threshold = manifest.threshold if threshold is None else threshold
    costs = testing.Costs(threshold / 2 if lead is None else lead, failure_cost)
    frame = outcomes(predictor, runs)
    result = testing.backtest(predictor, frame, threshold, costs, count_seen(manifest, runs))
    summary = summarise_backtest(result)
    _show(result, summary, as_json)
    if report:
        from rulwatch_training.evaluation import report as html

        plots = {
            "Notice": html.plot_notice(result),
            "Lives, from best to worst": html.plot_lives(frame, manifest.cap, threshold),
        }
        html.write_report(report / "backtest.html", summary, plots)
        typer.echo(f"Wrote {report / 'backtest.html'}", err=True)


def _show(result: "Evaluation | Backtest", summary: "Findings", as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(asdict(result), indent=2))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    console.print(summary.title, style="bold")
    console.print(*summary.notes, sep="\n", end="\n\n")
    for title, (head, *rows) in summary.tables.items():
        table = Table(*head, title=title, title_justify="left", box=box.SIMPLE_HEAD)
        for column in table.columns:
            column.overflow = "fold"
        for row in rows:
            table.add_row(*row)
        console.print(table)
