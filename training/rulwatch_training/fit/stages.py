"""Takes one model through the stages of its plan, from a new network to its weights."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from rulwatch_models.inference.draws import Weights
from rulwatch_models.networks import build
from rulwatch_models.networks.ensembles import AttentionEnsemble, SeparateMembers
from rulwatch_models.networks.layers import Dense, Dropout
from rulwatch_models.networks.regressor import Regressor
from rulwatch_models.networks.trunks import AutoEncoders
from rulwatch_training.fit.bayesian import Bayesian, gaussian_draws
from rulwatch_training.fit.loop import Batch, Fitter
from rulwatch_training.fit.teaching import imitation_error
from rulwatch_training.recipes import Plan, Posterior, Stage

Sigma = dict[str, Tensor]

# The noise scale's loss is kept small, so that it takes little of the network from the RUL.
_NOISE_LOSS = 1e-3
# Neighbouring cycles tell much the same, so a failed engine counts as only so many observations.
# This is what makes the variances of a small fleet's weights wider than those of a large one's.
_OBSERVATIONS_IN_A_LIFE = 300


def fit_model(fitter: Fitter, plan: Plan, life_summary: bool, start: Weights | None) -> Weights:
    """Fit a new network or, given `start`, one that begins from those weights."""
    fitter.seed(plan.architecture)
    network = build(fitter.manifest, plan.architecture, life_summary).to(fitter.workshop.device)
    members = _members(network, plan.architecture)
    for name, member in members.values():
        _initialise(fitter, name, member)
    if start:
        network.load_state_dict({name: torch.tensor(mean) for name, mean in start.mean.items()})

    sigma: Sigma = {}
    for prefix, (name, member) in members.items():
        fitted = _fit_member(fitter, plan, name, member)
        sigma |= {prefix + site: width for site, width in fitted.items()}
    if isinstance(network, AttentionEnsemble) and plan.integrate and plan.posterior:
        # The members' own last layers are not part of the ensemble.
        sigma = {site: width for site, width in sigma.items() if ".readout." not in site}
        sigma |= _integrate(fitter, replace(plan.posterior, stage=plan.integrate), network, sigma)

    return Weights(
        mean={name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()},
        sigma={name: width.cpu().numpy() for name, width in sorted(sigma.items())},
        keep={
            f"{name}.mask": np.full(layer.mask.shape, 1 - layer.rate, np.float32)
            for name, layer in network.named_modules()
            if isinstance(layer, Dropout)
        },
    )


def _members(network: nn.Module, architecture: str) -> dict[str, tuple[str, Regressor]]:
    """The networks that are fitted on their own, each with a name, by their weights' prefix."""
    if isinstance(network, Regressor):
        return {"": (architecture, network)}
    members = cast(AttentionEnsemble | SeparateMembers, network).members.named_children()
    return {
        f"members.{key}.": (
            f"{architecture} {key}" if key.isdigit() else key,
            cast(Regressor, member),
        )
        for key, member in members
    }


def _initialise(fitter: Fitter, name: str, member: Regressor) -> None:
    """Start a member from its own seed, so that it is the same alone and in an ensemble."""
    fitter.seed(name)
    for layer in member.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.RNNBase):
            layer.reset_parameters()


def _fit_member(fitter: Fitter, plan: Plan, name: str, member: Regressor) -> Sigma:
    def error(batch: Batch) -> Tensor:
        output = member(batch.window, batch.summary)
        if fitter.manifest.output == "survival":
            return imitation_error(output, batch.target)
        squared: Tensor = (output[0] - batch.target).square().mean()
        return squared + _NOISE_LOSS * _noise_error(output, batch)

    if plan.autoencode and isinstance(member.trunk, AutoEncoders):
        for depth in range(2):
            _autoencode(fitter, plan.autoencode, member, member.trunk, depth)
    if plan.source:
        fitter.fit(f"{name}: network", plan.source, member, member.parameters(), error)
    if plan.posterior is None:
        return {}
    sites = [site for site, _ in member.named_parameters()]
    bayesian = Bayesian(member, sites, plan.posterior.prior, plan.posterior.start)
    means = list(member.parameters()) if plan.posterior.means == "learnt" else []
    return _fit_posterior(fitter, f"{name}: variances", plan.posterior.stage, bayesian, means, {})


def _autoencode(
    fitter: Fitter, stage: Stage, member: Regressor, trunk: AutoEncoders, depth: int
) -> None:
    """Pre-train one encoder with a decoder, on what the encoders below it give."""
    name = f"sae: auto-encoder {depth + 1}"
    fitter.seed(name)
    layers = list(trunk.layers)[: 2 * depth + 2]
    below, encoder = nn.Sequential(*layers[:-2]), nn.Sequential(*layers[-2:])
    dense = cast(Dense, encoder[0])
    pair = nn.Sequential(
        encoder, Dense(dense.out_features, dense.in_features).to(fitter.workshop.device)
    )

    def error(batch: Batch) -> Tensor:
        with torch.no_grad():
            inputs = below(cast(nn.Module, member.scaler)(batch.window).flatten(1))
        return nn.functional.mse_loss(pair(inputs), inputs)

    fitter.fit(name, stage, pair, pair.parameters(), error)


def _integrate(
    fitter: Fitter, posterior: Posterior, ensemble: AttentionEnsemble, members: Sigma
) -> Sigma:
    """Fit the attention and the Bayesian regressor on features drawn from the fixed members."""
    # Start from the average of the members' own last layers, which is already a fair ensemble.
    with torch.no_grad():
        for site, parameter in ensemble.readout.named_parameters():
            own: list[Tensor] = [
                m.get_parameter(f"readout.{site}") for m in ensemble.members.values()
            ]
            joined = torch.cat(own, dim=1) if site.endswith("weight") else torch.stack(own).sum(0)
            parameter.copy_(joined / len(own))
    sites = [f"readout.{site}" for site, _ in ensemble.readout.named_parameters()]
    bayesian = Bayesian(ensemble, sites, posterior.prior, posterior.start)
    means = [p for site, p in ensemble.named_parameters() if not site.startswith("members.")]
    return _fit_posterior(fitter, "ensemble: integrator", posterior.stage, bayesian, means, members)


def _fit_posterior(
    fitter: Fitter,
    name: str,
    stage: Stage,
    bayesian: Bayesian,
    means: list[nn.Parameter],
    fixed: Sigma,
) -> Sigma:
    """Minimise the error plus the KL term for each observation, over the variances and `means`."""
    taught = fitter.manifest.output == "survival"
    observations = _OBSERVATIONS_IN_A_LIFE * fitter.failures if taught else len(fitter.rows(stage))

    def loss(batch: Batch) -> Tensor:
        draws = gaussian_draws(bayesian.network, fixed | bayesian.sigma())
        output = functional_call(bayesian.network, draws, (batch.window, batch.summary))
        if taught:
            return imitation_error(output, batch.target) + bayesian.divergence() / observations
        rmse: Tensor = fitter.manifest.cap * (output[0] - batch.target).square().mean().sqrt()
        return rmse + bayesian.divergence() / observations + _noise_error(output, batch)

    fitter.fit(name, replace(stage, decay=0), bayesian, [*bayesian.log_widths, *means], loss)
    return {site: width.detach() for site, width in bayesian.sigma().items()}


def _noise_error(output: Tensor, batch: Batch) -> Tensor:
    """The Gaussian loss of the noise scale, for errors that it cannot change."""
    variance = output[1].square() + 0.01**2
    return ((output[0].detach() - batch.target).square() / variance + variance.log()).mean() / 2
