"""`rulwatch bundle`: look inside a bundle."""

from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.options import JsonOption
from rulwatch_models.errors import BundleError

if TYPE_CHECKING:
    from rulwatch_models.bundles.bundle import WatchBundle
    from rulwatch_models.bundles.manifest import Manifest, WatchManifest

app = typer.Typer(help="Look inside a bundle.", no_args_is_help=True)


@app.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME|DIR")] = "default", json: JsonOption = False
) -> None:
    """Say what a bundle expects, what it was trained on and how it scored."""
    from rich.console import Console
    from rich.table import Table

    from rulwatch_models.bundles.bundle import WatchBundle, load_any_bundle

    bundle = load_any_bundle(name)
    if json:
        typer.echo(bundle.manifest_json)
        return
    manifest, origin = bundle.manifest, bundle.manifest.provenance
    watches = isinstance(bundle, WatchBundle)
    facts = {
        "Bundle": bundle.label,
        "Recipe": origin.recipe
        + (", which predicts no RUL" if watches else f", seed {origin.seed}"),
        "Adapted from": origin.adapted_from,
        "Settings": ", ".join(manifest.used.settings) or "none",
        "Sensors": ", ".join(manifest.used.sensors),
        "Not used": ", ".join(manifest.unused),
        "Conditions": str(len(manifest.scaling.mean)),
        "Cycle step": manifest.sampling and manifest.sampling.step,
    }
    if isinstance(bundle, WatchBundle):
        facts |= _on_watching(bundle.manifest)
    else:
        facts |= _on_predicting(bundle.manifest)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    for label, fact in facts.items():
        if fact:
            table.add_row(label, fact)
    Console(markup=False, highlight=False).print(table)


def refuse_rul_options(bundle: "WatchBundle", **options: object) -> None:
    """Stop if any of these options, which ask about RUL, was given."""
    for name, value in options.items():
        if value is not None:
            raise BundleError(
                f"the bundle {bundle.manifest.name} only watches for anomalies and predicts no"
                f" RUL: leave out --{name}"
            )


def _on_predicting(manifest: "Manifest") -> dict[str, str]:
    from rulwatch_training.evaluation.validation import cautions, describe_engines, describe_scores

    return {
        "Window": f"{manifest.window} cycles",
        "RUL cap": f"{manifest.cap} cycles; the oldest engine reached {manifest.oldest}",
        "Alerts": f"warning below {manifest.threshold:g}, critical below {manifest.critical:g}",
        "Trained on": ", ".join(manifest.provenance.data),
        "Engines": describe_engines(manifest.provenance),
        **describe_scores(manifest),
        "Note": "\n".join(cautions(manifest)),
    }


def _on_watching(manifest: "WatchManifest") -> dict[str, str]:
    from rulwatch_training.watching.notes import what_rul_needs

    origin, failures = manifest.provenance, manifest.provenance.failures or 0
    fleet = ", or is unlike the fleet" if manifest.fleet else ""
    return {
        "Baseline": f"{manifest.window} cycles; the oldest engine reached {manifest.oldest}",
        "Alerts": f"anomaly when an engine leaves its own normal{fleet}",
        "Tolerance": f"{manifest.tolerance:g}",
        "Trained on": ", ".join(origin.data),
        "Engines": f"{failures:,} failed and {len(origin.fitted_on) - failures:,} censored",
        "For RUL": what_rul_needs(failures),
        "Note": "\n".join(manifest.notes),
    }
