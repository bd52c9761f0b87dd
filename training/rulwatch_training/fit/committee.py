"""Fits the committee: small networks on the life summary, each blind to one fold of the engines.

Together they are the `lite` bundle, and the teacher of the `default` one. Since every engine is
unknown to some of them, the same networks also give the cross-validation.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.summary import summary_columns
from rulwatch_models.inference.draws import Weights
from rulwatch_models.inference.monte_carlo import Estimate, pool
from rulwatch_models.inference.timescale import HALF_CYCLE, from_cycles, to_cycles
from rulwatch_models.networks import COMMITTEE_SIZE
from rulwatch_models.networks.ensembles import Committee
from rulwatch_training.calibrate.censoring import truth_weights
from rulwatch_training.calibrate.quantiles import LOGISTIC_SCALE
from rulwatch_training.data.samples import Samples
from rulwatch_training.data.split import FOLDS
from rulwatch_training.fit.loop import Batch, Fitter, Lesson, Workshop
from rulwatch_training.recipes import Recipe, Regularisation

_FAR = 1e3  # stands for infinity, whose gradient is not a number
# No noise is added to these parts of the summary, which do not tell one engine from another.
_NOISELESS_PARTS = ("age", "filled_in", "skipped", "disorder")
_BASELINE_NOISE = 0.2  # more for this part, which tells one engine from another most
_FAILURES_IN_A_BATCH = 0.2  # the least share of samples whose failure lies within the cap
_ROWS = 8192  # predicted at a time, which bounds memory


@dataclass(frozen=True)
class Trained:
    """A fitted committee, with `FOLDS` members for each of two strengths of regularisation."""

    manifest: Manifest
    network: Committee
    folds: Ints  # (engines,)

    @property
    def weights(self) -> Weights:
        state = self.network.state_dict()
        return Weights({name: tensor.numpy() for name, tensor in state.items()}, {}, {})

    def estimate(self, samples: Samples) -> Estimate:
        """What the whole committee says."""
        return pool(self.manifest, [_outputs(self.network, samples)])

    def estimate_unseen(self, samples: Samples) -> Estimate:
        """What the members say that never saw each sample's engine."""
        unseen = _unseen_outputs(self.network, samples, self.folds)
        return pool(self.manifest, [unseen])


def fit_committee(
    manifest: Manifest,
    workshop: Workshop,
    recipe: Recipe,
    folds: Ints,
    samples: Samples,
    judged: Samples,
    start: Weights | None,
) -> Trained:
    """Fit every strength to `samples`, and keep the two that do best on `judged` when unseen.

    How much regularisation a fleet needs cannot be told from its size, so it is tried.
    """
    assert recipe.committee
    stage, strengths = recipe.committee, recipe.strengths
    fitter = Fitter(manifest, workshop, _lesson(manifest, samples, folds, len(strengths)))
    fitter.seed("committee")
    columns = summary_columns(manifest)
    network = Committee(len(columns), FOLDS * len(strengths))
    if start:
        network.load_state_dict({name: torch.tensor(mean) for name, mean in start.mean.items()})
    network.to(workshop.device)

    each = [strength for strength in strengths for _ in range(FOLDS)]
    sparsity = torch.tensor([one.sparsity for one in each], device=workshop.device)
    noise = torch.tensor([_noise(one, columns) for one in each], device=workshop.device)[:, None]

    def loss(batch: Batch) -> Tensor:
        # Members can share their random numbers, which would otherwise take most of a step.
        noisy = batch.summary + noise * torch.randn_like(batch.summary[0])
        low, high, weight = batch.target.unbind(-1)
        misfit = _surprise(network(batch.window, noisy), low, high) * weight
        # The group lasso drops whole inputs, as trees do, and keeps the rest at full strength.
        inputs_used = network.first.weight.square().sum(dim=1).add(1e-12).sqrt().sum(dim=1)
        total: Tensor = (misfit.sum(dim=1) / weight.sum(dim=1) + sparsity * inputs_used).sum()
        return total

    if stage.steps:
        fitter.fit("small networks", stage, network, network.parameters(), loss)
    return Trained(manifest, _best_pair(manifest, network.cpu(), judged[judged.real], folds), folds)


