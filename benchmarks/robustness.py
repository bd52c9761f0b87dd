"""Coverage on NASA's test engines when their histories are damaged, with each sensor in turn.

python -m benchmarks.robustness [BUNDLE]
"""

import sys

import numpy as np

from rulwatch_models import metrics
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.turbofan import SUBSETS
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.reading import read_table, read_truth
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.disturbances import DISTURBANCES
from rulwatch_training.data.download import data_folder
from rulwatch_training.data.runs import Run, concatenate, runs_of

EVERY = 10  # cycles; neighbours add little but time


def score(predictor: Predictor, runs: list[Run]) -> tuple[float, float, float]:
    """Coverage under the cap, coverage of all cycles, and the mean width under the cap."""
    engines, ages, readings = concatenate(runs)
    truth = np.concatenate([run.rul for run in runs]).clip(max=predictor.bundle.manifest.cap)
    kept = np.delete(np.arange(len(ages)), list(predictor.screen(readings)))
    wanted = (engines + ages)[kept] % EVERY == 0
    lives = [NEW_STATE] * len(runs)
    made, _ = predictor.advance(lives, engines[kept], ages[kept], readings[kept], wanted)
    truth = truth[kept][wanted]
    covered, under = metrics.covered(made.lower, made.upper, truth), truth < truth.max()
    return covered[under].mean(), covered.mean(), (made.upper - made.lower)[under].mean()


def main(name: str = "default") -> None:
    predictor, data, runs = Predictor(load_bundle(name)), data_folder(), []
    manifest = predictor.bundle.manifest
    for subset in SUBSETS:
        table = read_table(data / f"test_{subset}.txt")
        runs += runs_of(table, read_truth(data / f"RUL_{subset}.txt", table))

    print("| Damage | Coverage | Under the cap | Width there |\n| --- | --- | --- | --- |")
    for damage, disturb in DISTURBANCES.items():
        targets = {"": manifest.sensor_columns}
        if damage.endswith("sensor"):
            each = zip(manifest.used.sensors, manifest.sensor_columns, strict=True)
            targets = {f", the worst ({sensor})": [column] for sensor, column in each}
        scores = []
        for label, columns in targets.items():
            rng = np.random.default_rng(0)
            scores.append((*score(predictor, [disturb(run, columns, rng) for run in runs]), label))
        under, overall, width, label = min(scores)
        print(f"| `{damage}`{label} | {overall:.1%} | {under:.1%} | {width:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
