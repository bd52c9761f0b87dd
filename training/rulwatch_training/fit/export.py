"""Writes a network as ONNX graphs, and checks that they still are that network."""

import logging
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from rulwatch_models.bundles.bundle import Bundle, graph_name
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.inference.draws import Draws, Weights, balanced_draws, plain_draw
from rulwatch_models.inference.onnx_backend import OnnxBackend
from rulwatch_models.inference.torch_backend import TorchBackend
from rulwatch_models.networks import restore
from rulwatch_training.data.samples import Samples
from rulwatch_training.fit.loop import TrainingError

_AGREEMENT = 1e-4  # of the cap


def export_graphs(
    manifest: Manifest, weights: dict[str, Weights], samples: Samples
) -> dict[str, bytes]:
    """The graphs of every model, by file name.

    Draws are inputs of a graph, so that no exporter can freeze chance into a constant.
    """
    graphs: dict[str, bytes] = {}
    checks = []
    for name, model in manifest.models.items():
        network = restore(manifest, model, weights[name], fast=True)
        fast = balanced_draws(weights[name], model.sampled, model.passes, model.seed)
        graphs[graph_name(name)] = _export(network, samples, fast, stacked=True)
        checks.append((name, fast))
        if model.sampled != weights[name].random:
            network = restore(manifest, model, weights[name])
            plain = plain_draw(weights[name], seed=0)
            graphs[graph_name(name, plain=True)] = _export(network, samples, plain, stacked=False)
            checks.append((name, plain_draw(weights[name], seed=1)))

    exported = OnnxBackend(Bundle(manifest, graphs))
    original = TorchBackend(manifest, weights, "cpu")
    for name, draws in checks:
        output = exported.run(name, samples.window, samples.summary, draws)
        expected = original.run(name, samples.window, samples.summary, draws)
        if not np.allclose(output, expected, rtol=0, atol=_AGREEMENT):
            raise TrainingError(
                f"the exported graph of {name} disagrees with torch {torch.__version__}:"
                " try another version of torch or onnxscript"
            )
        if output.shape[1] > 1 and not np.ptp(output[0], axis=0).any():
            raise TrainingError(f"the passes of {name} do not spread: its variances have collapsed")
    return graphs


class _WithDraws(nn.Module):
    def __init__(self, network: nn.Module, sites: list[str]) -> None:
        super().__init__()
        self.network, self.sites = network, sites

    def forward(self, window: Tensor, summary: Tensor, draws: list[Tensor]) -> Tensor:
        drawn = dict(zip(self.sites, draws, strict=True))
        output: Tensor = functional_call(self.network, drawn, (window, summary))
        return output


def _export(network: nn.Module, samples: Samples, draws: Draws, *, stacked: bool) -> bytes:
    engines, passes = ({0: torch.export.Dim.AUTO} for _ in range(2))
    example = torch.tensor(samples.window[:3]), torch.tensor(samples.summary[:3])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they speak of torch's own internals
        program = torch.onnx.export(
            _WithDraws(network, list(draws)).eval(),
            (*example, [torch.tensor(draw) for draw in draws.values()]),
            input_names=["window", "summary", *draws],
            dynamic_shapes=(engines, engines, [passes if stacked else None for _ in draws]),
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter notes the source file of every node, and a bundle is passed around.
    graph = proto.graph
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
    return bytes(proto.SerializeToString())
