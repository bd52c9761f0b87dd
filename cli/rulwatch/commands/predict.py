"""`rulwatch predict`: a file in, predictions out, with no broker."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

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
    """Write RUL, its interval and the risk of failure for each row of a file, as CSV."""
    from rulwatch.inputs import request_for
    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_models.files.reading import read_files
    from rulwatch_models.files.results import write_results
    from rulwatch_models.inference.batch import predict_table
    from rulwatch_models.inference.predictor import Predictor
    from rulwatch_models.inference.questions import Questions

    predictor = Predictor(load_bundle(bundle), confidence, device, passes)
    questions = Questions(threshold)
    questions.check(predictor.bundle.manifest)
    table = read_files(files, request_for(predictor.bundle, dialect))
    frame = predict_table(predictor, table, last=last, questions=questions)
    write_results(frame, sys.stdout)
    refused = frame[frame["rul"].isna()]
    for reason, rows in refused.groupby("flags"):
        first = rows.iloc[0]
        typer.echo(
            f"{len(rows):,} of {len(frame):,} rows got no prediction ({reason}); the first is"
            f" engine {first['engine']}, cycle {first['cycle']}: {first['detail']}",
            err=True,
        )
    if len(refused) == len(frame):
        raise typer.Exit(1)
