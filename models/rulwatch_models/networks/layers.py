"""Layers that run many Monte Carlo passes at once when handed a stack of draws."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dense(nn.Linear):
    """A linear layer whose weights may have a leading dimension of passes."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return super().forward(input)
        return input @ self.weight.transpose(1, 2) + self.bias.unsqueeze(1)


class Dropout(nn.Module):
    """Ordinary dropout in training. Afterwards it applies `mask`, which draws replace."""

    mask: Tensor

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("mask", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return functional.dropout(features, self.rate)
        return features * self.mask.unsqueeze(-2)


class Readout(nn.Module):
    """The last layer: RUL, and the noise scale if wanted, as (2, passes, engines)."""

    def __init__(self, width: int, *, sigmoid: bool, noise: bool) -> None:
        super().__init__()
        self.sigmoid = sigmoid
        self.rul = Dense(width, 1)
        self.noise = Dense(width, 1) if noise else None

    def forward(self, features: Tensor) -> Tensor:
        rul = self.rul(features)
        if self.sigmoid:
            rul = rul.sigmoid()
        # At most half the cap, and about a twentieth of it before training.
        noise = 0.5 * (self.noise(features) - 2).sigmoid() if self.noise else torch.zeros_like(rul)
        return torch.stack([rul, noise]).reshape(2, -1, features.shape[-2])
