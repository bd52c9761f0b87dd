"""The notice and the false alarms of a watching bundle on a fleet's history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_training.data.runs import Run
from rulwatch_training.evaluation.findings import Findings, Origin, Section, notes_on_engines
from rulwatch_training.watching.outcomes import Outcome, watch_runs

_FACTORS = (0.75, 1, 1.5, 2, 3)  # times the bundle's own tolerance


@dataclass(frozen=True)
class ToleranceResult:
    """What the alerts would have been at one tolerance. Counts are of engines."""

    tolerance: float
    warned: int
    missed: int
    undecided: int
    late: int | None  # if a lead time is given
    shortest_notice: float | None
    median_notice: float | None
    false_alarms: int
    false_alarms_per_10000_cycles: float | None  # of survivors; each alert counts


@dataclass(frozen=True)
class Trial:
    bundle: str
    tolerance: float
    lead: float | None
    failures: int
    censored: int
    refused: int  # cycles
    seen_in_training: int
    tolerances: list[ToleranceResult]
    engines: list[Outcome]  # at the bundle's own tolerance


def try_bundle(bundle: WatchBundle, runs: Sequence[Run], lead: float | None, seen: int) -> Trial:
    """Run the daemon's rule over `runs`, at several tolerances."""
    own, outcomes = bundle.manifest.tolerance, {}
    for tolerance in (own * factor for factor in _FACTORS):
        manifest = bundle.manifest.model_copy(update={"tolerance": tolerance})
        outcomes[tolerance] = watch_runs(WatchBundle(manifest), runs)
    failures = sum(run.failed for run in runs)
    return Trial(
        bundle=bundle.label,
        tolerance=own,
        lead=lead,
        failures=failures,
        censored=len(runs) - failures,
        refused=sum(each.refused for each in outcomes[own]),
        seen_in_training=seen,
        tolerances=[tally(each, tolerance, lead) for tolerance, each in outcomes.items()],
        engines=outcomes[own],
    )


def tally(outcomes: Sequence[Outcome], tolerance: float, lead: float | None) -> ToleranceResult:
    notices = [each.notice for each in outcomes if each.notice is not None]
    unwarned = [each for each in outcomes if each.failed and each.notice is None]
    missed = sum(not each.stopped_early for each in unwarned)
    survivors = [each for each in outcomes if not each.failed]
    alarms, cycles = [len(each.raised) for each in survivors], sum(s.cycles for s in survivors)
    return ToleranceResult(
        tolerance=tolerance,
        warned=len(notices),
        missed=missed,
        undecided=len(unwarned) - missed,
        late=None if lead is None else missed + sum(notice < lead for notice in notices),
        shortest_notice=min(notices, default=None),
        median_notice=float(np.median(notices)) if notices else None,
        false_alarms=sum(map(bool, alarms)),
        false_alarms_per_10000_cycles=round(1e4 * sum(alarms) / cycles, 2) if cycles else None,
    )


# For each field of a `ToleranceResult`, the head of its column and what it means.
_COLUMNS = {
    "tolerance": ("Tolerance", "Multiplies the limits. Choose it with rulwatch train --tolerance."),
    "warned": ("Warned", "Failures whose alert still stood at their last row"),
    "missed": ("Missed", "Failures with no such alert"),
    "undecided": (
        "Undecided",
        "Engines whose rows stop before their failure, with no alert so far",
    ),
    "late": ("Late", "Failures missed, or with less notice than --lead"),
    "shortest_notice": ("Least notice", "The true RUL when that alert was raised"),
    "median_notice": ("Median notice", ""),
    "false_alarms": ("False alarms", "Survivors with an alert. Some may yet prove right."),
    "false_alarms_per_10000_cycles": ("Per 10,000", "Alerts in so many cycles of survivors"),
}


def summarise_trial(trial: Trial, origin: Origin) -> Findings:
    best = [each.tolerance for each in trial.tolerances].index(trial.tolerance)
    own = trial.tolerances[best]
    notes = [
        f"Made on {origin.date} from {', '.join(origin.files)}. This bundle only watches for"
        " anomalies, so there is no RUL to score, and no cost.",
        *notes_on_engines(origin, trial.seen_in_training, trial.refused),
        f"At its tolerance of {trial.tolerance:g}, it warned of {own.warned:,} of"
        f" {trial.failures:,} failures and missed {own.missed:,}, with false alarms on"
        f" {own.false_alarms:,} of {trial.censored:,} survivors.",
    ]
    if not trial.censored:
        notes.append(
            "With no survivors here, this cannot show how often sound engines are alerted."
        )
    if not trial.failures:
        notes.append("With no failures here, this cannot show how much notice it gives.")

    results = [vars(each) for each in trial.tolerances]
    shown = [name for name in _COLUMNS if any(each[name] is not None for each in results)]
    section = Section(
        f"Anomaly alerts on {len(trial.engines):,} engines",
        head=[_COLUMNS[name][0] for name in shown],
        rows=[["" if each[n] is None else f"{each[n]:,g}" for n in shown] for each in results],
        legend={head: meaning for head, meaning in map(_COLUMNS.__getitem__, shown) if meaning},
        best=best,
    )
    return Findings(f"Alerts of {trial.bundle}", notes, [section])
