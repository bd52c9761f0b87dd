"""The papers' ways of reading a window, (engines, cycles, channels), into (engines, width)."""

import math
from collections.abc import Collection
from itertools import pairwise

import torch
from torch import Tensor, nn

from rulwatch_models.bundles.manifest import Scaling
from rulwatch_models.networks.layers import Dense, FlatConvolution


class MinMax(nn.Module):
    """Keeps a window's first `channels` and, if active, maps the sensors' range to 0..1."""

    origin: Tensor
    span: Tensor

    def __init__(self, scaling: Scaling, channels: int, *, active: bool) -> None:
        super().__init__()
        self.channels, self.active = channels, active
        origin, span = torch.zeros(channels), torch.ones(channels)
        if active:
            origin[: len(scaling.low)] = torch.tensor(scaling.low)
            span[: len(scaling.low)] = torch.tensor(scaling.high - scaling.low)
        self.register_buffer("origin", origin, persistent=False)
        self.register_buffer("span", span, persistent=False)

    def forward(self, window: Tensor) -> Tensor:
        window = window[..., : self.channels]
        return (window - self.origin) / self.span if self.active else window


class Trunk(nn.Module):
    """A reader of windows that knows how many features it gives."""

    width: int


class Recurrent(Trunk):
    """BiLSTM, then GRU, then self-attention; the ablations leave some of these `layers` out."""

    def __init__(self, channels: int, layers: Collection[str]) -> None:
        super().__init__()
        self.layers, self.width = nn.ModuleList(), channels
        if "bilstm" in layers:
            self.layers.append(nn.LSTM(self.width, 60, bidirectional=True))
            self.width = 120
        if "gru" in layers:
            self.layers.append(nn.GRU(self.width, 128))
            self.width = 128
        self.attention = SelfAttention(self.width) if "attention" in layers else None

    def forward(self, window: Tensor) -> Tensor:
        steps = _recur(self.layers, window)
        return self.attention(steps.transpose(0, 1)) if self.attention else steps[-1]


class SelfAttention(nn.Module):
    """Scaled dot-product attention over time, with the last step as the query."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (Dense(width, width) for _ in range(3))

    def forward(self, steps: Tensor) -> Tensor:
        # With one query, the key and value projections move outside the sum over time and run
        # once instead of once a step. The key's bias shifts all scores alike, so it drops out.
        query = self.query(steps[:, -1]) @ self.key.weight / math.sqrt(self.key.out_features)
        scores = query.unsqueeze(1) @ steps.transpose(1, 2)
        attended: Tensor = self.value((scores.softmax(dim=-1) @ steps)[:, 0])
        return attended


class StackedLstm(Trunk):
    """The ensemble's recurrent member."""

    width = 32
    rows: int | None = None  # if set, it reads only so many of the newest rows

    def __init__(self, channels: int) -> None:
        super().__init__()
        sizes = pairwise((channels, 128, 64, 32, self.width))
        self.layers = nn.ModuleList(nn.LSTM(inputs, outputs) for inputs, outputs in sizes)

    def forward(self, window: Tensor) -> Tensor:
        return _recur(self.layers, window[:, -self.rows :] if self.rows else window)[-1]


class Convolutions(Trunk):
    """The ensemble's convolutional member.

    As published, nothing is padded, and pooling drops an odd last step: of 30 rows the newest two
    are not seen. It runs on an image one pixel high, which ONNX Runtime does twice as fast.
    """

    SHORTEST_WINDOW = 16

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for sizes in ((channels, 128, 128), (128, 128, 64)):
            for inputs, outputs in pairwise(sizes):
                self.layers.extend([FlatConvolution(inputs, outputs, 3), nn.LeakyReLU()])
            self.layers.append(nn.AvgPool2d((1, 2)))
            window = (window - 4) // 2
        self.width = 64 * window

    def forward(self, window: Tensor) -> Tensor:
        features: Tensor = self.layers(window.transpose(1, 2).unsqueeze(2))
        return features.flatten(1)


class AutoEncoders(Trunk):
    """The encoders of the ensemble's two stacked auto-encoders. Decoders exist only in training."""

    width = 128

    def __init__(self, readings: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Dense(readings, 256), nn.LeakyReLU(), Dense(256, self.width), nn.LeakyReLU()
        )

    def forward(self, window: Tensor) -> Tensor:
        features: Tensor = self.layers(window.flatten(1))
        return features


def _recur(layers: nn.ModuleList, window: Tensor) -> Tensor:
    """Run recurrent layers in turn, giving (cycles, engines, width)."""
    steps = window.transpose(0, 1)
    for layer in layers:
        steps, _ = layer(steps)
    return steps
