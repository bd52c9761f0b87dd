"""How often the outlook's 90% range holds the number of engines that really failed.

    python -m benchmarks.outlook simulated [--bundle B]
    python -m benchmarks.outlook held-out BUNDLE FILE      engines that ran to failure
    python -m benchmarks.outlook nasa [--bundle B]
    python -m benchmarks.outlook speed

The first two try several settings, and are for choosing. `nasa` tries only those in use. Fleets are
drawn from the engines, each seen at some cycle of its life, and a period is a tenth of the cap. The
pace is taken as known, so this checks the RULs and their sum, and not the calendar.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import typer

from rulwatch_daemon import prospect, replacements
from rulwatch_daemon.web.outlook import OutlookQuery, outlook
from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.pace import DAY, Timing
from rulwatch_models.cycles.table import Table
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.reading import read_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay.simulate import turbofans
from rulwatch_training.data.download import data_folder
from tests.daemon.bench import Bench

CONFIDENCE = 0.9
CORRELATIONS = (0, 0.1, 0.2, 0.3)
SEEN_PER_ENGINE, FLEETS = 12, 12

app = typer.Typer()


class Seen(NamedTuple):
    """Engines as they stood at some cycles, one to a row."""

    engines: Ints
    prospects: prospect.Prospects
    from_bounds: prospect.Prospects  # as if only `lower`, `rul` and `upper` were known
    truth: Floats


def predict(predictor: Predictor, table: Table, left: Floats | None = None) -> Seen:
    """With `left`, the true RULs, each engine at its last cycle. Or else at random ones."""
    last = table.last_cycles()
    refused = list(predictor.screen(table.readings))
    table = table.take(np.setdiff1d(np.arange(len(table)), refused))
    table = table.take(np.lexsort((table.cycles, table.engines)))
    truth = last[table.engines] - table.cycles
    if left is None:
        chance = SEEN_PER_ENGINE / last[table.engines]
        wanted = np.random.default_rng(0).random(len(table)) < chance
    else:
        wanted, truth = truth == 0, truth + left[table.engines]
    states = [NEW_STATE] * len(table.names)
    made, _ = predictor.advance(states, table.engines, table.cycles, table.readings, wanted)
    cap, timing = predictor.bundle.manifest.cap, Timing(0, 1, 0)

    def packed(quantiles: Floats) -> prospect.Prospects:
        pairs = zip(made.rul, quantiles.astype("<f4"), strict=True)
        return prospect.unpack([prospect.pack(timing, cap, *pair) for pair in pairs])

    # A normal distribution with a width of its own on each side.
    widths = np.where(
        prospect.SCORES < 0, (made.rul - made.lower)[:, None], (made.upper - made.rul)[:, None]
    )
    from_bounds = (made.rul[:, None] + widths * prospect.SCORES / 1.645).clip(0, cap)
    whole = prospect.quantiles_at_scores(made.distributions)
    return Seen(table.engines[wanted], packed(whole), packed(from_bounds), truth[wanted])


def fleets(seen: Seen, size: int) -> list[Ints]:
    """The rows of some fleets. No fleet has an engine twice."""
    random, drawn = np.random.default_rng(1), []
    for _ in range(FLEETS):
        order = random.permutation(len(seen.engines))
        once = order[np.unique(seen.engines[order], return_index=True)[1]]
        drawn.append(random.permutation(once)[:size])
    return drawn


def ends_of(seen: Seen) -> Floats:
    periods = int(round(replacements.SIGHT * 10, 6))
    return np.floor(np.arange(1, periods + 1) * seen.prospects["cap"][0] / 10) - 0.5


def score(
    seen: Seen, prospects: prospect.Prospects, rows: Sequence[Ints], correlation: float
) -> str:
    """Coverage, width and interval score: of the periods, then of the cumulative counts."""
    ends, figures = ends_of(seen), []
    for own in rows:
        counts = replacements.draw_counts(prospects[own], ends, correlation)
        true = (seen.truth[own, None] < ends).sum(axis=0)
        for drawn, real in ((counts, np.diff(true, prepend=0)), (counts.cumsum(axis=1), true)):
            _, lower, upper = replacements.summarise(drawn, CONFIDENCE)
            miss = np.maximum(lower - real, 0) + np.maximum(real - upper, 0)
            figures.append([miss == 0, upper - lower, upper - lower + 2 / (1 - CONFIDENCE) * miss])
    means = np.reshape(figures, (len(rows), 2, 3, -1)).mean(axis=(0, 3))
    return "   ".join(f"{held:6.0%} {width:6.1f} {cost:6.1f}" for held, width, cost in means)


def compare(seen: Seen, sizes: Sequence[int]) -> None:
    cap = seen.prospects["cap"][0]
    print("Predicted over true failures, in each tenth of the cap:")
    edges = np.floor(np.arange(11) * cap / 10) - 0.5
    levels = np.array([NormalDist().cdf(one) for one in prospect.SCORES])
    for name, prospects in (("distribution", seen.prospects), ("three numbers", seen.from_bounds)):
        below = np.mean([np.interp(edges, one, levels, 0, 1) for one in prospects["quantiles"]], 0)
        ratios = np.diff(below) / np.diff((seen.truth[:, None] < edges).mean(axis=0))
        print(f"  {name:14}", *(f"{ratio:.2f}" for ratio in ratios))
    print("Engines  From           Correlation   Each period: held, width, score   Cumulative")
    for size in sizes:
        rows = fleets(seen, size)
        for correlation in sorted({*CORRELATIONS, replacements.CORRELATION}):
            print(
                f"{size:7}  distribution   {correlation:11}  ",
                score(seen, seen.prospects, rows, correlation),
            )
        figures = score(seen, seen.from_bounds, rows, replacements.CORRELATION)
        print(f"{size:7}  three numbers  {replacements.CORRELATION:11}  ", figures, flush=True)


@app.command()
def simulated(bundle: str = "default") -> None:
    compare(predict(Predictor(load_bundle(bundle)), turbofans(1000, seed=7)), (30, 200, 1000))


@app.command()
def held_out(bundle: str, file: Path) -> None:
    predictor = Predictor(load_bundle(bundle))
    manifest = predictor.bundle.manifest
    table = read_table(file, channels=manifest.channels, required=manifest.used)
    compare(predict(predictor, table), (len(table.names),))


@app.command()
def nasa(bundle: str = "default") -> None:
    """Each test file is a fleet, and all four together are another."""
    predictor, folder = Predictor(load_bundle(bundle)), data_folder()
    channels, parts = predictor.bundle.manifest.channels, {}
    for name in ("FD001", "FD002", "FD003", "FD004"):
        table = read_table(folder / f"test_{name}.txt", channels=channels)
        parts[name] = predict(predictor, table, np.loadtxt(folder / f"RUL_{name}.txt"))
    parts["All"] = Seen(*map(np.concatenate, zip(*parts.values(), strict=True)))
    print("Fleet  Engines  Each period: held, width, score   Cumulative")
    for name, seen in parts.items():
        everyone = [np.arange(len(seen.truth))]
        print(
            f"{name:6} {len(seen.truth):7} ",
            score(seen, seen.prospects, everyone, replacements.CORRELATION),
        )
    seen, ends = parts["All"], ends_of(parts["All"])
    expected, lower, upper = replacements.summarise(
        replacements.draw_counts(seen.prospects, ends), CONFIDENCE
    )
    print("All, by period:  up to cycle  expected  range  true")
    true = np.diff((seen.truth[:, None] < ends).sum(axis=0), prepend=0)
    for row in zip(ends, expected, lower, upper, true, strict=True):
        print("{:28.0f} {:9.1f} {:3}-{:<3} {:4}".format(*row))


@app.command()
def speed(engines: int = 10_000) -> None:
    """The CPU time of one outlook, from a store of simulated engines that run a cycle a day."""
    with TemporaryDirectory() as folder, closing(Bench(Path(folder))) as bench:
        seen = predict(bench.policy.predictor, turbofans(50, seed=7))
        prospects = np.resize(seen.prospects, engines)
        prospects["time"], prospects["pace"] = bench.now, DAY
        with bench.store.transaction():
            bench.store.remember("policy", bench.policy.summary())
            bench.store.executemany(
                "INSERT INTO engines (fleet, name, heard, heard_online, lower, prospect)"
                " VALUES ('north', ?, 0, 0, 0, ?)",
                [(str(name), one.tobytes()) for name, one in enumerate(prospects)],
            )
        start = time.process_time()
        made = outlook(bench.store, OutlookQuery(), bench.now)
        seconds = time.process_time() - start
    print(f"{made.counted:,} engines, {len(made.periods)} weeks: {seconds:.2f} s")


if __name__ == "__main__":
    app()
