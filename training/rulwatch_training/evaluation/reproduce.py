"""Trains and scores every network of the two papers, and sets the results beside theirs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np

from rulwatch_models import metrics
from rulwatch_models.bundles.bundle import WEIGHTS, Bundle
from rulwatch_models.bundles.manifest import FUSED
from rulwatch_models.files.reading import read_table, read_truth
from rulwatch_models.inference.draws import load_weights
from rulwatch_models.inference.monte_carlo import MonteCarlo
from rulwatch_models.inference.onnx_backend import OnnxBackend
from rulwatch_models.inference.timescale import to_cycles
from rulwatch_training.data.runs import runs_of
from rulwatch_training.data.samples import Mix, sample
from rulwatch_training.fit.loop import Progress, TrainingError
from rulwatch_training.recipes import RECIPES
from rulwatch_training.train import Job, train

PASSES = 100


@dataclass(frozen=True)
class Claim:
    """A row of one of the papers' tables."""

    recipe: str
    subset: str
    rmse: float  # the first paper's is in cycles; the second gives no unit
    score: float | None = None
    coverage: float | None = None
    width: float | None = None


FIRST_PAPER = (
    Claim("paper-bilstm-gru-attention", "FD001", 13.12, 273.69),
    Claim("paper-bilstm-gru", "FD001", 15.92, 346.85),
    Claim("paper-bilstm-attention", "FD001", 15.67, 326.15),
    Claim("paper-bilstm", "FD001", 20.59, 374.53),
    Claim("paper-gru", "FD001", 16.31, 529.11),
    Claim("paper-bilstm-gru-attention", "FD003", 13.86, 314.07),
    Claim("paper-bilstm-gru", "FD003", 16.05, 332.37),
    Claim("paper-bilstm-attention", "FD003", 14.98, 324.13),
    Claim("paper-bilstm", "FD003", 22.34, 722.56),
    Claim("paper-gru", "FD003", 15.59, 664.51),
)
SECOND_PAPER = (
    Claim("paper-source-lstm", "FD001", 0.0401, 394.70),
    Claim("paper-source-cnn", "FD001", 0.0420, 383.45),
    Claim("paper-source-sae", "FD001", 0.0415, 489.69),
    Claim("paper-transfer-lstm", "FD001", 0.0331, None, 0.9252, 21.33),
    Claim("paper-transfer-cnn", "FD001", 0.0235, None, 0.9184, 21.88),
    Claim("paper-transfer-sae", "FD001", 0.0283, None, 0.9064, 21.03),
    Claim("paper-bayesian-ensemble", "FD001", 0.0179, None, 0.9986, 41.56),
    Claim("paper-scratch-lstm", "FD001", 0.0358, None, 0.8828, 21.52),
    Claim("paper-scratch-cnn", "FD001", 0.0358, None, 0.8683, 20.35),
    Claim("paper-scratch-sae", "FD001", 0.0399, None, 0.8641, 21.90),
    Claim("paper-scratch-ensemble", "FD001", 0.0276, None, 0.9628, 40.45),
)


def reproduce(
    claims: tuple[Claim, ...], data: Path, output: Path, effort: float, progress: Progress
) -> Iterator[tuple[Claim, dict[str, float]]]:
    """Each claim with our figures, which are empty if its network learnt nothing.

    Bundles, figures and finished stages are kept in `output`, so a second call carries on.
    """
    for claim in claims:
        name = f"{claim.recipe}-{claim.subset}"
        result = output / f"{name}.json"
        if not result.exists():

            def report(stage: str, done: int, total: int, name: str = name) -> None:
                progress(f"{name}, {stage}", done, total)

            file = data / f"train_{claim.subset}.txt"
            # The first paper trains twice as long on FD003.
            job = Job(name, claim.recipe, effort=effort * (2 if claim.subset == "FD003" else 1))
            try:
                bundle = train([(file.name, read_table(file))], job, output / "checkpoints", report)
            except TrainingError:
                result.write_text("{}")
            else:
                bundle.save(output / name)
                result.write_text(json.dumps(_score(bundle, claim, data)))
        yield claim, json.loads(result.read_text())


def markdown(results: Sequence[tuple[Claim, dict[str, float]]]) -> str:
    """One paper's results as a table, with the paper's own figure in brackets."""

    def cell(ours: float, theirs: float | None, form: str) -> str:
        return f"{ours:{form}}" + ("" if theirs is None else f" ({theirs:{form}})")

    rows = []
    for claim, ours in results:
        row = {"Recipe": f"`{claim.recipe}`", "Data": claim.subset, "RMSE": "collapsed"}
        if ours:
            first, cap = claim in FIRST_PAPER, RECIPES[claim.recipe].cap
            row["RMSE"] = cell(ours["rmse"], claim.rmse if first else None, ".2f")
            if not first:
                row["RMSE / cap"] = cell(ours["rmse"] / cap, claim.rmse, ".4f")
            row["Score"] = cell(ours["score"], claim.score, ".0f")
            row["Raw coverage"] = cell(ours["raw_coverage"], claim.coverage, ".1%")
            row["Raw width"] = cell(ours["raw_width"], claim.width, ".1f")
            if not first:
                row["Raw width / cap"] = f"{ours['raw_width'] / cap:.3f}"
        rows.append(row)
    heads = list(dict.fromkeys(head for row in rows for head in row))
    lines = [heads, ["---"] * len(heads), *([row.get(head, "") for head in heads] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _score(bundle: Bundle, claim: Claim, data: Path) -> dict[str, float]:
    """Score as the claim's paper does: the last cycles at 95%, or all full windows at 90%."""
    manifest = bundle.manifest
    table = read_table(data / f"test_{claim.subset}.txt")
    runs = runs_of(table, read_truth(data / f"RUL_{claim.subset}.txt", table))
    samples = sample(manifest, runs, Mix(), len(table), np.random.default_rng(0))
    last = samples.age == np.array([run.ages[-1] for run in runs])[samples.engine]
    confidence = 0.95 if claim in FIRST_PAPER else 0.9
    scored = last if claim in FIRST_PAPER else samples.age >= manifest.window
    samples, last = samples[np.flatnonzero(scored)], last[scored]

    passes = MonteCarlo(manifest, load_weights(bundle.files[WEIGHTS]), OnnxBackend(bundle), PASSES)
    plain = passes.estimate(samples.window, samples.summary)[FUSED]
    rul, truth = to_cycles(manifest, plain.centre), np.minimum(samples.rul, manifest.cap)
    reach = NormalDist().inv_cdf((1 + confidence) / 2) * manifest.cap * plain.spread
    return {
        "rmse": metrics.rmse(rul, truth),
        "score": metrics.nasa_score(rul[last], truth[last]),
        "raw_coverage": metrics.coverage(rul - reach, rul + reach, truth),
        "raw_width": float(2 * reach.mean()),
    }
