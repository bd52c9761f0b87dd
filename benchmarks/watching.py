"""How well a bundle that has seen no failure warns of failures, and how quiet it is without wear.

python -m benchmarks.watching TRAIN [TEST] [--engines 40] [--cycles 70]
python -m benchmarks.watching --sound [NOISE...]

The first form trains on the first cycles of the first engines of TRAIN, with every channel renamed
and none named as a setting. It scores TEST or, without one, the other engines of TRAIN. The second
does the same for simulated fleets that do not wear.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from rulwatch_models.arrays import Floats
from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.files.reading import read_table
from rulwatch_training.data.runs import Run, runs_of, table_of
from rulwatch_training.watching.outcomes import Outcome, watch_runs
from rulwatch_training.watching.train import WatchJob, train_watch
from rulwatch_training.watching.trial import tally

LEAD, YOUNG = 15, 50  # cycles


def _wander(rng: Generator, shape: tuple[int, int]) -> Floats:
    """Noise, and as much again that changes over some 50 cycles."""
    slow = lfilter([0.2], [1, -0.98], rng.normal(size=(shape[0] + 200, shape[1])), axis=0)
    return rng.normal(size=shape) + slow[200:]


def _under_load(rng: Generator, shape: tuple[int, int]) -> Floats:
    load = rng.random((shape[0], 1))
    return np.hstack([rng.normal(size=shape) + 30 * load ** np.linspace(1, 3, shape[1]), load])


# One engine's readings, (cycles, sensors). Most have an offset that is the engine's own.
NOISES: dict[str, Callable[[Generator, tuple[int, int]], Floats]] = {
    "normal": lambda rng, shape: rng.normal(rng.normal(size=shape[1]), 1, shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape) + rng.normal(size=shape[1]),
    "skewed": lambda rng, shape: rng.lognormal(size=shape) + rng.normal(size=shape[1]),
    "coarse": lambda rng, shape: (0.3 * rng.normal(rng.normal(size=shape[1]), 1, shape)).round(),
    "rare counts": lambda rng, shape: 1.0 * rng.poisson(0.1, shape),
    "smooth load": _under_load,
    "unequal noise": lambda rng, shape: rng.normal(0, rng.lognormal(0, 0.3, shape[1]), shape),
    "slow wander": _wander,
}
FLEETS = ((40, 14), (40, 1), (5, 5), (1, 3))  # engines to train on, and sensors


def sound_engines(noise: str, engines: int, cycles: int, sensors: int, rng: Generator) -> list[Run]:
    ages = np.arange(1, cycles + 1)
    return [
        Run(f"e{n}", ages, NOISES[noise](rng, (cycles, sensors)), cycles, failed=False)
        for n in range(engines)
    ]


def nameless(runs: Sequence[Run]) -> Channels:
    return Channels((), tuple(f"column {n + 1}" for n in range(runs[0].readings.shape[1])))


def beginning(run: Run, cycles: int) -> Run:
    """The engine as it stood after so many rows, still running."""
    kept = run.keeping(np.arange(len(run.ages)) < cycles)
    return replace(kept, end=float(kept.ages[-1]), failed=False)


def trained(runs: Sequence[Run]) -> WatchBundle:
    running = {run.name: "running" for run in runs if not run.failed}
    table = replace(table_of(runs, nameless(runs)), statuses=running)
    return train_watch([("history", table)], WatchJob("watch"))


def watched(bundle: WatchBundle, runs: Sequence[Run]) -> list[Outcome]:
    order = [nameless(runs).names.index(name) for name in bundle.manifest.channels.names]
    return watch_runs(bundle, [replace(run, readings=run.readings[:, order]) for run in runs])


def on_files(train: Path, test: Path | None, engines: int, cycles: int) -> None:
    table = read_table(train)
    runs = runs_of(table)
    history = [run for run in runs if len(run.ages) > cycles or not run.failed][:engines]
    taken = {run.name for run in history}
    others = [run for run in runs if run.name not in taken]
    if test:
        others = runs_of(read_table(test, channels=table.channels))
    bundle = trained([beginning(run, cycles) for run in history])
    outcomes = watched(bundle, others)

    result, failures = tally(outcomes, 1, LEAD), sum(run.failed for run in others)
    young = sum(
        any(age < run.ages[0] + YOUNG for age in each.raised)
        for run, each in zip(others, outcomes, strict=True)
    )
    manifest = bundle.manifest
    print(f"Trained on {len(history)} engines; settings {list(manifest.used.settings)},", end=" ")
    print(f"{len(manifest.scaling.mean)} conditions, {len(manifest.used.sensors)} sensors")
    print(f"Failures warned of: {result.warned} of {failures}")
    print(f"  {LEAD} or more cycles ahead: {sum((each.notice or 0) >= LEAD for each in outcomes)}")
    print(f"  notice: least {result.shortest_notice}, median {result.median_notice}")
    print(f"Alerted within their first {YOUNG} cycles: {young} of {len(others)}")
    if survivors := len(others) - failures:
        print(f"Survivors alerted: {result.false_alarms} of {survivors}", end=", ")
        print(f"with {result.false_alarms_per_10000_cycles} alerts in 10,000 cycles")
    print(f"Cycles refused: {sum(each.refused for each in outcomes)}")


def on_sound_fleets(noises: Sequence[str], cycles: int, seed: int) -> None:
    """Each figure is of five trainings, each tried on 40 new engines of 1,000 cycles."""
    rng = np.random.default_rng(seed)
    print("False alarms in 10,000 cycles, by (engines trained on, sensors):", *FLEETS)
    for noise in noises:
        rates = []
        for engines, sensors in FLEETS:
            outcomes = []
            for _ in range(5):
                bundle = trained(sound_engines(noise, engines, cycles, sensors, rng))
                outcomes += watched(bundle, sound_engines(noise, 40, 1000, sensors, rng))
            rates.append(tally(outcomes, 1, None).false_alarms_per_10000_cycles)
        print(f"{noise:14}", *(f"{rate:6.2f}" for rate in rates), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path, nargs="?")
    parser.add_argument("test", type=Path, nargs="?")
    parser.add_argument("--sound", nargs="*", metavar="NOISE", help=", ".join(NOISES))
    parser.add_argument("--engines", type=int, default=40)
    parser.add_argument("--cycles", type=int, default=70)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.sound is not None:
        on_sound_fleets(options.sound or [*NOISES], options.cycles, options.seed)
    elif options.train:
        on_files(options.train, options.test, options.engines, options.cycles)
    else:
        parser.error("give a file to train on, or --sound")


if __name__ == "__main__":
    main()
