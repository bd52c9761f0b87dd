"""How soon the scorecard objects to a fleet that fails early, and how seldom to one that does not.

    python -m benchmarks.scorecard [--bundle DIR] [--seed N]

It trains `lite` on simulated turbofans, predicts a pool of other lives once, and draws runs from
them. An engine that fails 25% early stops at three quarters of its life, with its readings as they
were. One run also goes through the daemon's own core, and must object at the same failure. The
exit status is 1 if it does not, if 5% of unchanged runs object, or if with one life after another
fewer than 95% of runs that fail 25% early object within 10 failures.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from rulwatch_daemon.core import trials
from rulwatch_daemon.core.objecting import OPTIMISM, PESSIMISM, TOO_OPTIMISTIC
from rulwatch_daemon.logs import silence_logs
from rulwatch_daemon.store.trials import Check, Miss
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay.simulate import turbofans
from rulwatch_training.data.runs import Run, runs_of
from rulwatch_training.evaluation.evaluate import outcomes
from rulwatch_training.train import Job, train
from tests.daemon.bench import Bench

POOL, RUNS, FAILURES = 2000, 1000, 100


@dataclass(frozen=True)
class Life:
    length: int
    trials: dict[Check, list[tuple[int, float, bool]]]  # cycle, allowed, and whether it missed


def tried(rows: pd.DataFrame, share: float) -> Life:
    """The trials of a predicted life that fails at this share of its length."""
    length, found = int(share * len(rows)), {}
    predictions = list(rows.head(length).itertuples())
    for check in (*OPTIMISM, *PESSIMISM):
        begins, found[check] = 0.0, []
        for one in predictions:
            if one.cycle >= begins and (promise := trials.promise(one, check)):
                missed = trials.has_missed(check, promise.until, length, failed=True)
                found[check].append((one.cycle, promise.allowed, missed))
                begins = trials.next_begins(check, promise.until)
    return Life(length, found)


def at_the_limit(rng: np.random.Generator) -> Life:
    """A made-up life, each of whose trials misses exactly as often as is allowed."""
    found = {}
    for check, count, allowed in (("lower", 6, 0.05), ("risk", 6, 0.01), ("upper", 1, 0.05)):
        first_miss = rng.geometric(allowed)
        found[check] = [(n, allowed, n == first_miss) for n in range(1, min(count, first_miss) + 1)]
    return Life(10, found)


def first_objection(lives: Sequence[Life], starts: np.ndarray, checks: Sequence[Check]) -> float:
    """At which failure it comes, if the lives begin at these times."""
    order = np.argsort(np.argsort(starts + [life.length for life in lives], kind="stable")) + 1
    series = []
    for check in checks:
        begun = sorted(
            (start + cycle, index, allowed, missed)
            for index, (life, start) in enumerate(zip(lives, starts.tolist(), strict=True))
            for cycle, allowed, missed in life.trials[check]
        )
        positions = np.cumsum([0, *(trial[2] for trial in begun)]).tolist()
        pairs = zip(positions, begun, strict=False)
        series.append([Miss(at, one[2], order[one[1]]) for at, one in pairs if one[3]])
    for failure in sorted({miss.noticed for misses in series for miss in misses}):
        if any(trials.objections(m for m in misses if m.noticed <= failure) for misses in series):
            return failure
    return inf


def in_turn(lives: Sequence[Life], places: int = 1) -> np.ndarray:
    """When each life begins, in a fleet of so many engines where each failure is replaced."""
    free, starts = np.zeros(places), []
    for life in lives:
        starts.append(free.min())
        free[free.argmin()] += life.length
    return np.array(starts)


def through_the_daemon(bundle: Path, lives: Sequence[tuple[Run, int]], folder: Path) -> float:
    with closing(Bench(folder, bundle=str(bundle))) as bench:
        for number, (run, length) in enumerate(lives, start=1):
            rows = enumerate(run.readings[:length].tolist(), start=1)
            cycles = [{"cycle": n, "settings": row[:3], "sensors": row[3:]} for n, row in rows]
            bench.send(*cycles, engine=f"north/{number}")
            bench.obey("retire", f"north/{number}", failed=True)
            alert = bench.retained("alert/scorecard", f"north/{number}")
            if alert and alert["reason"] == TOO_OPTIMISTIC:
                return number
            bench.published.clear()
    return inf


def measure(bundle: Path, seed: int, folder: Path) -> bool:
    rng, predictor = np.random.default_rng(seed), Predictor(load_bundle(bundle))
    runs = runs_of(turbofans(POOL, seed + 1))
    frame = outcomes(predictor, runs).assign(
        confidence=predictor.confidence, threshold=predictor.bundle.manifest.threshold
    )
    by_life = [rows for _, rows in frame.groupby("run")]
    pools = {share: [tried(rows, share) for rows in by_life] for share in (1, 0.9, 0.75)}

    def draw(share: float, count: int) -> list[Life]:
        return [pools[share][index] for index in rng.integers(POOL, size=count)]

    print(f"Runs of {FAILURES} failures with an objection, of {RUNS:,}: optimistic, pessimistic")
    false = []
    for name, make, places in (
        ("Unchanged, one life after another", lambda: draw(1, FAILURES), 1),
        ("Unchanged, all begun together", lambda: draw(1, FAILURES), FAILURES),
        ("Missing as often as allowed", lambda: [at_the_limit(rng) for _ in range(FAILURES)], 1),
    ):
        each = [(lives, in_turn(lives, places)) for lives in (make() for _ in range(RUNS))]
        counts = [
            sum(first_objection(*run, checks) < inf for run in each)
            for checks in (OPTIMISM, PESSIMISM)
        ]
        false.append(sum(counts) / RUNS)
        print(f"  {name}: {counts[0]}, {counts[1]}")

    print("Early failures until the objection: median, most, and the share within 10")
    soon = []
    for name, share, good, bad, places, repeats in (
        ("25% early, from the start", 0.75, 0, 30, 1, RUNS),
        ("25% early, after 300 good failures", 0.75, 300, 30, 1, RUNS),
        ("25% early, 20 engines at a time, after 300 good", 0.75, 300, 80, 20, RUNS // 5),
        ("25% early, 100 begun together", 0.75, 0, 100, 100, RUNS // 5),
        ("25% early, 1,000 begun together", 0.75, 0, 1000, 1000, RUNS // 20),
        ("10% early, from the start", 0.9, 0, 30, 1, RUNS),
    ):
        delays = []
        for _ in range(repeats):
            lives = draw(1, good) + draw(share, bad)
            starts = in_turn(lives, places)
            at = first_objection(lives, starts, OPTIMISM)
            ended = np.argsort(starts + [life.length for life in lives], kind="stable")
            delays.append((ended[: int(at)] >= good).sum() if at < inf else inf)
        soon.append(np.mean([0 < delay <= 10 for delay in delays]))
        print(f"  {name}, {repeats:,} runs: {np.median(delays):g}, {max(delays):g}, {soon[-1]:.1%}")

    chosen = [(index, 1 if n < 40 else 0.75) for n, index in enumerate(rng.permutation(POOL)[:60])]
    lives = [pools[share][index] for index, share in chosen]
    foretold = first_objection(lives, in_turn(lives), OPTIMISM)
    played = [(runs[index], life.length) for (index, _), life in zip(chosen, lives, strict=True)]
    raised = through_the_daemon(bundle, played, folder / "state")
    print(
        f"40 good failures, then early ones: foretold at {foretold}, the daemon alerted at {raised}"
    )
    return foretold == raised < inf and max(false) < 0.05 and min(soon[:2]) >= 0.95


def main(
    bundle: Annotated[Path | None, typer.Option(help="Use this instead of training lite.")] = None,
    seed: Annotated[int, typer.Option(help="The limit was chosen on seed 100.")] = 0,
) -> None:
    silence_logs()
    with TemporaryDirectory() as name:
        folder = Path(name)
        if bundle is None:
            source = "turbofans", turbofans(100, seed)
            trained = train([source], Job("simulated", "lite"), folder / "checkpoints")
            trained.save(bundle := folder / "simulated")
        raise typer.Exit(int(not measure(bundle, seed, folder)))


if __name__ == "__main__":
    typer.run(main)
