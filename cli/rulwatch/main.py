"""The `rulwatch` command."""

import sys

import typer

from rulwatch.commands import data
from rulwatch_models.errors import RulwatchError

app = typer.Typer(
    help="Remaining useful life, with intervals and alerts, from sensor cycles over MQTT.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(data.app, name="data")


def main() -> None:
    """Run a subcommand, and turn a user's mistake into one line and a non-zero exit."""
    try:
        app()
    except (RulwatchError, OSError) as error:
        sys.exit(f"rulwatch: {error}")
