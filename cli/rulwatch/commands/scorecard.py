"""`rulwatch scorecard`: how the predictions that were published turned out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from rulwatch.commands.printing import print_json, printable
from rulwatch.commands.run import ConfigOption, StateOption, state_folder
from rulwatch.options import JsonOption

if TYPE_CHECKING:
    from rulwatch_daemon.web.scorecard import Coverage, FleetScore

_FINDINGS = {
    "too_optimistic": "TOO OPTIMISTIC: engines fail early more often than chance allows",
    "too_pessimistic": "Too pessimistic: engines outlive their intervals more than chance allows",
}
_TRIALS = {
    "lower": "failed before lower",
    "risk": "failed at a low risk",
    "upper": "outlived upper",
}
_FEW_FAILURES = 10


def scorecard(
    fleet: Annotated[
        str, typer.Option(metavar="NAME", help="Only this fleet. A replay needs naming.")
    ] = "",
    json: JsonOption = False,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Show how the published predictions turned out, by fleet and bundle."""
    from rulwatch_daemon.store import read_store
    from rulwatch_daemon.web.scorecard import ScoreQuery, scorecard

    with read_store(state_folder(config, state)) as store:
        card = scorecard(store, ScoreQuery(fleet=fleet))
    if json:
        print_json(card)
        return
    if not card.scores:
        hint = "check the fleet's name" if fleet else "a replay needs naming with --fleet"
        typer.echo(
            f"Nothing is scored yet. That begins a minute after the first prediction; {hint}."
        )
    for place, score in enumerate(card.scores):
        note = " (no longer in force)" * (score.bundle != card.bundle)
        typer.echo("\n" * bool(place) + printable(f"{score.fleet}, by {score.bundle}{note}"))
        for label, text in _lines(score):
            typer.echo(printable(f"  {label:14}{text}"))


def _lines(score: "FleetScore") -> Iterator[tuple[str, str]]:
    lives = score.lives
    failed, removed = (
        lives["warned"] + lives["missed"],
        lives["removed"] + lives["removed_on_alert"],
    )
    it = score.coverage
    is_scored = any((failed, removed, it.held, it.failed_early, it.outlived, it.undecided))
    for finding, time in score.objections.items():
        yield "Verdict", f"{_FINDINGS[finding]} ({time:%F})"
    if not (score.objections or is_scored):
        yield "Verdict", "None, since no prediction has been scored"
    elif not score.objections:
        yield (
            "Verdict",
            "No objection" + ", but too few have failed to trust it" * (failed < _FEW_FAILURES),
        )
    yield "Lives", _lives(score, failed, removed)
    if not is_scored:
        return
    if failed:
        yield "Failures", f"{lives['warned']:,} warned of, {lives['missed']:,} missed"
    for one in score.missed_failures:
        yield "", f"missed {one.fleet}/{one.engine}, life {one.life}, {one.reported:%F}"
    if score.notice:
        yield "Notice", f"median {score.notice.median:g} cycles, least {score.notice.least}"
    yield "False alarms", f"{score.false_alarms:,}"
    yield from _coverage(score.coverage)
    for place, (check, trials) in enumerate(score.trials.items()):
        text = f"{trials.missed:,} {_TRIALS[check]}, where {trials.allowed:,.1f} may on average"
        yield "" if place else "Trials", text


def _lives(score: "FleetScore", failed: int, removed: int) -> str:
    lives = score.lives
    counts = [f"{lives['running']:,} running", f"{failed:,} failed", f"{removed:,} removed"]
    if lives["removed_on_alert"]:
        counts[-1] += f" ({lives['removed_on_alert']:,} under low_rul)"
    if lives["continued"]:
        counts.append(f"{lives['continued']:,} went on under another bundle or fleet")
    if lives["unscored"]:
        counts.append(f"{lives['unscored']:,} ended while not predicted")
    return ", ".join(counts)


def _coverage(it: "Coverage") -> Iterator[tuple[str, str]]:
    if it.share is None:
        yield "Coverage", "No interval is decided yet"
    else:
        held = f"{it.share:.0%} of decided intervals held ({it.low:.0%} to {it.high:.0%})"
        yield "Coverage", f"{held}, and {it.promised:.0%} should"
    decided = f"{it.held:,} held, {it.failed_early:,} failed early, {it.outlived:,} outlived"
    yield "", f"{decided}, {it.undecided:,} undecided"
