"""The networks, in torch. Training and the GPU backend share these definitions.

Each maps a window, (engines, cycles, channels), and a life summary, (engines, summary), to RUL and
noise scale as shares of the cap, (2, passes, engines).
"""

from functools import partial

import torch
from torch import nn

from rulwatch_models.bundles.manifest import Architecture, Manifest, ModelSpec
from rulwatch_models.features.summary import summary_size
from rulwatch_models.inference.draws import Weights
from rulwatch_models.networks.ensembles import AttentionEnsemble, Committee
from rulwatch_models.networks.regressor import Regressor
from rulwatch_models.networks.trunks import (
    AutoEncoders,
    Convolutions,
    MinMax,
    Recurrent,
    StackedLstm,
)

MEMBERS: tuple[Architecture, ...] = ("lstm", "cnn", "sae")
COMMITTEE_SIZE = 3


def build(manifest: Manifest, architecture: Architecture, life_summary: bool) -> nn.Module:
    """A new network, shaped for the manifest's channels and window."""
    sensors, channels = len(manifest.used.sensors), len(manifest.used.names)
    summary = summary_size(manifest) if life_summary else 0
    # The papers scale their inputs by min-max; beside the life summary they stay standardised.
    scaler = partial(MinMax, manifest.scaling, active=not life_summary)
    member = partial(Regressor, summary=summary, sigmoid=True)

    match architecture:
        case "summary_mlp":
            return Committee([member(None, None, (128,)) for _ in range(COMMITTEE_SIZE)])
        case "lstm":
            return member(scaler(sensors), StackedLstm(sensors), (128, 32, 16))
        case "cnn":
            return member(scaler(sensors), Convolutions(sensors, manifest.window), (512, 64, 16))
        case "sae":
            return member(scaler(sensors), AutoEncoders(sensors * manifest.window), (16,))
        case "bayesian_ensemble":
            members: dict[str, nn.Module] = {
                name: build(manifest, name, life_summary) for name in MEMBERS
            }
            return AttentionEnsemble(members, noise=life_summary)
        case _:
            trunk = Recurrent(channels, layers=architecture.split("_"))
            # As published its output is linear. A sigmoid finds the RUL cap more easily.
            return member(scaler(channels), trunk, (96,), sigmoid=life_summary, dropout=0.2)


def restore(manifest: Manifest, model: ModelSpec, weights: Weights) -> nn.Module:
    """A trained network, at its mean weights and ready to predict."""
    network = build(manifest, model.architecture, model.life_summary)
    network.load_state_dict({name: torch.tensor(mean) for name, mean in weights.mean.items()})
    return network.eval()
