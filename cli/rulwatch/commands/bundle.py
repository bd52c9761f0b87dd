"""`rulwatch bundle`: look inside a bundle."""

from typing import Annotated

import typer

from rulwatch.options import JsonOption

app = typer.Typer(help="Look inside a bundle.", no_args_is_help=True)


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME|DIR")] = "default", json: JsonOption = False
) -> None:
    """Say what a bundle expects, what it was trained on and how it scored."""
    from rich.console import Console
    from rich.table import Table

    from rulwatch_models.bundles.bundle import load_bundle
    from rulwatch_training.evaluation.validation import cautions, describe_engines, describe_scores

    bundle = load_bundle(name)
    manifest, origin = bundle.manifest, bundle.manifest.provenance
    if json:
        typer.echo(bundle.manifest_json)
        return
    facts = {
        "Bundle": bundle.label,
        "Recipe": f"{origin.recipe}, seed {origin.seed}",
        "Adapted from": origin.adapted_from,
        "Settings": ", ".join(manifest.used.settings) or "none",
        "Sensors": ", ".join(manifest.used.sensors),
        "Not used": ", ".join(manifest.unused),
        "Conditions": str(len(manifest.scaling.mean)),
        "Cycle step": manifest.sampling and manifest.sampling.step,
        "Window": f"{manifest.window} cycles",
        "RUL cap": f"{manifest.cap} cycles; the oldest engine reached {manifest.oldest}",
        "Alerts": f"warning below {manifest.threshold:g}, critical below {manifest.critical:g}",
        "Trained on": ", ".join(origin.data),
        "Engines": describe_engines(origin),
        **describe_scores(manifest),
        "Note": "\n".join(cautions(manifest)),
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    for label, fact in facts.items():
        if fact:
            table.add_row(label, fact)
    Console(markup=False, highlight=False).print(table)
