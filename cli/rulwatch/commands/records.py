"""The commands that work on the daemon's store itself, and so run on the daemon's machine."""

import csv
import os
import shutil
import sys
from datetime import datetime
from pathlib import Path
from tempfile import SpooledTemporaryFile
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
    from rulwatch_daemon.store import Store
    from rulwatch_models.files.request import Dialect

app = typer.Typer()
EXPORT_IN_MEMORY = 2**24  # bytes; a larger export waits in TMPDIR


def warn_of_loss(store: "Store", folder: Path) -> None:
    """What a command reads from a store must not pass for complete while a loss is open."""
    from rulwatch_daemon.store.losses import describe, open_losses

    if problem := describe(open_losses(store), folder):
        typer.echo(f"Warning: {problem}.", err=True)


@app.command()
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

    with read_store(folder := state_folder(config, state)) as store:
        warn_of_loss(store, folder)
        entries = history(store, *split_engine(engine))
    hidden = ("cycle", "prediction") if brief else ()
    entries = [e for e in entries if e.kind not in hidden and life in (None, e.life)]
    if json:
        print_json(entries)
    else:
        rows = [(f"{e.at:%F %T}", e.life, e.cycle, e.kind, e.describe()) for e in entries]
        print_table(("UTC", "life", "cycle", "kind", "what"), rows)


@app.command("import")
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
        warn_of_loss(store, store.state)
        imported = import_table(store, policy, table, fleet)
    known = len(table) - imported.stored - imported.refused.total()
    typer.echo(
        f"Stored {imported.stored:,} cycles of {len(table.names):,} engines in {fleet}."
        + (f" {known:,} more were there already." if known > 0 else "")
    )
    if table.why_no_times:
        typer.echo(f"Times are missing: {table.why_no_times}", err=True)
    for reason, count in imported.refused.items():
        typer.echo(f"{count:,} were rejected ({reason}); see `rulwatch history --brief`.", err=True)
    if imported.refused:
        raise typer.Exit(1)


@app.command()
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

    folder = state_folder(config, state)
    # While the store is being read, the daemon's WAL can only grow, so no pipe may hold that up.
    # A read-only disk has no daemon, and the machine may then have nowhere to spool to either.
    is_read_only = folder.is_dir() and os.statvfs(folder).f_flag & os.ST_RDONLY
    with SpooledTemporaryFile(EXPORT_IN_MEMORY, "w+", encoding="utf-8", newline="") as spool:
        with read_store(folder) as store:
            warn_of_loss(store, folder)
            writer = csv.writer(sys.stdout if is_read_only else spool, lineterminator="\n")
            for row in export_rows(store, fleet or []):
                writer.writerow(row)
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)


@app.command()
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


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The new file to write, or with --keep a folder.")],
    keep: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Name it by the time, and keep only the newest N."),
    ] = None,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Copy the store to one file, and check the copy. The daemon can keep running."""
    from rulwatch_daemon.admin.upkeep import backup, backup_in_rotation

    if keep:
        file = backup_in_rotation(state_folder(config, state), file, keep)
    else:
        backup(state_folder(config, state), file)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Even if the folder has a sound store.")
    ] = False,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Check a backup and make it the store, while the daemon is stopped."""
    from rulwatch_daemon.admin.recovery import restore
    from rulwatch_daemon.store.losses import moment

    done = restore(file, folder := state_folder(config, state), replace=replace)
    typer.echo(f"Restored {file} into {folder}.")
    if done.replaced:
        typer.echo(f"The store that was there is now {done.replaced}.")
    if done.kept:
        which = "the messages" if done.kept_all else "only some of the messages"
        typer.echo(f"At its start the daemon takes again {which} since the loss ({done.kept:,}).")
        typer.echo("Alerts that were raised since then need acknowledging again.")
    other = " other" * bool(done.kept)
    since = moment(done.until) if done.until else "the backup"
    typer.echo(f"Repeat all{other} commands and cycles since {since}, as far as you can.")
    if done.has_loss:
        typer.echo("This backup was made after a loss, which stays open; see `rulwatch doctor`.")


@app.command()
def repair(config: ConfigOption = None, state: StateOption = None) -> None:
    """Keep all that can be read of a damaged store, while the daemon is stopped."""
    from rulwatch_daemon.admin.recovery import repair

    problem = repair(state_folder(config, state))
    typer.echo(f"Repaired: {problem}." if problem else "The store is not damaged.")


@app.command()
def accept_loss(config: ConfigOption = None, state: StateOption = None) -> None:
    """Go on without what the store has lost, so that the daemon is healthy again."""
    from rulwatch_daemon.admin.recovery import accept_loss
    from rulwatch_daemon.store import FILE_NAME

    folder = state_folder(config, state)
    had_store, accepted = (folder / FILE_NAME).exists(), accept_loss(folder)
    for loss in accepted:
        typer.echo(f"Accepted: {loss.cause}.")
    if had_store:
        typer.echo(f"The daemon goes on with the store in {folder} as it is.")
    else:  # perhaps on purpose, perhaps a mistyped --state
        typer.echo(f"There was no store in {folder}. The daemon goes on with a new, empty one.")


@app.command()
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
