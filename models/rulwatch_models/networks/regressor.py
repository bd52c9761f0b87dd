"""The shape that every single network has: a trunk, the life summary beside it, a dense head."""

from itertools import pairwise

from torch import Tensor, nn

from rulwatch_models.networks.layers import Dense, Dropout, Readout
from rulwatch_models.networks.trunks import MinMax, Trunk

LIFE_WIDTH = 128


class Regressor(nn.Module):
    """Joins a trunk's features and the life summary in the first of the `hidden` layers.

    Without a `summary` it is the network as published, which predicts no noise scale.
    """

    def __init__(
        self,
        scaler: MinMax | None,
        trunk: Trunk | None,
        hidden: tuple[int, ...],
        *,
        summary: int,
        sigmoid: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()

        def thinning(width: int) -> nn.Module:
            return Dropout(width, dropout) if dropout else nn.Identity()

        self.scaler, self.trunk = scaler, trunk
        self.join = (
            nn.Sequential(thinning(trunk.width), Dense(trunk.width, hidden[0])) if trunk else None
        )
        self.life = (
            nn.Sequential(Dense(summary, LIFE_WIDTH), nn.SiLU(), Dense(LIFE_WIDTH, hidden[0]))
            if summary
            else None
        )
        self.head = nn.Sequential(nn.LeakyReLU())
        for inputs, outputs in pairwise(hidden):
            self.head.extend([Dense(inputs, outputs), nn.LeakyReLU()])
        self.head.append(thinning(hidden[-1]))
        self.readout = Readout(hidden[-1], sigmoid=sigmoid, noise=bool(summary))

    def features(self, window: Tensor | None, summary: Tensor) -> Tensor:
        """The last hidden layer. Without a window, it is that of the life summary alone."""
        parts = [self.life(summary)] if self.life else []
        if self.scaler and self.trunk and self.join and window is not None:
            parts.append(self.join(self.trunk(self.scaler(window))))
        features: Tensor = self.head(sum(parts[1:], start=parts[0]))
        return features

    def forward(self, window: Tensor | None, summary: Tensor) -> Tensor:
        output: Tensor = self.readout(self.features(window, summary))
        return output
