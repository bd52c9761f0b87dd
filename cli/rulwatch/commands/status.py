"""`rulwatch status`: the web page's overview, in a terminal."""

from typing import Annotated, Literal

import typer

from rulwatch.commands.printing import print_json, print_table
from rulwatch.commands.records import warn_of_loss
from rulwatch.commands.run import ConfigOption, StateOption, state_folder
from rulwatch.options import JsonOption

ROWS = 50


def status(
    fleet: Annotated[str, typer.Option(metavar="NAME", help="Only this fleet.")] = "",
    search: Annotated[str, typer.Option(metavar="TEXT", help="Only names that hold this.")] = "",
    show: Annotated[
        Literal["all", "critical", "warning", "blind"],
        typer.Option(
            help="Only engines with such an alert. Blind is any but low_rul, or outdated."
        ),
    ] = "all",
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=10**9,
            help=f"At most N engines. Default: {ROWS}, or all in JSON.",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless the daemon runs and is healthy.")
    ] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Say whether the daemon is healthy, and list its engines, the lowest lower bound first."""
    from rulwatch_daemon.health_file import NOT_RUNNING, read_verdict
    from rulwatch_daemon.store import read_store
    from rulwatch_daemon.web import tables
    from rulwatch_daemon.web.overview import Query, overview

    query = Query(fleet=fleet, search=search, show=show, limit=limit or (None if json else ROWS))
    folder = state_folder(config, state)
    problem = read_verdict(folder)
    typer.echo(f"Unhealthy: {problem}" if problem else "Healthy", err=True)
    with read_store(folder) as store:
        if problem == NOT_RUNNING:  # a running daemon names a loss among its problems
            warn_of_loss(store, folder)
        found = overview(store, query, problem)
    if json:
        print_json(found)
    else:
        if found.engines:
            print_table(tables.TERMINAL_HEADER, tables.terminal_rows(found))
        typer.echo(tables.summary(found))
    if check and problem:
        raise typer.Exit(1)
