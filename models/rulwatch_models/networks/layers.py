"""Layers that run many Monte Carlo passes at once when handed a stack of draws."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

ReadoutForm = Literal["linear", "sigmoid", "sigmoid with noise", "survival"]


class Dense(nn.Linear):
    """A linear layer whose weights may have a leading dimension of passes."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return super().forward(input)
        return input @ self.weight.transpose(1, 2) + self.bias.unsqueeze(1)


class FlatConvolution(nn.Conv1d):
    """A convolution over the cycles of (engines, channels, 1, cycles)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.conv2d(input, self.weight.unsqueeze(2), self.bias)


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
    """The last layer: the centre of the prediction and its noise, as (2, passes, engines)."""

    def __init__(self, width: int, form: ReadoutForm) -> None:
        super().__init__()
        self.form = form
        self.rul = Dense(width, 1)
        self.noise = Dense(width, 1) if form in ("sigmoid with noise", "survival") else None

    def forward(self, features: Tensor) -> Tensor:
        rul = self.rul(features)
        noise = self.noise(features) if self.noise else torch.zeros_like(rul)
        # The constants give a sensible prediction before training, and keep the noise finite.
        if self.form == "survival":
            rul, noise = 1 + rul / 2, (noise - 1.6).clamp(-7, 2).exp()
        elif self.form == "sigmoid with noise":
            rul, noise = rul.sigmoid(), 0.5 * (noise - 2).sigmoid()
        elif self.form == "sigmoid":
            rul = rul.sigmoid()
        return torch.stack([rul, noise]).reshape(2, -1, features.shape[-2])
