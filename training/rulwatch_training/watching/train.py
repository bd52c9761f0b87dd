"""From tables to a bundle that only watches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_models.bundles.manifest import Normal, Pace, Provenance, Scaling, WatchManifest
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import judgeable, standardise
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.watching import averages
from rulwatch_models.watching.tracker import OWN, WatchTracker
from rulwatch_training.data.roles import find_meters, suggest_settings, with_settings
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import NEVER, fit_scaling
from rulwatch_training.data.sources import Source, cycle_step, engines_of, hashes
from rulwatch_training.data.survey import LONGEST_WINDOW, Survey, survey, usual_step
from rulwatch_training.watching.limits import Offsets, before_wear, fit_normal
from rulwatch_training.watching.notes import Learnt, write_notes

RECIPE = "watch"
_USUAL_WINDOW, _SHORTEST_WINDOW = 30, 3
_FEWEST_FOR_FLEET = 5  # engines, to tell how much sound ones differ
# In a counter's smallest steps, the least limits: against its own past a change of one count must
# last, and against the fleet one count is nothing.
_OWN_COUNTS, _FLEET_COUNTS = 0.75, 2.5
_WANDERING = 5  # times what its noise explains: a sensor that strays so far is worth a note


@dataclass(frozen=True)
class WatchJob:
    """What to train."""

    name: str
    window: int = 0  # zero leaves it to the length of the histories
    tolerance: float = 1.0
    find_settings: bool = True  # if the tables name none


def train_watch(tables: Sequence[Source], job: WatchJob) -> WatchBundle:
    """Learn what is normal from `tables`, in which any number of engines may have failed."""
    if not 0 < job.tolerance < np.inf:
        raise DataError("the tolerance must be a number above 0, such as 1.5")
    channels, runs = tables[0][1].channels, engines_of(tables)
    found: tuple[str, ...] = ()
    if job.find_settings and not channels.settings:
        found = suggest_settings(channels, runs)
        channels, runs = with_settings(channels, runs, found)
    # What came before a failure is not normal, and there is no telling when it began.
    sound = [run.keeping(run.ages <= np.median(run.ages)) if run.failed else run for run in runs]
    meters = find_meters(channels, sound)
    meters = meters if len(meters) < len(channels.sensors) else ()
    provenance = Provenance(
        recipe=RECIPE, seed=0, data=hashes(tables), failures=sum(run.failed for run in runs)
    )
    manifest = _describe(job, channels, _blanked(channels, sound, meters), provenance)
    manifest, learnt = _with_limits(manifest, sound)
    manifest = manifest.model_copy(update={"tolerance": job.tolerance})

    fingerprints = tuple(run.fingerprint(manifest) for run in runs)
    last = {
        "oldest": max(int(run.ages[-1]) for run in runs),
        "notes": write_notes(manifest, runs, replace(learnt, settings=found, meters=meters)),
        "sampling": cycle_step(tables),
        "provenance": provenance.model_copy(update={"fitted_on": fingerprints}),
    }
    return WatchBundle(manifest.model_copy(update=last))


def _blanked(channels: Channels, runs: list[Run], names: tuple[str, ...]) -> list[Run]:
    """The runs without readings of these channels, which a survey then leaves out."""
    blank = np.isin(channels.names, names)
    return [replace(run, readings=np.where(blank, np.nan, run.readings)) for run in runs]


def _describe(
    job: WatchJob, channels: Channels, runs: list[Run], provenance: Provenance
) -> WatchManifest:
    """A manifest whose limits are yet to be learnt."""
    engines, ages, _ = concatenate(runs)
    step, window = usual_step(engines, ages), _window(job, runs)
    found = survey(channels, runs, keep_zeros=True)
    ones = np.ones(len(found.used.sensors))
    return WatchManifest(
        name=job.name,
        channels=channels,
        used=found.used,
        window=window,
        oldest=int(ages.max()),
        pace=Pace(
            step=step, warm_up=window + averages.PRIMING, late_after=max(window / 3, 1) * step
        ),
        scaling=_scaling(found),
        own=Normal(centre=0 * ones, spread=ones, precision=np.diag(ones), limits=ones),
        provenance=provenance,
    )


def _window(job: WatchJob, runs: list[Run]) -> int:
    """The baseline takes half a history at most, since limits are learnt from what follows."""
    lengths = [len(run.ages) for run in runs]
    usual = int(np.median(np.repeat(lengths, lengths)))  # by cycle, so that stubs count for little
    longest = min(usual // 2, LONGEST_WINDOW)
    if longest < _SHORTEST_WINDOW:
        raise DataError(
            f"learning what is normal takes {2 * _SHORTEST_WINDOW} cycles of an engine, and these"
            f" have about {usual}, not counting the later half of any that failed: record more"
        )
    if job.window and not _SHORTEST_WINDOW <= job.window <= longest:
        raise DataError(
            f"histories of about {usual:,} cycles allow a window of {_SHORTEST_WINDOW} to {longest}"
        )
    return job.window or min(_USUAL_WINDOW, longest)


def _scaling(found: Survey) -> Scaling:
    """No reading is refused or clipped for being far out, since that is what is watched for."""
    scaling = fit_scaling(found.recorded, found.conditions, cap=0, robust=True)
    anything = np.array([-NEVER, NEVER])[:, None, None] * np.ones_like(scaling.mean)
    return scaling.model_copy(update={"believed": anything, "ordinary": anything, "clips": False})


def _with_limits(manifest: WatchManifest, runs: list[Run]) -> tuple[WatchManifest, Learnt]:
    engines, ages, readings = concatenate(runs)
    passed = judgeable(manifest, readings)
    engines, ages, readings = engines[passed], ages[passed], readings[passed]
    drift, level, past_baseline = _follow(manifest, engines, ages, readings)
    if not (settled := past_baseline > 0).any():
        raise DataError(
            f"no engine has {manifest.pace.warm_up + 1} cycles that can be used: record more, or"
            " choose a shorter --window"
        )
    noise, steps = _noise_and_steps(manifest, engines, readings)
    engines, span = (
        np.unique(engines[settled], return_inverse=True)[1],
        averages.span(manifest.window),
    )
    # The first look takes a baseline too, and later ones overlap for about two spans.
    looks = 1 + np.bincount(engines) / (2 * span)
    in_both_averages = noise * (1 / span + 1 / manifest.window)
    drifts = Offsets(drift[settled], engines, looks, in_both_averages, _OWN_COUNTS * steps, False)
    calm = before_wear(drifts, young=past_baseline[settled] <= manifest.window)
    own, worn = fit_normal(drifts, calm)

    fleet, count = None, int((~worn).sum())
    if count >= _FEWEST_FOR_FLEET:
        rows = ~worn[engines]
        sound = np.unique(engines[rows], return_inverse=True)[1]
        levels = Offsets(
            level[settled][rows], sound, np.ones(count), noise / span, _FLEET_COUNTS * steps, True
        )
        fleet, _ = fit_normal(levels, calm[rows])
    wanders = drifts.gauges & (own.spread > _WANDERING * np.sqrt(in_both_averages))
    learnt = Learnt(
        worn=int(worn.sum()),
        looks=float(looks[~worn].sum()),
        wandering=tuple(compress(manifest.used.sensors, wanders)),
    )
    return manifest.model_copy(update={"own": own, "fleet": fleet}), learnt


def _follow(
    manifest: WatchManifest, engines: Ints, ages: Ints, readings: Floats
) -> tuple[Floats, Floats, Ints]:
    """Each cycle's drift and level, (cycles, sensors), and how far past the baseline it is."""
    tracker = WatchTracker(manifest)
    states = tracker.unpack([NEW_STATE] * (int(engines.max(initial=0)) + 1))
    drift, level = np.empty((2, len(ages), len(manifest.used.sensors)))
    seen = np.empty(len(ages), np.int64)
    for rows, after in tracker.follow(states, engines, ages, readings, np.ones(len(ages), bool)):
        drift[rows], level[rows] = after["offsets"][:, OWN], after["recent"]
        seen[rows] = after["seen"]
    return drift, level, seen - manifest.pace.warm_up


def _noise_and_steps(
    manifest: WatchManifest, engines: Ints, readings: Floats
) -> tuple[Floats, Floats]:
    """The variance of each sensor's noise, and its smallest step if it is a counter, or else 0."""
    cycles, jump = standardise(manifest, readings), manifest.scaling.jump
    follows = np.diff(engines) == 0
    moves = np.minimum(np.abs(np.diff(cycles.sensors, axis=0)), jump)[follows]
    noise = np.nansum(moves**2, axis=0) / (2 * np.isfinite(moves).sum(axis=0).clip(1))
    # Far readings are compressed, so a low quantile says more of one count than the least does.
    moves = moves[(np.diff(cycles.condition) == 0)[follows]]
    steps = [np.quantile(own[own > 0], 0.1) if (own > 0).any() else 1 for own in moves.T]
    return noise, np.where(jump >= NEVER, steps, 0)
