"""`rulwatch data`: engines to try things on."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from rulwatch_models.errors import RulwatchError

app = typer.Typer(help="Fetch NASA's engines, or simulate some.", no_args_is_help=True)


@app.command()
def fetch(
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to put it, if not RULWATCH_DATA or the cache."),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", help="Your own mirror of NASA's CMAPSSData.zip.")
    ] = None,
) -> None:
    """Download and verify NASA's C-MAPSS data, and print its folder."""
    from rulwatch_training.data import download

    folder = folder or download.data_folder()
    if not download.has_data(folder):
        typer.echo("Downloading C-MAPSS...", err=True)
        download.fetch(folder, [replace(download.MIRRORS[0], url=url)] if url else download.MIRRORS)
    typer.echo(f"Please credit {download.CREDIT}.", err=True)
    typer.echo(folder)


@app.command()
def simulate(
    kind: Annotated[Literal["turbofans", "pumps"], typer.Argument(help="The kind of machine.")],
    engines: Annotated[int, typer.Option(metavar="N", min=1, help="How many machines.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Same seed, same fleet.")] = 0,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Stop every machine early, and write its true RUL here."),
    ] = None,
    running: Annotated[
        float,
        typer.Option(
            metavar="SHARE", min=0, max=1, help="Leave this share running, with a status column."
        ),
    ] = 0,
) -> None:
    """Write a simulated fleet, run to failure, to standard output as CSV."""
    import pandas as pd

    from rulwatch_replay import simulate

    if truth and running:
        raise RulwatchError("--truth stops every machine early already; leave out --running")
    whole = {"turbofans": simulate.turbofans, "pumps": simulate.pumps}[kind](engines, seed)
    fleet, ruls = simulate.stop_early(whole, seed, 1 if truth else running)
    frame = fleet.to_frame()
    if truth:
        pd.DataFrame({"engine": fleet.names, "RUL": ruls}).to_csv(truth, index=False)
    elif running:
        frame["status"] = (
            frame["engine"].isin(fleet.unfailed).map({True: "running", False: "failed"})
        )
    frame.to_csv(sys.stdout, index=False)
