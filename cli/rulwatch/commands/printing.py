"""How the commands that read the daemon's store print what they find."""

import sys
from collections.abc import Iterable, Sequence

import typer


def print_json(value: object) -> None:
    from pydantic_core import to_json

    typer.echo(to_json(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Wrap to a terminal's width. In a pipe, each row is one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        # Names and notes are the user's text: never markup, and never terminal control codes.
        cells = ("" if cell is None else str(cell) for cell in row)
        table.add_row(*(Text("".join(filter(str.isprintable, cell))) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
