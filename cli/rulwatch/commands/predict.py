"""`rulwatch predict`: a file in, predictions out, with no broker."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.commands.bundle import refuse_rul_options
from rulwatch.options import (
    BundleOption,
    ConfidenceOption,
    DeviceOption,
    FilesArgument,
    PassesOption,
    reads_files,
)

if TYPE_CHECKING:
    from rulwatch_models.files.request import Dialect


@reads_files
def predict(
    files: FilesArgument,
    bundle: BundleOption = "default",
    last: Annotated[bool, typer.Option("--last", help="Only each engine's newest cycle.")] = False,
    confidence: ConfidenceOption = 0.9,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="N", help="Give the risk of failure within N cycles; the bundle's."),
    ] = None,
    passes: PassesOption = None,
    device: DeviceOption = "cpu",
    *,
    dialect: "Dialect",
) -> None:
    """Write RUL, its interval and the risk of failure for each row of a file, as CSV.

    A bundle that only watches gives an anomaly score instead.
    """
    from rulwatch.inputs import request_for
    from rulwatch_models.bundles.bundle import WatchBundle, load_any_bundle
    from rulwatch_models.files.reading import read_files
    from rulwatch_models.files.results import write_results
    from rulwatch_models.inference.batch import predict_table
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_models.inference.questions import Questions
    from rulwatch_models.watching.batch import watch_table
    from rulwatch_models.watching.watcher import Watcher

    loaded = load_any_bundle(bundle)
    if isinstance(loaded, WatchBundle):
        refuse_rul_options(loaded, threshold=threshold, passes=passes)
        typer.echo(f"{loaded.label} only watches for anomalies, so there is no RUL.", err=True)
        table = read_files(files, request_for(loaded, dialect))
        frame = watch_table(Watcher(loaded), table, last=last)
    else:
        predictor, questions = Predictor(loaded, confidence, device, passes), Questions(threshold)
        questions.check(loaded.manifest)
        table = read_files(files, request_for(loaded, dialect))
        frame = predict_table(predictor, table, last=last, questions=questions)
        if table.why_no_times:
            typer.echo(f"Due dates are missing: {table.why_no_times}", err=True)
    write_results(frame, sys.stdout)
    refused = frame[frame["detail"] != ""]
    for reason, rows in refused.groupby("flags"):
        first = rows.iloc[0]
        typer.echo(
            f"{len(rows):,} of {len(frame):,} rows got no prediction ({reason}); the first is"
            f" engine {first['engine']}, cycle {first['cycle']}: {first['detail']}",
            err=True,
        )
    if len(refused) == len(frame):
        raise typer.Exit(1)
