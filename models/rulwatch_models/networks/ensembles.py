"""Networks made of other networks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulwatch_models.networks.layers import Dense, Readout, ReadoutForm

FEATURES = 16  # in each member's last hidden layer


class AttentionEnsemble(nn.Module):
    """Additive attention over the members' last hidden layers, then a linear regressor."""

    def __init__(self, members: Mapping[str, nn.Module], readout: ReadoutForm) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)
        self.key = Dense(FEATURES, FEATURES)  # its bias is the projection of a learnt query
        self.score = nn.Parameter(torch.zeros(FEATURES, 1))
        self.readout = Readout(FEATURES * len(members), readout)

    def forward(self, window: Tensor, summary: Tensor) -> Tensor:
        each = [member.features(window, summary) for member in self.members.values()]  # type: ignore[operator]
        features = torch.stack(each, dim=-2)  # (..., engines, members, features)
        attention = (self.key(features).tanh() @ self.score)[..., 0].softmax(dim=-1)
        output: Tensor = self.readout((len(each) * attention.unsqueeze(-1) * features).flatten(-2))
        return output


class Committee(nn.Module):
    """Small networks on the life summary, whose weights are stacked so that they run as one.

    Each counts as one pass. Given (members, engines, summary), each reads its own rows.
    """

    WIDTH = 96

    def __init__(self, summary: int, members: int) -> None:
        super().__init__()
        self.first, self.second = Dense(summary, self.WIDTH), Dense(self.WIDTH, self.WIDTH)
        self.readout = Readout(self.WIDTH, "survival")
        for layer in self.modules():
            if isinstance(layer, Dense):
                shape, reach = layer.weight.shape, layer.in_features**-0.5
                layer.weight = nn.Parameter(torch.empty(members, *shape).uniform_(-reach, reach))
                layer.bias = nn.Parameter(torch.zeros(members, shape[0]))

    def forward(self, window: Tensor, summary: Tensor) -> Tensor:
        hidden = functional.silu(self.second(functional.silu(self.first(summary))))
        output: Tensor = self.readout(hidden)
        return output


class SeparateMembers(nn.Module):
    """The small networks of a format 1 bundle. Each counts as one pass."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, window: Tensor, summary: Tensor) -> Tensor:
        return torch.cat([member(window, summary) for member in self.members], dim=1)
