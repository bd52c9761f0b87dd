"""`rulwatch candidate`: the next bundle, trained from the store, for a person to decide on."""

from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.commands.bundle import show
from rulwatch.commands.printing import print_json, print_preview, print_table
from rulwatch.commands.run import ConfigOption, StateOption
from rulwatch.commands.train import (
    EffortOption,
    SeedOption,
    _progress_bars,
    named_settings,
    tell_of_settings,
)
from rulwatch.options import JsonOption
from rulwatch_models.errors import RulwatchError

if TYPE_CHECKING:
    from rulwatch.candidates import Report


def candidate(
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new bundle's folder.")],
    fleet: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this fleet. Repeat for more.")
    ] = None,
    recipe: Annotated[str, typer.Option(metavar="NAME", help="As for train.")] = "lite",
    settings: Annotated[
        str,
        typer.Option(
            metavar="NAME,...", help="The operating settings or none, if no RUL is predicted yet."
        ),
    ] = "",
    cap: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="If not the running bundle's.")
    ] = None,
    threshold: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="If not the running bundle's.")
    ] = None,
    seed: SeedOption = 0,
    effort: EffortOption = 1.0,
    json: JsonOption = False,
    config: ConfigOption = None,
    state: StateOption = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="The running bundle, without --config.")
    ] = None,
) -> None:
    """Train a bundle from the store, and compare it with the running one. It is not loaded."""
    from rulwatch.candidates import Order, try_candidate
    from rulwatch_daemon.logs import silence_logs
    from rulwatch_daemon.settings import load_settings

    silence_logs()
    output = output.resolve()
    if output.exists() and any(output.iterdir()):
        raise RulwatchError(f"{output} is not empty: choose a new folder, or remove it")
    daemons = load_settings(config, needs_bundle=True, state=state, bundle=bundle)
    order = Order(
        settings=daemons,
        output=output,
        fleets=fleet or [],
        operating_settings=named_settings(settings) if settings else None,
        recipe=recipe,
        seed=seed,
        effort=effort,
        cap=cap or 0,
        threshold=threshold or 0,
    )
    with TemporaryDirectory(prefix="rulwatch-") as scratch, _progress_bars() as progress:
        report = try_candidate(order, Path(scratch), progress)
    if json:
        print_json(report)
        return
    show(str(output))
    _print_comparison(report)
    typer.echo()
    print_preview(report.preview)
    quoted = dumps(str(output), ensure_ascii=False)  # as in TOML
    typer.echo(
        f"\nNothing was loaded. To load it, set bundle = {quoted} in"
        f" {config or 'the configuration'}, and reload the daemon: systemctl reload rulwatch, or"
        " send it SIGHUP. If it was started with --bundle, start it again with the new one."
    )


def _print_comparison(report: "Report") -> None:
    typer.echo()
    tell_of_settings(report.suggested_settings)
    if report.held:
        typer.echo(
            f"Held in quarantine, and not learnt from: {report.held:,}. If these are sound cycles"
            ' that the running bundle cannot judge, load bundle = "none", give their engines'
            " `rulwatch reprocess`, and train again."
        )
    if not report.predicts_rul:
        had_rul = report.preview.before and report.preview.before.get("cap")
        typer.echo(
            f"The candidate only watches: it has no RUL. Failures on record: {report.failures:,}."
            + " Loading it would end all predictions." * bool(had_rul)
        )
        return
    if not report.comparison:
        typer.echo(
            "No RUL is predicted now, so judge the candidate by its scores beside age alone."
        )
    else:
        from rulwatch_training.evaluation import comparison_summary as words

        typer.echo(words.describe_basis(report.comparison))
        if rows := words.rows(report.comparison):
            print_table(("", "running", "candidate"), rows)
        typer.echo(words.describe_verdict(report.comparison))
    if report.removed_on_alert:
        typer.echo(
            f"Lives removed under low_rul: {report.removed_on_alert:,}. Nobody knows what they had"
            " left, so they count as having failed when the running bundle expected. If that bundle"
            " is too optimistic, so is the candidate, and its own scores will not show it. Real"
            f" failures: {report.failures:,}."
        )
    if report.removed_otherwise:
        typer.echo(
            f"Lives removed with no low_rul: {report.removed_otherwise:,}. They count as no worse"
            " than running ones. If they were removed for looking worn, or on an anomaly, the"
            " candidate is too optimistic."
        )
