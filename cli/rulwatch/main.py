"""The `rulwatch` command."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rulwatch.commands import (
    bundle,
    candidate,
    data,
    demo,
    engines,
    evaluate,
    predict,
    records,
    replay,
    run,
    scorecard,
    status,
    train,
)
from rulwatch_models.errors import RulwatchError

# By what a user wants to do, as in the README.
PURPOSES = {
    "Try it": ("demo", "data", "predict", "replay"),
    "Connect a gateway": ("run", "doctor", "import", "reprocess"),
    "Start with no failures": ("candidate", "overhaul", "retire", "scorecard"),
    "Train": ("export", "train", "evaluate", "backtest", "bundle", "reproduce"),
    "Get alerts": ("status", "ack", "park", "preview"),
    "Run it for years": (
        *("history", "amend", "move", "prune"),
        *("backup", "restore", "repair", "accept-loss"),
    ),
}


class ByPurpose(TyperGroup):
    """Lists the commands in `--help` under the headings of `PURPOSES`, and in its order."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for purpose, names in PURPOSES.items():
            for name in names:
                self.commands[name] = self.commands.pop(name)
                vars(self.commands[name])["rich_help_panel"] = purpose


app = typer.Typer(
    cls=ByPurpose,
    help="Remaining useful life, with intervals and alerts, from sensor cycles over MQTT.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"rulwatch {version('rulwatch')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(demo.demo)
app.command()(run.run)
app.command()(replay.replay)
app.command()(status.status)
app.command()(scorecard.scorecard)
app.command()(run.doctor)
app.add_typer(engines.app)
app.add_typer(records.app)
app.command()(predict.predict)
app.command()(train.train)
app.command()(candidate.candidate)
app.command()(evaluate.evaluate)
app.command()(evaluate.backtest)
app.command()(train.reproduce)
app.add_typer(bundle.app, name="bundle")
app.add_typer(data.app, name="data")


def main() -> None:
    """Run a subcommand, and turn a user's mistake into one line and a non-zero exit."""
    # NumPy's matrices are small here, and after each product its spare threads spin for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # what one command writes, another reads as UTF-8
    try:
        app()
    except (RulwatchError, OSError) as error:
        sys.exit(f"rulwatch: {error}")
