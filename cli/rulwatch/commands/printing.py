"""How the commands that read the daemon's store print what they find."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rulwatch_daemon.admin.preview import Preview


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
        table.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def printable(text: str) -> str:
    """Names and notes are the user's text, and must never act as terminal control codes."""
    return "".join(filter(str.isprintable, text))


def print_preview(result: "Preview") -> None:
    for key, after in result.after.items():
        if result.before and (before := result.before.get(key)) != after:
            typer.echo(f"{key}: {before} -> {after}")
    if result.changes:
        rows = [
            (f"{c.fleet}/{c.engine}", c.lower_before, c.lower_after, c.change)
            for c in result.changes
        ]
        print_table(("engine", "lower now", "lower then", "change"), rows)
    typer.echo(f"Alerts would change for {len(result.changes):,} of {result.engines:,} engines.")
