"""The committee teaches the papers' networks, which are too slow to cross-validate themselves.

They see nothing but the buffer. Each of its rows is one cycle's readings and the life summary as of
that cycle, brought down to the papers' number of channels by a linear encoder.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.summary import summary_columns
from rulwatch_models.inference.monte_carlo import Estimate
from rulwatch_models.networks import ENCODED_ENSEMBLE_WIDTH, ENCODED_WIDTH
from rulwatch_models.networks.layers import Dense, Readout
from rulwatch_training.data.samples import Samples
from rulwatch_training.fit.committee import Trained
from rulwatch_training.fit.loop import Batch, Fitter, Lesson
from rulwatch_training.recipes import Stage


def lesson_from(teacher: Trained, samples: Samples) -> Lesson:
    """Each target is the teacher's centre and scale. All samples are drawn equally often."""
    estimate = teacher.estimate(samples)
    return Lesson(
        samples, np.column_stack([estimate.centre, estimate.scale]), np.ones(len(samples))
    )


def imitation_error(output: Tensor, target: Tensor) -> Tensor:
    """About the divergence of a network's distribution from the teacher's, in nats."""
    centre, scale = target.unbind(-1)
    misses = torch.stack([(output[0] - centre) / scale, 2**0.5 * (output[1] / scale).log()])
    return 2 * functional.huber_loss(misses, torch.zeros_like(misses))


def with_encoder(manifest: Manifest, encoder: Floats | None) -> Manifest:
    inputs = manifest.inputs.model_copy(update={"encoder": encoder})
    return manifest.model_copy(update={"inputs": inputs})


def unencoded(manifest: Manifest) -> Manifest:
    """A manifest whose buffer holds one row, as it is before encoding."""
    width = len(manifest.used.names) + len(summary_columns(manifest))
    return with_encoder(manifest, np.eye(width)).model_copy(update={"window": 1})


def fit_encoder(fitter: Fitter, stage: Stage) -> Floats:
    """The encoder, (channels + summary, width), from a lesson of `unencoded` samples.

    It is the first layer of a small network that imitates the teacher, so it keeps what matters.
    """
    rows, device = fitter.lesson.samples.window[:, 0], fitter.workshop.device
    fitter.seed("encoder")
    encoder = nn.Linear(rows.shape[1], ENCODED_WIDTH, bias=False)
    head = nn.Sequential(
        *(Dense(ENCODED_WIDTH, 128), nn.SiLU(), Dense(128, 64), nn.SiLU(), Readout(64, "survival"))
    )
    network = nn.Sequential(encoder, head).to(device)

    def loss(batch: Batch) -> Tensor:
        encoded = encoder(batch.window[:, 0])
        # The ensemble reads only the first channels, so half the time they must do alone.
        kept = torch.ones_like(encoded)
        kept[::2, ENCODED_ENSEMBLE_WIDTH:] = 0
        return imitation_error(head(encoded * kept), batch.target)

    fitter.fit("encoder", stage, network, network.parameters(), loss)
    matrix = encoder.weight.detach().cpu().numpy().T.astype(np.float64)
    # One factor for all channels keeps those that matter most the largest.
    return np.asarray(matrix / np.sqrt(np.mean((rows @ matrix) ** 2))).round(6)


def scale_gain(student: Estimate, teacher: Estimate) -> float:
    """The factor on a student's scale that lets it use the teacher's calibration.

    The student errs by as much as the teacher, and by how far it is from the teacher besides.
    """
    needed = np.hypot(teacher.scale, student.centre - teacher.centre)
    return float(np.mean(needed / student.scale))
