"""Recipes: which networks a bundle holds, and how each is fitted. They are data, not code."""

from dataclasses import dataclass, replace
from typing import Literal

from rulwatch_models.bundles.manifest import Architecture, Manifest
from rulwatch_models.errors import RulwatchError
from rulwatch_training.data.samples import Mix


@dataclass(frozen=True)
class Stage:
    """One run of the optimiser. Its length is given in `steps` or in `epochs`."""

    rate: float
    batch: int
    steps: int = 0  # for a small fleet; it grows with the square root of the number of failures
    extra_steps: int = 0  # for each failure beyond the first 200
    epochs: int = 0
    decay: float = 0.05
    one_cycle: bool = True  # AdamW on a one-cycle schedule; otherwise plain Adam
    largest_gradient: float = 0  # if set, longer gradients are cut to this length
    engines: tuple[float, float] = (0, 1)  # the stretch of the fitting engines that it sees


@dataclass(frozen=True)
class Regularisation:
    """What keeps a small network from learning its training engines by heart."""

    sparsity: float  # the price of each input that it uses
    noise: float  # added to its inputs


@dataclass(frozen=True)
class Posterior:
    """Makes weights Gaussian. Widths are multiples of each tensor's root mean square."""

    stage: Stage
    prior: float
    start: float
    means: Literal["frozen", "learnt"] = "frozen"


@dataclass(frozen=True)
class Plan:
    """The stages of one model, in order. In an ensemble all but the last apply to each member."""

    architecture: Architecture
    autoencode: Stage | None = None  # for auto-encoders only, each with its decoder
    source: Stage | None = None  # the ordinary network
    posterior: Posterior | None = None
    integrate: Stage | None = None  # the attention and the Bayesian regressor


@dataclass(frozen=True)
class Recipe:
    """A bundle's models, and how they are fitted.

    With a `committee`, small networks are cross-validated, and then teach the models in `plans` or,
    if there are none, are the model. Without, the models learn the truth, as in the papers, and
    some engines are held out to calibrate them.
    """

    plans: tuple[Plan, ...]
    committee: Stage | None = None
    strengths: tuple[Regularisation, ...] = ()  # the committee keeps the best two
    summary: tuple[str, ...] = ()  # the parts of the life summary
    encoder: Stage | None = None
    mix: Mix = Mix()
    cap: int = 125  # for NASA's turbofan
    calibration_share: float = 0.2
    validation_share: float = 0.0  # engines that choose the best epoch
    shuffle: bool = True  # otherwise engines are shared out in the order of the file


_LITE = Recipe(
    plans=(),
    # The RMSE settles without the extra steps. They teach the rare signs of a false age.
    committee=Stage(rate=6e-3, batch=128, steps=1500, extra_steps=60, decay=0.01),
    strengths=(
        Regularisation(sparsity=0.0001, noise=0.0),
        Regularisation(sparsity=0.0005, noise=0.02),
        Regularisation(sparsity=0.002, noise=0.06),
        Regularisation(sparsity=0.008, noise=0.15),
        Regularisation(sparsity=0.02, noise=0.3),
        Regularisation(sparsity=0.05, noise=0.4),
    ),
    summary=(
        *("baseline", "change", "trend", "level", "latest", "roughness"),
        *("disorder", "conditions", "filled_in", "skipped", "age"),
    ),
    mix=Mix(
        stretched_copies=12,
        partial_copies=4,
        partial_weight=0.15,
        damaged_copies=4,
        damaged_weight=0.2,
        overhauled_copies=2,
        overhauled_weight=0.1,
        unfamiliar_copies=2,
        unfamiliar_weight=0.04,
        renumbered_copies=4,
        renumbered_weight=0.1,
    ),
)
_IMITATE = Stage(rate=3e-3, batch=64, steps=2000, decay=0.01, largest_gradient=1)
_VARIANCES = Stage(rate=5e-2, batch=64, steps=150)
_INTEGRATE = Stage(rate=1e-3, batch=64, steps=150)
_DEFAULT = replace(
    _LITE,
    encoder=Stage(rate=1e-2, batch=256, steps=4000, decay=0.01),
    plans=(
        Plan("bilstm_gru_attention", source=_IMITATE),
        Plan(
            "bayesian_ensemble",
            autoencode=Stage(rate=2e-3, batch=64, steps=200),
            source=_IMITATE,
            posterior=Posterior(_VARIANCES, prior=0.25, start=0.03),
            integrate=_INTEGRATE,
        ),
    ),
)


