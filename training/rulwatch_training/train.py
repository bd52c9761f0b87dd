"""One training run, from tables to a calibrated bundle."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rulwatch_models import metrics
from rulwatch_models.bundles.bundle import WEIGHTS, Bundle, seal
from rulwatch_models.bundles.manifest import Manifest, ModelSpec, Provenance
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.inference.devices import choose_device
from rulwatch_models.inference.draws import Weights, dump_weights, load_weights
from rulwatch_models.inference.intervals import Intervals
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.onnx_backend import OnnxBackend
from rulwatch_training.calibrate.intervals import calibrate
from rulwatch_training.data.describe import Shape, describe, inherit
from rulwatch_training.data.runs import Run, runs_of
from rulwatch_training.data.samples import Mix, Samples, sample
from rulwatch_training.data.split import Split, split_engines
from rulwatch_training.fit.export import export_graphs
from rulwatch_training.fit.fast_passes import WINDOWS, choose_fast_passes
from rulwatch_training.fit.loop import Fitter, Progress, TrainingError
from rulwatch_training.fit.stages import fit_model
from rulwatch_training.recipes import Recipe, adaptation, find_recipe

Source = tuple[str, Table]  # a file's name, and what it holds

_FITTING_SAMPLES = 120_000  # of each kind, which bounds memory however large the fleet
_CALIBRATION_SAMPLES = 25_000
_CALIBRATION_MIX = Mix(partial_copies=6, damaged_copies=1)


@dataclass(frozen=True)
class Job:
    """What to train. With a `base`, that bundle is adapted and gives the recipe."""

    name: str
    recipe: str = "default"
    seed: int = 0
    confidence: float = 0.9  # the highest that the bundle must offer
    shape: Shape = Shape()
    base: Bundle | None = None
    freeze_means: bool = False
    device: str = "cpu"
    effort: float = 1.0  # multiplies the length of every stage


def train(
    tables: Sequence[Source], job: Job, checkpoints: Path, progress: Progress = lambda *_: None
) -> Bundle:
    """Train on `tables`. Finished stages are kept in `checkpoints`, and reused."""
    device = choose_device(job.device)
    recipe = find_recipe(job.base.manifest.provenance.recipe if job.base else job.recipe)
    if job.base:
        recipe = adaptation(recipe, job.freeze_means)
    manifest, split = _prepare(tables, job, recipe)

    rng = np.random.default_rng(job.seed)
    samples = sample(manifest, split.fitting, recipe.mix, _FITTING_SAMPLES, rng)
    validation = None
    if split.validation:
        validation = sample(manifest, split.validation, Mix(), _CALIBRATION_SAMPLES, rng)
    fitter = Fitter(manifest, samples, validation, checkpoints, device, job.effort, progress)
    start = load_weights(job.base.files[WEIGHTS]) if job.base else {}
    weights: dict[str, Weights] = {
        plan.architecture: fit_model(
            fitter, plan, recipe.life_summary, start.get(plan.architecture)
        )
        for plan in recipe.plans
    }

    progress("export and calibrate", 0, 3)
    probes = samples[rng.choice(len(samples), WINDOWS)]
    models = {}
    for name in (plan.architecture for plan in recipe.plans):
        model = ModelSpec(architecture=name, life_summary=recipe.life_summary)
        models[name] = choose_fast_passes(manifest, model, weights[name], probes)
    manifest = manifest.model_copy(update={"models": models})
    progress("export and calibrate", 1, 3)
    files = {WEIGHTS: dump_weights(weights), **export_graphs(manifest, weights, probes)}
    progress("export and calibrate", 2, 3)
    held_out = sample(manifest, split.calibration, _CALIBRATION_MIX, _CALIBRATION_SAMPLES, rng)
    manifest = _calibrated(Bundle(manifest, files), weights, held_out, job.confidence)
    progress("export and calibrate", 3, 3)
    return seal(manifest, files)


def _prepare(tables: Sequence[Source], job: Job, recipe: Recipe) -> tuple[Manifest, Split]:
    """Share out the engines, and describe those that the networks will be fitted on."""
    channels = tables[0][1].channels
    for name, table in tables:
        if table.channels != channels:
            raise DataError(f"{name} has other channels than the first file: train on like files")
    runs = _distinct([run for _, table in tables for run in runs_of(table)])
    provenance = Provenance(
        recipe=job.base.manifest.provenance.recipe if job.base else job.recipe,
        seed=job.seed,
        data={name: hashlib.sha256(t.readings.tobytes()).hexdigest() for name, t in tables},
    )
    split = split_engines(runs, recipe, job.confidence, job.seed)
    if job.base:
        split = _without_leak(split, job.base.manifest, job.confidence)
        provenance = provenance.model_copy(update={"adapted_from": job.base.label})
        manifest = inherit(job.base.manifest, job.name, runs, job.shape, provenance)
    else:
        manifest = describe(job.name, channels, split.fitting, job.shape, recipe, provenance)

    def known(group: Sequence[Run]) -> tuple[str, ...]:
        return tuple(run.fingerprint(manifest) for run in group)

    inherited = job.base.manifest.provenance.fitted_on if job.base else ()
    seen = {
        "fitted_on": tuple(dict.fromkeys(inherited + known(split.fitting + split.validation))),
        "calibrated_on": known(split.calibration),
    }
    return manifest.model_copy(update={"provenance": provenance.model_copy(update=seen)}), split


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """An engine given twice could be both fitted and calibrated on, so it counts once."""
    return list({run.readings.tobytes(): run for run in runs}.values())


def _without_leak(split: Split, base: Manifest, confidence: float) -> Split:
    """Refuse to calibrate on engines that the networks being adapted were fitted on."""
    fitted = set(base.provenance.fitted_on)
    if leaked := [run.name for run in split.calibration if run.fingerprint(base) in fitted]:
        raise DataError(
            f"the bundle {base.name} was fitted on engine {leaked[0]}, which therefore cannot"
            f" vouch for confidence {confidence:g}: adapt it to new engines only, or train afresh"
        )
    return split


def _calibrated(
    bundle: Bundle, weights: dict[str, Weights], samples: Samples, confidence: float
) -> Manifest:
    """Calibrate the very passes that will be served, and refuse a model that learnt nothing."""
    manifest = bundle.manifest
    monte_carlo = MonteCarlo(manifest, weights, OnnxBackend(bundle), passes=None)
    estimates = monte_carlo.estimate(samples.window, samples.summary)
    intact = samples.weight > 0  # the disturbed copies carry no weight
    truth = samples.rul[intact]
    for name, estimate in estimates.items():
        error = metrics.rmse(estimate.mean[intact], truth)
        if not (np.isfinite(estimate.scale).all() and error < 0.95 * truth.std()):
            raise TrainingError(
                f"{name} collapsed: its RMSE on held-out engines is {error:.1f}, and a constant's"
                f" is {truth.std():.1f}; check that engines run to failure, or try another --seed"
            )
    calibration = calibrate(estimates, samples, manifest.cap)
    manifest = manifest.model_copy(update={"calibration": calibration})
    intervals = Intervals(manifest, confidence)
    validation = {}
    for name, estimate in estimates.items():
        rul, lower, upper = intervals.around(estimate, samples.history, name)[intact].T
        validation[name] = {
            "rmse": round(metrics.rmse(rul, truth), 2),
            "confidence": confidence,
            "width": round(float(np.mean(upper - lower)), 2),
        }
    provenance = manifest.provenance.model_copy(update={"validation": validation})
    return manifest.model_copy(update={"provenance": provenance})
