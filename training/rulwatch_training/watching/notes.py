"""What someone should know of how a watching bundle was learnt, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_models.bundles.manifest import WatchManifest
from rulwatch_training.data.runs import Run
from rulwatch_training.data.split import FEWEST_FAILURES
from rulwatch_training.watching.outcomes import watch_runs

_MOST_NAMED = 10
_FEW_LOOKS = 20


@dataclass(frozen=True)
class Learnt:
    """What training found, besides the limits."""

    worn: int  # engines that the limits leave out
    looks: float  # how many independent values the limit rests on
    wandering: tuple[str, ...]  # sensors that stray much further than their noise explains
    settings: tuple[str, ...] = ()  # that were not named
    meters: tuple[str, ...] = ()


def write_notes(manifest: WatchManifest, runs: Sequence[Run], learnt: Learnt) -> tuple[str, ...]:
    notes = []
    if learnt.settings:
        notes.append(
            "Taken as operating settings, since they explain how the other channels jump from"
            f" cycle to cycle: {', '.join(learnt.settings)}. If that is wrong, name yours with"
            " --settings, or give --settings none."
        )
    if learnt.meters:
        notes.append(
            f"Not watched, since they only count up, as meters do: {', '.join(learnt.meters)}."
        )
    if learnt.wandering:
        notes.append(
            "These move slowly by far more than their noise, so only a large change in them will"
            f" be noticed: {_some(list(learnt.wandering))}. If one says how the machine is run, as"
            " the weather does, name it with --settings."
        )
    if learnt.worn:
        notes.append(
            f"The limits were set without {learnt.worn:,} of the engines, which had moved away"
            " from their own normal and not come back."
        )
    notes += _on_its_own_history(manifest, runs)
    if manifest.fleet is None:
        notes.append(
            "There were too few engines to tell how much sound ones differ. Each is compared only"
            " with its own past, so one that is worn when first seen passes until it gets worse."
        )
    if learnt.looks < _FEW_LOOKS:
        notes.append(
            "The history is short, so the limits are rough, and may miss wear or take a slow"
            " wander for it. Train again when it has grown."
        )
    return tuple(notes)


def what_rul_needs(failures: int) -> str:
    """What a history with so many failures lacks, for a bundle that predicts."""
    if failures >= FEWEST_FAILURES:
        return "this history has enough failures: train again without --recipe watch"
    return (
        f"it takes {FEWEST_FAILURES} engines that failed, which is {FEWEST_FAILURES - failures}"
        " more. Keep recording, mark each failure, and train again."
    )


def _on_its_own_history(manifest: WatchManifest, runs: Sequence[Run]) -> list[str]:
    outcomes, notes = watch_runs(WatchBundle(manifest), runs), []
    if names := [each.engine for each in outcomes if each.open_at_end and not each.failed]:
        notes.append(f"Anomalous at their last cycle, though they have not failed: {_some(names)}.")
    notices = [
        f"{each.engine} " + ("never" if each.notice is None else f"{each.notice:g} cycles ahead")
        for each in outcomes
        if each.failed
    ]
    if notices:
        notes.append(f"It would have alerted the engines that failed: {_some(notices)}.")
    return notes


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
