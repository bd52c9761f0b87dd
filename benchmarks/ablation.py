"""What each part of `default` adds, and what its Monte Carlo spread responds to.

    python -m benchmarks.ablation FOLDER

It trains five bundles on FD001's first 70 training engines, or on fewer, and keeps them in FOLDER.
They are judged on the last 30, at the cycles whose RUL is under the cap.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from rulwatch_models.bundles.bundle import WEIGHTS, Bundle, load_bundle
from rulwatch_models.bundles.manifest import FUSED
from rulwatch_models.cycles.table import Table
from rulwatch_models.features.tracker import StateTracker
from rulwatch_models.files.reading import read_table
from rulwatch_models.inference.calibrated import from_sensors
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.monte_carlo import Estimate, MonteCarlo, fuse, pool
from rulwatch_models.inference.onnx_backend import OnnxBackend
from rulwatch_models.networks import ENCODED_WIDTH, MEMBERS, build, restore
from rulwatch_training.data.download import data_folder
from rulwatch_training.data.runs import runs_of
from rulwatch_training.data.samples import Mix, Samples, sample
from rulwatch_training.fit import teaching
from rulwatch_training.fit.routes import COMMITTEE
from rulwatch_training.train import Job, train

FITTED = 70
ENSEMBLE = "bayesian_ensemble"
SPREAD_CYCLES, SPREAD_PASSES = 300, 100


def without_summary() -> AbstractContextManager[object]:
    """The buffer's rows hold the channels alone, as in the papers."""

    def channels_only(fitter, stage):
        encoder = np.eye(fitter.lesson.samples.window.shape[2], ENCODED_WIDTH)
        encoder[len(fitter.manifest.used.names) :] = 0
        return encoder

    return patch.object(teaching, "fit_encoder", channels_only)


def without_older_rows() -> AbstractContextManager[object]:
    """Every row of the buffer is a copy of the newest."""
    roll = StateTracker._roll_buffer

    def newest_only(tracker, states, row):
        roll(tracker, states, row)
        states["window"] = states["window"][:, -1:].copy()

    return patch.object(StateTracker, "_roll_buffer", newest_only)


def trained(folder: Path, table: Table, engines: int) -> Bundle:
    if not folder.exists():
        fitted = [("train_FD001", table.take(table.engines < engines))]
        train(fitted, Job(folder.name), folder.with_suffix(".checkpoints")).save(folder)
    return load_bundle(folder)


def judged(bundle: Bundle, table: Table) -> Samples:
    runs = runs_of(table.take(table.engines >= FITTED))
    samples = sample(bundle.manifest, runs, Mix(), len(table), np.random.default_rng(0))
    return samples[samples.rul < bundle.manifest.cap]


def estimates(bundle: Bundle, samples: Samples, passes: int | None = None) -> dict[str, Estimate]:
    weights = load_weights(bundle.files[WEIGHTS])
    monte_carlo = MonteCarlo(bundle.manifest, weights, OnnxBackend(bundle), passes)
    return monte_carlo.estimate(samples.window, samples.summary)


def parts(bundle: Bundle, samples: Samples) -> dict[str, Estimate]:
    """The teacher, and the ensemble's members by their own last layers."""
    manifest, weights = bundle.manifest, load_weights(bundle.files[WEIGHTS])
    members = restore(manifest, manifest.models[ENSEMBLE], weights[ENSEMBLE]).members
    teacher = build(manifest, COMMITTEE, life_summary=True)
    teacher.load_state_dict({k: torch.tensor(v) for k, v in weights[COMMITTEE].mean.items()})
    inputs = torch.tensor(samples.window), torch.tensor(samples.summary)
    with torch.no_grad():
        alone = {name: pool(manifest, [members[name](*inputs).numpy()]) for name in MEMBERS}
        found = {"The teacher, which is `lite`": pool(manifest, [teacher(*inputs).numpy()])}
    for name in MEMBERS:
        found[f"`{name}` alone"] = alone[name]
        found[f"The members but `{name}`"] = fuse([alone[each] for each in MEMBERS if each != name])
    return found


def accuracy(folder: Path, table: Table) -> None:
    print("| Predicted by | RMSE |\n| --- | --- |")
    changes = {
        "default": nullcontext(),
        "without-summary": without_summary(),
        "without-older-rows": without_older_rows(),
    }
    for name, change in changes.items():
        with change:
            bundle = trained(folder / name, table, FITTED)
            samples = judged(bundle, table)
        made = estimates(bundle, samples)
        rows = {name: made.pop(FUSED)}
        if name == "default":
            rows |= made | parts(bundle, samples)
        for label, estimate in rows.items():
            errors = from_sensors(bundle.manifest, estimate, samples.history).mean - samples.rul
            print(f"| {label} | {np.sqrt(np.mean(errors**2)):.2f} |", flush=True)


def with_fan_fault(table: Table) -> Table:
    """FD003 mixes FD001's fault with one of the fan, in which P30 rises instead of falling."""
    column = table.channels.names.index("P30")
    pressures = [run.readings[:, column] for run in runs_of(table)]
    rises = np.array([each[-10:].mean() > each[:30].mean() for each in pressures])
    return table.take(rises[table.engines])


def spread(folder: Path, table: Table, unfamiliar: Table) -> None:
    """The deviation between plain passes, and the intervals, within 60 cycles of failure."""
    print("\n| Trained on | Judged on | Dropout | Bayesian ensemble | Width | Coverage |")
    print("| --- " * 6 + "|")
    for engines, name in ((FITTED, "default"), (20, "20-engines"), (6, "6-engines")):
        bundle = trained(folder / name, table, engines)
        for label, each in {"The same fault": table, "Another fault": unfamiliar}.items():
            samples = judged(bundle, each)
            near = np.flatnonzero(samples.rul <= 60)
            samples = samples[np.random.default_rng(0).choice(near, SPREAD_CYCLES)]
            made = estimates(bundle, samples, SPREAD_PASSES)
            # The networks work in the square root of time, whose slope is twice the centre.
            dropout, bayesian = (
                2 * bundle.manifest.cap * np.mean(np.abs(made[model].centre) * made[model].spread)
                for model in bundle.manifest.models
            )
            _, lower, upper = (
                from_sensors(bundle.manifest, made[FUSED], samples.history).bounds(0.9).T
            )
            held = np.mean((lower <= samples.rul) & (samples.rul <= upper))
            figures = f"{dropout:.2f} | {bayesian:.2f} | {np.mean(upper - lower):.0f} | {held:.0%}"
            print(f"| {engines} engines | {label} | {figures} |", flush=True)


def main(folder: str) -> None:
    table, two_faults = (read_table(data_folder() / f"train_FD00{n}.txt") for n in (1, 3))
    accuracy(Path(folder), table)
    spread(Path(folder), table, with_fan_fault(two_faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
