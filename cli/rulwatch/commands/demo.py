"""`rulwatch demo`: a broker, the daemon and a fleet, all on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from rulwatch.options import BundleOption


def demo(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder with NASA's C-MAPSS files.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="N", min=0.1, help="Play in this time, and then stop.")
    ] = None,
    bundle: BundleOption = "default",
) -> None:
    """Watch a fleet age, with its predictions and alerts. Nothing is left behind."""
    from rulwatch.demo.play import run_demo

    run_demo(data, seconds, bundle)
