"""How far a bundle's fast passes are from 2,000 plain ones, on NASA's test engines.

python -m benchmarks.fidelity [BUNDLE [SUBSETS]]        # SUBSETS as in 13, for FD001 and FD003
"""

import sys

import numpy as np

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.features.screening import judgeable
from rulwatch_models.features.state import NEW_STATE
from rulwatch_models.files.reading import read_table
from rulwatch_models.files.truth import read_truth
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.download import data_folder
from rulwatch_training.data.runs import concatenate, runs_of

PASSES = 2000
CYCLES = 300


def main(name: str = "default", subsets: str = "1234") -> None:
    bundle, data, runs = load_bundle(name), data_folder(), []
    manifest = bundle.manifest
    for subset in subsets:
        table = read_table(data / f"test_FD00{subset}.txt")
        runs += runs_of(table, read_truth(data / f"RUL_FD00{subset}.txt", table))
    runs = [run.keeping(judgeable(manifest, run.readings)) for run in runs]
    engines, ages, readings = concatenate(runs)
    # Cycles at the cap are easy to agree on, so they are left out.
    uncapped = np.flatnonzero(np.concatenate([run.rul for run in runs]) < manifest.cap)
    wanted = np.isin(np.arange(len(ages)), np.random.default_rng(0).choice(uncapped, CYCLES, False))

    def bounds(passes: int | None) -> dict[str, np.ndarray]:
        predictor = Predictor(bundle, passes=passes)
        made, _ = predictor.advance([NEW_STATE] * len(runs), engines, ages, readings, wanted)
        return {"fused": np.column_stack([made.rul, made.lower, made.upper]), **made.models}

    reference = bounds(PASSES)
    print(
        f"{bundle.label}: RMS difference in cycles, over {CYCLES} cycles of {len(runs)} engines\n"
    )
    print("| Model | `rul` | `lower` | `upper` |\n| --- | --- | --- | --- |")
    for model, fast in bounds(None).items():
        error = np.sqrt(np.mean((fast - reference[model]) ** 2, axis=0))
        print(f"| {model} | " + " | ".join(f"{each:.2f}" for each in error) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
