"""The shape that each of the papers' networks has: a trunk, then a dense head."""

from itertools import pairwise

from torch import Tensor, nn

from rulwatch_models.networks.layers import Dense, Dropout, Readout, ReadoutForm
from rulwatch_models.networks.trunks import MinMax, Trunk

LIFE_WIDTH = 128


class Regressor(nn.Module):
    """Takes a trunk's features through the `hidden` layers.

    In bundles of format 1 a `summary` of that length joins them in the first layer, and the small
    networks have no trunk.
    """

    def __init__(
        self,
        scaler: MinMax | None,
        trunk: Trunk | None,
        hidden: tuple[int, ...],
        *,
        summary: int,
        readout: ReadoutForm,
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
        self.readout = Readout(hidden[-1], readout)

    def features(self, window: Tensor, summary: Tensor) -> Tensor:
        """The last hidden layer."""
        parts = [self.life(summary)] if self.life else []
        if self.scaler and self.trunk and self.join:
            parts.append(self.join(self.trunk(self.scaler(window))))
        features: Tensor = self.head(sum(parts[1:], start=parts[0]))
        return features

    def forward(self, window: Tensor, summary: Tensor) -> Tensor:
        output: Tensor = self.readout(self.features(window, summary))
        return output
