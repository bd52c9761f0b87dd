"""`rulwatch replay`: a recorded file, streamed at a running daemon."""

import json
import time
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulwatch.commands.evaluate import DisturbOption
from rulwatch.commands.run import ConfigOption
from rulwatch.options import BrokerOption, FilesArgument, JsonOption, reads_files
from rulwatch_models.errors import RulwatchError

if TYPE_CHECKING:
    from rulwatch_models.files.request import Dialect
    from rulwatch_replay.ledger import Ledger
    from rulwatch_replay.stream import Target
    from rulwatch_replay.summary import Summary


def _fault(description: str) -> Any:
    return typer.Option(metavar="P", min=0, max=1, help=description, rich_help_panel="Faults")


@reads_files
def replay(
    files: FilesArgument,
    broker: BrokerOption = None,
    config: ConfigOption = None,
    fleet: Annotated[
        str | None, typer.Option(metavar="NAME", help="Instead of a fresh name beginning replay-.")
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="N", min=0, help="Cycles a second; else as fast as they are answered."
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Fail if a cycle is unanswered or rejected.")
    ] = False,
    truth: Annotated[
        Path | None, typer.Option(metavar="RUL_FILE", help="Report RMSE, score and coverage.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the predictions received, as CSV.")
    ] = None,
    as_json: JsonOption = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead even where real planners may be paged.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, help="Give up on a silent daemon.")
    ] = 60,
    drop: Annotated[float, _fault("Lose this share of the cycles.")] = 0,
    repeat: Annotated[float, _fault("Send this share of the cycles twice.")] = 0,
    reorder: Annotated[float, _fault("Send this share of the cycles late.")] = 0,
    stuck: Annotated[float, _fault("Freeze a sensor on this share of the engines.")] = 0,
    spike: Annotated[float, _fault("Give this share of the cycles one wild reading.")] = 0,
    disturb: DisturbOption = None,
    seed: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="Same seed, same faults.", rich_help_panel="Faults"),
    ] = 0,
    *,
    dialect: "Dialect",
) -> None:
    """Stream a file at a running daemon, as a fleet would send it."""
    from rulwatch_daemon.settings import load_settings
    from rulwatch_models.files.formats import table_files
    from rulwatch_models.files.reading import read_files, read_truth
    from rulwatch_models.files.request import Request
    from rulwatch_models.files.results import write_results
    from rulwatch_replay.schedule import Faults, schedule
    from rulwatch_replay.stream import find_target, fresh_fleet
    from rulwatch_replay.summary import compare_with_truth, summarise

    inputs = [file for path in (*files, truth) if path for file in table_files(path)]
    if output and output.exists() and any(p.exists() and output.samefile(p) for p in inputs):
        raise RulwatchError(f"--output would overwrite the input {output}; name another file")
    settings = load_settings(config, broker=broker)
    target = find_target(settings, fleet or fresh_fleet(), force=force, patience=timeout)
    if (truth or output) and not target.daemon.cap:
        raise RulwatchError(
            f"daemon {target.daemon.name} runs with the bundle {target.daemon.bundle}, so there"
            " are no predictions to score or save; leave out --truth and --output"
        )
    channels = (target.channels, target.used) if target.channels.names else (None, None)
    table = read_files(files, Request(dialect, *channels))
    if table.why_no_times:
        typer.echo(f"Times are missing: {table.why_no_times}", err=True)
    ruls = read_truth(truth, table, dialect.encoding, dialect.columns) if truth else None
    faults = Faults(drop, repeat, reorder, stuck, spike, disturb)
    ledger = target.ledger(schedule(table, faults, seed))

    with output.open("w", encoding="utf-8", newline="") if output else nullcontext() as saved:
        seconds = _stream_with_progress(target, ledger, rate, timeout)
        predictions = ledger.frame()
        if saved:
            write_results(predictions, saved)
    accuracy = None
    if ruls is not None and target.daemon.cap:
        # The truth counts from each engine's last cycle, which may be renumbered, or dropped.
        whole = schedule(table, replace(faults, drop=0), seed)
        accuracy = compare_with_truth(predictions, whole, ruls, target.daemon.cap)
    summary = summarise(target, ledger, seconds, accuracy)
    described = _describe(summary, target)
    typer.echo(json.dumps(asdict(summary), indent=2) if as_json else described)

    # Rejecting a cycle that we damaged on purpose is the right answer.
    rejected = (predictions["detail"] != "") & (not faults)
    failed = predictions[rejected | (predictions["flags"] == "missing")]
    fault = "got no prediction" if target.daemon.cap else "were not taken"
    if len(failed) and (check or ledger.sent < len(ledger.table)):
        first = failed.iloc[0]
        cause = first["detail"] or f"no answer in {timeout:g} s; see the daemon's log"
        raise RulwatchError(
            f"{len(failed):,} of {len(predictions):,} cycles {fault}; the first is engine"
            f" {first['engine']}, cycle {first['cycle']}: {cause}"
        )


def _stream_with_progress(
    target: "Target", ledger: "Ledger", rate: float | None, timeout: float
) -> float:
    """Return the seconds that it took."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from rulwatch_replay.stream import stream

    typer.echo(f"Replaying as fleet {target.fleet} at {target.settings.broker}", err=True)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    start = time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("Answered", total=len(ledger.table))
        for _ in stream(target, ledger, rate=rate, patience=timeout):
            progress.update(task, completed=ledger.reached)
    return time.monotonic() - start


def _describe(summary: "Summary", target: "Target") -> str:
    from rulwatch_models.cycles import turbofan

    # NASA's score is made for the turbofan's lives, and is astronomical on longer ones.
    nasa_score = turbofan.describes(target.channels)

    def score(cell: str) -> str:
        return f" {cell:>8}" if nasa_score else ""

    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in by_name.items()) or "none"

    lines = [
        f"{'Predicted' if target.daemon.cap else 'Taken':10} {summary.taken:,} of"
        f" {summary.cycles:,} cycles in {summary.seconds:.1f} s, with the bundle {summary.bundle}",
        f"Rejected   {counts(summary.rejected)}",
        f"Missing    {summary.missing or 'none'}",
        f"Alerts     {counts(summary.alerts)}",
    ]
    if truth := summary.truth:
        width = max(map(len, truth.models))
        lines += [
            f"\nAt the last cycle of {truth.engines:,} engines, truth capped at {truth.cap}:",
            f"{'':{width}}    RMSE{score('Score')}  Coverage of {summary.confidence:.0%} intervals",
            *(
                f"{name:{width}} {one.rmse:7.2f}{score(f'{one.score:.0f}')} {one.coverage:9.0%}"
                for name, one in truth.models.items()
            ),
        ]
    return "\n".join(lines)
