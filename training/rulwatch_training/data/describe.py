"""Begins a manifest: which channels are used, how they are scaled, and the lengths in cycles."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.bundles.manifest import Inputs, Manifest, Pace, Provenance
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen
from rulwatch_models.features.state import BASELINE_SHARE
from rulwatch_models.networks.trunks import Convolutions
from rulwatch_training.data.limits import with_limits
from rulwatch_training.data.runs import Run, concatenate
from rulwatch_training.data.scaling import fit_scaling
from rulwatch_training.data.survey import LONGEST_WINDOW, survey, usual_step
from rulwatch_training.recipes import Recipe

_CAP_SHARE = 0.6  # of the median life
_THRESHOLD_SHARE = 0.24  # of the cap: 30 cycles in 125
_NEIGHBOURHOOD = 0.04  # of the cap, to each side of a cycle


@dataclass(frozen=True)
class Shape:
    """Lengths in cycles that the user chose. Zero leaves one to its default."""

    window: int = 0
    cap: int = 0
    threshold: float = 0
    critical: float = 0


def describe(
    name: str,
    channels: Channels,
    runs: Sequence[Run],
    shape: Shape,
    recipe: Recipe,
    provenance: Provenance,
) -> Manifest:
    """A manifest without models, learnt from the fitting engines alone."""
    window = shape.window or 30
    convolves = any(plan.architecture in ("cnn", "bayesian_ensemble") for plan in recipe.plans)
    shortest = Convolutions.SHORTEST_WINDOW if convolves else 1
    if not shortest <= window <= LONGEST_WINDOW:
        raise DataError(f"this recipe needs a window of {shortest} to {LONGEST_WINDOW} cycles")

    engines, ages, _ = concatenate(runs)
    found = survey(channels, runs)
    cap = shape.cap or _usual_cap(channels, runs, recipe)
    threshold, critical = _thresholds(shape, max(round(_THRESHOLD_SHARE * cap), 1), cap)
    pace = _pace(usual_step(engines, ages), window, cap)
    recorded = replace(
        found.recorded, neighbourhood=max(1, round(_NEIGHBOURHOOD * cap / pace.step))
    )
    ours = recipe.committee is not None
    manifest = Manifest(
        name=name,
        channels=channels,
        used=found.used,
        window=window,
        cap=cap,
        threshold=threshold,
        critical=critical,
        oldest=int(ages.max()),
        pace=pace,
        scaling=fit_scaling(recorded, found.conditions, cap, robust=ours),
        inputs=Inputs(summary=recipe.summary),
        output="survival" if ours else "mean",
        # The papers' networks predict no noise, and their passes spread far less than they err.
        least_noise=0.0 if ours else 0.1,
        provenance=provenance,
    )
    return with_limits(manifest, runs) if ours else manifest


def _pace(step: int, window: int, cap: int) -> Pace:
    baseline = BASELINE_SHARE * cap
    warm_up = min(window, math.ceil(baseline / step))
    return Pace(step=step, warm_up=warm_up, late_after=max(baseline / 3, step))


def inherit(
    base: Manifest, name: str, runs: Sequence[Run], shape: Shape, provenance: Provenance
) -> Manifest:
    """The manifest of an adapted bundle. Its networks need their inputs scaled as before."""
    if shape.window not in (0, base.window) or shape.cap not in (0, base.cap):
        raise DataError("an adapted bundle keeps its window and cap: train afresh to change them")
    engines, ages, readings = concatenate(runs)
    step = usual_step(engines, ages)
    if step != base.pace.step:
        raise DataError(
            f"these cycle numbers rise by {step} from row to row, and those of {base.name} by"
            f" {base.pace.step}: train afresh, without --from"
        )
    refusals = screen(base, readings)
    if len(refusals) > 0.05 * len(ages):
        reason, count = Counter(r.reason for r in refusals.values()).most_common(1)[0]
        example = next(r.detail for r in refusals.values() if r.reason == reason)
        raise DataError(
            f"the bundle {base.name} cannot judge {count} of {len(ages)} cycles ({example});"
            " machines this different need training afresh, without --from"
        )
    threshold, critical = _thresholds(shape, base.threshold, base.cap)
    changes = {
        "name": name,
        "threshold": threshold,
        "critical": critical if shape.threshold or shape.critical else base.critical,
        "oldest": max(base.oldest, int(ages.max())),
        "provenance": provenance,
    }
    return base.model_copy(update=changes)


def _usual_cap(channels: Channels, runs: Sequence[Run], recipe: Recipe) -> int:
    """The convention for NASA's engine, and for others about the same share of a life."""
    if turbofan.describes(channels):
        return recipe.cap
    life = np.median([run.end - run.ages[0] for run in runs if run.failed])  # as far as it was seen
    return max(round(float(f"{_CAP_SHARE * life:.2g}")), 4)


def _thresholds(shape: Shape, usual: float, cap: int) -> tuple[float, float]:
    threshold = shape.threshold or usual
    critical = shape.critical or round(threshold / 3, 1)
    if not 0 < critical <= threshold < cap:
        raise DataError(
            f"critical ({critical:g}) must not be above the threshold ({threshold:g}),"
            f" which must be below the cap ({cap})"
        )
    return threshold, critical
