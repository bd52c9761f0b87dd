"""Networks made of other networks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rulwatch_models.networks.layers import Dense, Readout

FEATURES = 16  # in each member's last hidden layer


class AttentionEnsemble(nn.Module):
    """Additive attention over the members' last hidden layers, then a linear regressor."""

    def __init__(self, members: Mapping[str, nn.Module], *, noise: bool) -> None:
        super().__init__()
        self.members = nn.ModuleDict(members)
        self.key = Dense(FEATURES, FEATURES)  # its bias is the projection of a learnt query
        self.score = nn.Parameter(torch.zeros(FEATURES, 1))
        self.readout = Readout(FEATURES * len(members), sigmoid=True, noise=noise)

    def forward(self, window: Tensor, summary: Tensor) -> Tensor:
        each = [member.features(window, summary) for member in self.members.values()]  # type: ignore[operator]
        features = torch.stack(each, dim=-2)  # (..., engines, members, features)
        attention = (self.key(features).tanh() @ self.score)[..., 0].softmax(dim=-1)
        output: Tensor = self.readout((len(each) * attention.unsqueeze(-1) * features).flatten(-2))
        return output


class Committee(nn.Module):
    """Networks trained apart. Each counts as one pass."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, window: Tensor | None, summary: Tensor) -> Tensor:
        return torch.cat([member(window, summary) for member in self.members], dim=1)
