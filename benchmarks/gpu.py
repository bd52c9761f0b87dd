"""Times each interface on a GPU and on the same machine's processor, in one run.

    python -m benchmarks.gpu [serving] [training]

It needs Mosquitto, NASA's data and a CUDA build of torch.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import rulwatch
from benchmarks import load
from benchmarks.baseline import Baseline
from benchmarks.speed import DATA, Rows, command, seconds, young_fleet
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.files.reading import read_table

DEVICES = ("cpu", "cuda")


def serving() -> Rows:
    best, batch = Baseline(load_bundle("default"), "cuda").best_rate()
    yield f"Baseline at a batch of {batch}, a second", "", f"{best:,.0f}"
    fd004 = read_table(DATA / "test_FD004.txt")
    frame, life = fd004.to_frame(), young_fleet(1, 100).to_frame().to_dict("records")
    for bundle in ("default", "lite"):
        models = [rulwatch.load(bundle, device=device) for device in DEVICES]
        on_cpu, on_gpu = (model.predict(frame)[["rul", "lower", "upper"]] for model in models)
        yield f"`{bundle}`, largest difference", "", f"{(on_gpu - on_cpu).abs().max().max():.2f}"
        yield f"Python API, `{bundle}`, a second", *(_rate(model, frame) for model in models)
        yield f"`feed`, `{bundle}`", *(_feeding(model, life) for model in models)
    plain = [rulwatch.load(device=device, passes=100) for device in DEVICES]
    yield "Python API, 100 passes, a second", *(_rate(model, frame[:8000]) for model in plain)
    took = (command("predict", DATA / "test_FD004.txt", "--device", device) for device in DEVICES)
    yield "`predict`, with its start", *(f"{each:.1f} s" for each in took)
    yield "Daemon, a second", *(_daemon(load.messages(fd004), device) for device in DEVICES)


def _rate(model, frame) -> str:
    return f"{len(frame) / min(seconds(lambda: model.predict(frame)) for _ in range(2)):,.0f}"


def _feeding(model, life) -> str:
    engine = model.engine()
    waits = [seconds(lambda row=row: engine.feed(row["cycle"], row)) for row in life]
    return f"{1e3 * np.median(waits):.1f} ms"


def _daemon(messages, device) -> str:
    with load.site() as site, site.daemon("default", "--device", device):
        return f"{site.generator.send(messages)[0]:,.0f}"


def training() -> Rows:
    for recipe in ("lite", "default"):
        yield f"`train`, `{recipe}`, train_FD001", *(_train(recipe, device) for device in DEVICES)


def _train(recipe, device) -> str:
    with TemporaryDirectory() as name:
        options = ["--recipe", recipe, "--device", device, "--output", Path(name, "bundle")]
        took = command("train", DATA / "train_FD001.txt", *options)
        origin = load_bundle(Path(name, "bundle")).manifest.provenance
    return f"{took:.0f} s, cross-validated RMSE {origin.validation['fused']['rmse']:.2f}"


if __name__ == "__main__":
    print(f"| Measured | Processor | {torch.cuda.get_device_name()} |\n| --- | --- | --- |")
    for section in sys.argv[1:] or ("serving", "training"):
        for row in {"serving": serving, "training": training}[section]():
            print(f"| {' | '.join(row)} |", flush=True)
