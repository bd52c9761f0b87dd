"""The networks, in torch. Training and the GPU backend share these definitions.

Each maps a window, (engines, cycles, channels), and a life summary, (engines, summary), to the
centre of its prediction and the noise about it, (2, passes, engines): see `inference.timescale`.
"""

from functools import partial

import torch
from torch import nn

from rulwatch_models.bundles.manifest import Architecture, Manifest, ModelSpec
from rulwatch_models.features.summary import summary_columns
from rulwatch_models.inference.draws import Weights
from rulwatch_models.networks.ensembles import AttentionEnsemble, Committee, SeparateMembers
from rulwatch_models.networks.layers import ReadoutForm
from rulwatch_models.networks.regressor import Regressor
from rulwatch_models.networks.trunks import (
    AutoEncoders,
    Convolutions,
    MinMax,
    Recurrent,
    StackedLstm,
)

MEMBERS: tuple[Architecture, ...] = ("lstm", "cnn", "sae")
COMMITTEE_SIZE = 10

# The papers' networks read 17 channels and 14. Encoded rows are as wide, on any machine.
ENCODED_WIDTH, ENCODED_ENSEMBLE_WIDTH = 17, 14


def build(manifest: Manifest, architecture: Architecture, life_summary: bool) -> nn.Module:
    """A new network, shaped for the manifest's inputs. `life_summary` is as in `ModelSpec`."""
    summary = len(summary_columns(manifest)) if life_summary else 0
    channels, sensors = manifest.buffer_width, len(manifest.used.sensors)
    readout: ReadoutForm = "sigmoid with noise" if life_summary else "sigmoid"
    if manifest.output == "survival":
        sensors, readout = ENCODED_ENSEMBLE_WIDTH, "survival"
    as_published = readout == "sigmoid"
    scaler = partial(MinMax, manifest.scaling, active=as_published)
    member = partial(Regressor, summary=summary, readout=readout)

    match architecture:
        case "summary_mlp" if readout == "survival":
            return Committee(summary, COMMITTEE_SIZE)
        case "summary_mlp":
            return SeparateMembers([member(None, None, (128,)) for _ in range(3)])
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
            return AttentionEnsemble(members, readout)
        case _:
            trunk = Recurrent(channels, layers=architecture.split("_"))
            readout = "linear" if as_published else readout
            return member(scaler(channels), trunk, (96,), readout=readout, dropout=0.2)


def restore(
    manifest: Manifest, model: ModelSpec, weights: Weights, *, fast: bool = False
) -> nn.Module:
    """A trained network at its mean weights, ready for plain passes or for the `fast` ones."""
    network = build(manifest, model.architecture, model.life_summary)
    network.load_state_dict({name: torch.tensor(mean) for name, mean in weights.mean.items()})
    for layer in network.modules():
        if fast and isinstance(layer, StackedLstm):
            layer.rows = model.lstm_rows
    return network.eval()
