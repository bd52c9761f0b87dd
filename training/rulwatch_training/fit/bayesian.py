"""Gives any network Gaussian weights, without restating its layers."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Bayesian(nn.Module):
    """A Gaussian posterior over the weights of `network` that are in `names`.

    The network's own weights are the means, and the prior is centred on where they are now. In a
    partial transfer the caller freezes them, so that only the variances learn.
    """

    prior: Tensor

    def __init__(
        self, network: nn.Module, names: Iterable[str], prior: float, start: float
    ) -> None:
        super().__init__()
        self.network, self.names = network, tuple(names)
        means = [network.get_parameter(name).detach() for name in self.names]
        self._sizes = [float(mean.square().mean().sqrt().clamp(min=1e-3)) for mean in means]
        self._centres = [mean.clone() for mean in means]
        self.register_buffer("prior", torch.tensor(prior))  # so that checkpoints depend on it
        # The logarithm of each deviation, in units of its tensor's size.
        self.log_widths = nn.ParameterList(torch.full_like(mean, start).log() for mean in means)

    def sigma(self) -> dict[str, Tensor]:
        """The standard deviation of each Gaussian weight."""
        each = zip(self.names, self._sizes, self.log_widths, strict=True)
        return {name: size * log_width.exp() for name, size, log_width in each}

    def divergence(self) -> Tensor:
        """The Kullback-Leibler divergence of the posterior from the prior."""
        terms = []
        for (name, sigma), size, centre in zip(
            self.sigma().items(), self._sizes, self._centres, strict=True
        ):
            width = self.prior * size
            ratio, shift = sigma / width, (self.network.get_parameter(name) - centre) / width
            terms.append(((ratio.square() + shift.square() - 1) / 2 - ratio.log()).sum())
        return torch.stack(terms).sum()


def gaussian_draws(network: nn.Module, sigma: dict[str, Tensor]) -> dict[str, Tensor]:
    """One draw of the weights named in `sigma`, about the network's own."""
    return {
        name: network.get_parameter(name) + width * torch.randn_like(width)
        for name, width in sigma.items()
    }
