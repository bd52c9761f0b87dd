"""Trains a candidate from the daemon's store, and tries it beside the running bundle.

Training and the daemon do not know each other, so they meet here.
"""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulwatch.inputs import request_for
from rulwatch_daemon.admin.preview import Preview, preview
from rulwatch_daemon.admin.transfer import export_rows
from rulwatch_daemon.core.policy import Policy, RulPolicy
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import read_store
from rulwatch_daemon.web.scorecard import ScoreQuery, scorecard
from rulwatch_models.bundles.bundle import (
    NO_BUNDLE,
    AnyBundle,
    Bundle,
    WatchBundle,
    load_any_bundle,
)
from rulwatch_models.bundles.manifest import CycleStep
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import RulwatchError
from rulwatch_models.extras import require
from rulwatch_models.files.reading import read_files
from rulwatch_models.files.request import Dialect, Request
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.roles import suggest_settings
from rulwatch_training.data.runs import Run, distinct, runs_of
from rulwatch_training.data.split import FEWEST_FAILURES
from rulwatch_training.watching.train import RECIPE, WatchJob, train_watch

if TYPE_CHECKING:  # a candidate that only watches does without the `train` extra
    from rulwatch_training.evaluation.comparison import Comparison

SOURCE = "the daemon's store"  # in place of a file's name
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    settings: Settings  # the daemon's
    output: Path
    fleets: Sequence[str]
    operating_settings: Sequence[str] | None  # None leaves them to the running bundle or the data
    recipe: str
    seed: int
    effort: float
    cap: int  # zero, like `threshold`, leaves it to the running bundle or the data
    threshold: int


@dataclass(frozen=True)
class Report:
    running: str | None  # the bundles' labels
    candidate: str
    folder: Path
    predicts_rul: bool
    failures: int
    censored: int
    removed_on_alert: int  # of the censored, which training takes for no worse than any other
    suggested_settings: Sequence[str]  # channels that seem to be settings, but were not taken so
    comparison: "Comparison | None"  # there is none unless both bundles predict RUL
    preview: Preview


def try_candidate(order: Order, scratch: Path, progress: Progress) -> Report:
    """Write the candidate to `order.output`, and change nothing else."""
    settings = order.settings
    running = None if settings.bundle == NO_BUNDLE else load_any_bundle(settings.bundle)
    rival = running if isinstance(running, Bundle) else None
    if rival and order.operating_settings is not None:
        raise RulwatchError(
            "a candidate keeps the running bundle's channels: leave out --settings, or use"
            " `rulwatch export` and `rulwatch train`"
        )
    table, removed_on_alert = _read_store(order, running, scratch / "lives.csv")
    runs = distinct(runs_of(table))
    failures = sum(run.failed for run in runs)
    # A running bundle has settled which channels are settings, even if none is.
    find_settings = not running and order.operating_settings is None and not table.channels.settings

    bundle: AnyBundle
    suggested: Sequence[str] = ()
    if order.recipe == RECIPE or failures < FEWEST_FAILURES:
        tolerance = running.manifest.tolerance if isinstance(running, WatchBundle) else 1.0
        job = WatchJob(order.output.name, tolerance=tolerance, find_settings=find_settings)
        bundle = train_watch([(SOURCE, table)], job)
    else:
        bundle = _train(order, rival, table, scratch / "all", progress)
        suggested = suggest_settings(table.channels, runs) if find_settings else ()
    _with_step(bundle, Policy.load(settings)).save(order.output)

    loaded = Policy.load(settings.model_copy(update={"bundle": str(order.output)}))
    comparison = None
    if rival and isinstance(loaded, RulPolicy):
        threshold = loaded.default_rule.threshold
        comparison = _compare(order, rival, table, runs, threshold, scratch, progress)
    return Report(
        running=running.label if running else None,
        candidate=loaded.label,
        folder=order.output,
        predicts_rul=isinstance(bundle, Bundle),
        failures=failures,
        censored=len(runs) - failures,
        removed_on_alert=removed_on_alert,
        suggested_settings=suggested,
        comparison=comparison,
        preview=preview(loaded),
    )


def _train(
    order: Order, rival: Bundle | None, table: Table, checkpoints: Path, progress: Progress
) -> Bundle:
    require("train", "torch", "onnx", "onnxscript")
    from rulwatch_training.data.describe import Shape
    from rulwatch_training.train import Job, train

    shape = Shape(cap=order.cap, threshold=order.threshold)
    if rival:  # its lengths, unless told otherwise, so that only the learning differs
        old = rival.manifest
        critical = 0 if order.threshold else old.critical
        shape = Shape(old.window, order.cap or old.cap, order.threshold or old.threshold, critical)
    name, confidence = order.output.name, order.settings.confidence
    job = Job(name, order.recipe, order.seed, confidence, shape, effort=order.effort)
    return train([(SOURCE, table)], job, checkpoints, progress)


def _compare(
    order: Order,
    rival: Bundle,
    table: Table,
    runs: list[Run],
    threshold: float,
    scratch: Path,
    progress: Progress,
) -> "Comparison":
    from rulwatch_training.evaluation.comparison import compare

    folds = count(1)

    def train_without(names: set[str]) -> Bundle:
        # Only `runs`, or a life that is stored under two names could be on both sides.
        taught = {run.name for run in runs} - names
        rows = np.array([name in taught for name in table.names])[table.engines]
        fold = f"fold {next(folds)}"
        return _train(
            order,
            rival,
            table.take(rows),
            scratch / fold,
            lambda stage, *done: progress(f"{fold}: {stage}", *done),
        )

    return compare(Predictor(rival, order.settings.confidence), threshold, runs, train_without)


def _read_store(order: Order, running: AnyBundle | None, file: Path) -> tuple[Table, int]:
    """The lives as `export` and `train` would read them, and how many were removed on an alert."""
    with read_store(order.settings.state) as store, file.open("w", encoding="utf-8") as text:
        card = scorecard(store, ScoreQuery())
        if running and card.bundle not in (None, running.label):
            raise RulwatchError(
                f"the store was last run with the bundle {card.bundle}, and not {running.label};"
                " name that one with the daemon's --config, or with --bundle"
            )
        csv.writer(text, lineterminator="\n").writerows(export_rows(store, order.fleets))
    if running and order.operating_settings is None:  # so that positional cycles still fit
        request = request_for(running, Dialect())
    else:
        request = Request(Dialect(), settings=order.operating_settings or ())
    chosen = [one for one in card.scores if not order.fleets or one.fleet in order.fleets]
    return read_files([file], request), sum(one.lives["removed_on_alert"] for one in chosen)


def _with_step(bundle: AnyBundle, policy: Policy) -> AnyBundle:
    """The store holds cycles, so the table does not say how the daemon makes them of samples."""
    if not (sampling := policy.sampling):
        return bundle
    channels = bundle.manifest.channels
    rules = zip(channels.names, sampling.rules_for(channels, policy.settings.columns), strict=True)
    step = CycleStep(
        step=sampling.step_text, rules={n: rule for n, rule in rules if rule != "mean"}
    )
    manifest: Any = bundle.manifest.model_copy(update={"sampling": step})  # of the bundle's kind
    return replace(bundle, manifest=manifest)