def _first_paper(architecture: Architecture) -> Recipe:
    source = Stage(rate=0.01, batch=100, epochs=32, one_cycle=False)
    return Recipe((Plan(architecture, source=source),), validation_share=0.1)


def _second_paper(architecture: Architecture, form: str = "transfer") -> Recipe:
    # Of FD001's 80 fitting engines, the members see 1-30 and the integrator 31-40.
    adam = Stage(rate=1e-3, batch=64, epochs=20, one_cycle=False)
    members = Posterior(replace(adam, epochs=40, engines=(0, 3 / 8)), prior=1.0, start=0.05)
    plan = Plan(architecture, autoencode=replace(adam, epochs=5), source=adam, posterior=members)
    if form == "source":
        plan = replace(plan, posterior=None)
    if form == "scratch":
        plan = Plan(architecture, posterior=replace(members, means="learnt"))
    if architecture == "bayesian_ensemble":
        plan = replace(plan, integrate=replace(adam, engines=(3 / 8, 1 / 2)))
    return Recipe((plan,), cap=150, shuffle=False)


RECIPES: dict[str, Recipe] = {
    "default": _DEFAULT,
    "lite": _LITE,
    "paper-bilstm-gru-attention": _first_paper("bilstm_gru_attention"),
    "paper-bilstm-gru": _first_paper("bilstm_gru"),
    "paper-bilstm-attention": _first_paper("bilstm_attention"),
    "paper-bilstm": _first_paper("bilstm"),
    "paper-gru": _first_paper("gru"),
    "paper-bayesian-ensemble": _second_paper("bayesian_ensemble"),
    "paper-transfer-lstm": _second_paper("lstm"),
    "paper-transfer-cnn": _second_paper("cnn"),
    "paper-transfer-sae": _second_paper("sae"),
    "paper-source-lstm": _second_paper("lstm", "source"),
    "paper-source-cnn": _second_paper("cnn", "source"),
    "paper-source-sae": _second_paper("sae", "source"),
    "paper-scratch-ensemble": _second_paper("bayesian_ensemble", "scratch"),
    "paper-scratch-lstm": _second_paper("lstm", "scratch"),
    "paper-scratch-cnn": _second_paper("cnn", "scratch"),
    "paper-scratch-sae": _second_paper("sae", "scratch"),
}


def find_recipe(name: str) -> Recipe:
    """Look a recipe up by name."""
    if name not in RECIPES:
        raise RulwatchError(f"there is no recipe {name!r}: choose one of {', '.join(RECIPES)}")
    return RECIPES[name]


def adaptation(recipe: Recipe, base: Manifest, freeze_means: bool) -> Recipe:
    """The recipe for adapting `base`, which `recipe` made: short and gentle."""
    gentle = Stage(rate=5e-4, batch=64, steps=0 if freeze_means else 300)
    # A `lite` bundle of format 1 has networks that today's recipe no longer plans.
    originals = recipe.plans or (() if base.output == "survival" else (Plan("summary_mlp"),))
    plans = tuple(
        Plan(
            plan.architecture,
            source=gentle if gentle.steps else None,
            posterior=plan.posterior and replace(plan.posterior, stage=_VARIANCES, means="frozen"),
            integrate=plan.integrate and _INTEGRATE,
        )
        for plan in originals
    )
    return replace(
        recipe,
        plans=plans,
        committee=gentle if base.output == "survival" else None,
        strengths=recipe.strengths[2:4],
        validation_share=0,
        shuffle=True,
    )