def _lesson(manifest: Manifest, samples: Samples, folds: Ints, strengths: int) -> Lesson:
    """Each target is the stretch of time in which the failure lies, and a weight.

    Each member draws its own batches, and has no chance of drawing a sample of its left-out fold.
    """
    least, exact = samples.known_rul(manifest.cap)
    low = np.where(least > 0, from_cycles(manifest, least - HALF_CYCLE), -_FAR)
    high = np.where(exact, from_cycles(manifest, least + HALF_CYCLE), _FAR)
    # Where failures are rare they are drawn more often, and weigh as much less.
    share = max(float(samples.weight[exact].sum() / samples.weight.sum()), 1e-9)
    boost = np.where(exact, max(1.0, _FAILURES_IN_A_BATCH / share), 1)
    seen = _left_out(folds, FOLDS * strengths)[:, None] != folds[samples.engine]
    return Lesson(samples, np.column_stack([low, high, 1 / boost]), seen * samples.weight * boost)


def _surprise(output: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Minus the log-probability that a logistic distribution gives to each stretch of time.

    For an engine that is still running, the stretch has no end: its RUL is at least so much.
    """
    centre, scale = output[0], LOGISTIC_SCALE * output[1]
    start, end = (low - centre) / scale, (high - centre) / scale
    width = torch.log(-torch.expm1((low - high) / scale))
    return -(functional.logsigmoid(end) + functional.logsigmoid(-start) + width)


def _noise(strength: Regularisation, columns: list[str]) -> list[float]:
    special = dict.fromkeys(_NOISELESS_PARTS, 0.0) | {"baseline": strength.noise + _BASELINE_NOISE}
    return [special.get(part, strength.noise) for part in columns]


def _left_out(folds: Ints, members: int) -> Ints:
    """The fold that each member never sees. With under five folds, some have two members."""
    left_out: Ints = np.arange(members) % FOLDS % (folds.max() + 1)
    return left_out


def _outputs(network: Committee, samples: Samples) -> Floats:
    """(2, members, samples)"""
    with torch.no_grad():
        summaries = torch.split(torch.tensor(samples.summary), _ROWS)
        parts = [network(torch.empty(0), summary) for summary in summaries]
    return np.asarray(torch.cat(parts, dim=2))


def _unseen_outputs(network: Committee, samples: Samples, folds: Ints) -> Floats:
    """(2, strengths, samples): for each strength, a member that never saw the sample's engine."""
    outputs = _outputs(network, samples).reshape(2, -1, FOLDS, len(samples))
    return outputs[:, :, folds[samples.engine], np.arange(len(samples))]


def _best_pair(manifest: Manifest, network: Committee, real: Samples, folds: Ints) -> Committee:
    """The members of the two strengths whose averaged RUL errs least on unseen engines."""
    centre, noise = _unseen_outputs(network, real, folds)
    # A mean in cycles is not the centre in cycles, so it is taken over evenly spaced quantiles.
    levels = (np.arange(16) + 0.5) / 16
    reach = LOGISTIC_SCALE * np.log(levels / (1 - levels))
    means = to_cycles(manifest, centre[..., None] + noise[..., None] * reach).mean(axis=-1)
    errors = means - np.minimum(real.rul, manifest.cap)
    weights = truth_weights(real.rul, real.failed, manifest.cap, real.weight)
    pair = min(
        combinations(range(len(errors)), 2),
        key=lambda pair: float(weights @ errors[list(pair)].mean(axis=0) ** 2),
    )
    members = [strength * FOLDS + fold for strength in pair for fold in range(FOLDS)]
    best = Committee(real.summary.shape[1], COMMITTEE_SIZE)
    best.load_state_dict({name: tensor[members] for name, tensor in network.state_dict().items()})
    return best.eval()
