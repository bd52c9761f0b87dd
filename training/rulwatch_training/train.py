"""One training run, from tables to a calibrated bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rulwatch_models.bundles.bundle import WEIGHTS, Bundle, seal
from rulwatch_models.bundles.manifest import Manifest, Provenance
from rulwatch_models.errors import DataError
from rulwatch_models.features.screening import screen
from rulwatch_models.inference.devices import start_on
from rulwatch_models.inference.draws import dump_weights, load_weights
from rulwatch_models.inference.predictor import LOWEST_CONFIDENCE
from rulwatch_training.calibrate.quantiles import HIGHEST_CONFIDENCE
from rulwatch_training.data.describe import Shape, describe, inherit
from rulwatch_training.data.runs import Run
from rulwatch_training.data.sources import Source, cycle_step, engines_of, hashes
from rulwatch_training.data.split import FEWEST_FAILURES, check_failures, split_engines
from rulwatch_training.fit.export import export_graphs
from rulwatch_training.fit.loop import Progress, Workshop
from rulwatch_training.fit.routes import by_cross_validation, by_holding_out
from rulwatch_training.recipes import Recipe, adaptation, find_recipe


@dataclass(frozen=True)
class Job:
    """What to train. With a `base`, that bundle is adapted and gives the recipe."""

    name: str
    recipe: str = "default"
    seed: int = 0
    confidence: float = 0.9  # of the intervals that are scored
    shape: Shape = Shape()
    base: Bundle | None = None
    freeze_means: bool = False
    device: str = "cpu"
    effort: float = 1.0  # multiplies the length of every stage


def train(
    tables: Sequence[Source], job: Job, checkpoints: Path, progress: Progress = lambda *_: None
) -> Bundle:
    """Train on `tables`. Finished stages are kept in `checkpoints`, and reused."""
    if not LOWEST_CONFIDENCE <= job.confidence <= HIGHEST_CONFIDENCE:
        raise DataError(f"confidence must be from {LOWEST_CONFIDENCE} to {HIGHEST_CONFIDENCE}")
    device, _ = start_on(job.device, _try_a_batch)
    workshop = Workshop(checkpoints, device, job.effort, progress)
    recipe = find_recipe(job.base.manifest.provenance.recipe if job.base else job.recipe)
    if job.base:
        recipe = adaptation(recipe, job.base.manifest, job.freeze_means)
    start = load_weights(job.base.files[WEIGHTS]) if job.base else {}

    runs = engines_of(tables)
    check_failures(runs)
    if recipe.committee:
        manifest = _manifest(tables, job, recipe, fitted=runs, calibrating=runs)
        fitted = by_cross_validation(manifest, workshop, recipe, runs, start, job.confidence)
    else:
        split = split_engines(runs, recipe, job.seed)
        manifest = _manifest(
            tables, job, recipe, split.fitting, split.calibration, split.validation
        )
        fitted = by_holding_out(manifest, workshop, recipe, split, start, job.confidence)

    progress("export", 0, 1)
    graphs = export_graphs(fitted.manifest, fitted.weights, fitted.probes)
    progress("export", 1, 1)
    return seal(fitted.manifest, {WEIGHTS: dump_weights(fitted.weights), **graphs})


def _try_a_batch(device: str) -> None:
    steps, _ = torch.nn.LSTM(4, 4).to(device)(torch.ones(8, 8, 4, device=device))
    steps.sum().backward()


def _manifest(
    tables: Sequence[Source],
    job: Job,
    recipe: Recipe,
    fitted: list[Run],
    calibrating: list[Run],
    validating: Sequence[Run] = (),
) -> Manifest:
    """A manifest without models. Its scaling is learnt from the `fitted` engines alone."""
    base = job.base.manifest if job.base else None
    everyone = list({id(run): run for run in (*fitted, *validating, *calibrating)}.values())
    provenance = Provenance(
        recipe=base.provenance.recipe if base else job.recipe,
        seed=job.seed,
        data=hashes(tables),
        failures=sum(run.failed for run in everyone),
        adapted_from=job.base.label if job.base else None,
    )
    if base:
        _refuse_leak(base, calibrating)
        manifest = inherit(base, job.name, everyone, job.shape, provenance)
    else:
        manifest = describe(job.name, tables[0][1].channels, fitted, job.shape, recipe, provenance)
    if step := cycle_step(tables):
        manifest = manifest.model_copy(update={"sampling": step})

    _check_usable(manifest, everyone)

    def known(group: Sequence[Run]) -> tuple[str, ...]:
        return tuple(run.fingerprint(manifest) for run in group)

    inherited = base.provenance.fitted_on if base else ()
    seen = {
        "fitted_on": tuple(dict.fromkeys(inherited + known([*fitted, *validating]))),
        "calibrated_on": known(calibrating),
    }
    return manifest.model_copy(update={"provenance": provenance.model_copy(update=seen)})


def _check_usable(manifest: Manifest, runs: Sequence[Run]) -> None:
    usable, example = 0, ""
    for run in (run for run in runs if run.failed):
        refusals = screen(manifest, run.readings)
        if len(refusals) < len(run.ages):
            usable += 1
        else:
            example = f"no cycle of engine {run.name} can be used ({refusals[0].detail})"
        if usable == FEWEST_FAILURES:
            return
    raise DataError(f"training needs {FEWEST_FAILURES} usable engines that failed, and {example}")


def _refuse_leak(base: Manifest, calibrating: Sequence[Run]) -> None:
    fitted = set(base.provenance.fitted_on)
    if leaked := [run.name for run in calibrating if run.fingerprint(base) in fitted]:
        raise DataError(
            f"the bundle {base.name} was fitted on engine {leaked[0]}, which therefore cannot"
            " vouch for its intervals: adapt it to new engines only, or train afresh"
        )
