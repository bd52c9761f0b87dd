"""The commands that work on the daemon's store itself, and so run on the daemon's machine."""

import csv
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.commands.engines import EngineArgument
from rulwatch.commands.printing import print_json, print_preview, print_table
from rulwatch.commands.run import (
    BundleSetting,
    ConfidenceSetting,
    ConfigOption,
    CriticalSetting,
    StateOption,
    ThresholdSetting,
    state_folder,
)
from rulwatch.options import FilesArgument, JsonOption, reads_files

if TYPE_CHECKING:
    from rulwatch_models.files.request import Dialect

app = typer.Typer()
PANEL = "Work on the daemon's store"


@app.command(rich_help_panel=PANEL)
def history(
    engine: EngineArgument,
    life: Annotated[int | None, typer.Option(metavar="N", help="Only this life.")] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave out the cycles and their predictions.")
    ] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Show what was received, predicted, alerted and commanded for an engine."""
    from rulwatch_daemon.admin.history import history
    from rulwatch_daemon.names import split_engine
    from rulwatch_daemon.store import read_store

    with read_store(state_folder(config, state)) as store:
        entries = history(store, *split_engine(engine))
    hidden = ("cycle", "prediction") if brief else ()
    entries = [e for e in entries if e.kind not in hidden and life in (None, e.life)]
    if json:
        print_json(entries)
    else:
        rows = [(f"{e.at:%F %T}", e.life, e.cycle, e.kind, e.describe()) for e in entries]
        print_table(("UTC", "life", "cycle", "kind", "what"), rows)


@app.command("import", rich_help_panel=PANEL)
@reads_files
def import_(
    files: FilesArgument,
    fleet: Annotated[str, typer.Option(metavar="NAME", help="The fleet its engines belong to.")],
    bundle: BundleSetting = None,
    config: ConfigOption = None,
    state: StateOption = None,
    *,
    dialect: "Dialect",
) -> None:
    """Load running engines' past into the store, while the daemon is stopped."""
    from rulwatch_daemon.admin.transfer import file_request, import_table
    from rulwatch_daemon.core.policy import Policy
    from rulwatch_daemon.logs import silence_logs
    from rulwatch_daemon.settings import load_settings
    from rulwatch_daemon.store import open_store
    from rulwatch_models.files.reading import read_files

    silence_logs()
    policy = Policy.load(load_settings(config, needs_bundle=True, state=state, bundle=bundle))
    table = read_files(files, file_request(policy, dialect))
    with open_store(policy.settings.state) as store:
        policy.check_intended(store)
        imported = import_table(store, policy, table, fleet)
    known = len(table) - imported.stored - imported.refused.total()
    typer.echo(
        f"Stored {imported.stored:,} cycles of {len(table.names):,} engines in {fleet}."
        + (f" {known:,} more were there already." if known > 0 else "")
    )
    for reason, count in imported.refused.items():
        typer.echo(f"{count:,} were rejected ({reason}); see `rulwatch history --brief`.", err=True)
    if imported.refused:
        raise typer.Exit(1)


@app.command(rich_help_panel=PANEL)
def export(
    fleet: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this fleet. Repeat for more.")
    ] = None,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Write the stored lives to standard output, as CSV that `train` accepts."""
    from rulwatch_daemon.admin.transfer import export_rows
    from rulwatch_daemon.store import read_store

    with read_store(state_folder(config, state)) as store:
        csv.writer(sys.stdout, lineterminator="\n").writerows(export_rows(store, fleet or []))


@app.command(rich_help_panel=PANEL)
def preview(
    bundle: BundleSetting = None,
    threshold: ThresholdSetting = None,
    critical: CriticalSetting = None,
    confidence: ConfidenceSetting = None,
    json: JsonOption = False,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Show whose alerts a new bundle or threshold would change, and change nothing."""
    from rulwatch_daemon.admin.preview import preview
    from rulwatch_daemon.core.policy import Policy
    from rulwatch_daemon.logs import silence_logs
    from rulwatch_daemon.settings import load_settings

    silence_logs()
    flags = {"bundle": bundle, "threshold": threshold, "critical": critical}
    settings = load_settings(config, needs_bundle=True, state=state, confidence=confidence, **flags)
    result = preview(Policy.load(settings))
    if json:
        print_json(result)
    else:
        print_preview(result)


@app.command(rich_help_panel=PANEL)
def backup(
    file: Annotated[Path, typer.Argument(help="The new file to write.")],
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Copy the store to one file. The daemon can keep running."""
    from rulwatch_daemon.admin.upkeep import backup

    backup(state_folder(config, state), file)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@app.command(rich_help_panel=PANEL)
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Check a backup, and make it the store of a folder that has none."""
    from rulwatch_daemon.admin.upkeep import restore

    restore(file, folder := state_folder(config, state))
    typer.echo(f"Restored {file} into {folder}.")


@app.command(rich_help_panel=PANEL)
def prune(
    before: Annotated[
        datetime, typer.Option(formats=["%Y-%m-%d"], help="Lives ended before this.")
    ],
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Drop the cycles and predictions of ended lives, while the daemon is stopped."""
    from rulwatch_daemon.admin.upkeep import prune

    typer.echo(
        f"Dropped {prune(state_folder(config, state), before):,} cycles, with their predictions."
    )
