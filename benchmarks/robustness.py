"""Coverage and notice near failure on NASA's test engines, when their histories are damaged.

    python -m benchmarks.robustness [BUNDLE]

A fault of one sensor is tried on each sensor in turn, at each of its sizes.
"""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.cycles import faults
from rulwatch_models.cycles.turbofan import SUBSETS
from rulwatch_models.features.screening import judgeable
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.reading import read_table
from rulwatch_models.files.truth import read_truth
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.disturbances import DISTURBANCES, disturb_all, for_runs
from rulwatch_training.data.download import data_folder
from rulwatch_training.data.runs import Run, concatenate, runs_of
from rulwatch_training.evaluation.backtest import backtest
from rulwatch_training.evaluation.costs import Costs
from rulwatch_training.evaluation.evaluate import outcomes

NEAR = 60  # cycles from failure
EVERY = 3  # cycles; neighbours add little but time
THRESHOLD, NOTICE = 30, 15
SIZES = {"sensor-step": (-8, -4, -2, 2, 4, 8), "sensor-drift": (-5, 5)}
WHOLE_LIFE = "overhaul, after a whole life"


def near_failure(predictor: Predictor, runs: list[Run]) -> pd.DataFrame:
    """For cycles near failure: the run, whether it was covered, and whether it gave notice."""
    engines, ages, readings = concatenate(runs)
    truth = np.concatenate([run.rul for run in runs])
    kept = judgeable(predictor.bundle.manifest, readings)
    begun = ages >= np.array([run.begins for run in runs])[engines]
    wanted = (begun & (truth <= NEAR) & (truth % EVERY == 0))[kept]
    states = [NEW_STATE] * len(runs)
    made, _ = predictor.advance(states, engines[kept], ages[kept], readings[kept], wanted)
    truth = truth[kept][wanted]
    return pd.DataFrame(
        {
            "run": engines[kept][wanted],
            "truth": truth,
            "covered": (made.lower <= truth) & (truth <= made.upper),
            "width": made.upper - made.lower,
            "warned": (made.lower < THRESHOLD) & (truth >= NOTICE),
        }
    )


def trials(manifest: Manifest, runs: list[Run], damage: str) -> Iterator[tuple[str, list[Run]]]:
    if "sensor" not in damage:
        yield "", disturb_all(manifest, runs, damage)
        return
    rng = np.random.default_rng(0)
    for sensor, column in zip(manifest.used.sensors, manifest.sensor_columns, strict=True):
        for size in SIZES.get(damage, [0]):
            fault = partial(faults.FAULTS[damage], **{"size": size} if size else {})
            label = f"{sensor}, {size:+}" if size else sensor
            yield label, [for_runs(fault)(run, [column], rng) for run in runs]


def after_a_whole_life(run: Run, earlier: Run) -> Run:
    life = faults.Cycles(earlier.ages, earlier.readings)
    follow = for_runs(lambda cycles, *_: faults.following(life, cycles))
    return follow(run, (), np.random.default_rng(0))


def report(name: str, results: dict[str, pd.DataFrame], subsets: np.ndarray) -> None:
    def in_time(frame: pd.DataFrame) -> float:
        """Among the engines that are seen for long enough to tell."""
        engines = frame.groupby("run").agg({"truth": "min", "warned": "any"})
        return engines.loc[engines["truth"] <= NOTICE, "warned"].mean()

    pooled = pd.concat(results.values())
    coverage = [*pooled.groupby(subsets[pooled["run"]])["covered"].mean(), pooled["covered"].mean()]
    least, label = min((frame["covered"].mean(), label) for label, frame in results.items())
    cells = [
        name,
        *(f"{each:.1%}" for each in coverage),
        f"{least:.1%} ({label})" if label else "",
        f"{pooled['width'].mean():.1f}",
        f"{min(map(in_time, results.values())):.1%}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def false_alerts(predictor: Predictor, runs: list[Run]) -> str:
    """The share of undamaged engines that get a flag or a refusal before their `low_rul`."""
    frame = outcomes(predictor, runs)
    before = frame[~(frame["lower"] < THRESHOLD).groupby(frame["run"]).cummax()]
    kinds = {kind: kind for kind in ("shifted_sensor", "recovered", "implausible_readings")}
    counts = {
        kind: before.loc[before["flags"].str.contains(pattern), "run"].nunique()
        for kind, pattern in (kinds | {"any of them": "|".join(kinds)}).items()
    }
    return ", ".join(f"{kind} {count} ({count / len(runs):.1%})" for kind, count in counts.items())


def notice(predictor: Predictor, runs: list[Run]) -> str:
    """The backtest, on the engines that come near enough to failure for their alert to be seen."""
    runs = [run for run in runs if run.rul[-1] <= 20]
    result = backtest(predictor, outcomes(predictor, runs), THRESHOLD, Costs(NOTICE, 10), seen=0)
    (at,) = (each for each in result.policies if each.threshold == THRESHOLD)
    return (
        f"{at.warned} of {len(runs)} were warned, {at.twice} twice; least {at.least_notice:g},"
        f" 90% got {at.tenth_percentile_notice:g}, median {at.median_notice:g}"
    )


def main(name: str = "default") -> None:
    predictor, data = Predictor(load_bundle(name)), data_folder()
    everyone, runs, subsets, whole_lives = [], [], [], []
    for subset in SUBSETS:
        table = read_table(data / f"test_{subset}.txt")
        own = runs_of(table, read_truth(data / f"RUL_{subset}.txt", table))
        near = [run for run in own if run.rul[-1] <= NEAR]
        everyone, runs, subsets = everyone + own, runs + near, subsets + [subset] * len(near)
        whole_lives += runs_of(read_table(data / f"train_{subset}.txt"))[: len(near)]

    reaching = sum(run.rul[-1] <= NOTICE for run in runs)
    print(f"{len(runs)} engines come within {NEAR} cycles of failure, {reaching} within {NOTICE}\n")
    print(f"| Damage | {' | '.join(SUBSETS)} | All | Worst sensor | Width | Least notice |")
    print("| --- " * (len(SUBSETS) + 5) + "|")
    damages = {
        "None": [("", runs)],
        **{f"`{each}`": trials(predictor.bundle.manifest, runs, each) for each in DISTURBANCES},
        WHOLE_LIFE: [("", list(map(after_a_whole_life, runs, whole_lives)))],
    }
    for damage, each in damages.items():
        results = {label: near_failure(predictor, damaged) for label, damaged in each}
        report(damage, results, np.array(subsets))
    print(f"\nOf {len(everyone)} undamaged engines: {false_alerts(predictor, everyone)}")
    print(f"Notice: {notice(predictor, everyone)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
