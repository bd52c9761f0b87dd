"""`rulwatch train` and `rulwatch reproduce`."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.options import AllFailedOption, DeviceOption, reads_files
from rulwatch_models.errors import RulwatchError
from rulwatch_models.extras import require

if TYPE_CHECKING:
    from rulwatch_models.bundles.bundle import Bundle
    from rulwatch_models.cycles.channels import Channels
    from rulwatch_models.cycles.table import Table
    from rulwatch_models.files.request import Dialect
    from rulwatch_training.data.runs import Run
    from rulwatch_training.data.sources import Source
    from rulwatch_training.train import Job

SeedOption = Annotated[
    int, typer.Option(metavar="N", min=0, help="The same seed and data give the same bundle.")
]
EffortOption = Annotated[
    float, typer.Option(metavar="X", min=0.001, max=100, help="Multiplies every stage's length.")
]


def _cycles(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="N", min=1, help=help)
    return option


@reads_files
def train(
    files: Annotated[list[Path], typer.Argument(help="Tables of engines, failed or not.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new bundle's folder.")],
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="default, lite, watch, or one of the papers'."),
    ] = None,
    seed: SeedOption = 0,
    base: Annotated[
        str | None, typer.Option("--from", metavar="NAME|DIR", help="Adapt this bundle.")
    ] = None,
    freeze_means: Annotated[
        bool, typer.Option("--freeze-means", help="With --from: learn only the uncertainty.")
    ] = False,
    confidence: Annotated[
        float,
        typer.Option(metavar="P", help="Score intervals at this. Any from 0.5 to 0.99 is served."),
    ] = 0.9,
    settings: Annotated[
        str,
        typer.Option(metavar="NAME,...", help="The columns that are operating settings, or none."),
    ] = "",
    all_failed: AllFailedOption = False,
    window: Annotated[int | None, _cycles("Cycles in the rolling window; 30 if not given.")] = None,
    cap: Annotated[int | None, _cycles("The highest RUL told apart; 60% of a life.")] = None,
    threshold: Annotated[int | None, _cycles("Alert below this; 24% of the cap.")] = None,
    critical: Annotated[int | None, _cycles("Escalate below this; a third of that.")] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", min=0.1, help="If it only watches: multiplies the limits."),
    ] = None,
    effort: EffortOption = 1.0,
    device: DeviceOption = "cpu",
    *,
    dialect: "Dialect",
) -> None:
    """Train a bundle. With under three failures it only watches, and predicts no RUL."""
    from rulwatch.commands.bundle import show
    from rulwatch.fates import check_unmarked, count_fates, with_fates
    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_training.data.sources import engines_of
    from rulwatch_training.data.split import FEWEST_FAILURES
    from rulwatch_training.watching.train import RECIPE, WatchJob, train_watch

    if base and recipe:
        raise RulwatchError("an adapted bundle keeps its recipe: leave out --recipe")
    if freeze_means and not base:
        raise RulwatchError("--freeze-means applies only with --from")
    output = output.resolve()
    if output.exists() and any(output.iterdir()):
        raise RulwatchError(f"{output} is not empty: choose a new folder, or remove it")

    adapted = load_bundle(base) if base else None
    sources: list[Source] = []
    for file, read in _read(files, dialect, settings, adapted):
        table, fates = with_fates(file, read, all_failed=all_failed, watching=recipe == RECIPE)
        typer.echo(fates, err=True)
        sources.append((Path(file).name, table))
    runs = engines_of(sources)
    typer.echo(count_fates(runs), err=True)
    too_few = sum(run.failed for run in runs) < FEWEST_FAILURES
    watches = recipe == RECIPE or (too_few and not base)
    if not (watches or base or settings):
        _suggest_settings(sources[0][1].channels, runs)
    del runs  # training makes its own, and they are as large as the tables

    if watches:
        unused = {"--cap": cap, "--threshold": threshold, "--critical": critical}
        _say_why_it_watches(too_few, [option for option, given in unused.items() if given])
        job = WatchJob(output.name, window or 0, tolerance or 1, find_settings=not settings)
        train_watch(sources, job).save(output)
    elif tolerance:
        raise RulwatchError(f"--tolerance is for a bundle that only watches: add --recipe {RECIPE}")
    else:
        if not all_failed:
            check_unmarked(sources, "--recipe watch if none failed, or ")
        require("train", "torch", "onnx", "onnxscript")
        from rulwatch_training.data.describe import Shape
        from rulwatch_training.train import Job

        predicting = Job(
            name=output.name,
            recipe=recipe or "default",
            seed=seed,
            confidence=confidence,
            shape=Shape(window or 0, cap or 0, threshold or 0, critical or 0),
            base=adapted,
            freeze_means=freeze_means,
            device=device,
            effort=effort,
        )
        _train_to_predict(sources, predicting, output)
    show(str(output))


def _read(
    files: list[Path], dialect: "Dialect", settings: str, base: "Bundle | None"
) -> Iterator[tuple[str, "Table"]]:
    from rulwatch.fates import check_fates
    from rulwatch.inputs import request_for
    from rulwatch_models.files.reading import read_tables
    from rulwatch_models.files.request import Request

    named = named_settings(settings)
    request = request_for(base, dialect) if base else Request(dialect, settings=named)
    for file, table in read_tables(files, request):
        if base:
            check_fates(file, table)
        if table.unused:
            typer.echo(f"{file}: not read as channels: {', '.join(table.unused)}", err=True)
        yield file, table


def _suggest_settings(channels: "Channels", runs: list["Run"]) -> None:
    from rulwatch_training.data.roles import suggest_settings

    if not channels.settings:
        tell_of_settings(suggest_settings(channels, runs))


def named_settings(option: str) -> list[str]:
    return [name.strip() for name in option.split(",") if name.strip() and option != "none"]


def tell_of_settings(found: Sequence[str]) -> None:
    if found:
        typer.echo(
            "Some channels seem to be operating settings, but are taken as sensors. If they say how"
            f" the machine is run, train with --settings {shlex.quote(','.join(found))}.",
            err=True,
        )


def _say_why_it_watches(too_few: bool, unused: list[str]) -> None:
    if too_few:
        typer.echo(
            "That is too few failures to predict RUL, so this bundle will only watch for"
            " anomalies. If more have failed, check the status column.",
            err=True,
        )
    if unused:
        typer.echo(f"Not used, since there is no RUL: {', '.join(unused)}", err=True)


def _train_to_predict(sources: list["Source"], job: "Job", output: Path) -> None:
    from rulwatch_training import train as training

    checkpoints = output.with_name(f"{output.name}.checkpoints")
    with _progress_bars() as progress:
        bundle = training.train(sources, job, checkpoints, progress)
    bundle.save(output)
    shutil.rmtree(checkpoints, ignore_errors=True)


def reproduce(
    output: Annotated[Path, typer.Option(metavar="DIR", help="For the bundles and figures.")],
    paper: Annotated[
        int | None, typer.Option(metavar="1|2", min=1, max=2, help="Only this paper.")
    ] = None,
    effort: EffortOption = 1.0,
) -> None:
    """Reproduce both papers on NASA's data, as Markdown tables. If interrupted, it carries on."""
    require("train", "torch", "onnx", "onnxscript")
    from rulwatch_training.data import download
    from rulwatch_training.evaluation import reproduce as papers

    data = download.data_folder()
    if not download.has_data(data):
        raise RulwatchError("this needs NASA's data: run rulwatch data fetch")
    output.mkdir(parents=True, exist_ok=True)
    for number, claims in enumerate((papers.FIRST_PAPER, papers.SECOND_PAPER), start=1):
        if paper in (None, number):
            with _progress_bars() as progress:
                results = list(papers.reproduce(claims, data, output, effort, progress))
            typer.echo(papers.markdown(results))


@contextmanager
def _progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage in a terminal, and a line for each in a log."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Progress(console=console, disable=not console.is_terminal) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
                if not console.is_terminal:
                    console.print(stage, markup=False, highlight=False)
            bars.update(tasks[stage], completed=done, total=total)

        yield report
