"""`rulwatch train` and `rulwatch reproduce`."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.extras import require
from rulwatch.options import DeviceOption, reads_files
from rulwatch_models.errors import RulwatchError

if TYPE_CHECKING:
    from rulwatch_models.files.request import Dialect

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
    files: Annotated[
        list[Path], typer.Argument(help="Tables of engines, of which three or more have failed.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new bundle's folder.")],
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="default, lite, or one of the papers'.")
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
        str, typer.Option(metavar="NAME,...", help="The columns that are operating settings.")
    ] = "",
    window: Annotated[int | None, _cycles("Cycles in the rolling window; 30 if not given.")] = None,
    cap: Annotated[int | None, _cycles("The highest RUL told apart; 60% of a life.")] = None,
    threshold: Annotated[int | None, _cycles("Alert below this; 24% of the cap.")] = None,
    critical: Annotated[int | None, _cycles("Escalate below this; a third of that.")] = None,
    effort: EffortOption = 1.0,
    device: DeviceOption = "cpu",
    *,
    dialect: "Dialect",
) -> None:
    """Train and calibrate a bundle. If interrupted, the same command carries on."""
    require("train", "torch", "onnx", "onnxscript")
    from rulwatch.commands.bundle import show
    from rulwatch.fates import check_fates, count_fates, explain_fates
    from rulwatch.inputs import request_for
    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_models.files.reading import read_tables
    from rulwatch_models.files.request import Request
    from rulwatch_training import train as training
    from rulwatch_training.data.describe import Shape
    from rulwatch_training.data.runs import distinct, runs_of

    if base and recipe:
        raise RulwatchError("an adapted bundle keeps its recipe: leave out --recipe")
    if freeze_means and not base:
        raise RulwatchError("--freeze-means applies only with --from")
    output = output.resolve()
    if output.exists() and any(output.iterdir()):
        raise RulwatchError(f"{output} is not empty: choose a new folder, or remove it")

    job = training.Job(
        name=output.name,
        recipe=recipe or "default",
        seed=seed,
        confidence=confidence,
        shape=Shape(window or 0, cap or 0, threshold or 0, critical or 0),
        base=load_bundle(base) if base else None,
        freeze_means=freeze_means,
        device=device,
        effort=effort,
    )
    named = [name.strip() for name in settings.split(",") if name.strip()]
    request = request_for(job.base, dialect) if job.base else Request(dialect, settings=named)
    tables = read_tables(files, request)
    for file, table in tables:
        if job.base:
            check_fates(file, table)
        if table.unused:
            typer.echo(f"{file}: not read as channels: {', '.join(table.unused)}", err=True)
        typer.echo(explain_fates(file, table), err=True)
    runs = distinct([run for _, table in tables for run in runs_of(table)])
    typer.echo(count_fates(runs), err=True)
    del runs  # training makes its own, and they are as large as the tables

    checkpoints = output.with_name(f"{output.name}.checkpoints")
    with _progress_bars() as progress:
        sources = [(Path(file).name, table) for file, table in tables]
        bundle = training.train(sources, job, checkpoints, progress)
    bundle.save(output)
    shutil.rmtree(checkpoints, ignore_errors=True)
    show(str(output))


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
