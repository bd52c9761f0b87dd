"""The two routes from engines to calibrated networks: cross-validation, and holding some out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.bundles.manifest import FUSED, Manifest, ModelSpec
from rulwatch_models.features.summary import rescale
from rulwatch_models.inference.draws import Weights
from rulwatch_models.inference.monte_carlo import Estimate, MonteCarlo
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_training.calibrate.bundle import Unseen, calibrate
from rulwatch_training.data.runs import Run
from rulwatch_training.data.samples import Mix, Samples, sample
from rulwatch_training.data.split import Split, assign_folds
from rulwatch_training.fit import teaching
from rulwatch_training.fit.committee import Trained, fit_committee
from rulwatch_training.fit.fast_passes import PROBES, choose_fast_passes
from rulwatch_training.fit.loop import Fitter, Lesson, Workshop
from rulwatch_training.fit.stages import fit_model
from rulwatch_training.recipes import Recipe

COMMITTEE = "summary_mlp"  # its weights stay in a taught bundle too, so that it can be adapted

# How many samples of each kind are taken, which bounds memory however large the fleet is.
_FITTING_SAMPLES = 120_000
_JUDGED_SAMPLES = 60_000
_GAIN_SAMPLES = 4000
_JUDGED_MIX = Mix(partial_copies=4, partial_weight=0.1, damaged_copies=6, damaged_weight=0.15)


@dataclass(frozen=True)
class Fitted:
    """All of a bundle but its graphs."""

    manifest: Manifest
    weights: dict[str, Weights]
    probes: Samples  # a few inputs, to check the graphs on


def by_cross_validation(
    manifest: Manifest,
    workshop: Workshop,
    recipe: Recipe,
    runs: Sequence[Run],
    start: dict[str, Weights],
    confidence: float,
) -> Fitted:
    """Every engine both fits and calibrates. `start` holds the weights of a bundle to adapt."""
    rng = np.random.default_rng(manifest.provenance.seed)
    encoder, manifest = manifest.inputs.encoder, teaching.with_encoder(manifest, None)
    samples = sample(manifest, runs, recipe.mix, _FITTING_SAMPLES, rng)
    if not start:
        manifest = _with_summary_scale(manifest, samples)
        samples = replace(samples, summary=rescale(manifest, samples.summary))
    judged = sample(manifest, runs, _JUDGED_MIX, _JUDGED_SAMPLES, rng)
    folds = assign_folds(runs, manifest.provenance.seed)
    committee = fit_committee(
        manifest, workshop, recipe, folds, samples, judged, start.get(COMMITTEE)
    )
    unseen = Unseen(runs, folds, judged, committee.estimate_unseen(judged))
    manifest = calibrate(manifest, unseen, confidence)
    if not recipe.plans:
        models = {COMMITTEE: ModelSpec(architecture=COMMITTEE, life_summary=True)}
        manifest = _with_gains(manifest.model_copy(update={"models": models}), {})
        return Fitted(manifest, {COMMITTEE: committee.weights}, _some(samples, PROBES, rng))

    del samples, judged, unseen  # the students' samples are far larger, and need the room
    if encoder is None:
        assert recipe.encoder
        rows = sample(teaching.unencoded(manifest), runs, recipe.mix, _FITTING_SAMPLES, rng)
        fitter = Fitter(manifest, workshop, teaching.lesson_from(committee, rows))
        encoder = teaching.fit_encoder(fitter, recipe.encoder)
    return _teach(
        teaching.with_encoder(manifest, encoder), workshop, recipe, runs, start, committee
    )


def by_holding_out(
    manifest: Manifest,
    workshop: Workshop,
    recipe: Recipe,
    split: Split,
    start: dict[str, Weights],
    confidence: float,
) -> Fitted:
    """As in the papers: networks learn the capped RUL, and other engines calibrate them."""
    rng = np.random.default_rng(manifest.provenance.seed)

    def lesson(runs: Sequence[Run], mix: Mix, most: int) -> Lesson:
        samples = sample(manifest, runs, mix, most, rng)
        samples = samples[samples.failed | (samples.rul >= manifest.cap)]
        return Lesson(samples, np.minimum(samples.rul / manifest.cap, 1))

    fitting = lesson(split.fitting, recipe.mix, _FITTING_SAMPLES)
    validation = lesson(split.validation, Mix(), _JUDGED_SAMPLES) if split.validation else None
    fitted = _fit_plans(Fitter(manifest, workshop, fitting, validation), recipe, start, rng)

    judged = sample(manifest, split.calibration, _JUDGED_MIX, _JUDGED_SAMPLES // 4, rng)
    runs = [*split.calibration, *split.fitting, *split.validation]
    folds = 1 * (np.arange(len(runs)) >= len(split.calibration))  # 0 calibrated, and 1 fitted
    unseen = Unseen(runs, folds, judged, _estimates(fitted, judged)[FUSED])
    return replace(fitted, manifest=_with_gains(calibrate(fitted.manifest, unseen, confidence), {}))


def _teach(
    manifest: Manifest,
    workshop: Workshop,
    recipe: Recipe,
    runs: Sequence[Run],
    start: dict[str, Weights],
    teacher: Trained,
) -> Fitted:
    rng = np.random.default_rng([manifest.provenance.seed, 1])
    most = _FITTING_SAMPLES * 30 // max(manifest.window, 30)  # a longer buffer takes more memory
    samples = sample(manifest, runs, recipe.mix, most, rng)
    fitter = Fitter(manifest, workshop, teaching.lesson_from(teacher, samples))
    fitted = _fit_plans(fitter, recipe, start, rng)

    # Far beyond the cap a student may stray from its teacher, and change no prediction.
    centre, scale = fitter.lesson.targets.T  # the cap is at 1
    matters = np.flatnonzero(centre - 2 * scale <= max(1, centre.min()))
    some = samples[rng.choice(matters, _GAIN_SAMPLES)]
    expected = teacher.estimate(some)
    gains = {
        name: teaching.scale_gain(estimate, expected)
        for name, estimate in _estimates(fitted, some).items()
    }
    weights = fitted.weights | {COMMITTEE: teacher.weights}
    return Fitted(_with_gains(fitted.manifest, gains), weights, fitted.probes)


def _fit_plans(
    fitter: Fitter, recipe: Recipe, start: dict[str, Weights], rng: np.random.Generator
) -> Fitted:
    manifest, probes = fitter.manifest, _some(fitter.lesson.samples, PROBES, rng)
    weights: dict[str, Weights] = {}
    models = {}
    for plan in recipe.plans:
        name = plan.architecture
        # An adapted bundle's networks keep their shape.
        life_summary = name in manifest.models and manifest.models[name].life_summary
        model = ModelSpec(architecture=name, life_summary=life_summary)
        weights[name] = fit_model(fitter, plan, life_summary, start.get(name))
        models[name] = choose_fast_passes(
            manifest, model, weights[name], probes, fitter.workshop.effort
        )
    return Fitted(manifest.model_copy(update={"models": models}), weights, probes)


def _estimates(fitted: Fitted, samples: Samples) -> dict[str, Estimate]:
    """By the very passes that will be served."""
    backend = TorchBackend(fitted.manifest, fitted.weights, "cpu")
    monte_carlo = MonteCarlo(fitted.manifest, fitted.weights, backend, passes=None)
    return monte_carlo.estimate(samples.window, samples.summary)


def _with_summary_scale(manifest: Manifest, samples: Samples) -> Manifest:
    """Columns are scaled by the root of their deviation, so one that hardly moves stays small."""
    mean, std = samples.summary.mean(axis=0, dtype=float), samples.summary.std(axis=0, dtype=float)
    scale = {"mean": mean.round(6), "std": (0.7 * np.sqrt(std + 0.01)).round(6)}
    return manifest.model_copy(update={"inputs": manifest.inputs.model_copy(update=scale)})


def _with_gains(manifest: Manifest, gains: dict[str, float]) -> Manifest:
    """Give each model the calibration's factors, times its gain if it has one."""
    assert manifest.calibration
    shared = manifest.calibration.factors[FUSED]
    factors = {name: (gains.get(name, 1) * shared).round(4) for name in (*manifest.models, FUSED)}
    calibration = manifest.calibration.model_copy(update={"factors": factors})
    return manifest.model_copy(update={"calibration": calibration})


def _some(samples: Samples, count: int, rng: np.random.Generator) -> Samples:
    """Cycles near a failure, where predictions differ most."""
    nearest = np.argsort(np.where(samples.failed, samples.rul, np.inf))[: len(samples) // 2]
    return samples[rng.choice(nearest[samples.failed[nearest]], count)]
