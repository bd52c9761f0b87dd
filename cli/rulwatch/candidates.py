"""Trains a candidate from the daemon's store, and tries it beside the running bundle.

Training and the daemon do not know each other, so they meet here.
"""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulwatch.inputs import request_for
from rulwatch_daemon.admin.preview import Preview, preview
from rulwatch_daemon.admin.transfer import export_rows
from rulwatch_daemon.core.policy import Policy, RulPolicy
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import read_store
from rulwatch_daemon.store.quarantine import count_held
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
from rulwatch_training.data.sources import Source
from rulwatch_training.data.split import FEWEST_FAILURES
from rulwatch_training.evaluation.removals import failing_later, left_at_removal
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
    removed_on_alert: int  # of the censored; they are learnt as failing when the rival expected
    removed_otherwise: int  # of the censored; they are learnt as no worse than running ones
    held: int  # in the quarantine, of any fleet, and so not learnt from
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
    table, held = _read_store(order, running, scratch / "lives.csv")
    runs = distinct(runs_of(table))
    failures = sum(run.failed for run in runs)
    policy = Policy.load(settings)
    removed = [run for run in runs if table.statuses.get(run.name) == "removed"]
    left = _left_at_removal(policy, removed)
    # A running bundle has settled which channels are settings, even if none is.
    find_settings = not running and order.operating_settings is None and not table.channels.settings

    bundle: AnyBundle
    suggested: Sequence[str] = ()
    if order.recipe == RECIPE or failures < FEWEST_FAILURES:
        tolerance = running.manifest.tolerance if isinstance(running, WatchBundle) else 1.0
        job = WatchJob(order.output.name, tolerance=tolerance, find_settings=find_settings)
        bundle = train_watch([(SOURCE, table)], job)
    else:
        table = failing_later(table, left)
        assumed = f", with {len(left):,} removed under low_rul and taken as failed" * bool(left)
        bundle = _train(order, rival, (SOURCE + assumed, table), scratch / "all", progress)
        suggested = suggest_settings(table.channels, runs) if find_settings else ()
    _with_step(bundle, policy).save(order.output)

    loaded = Policy.load(settings.model_copy(update={"bundle": str(order.output)}))
    comparison = None
    if rival and isinstance(loaded, RulPolicy):
        threshold = loaded.default_rule.threshold
        comparison = _compare(order, rival, table, runs, left, threshold, scratch, progress)
    return Report(
        running=running.label if running else None,
        candidate=loaded.label,
        folder=order.output,
        predicts_rul=isinstance(bundle, Bundle),
        failures=failures,
        censored=len(runs) - failures,
        removed_on_alert=len(left),
        removed_otherwise=len(removed) - len(left),
        held=held,
        suggested_settings=suggested,
        comparison=comparison,
        preview=preview(loaded),
    )


def _left_at_removal(policy: Policy, removed: list[Run]) -> dict[str, float]:
    if not isinstance(policy, RulPolicy):
        return {}
    threshold = max(rule.threshold for rule in (policy.default_rule, *policy.fleet_rules.values()))
    return left_at_removal(policy.predictor, threshold, removed)


def _train(
    order: Order, rival: Bundle | None, source: Source, checkpoints: Path, progress: Progress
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
    return train([source], job, checkpoints, progress)


def _compare(
    order: Order,
    rival: Bundle,
    table: Table,
    runs: list[Run],
    left: Mapping[str, float],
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
            (SOURCE, table.take(rows)),
            scratch / fold,
            lambda stage, *done: progress(f"{fold}: {stage}", *done),
        )

    running = Predictor(rival, order.settings.confidence)
    return compare(running, threshold, runs, train_without, left)


def _read_store(order: Order, running: AnyBundle | None, file: Path) -> tuple[Table, int]:
    """The lives as `export` and `train` would read them, and how many cycles are held."""
    with read_store(order.settings.state) as store, file.open("w", encoding="utf-8") as text:
        card, held = scorecard(store, ScoreQuery()), count_held(store)
        if running and card.bundle not in (None, running.label):
            raise RulwatchError(
                f"the store was last run with the bundle {card.bundle}, and not {running.label};"
                " name that one with the daemon's --config, or with --bundle"
            )
        rows = export_rows(store, order.fleets)
        header = next(rows)
        csv.writer(text, lineterminator="\n").writerows(chain([header], rows))
    request = _request(order, running, stored=header[2:-1])  # between `cycle` and `status`
    return read_files([file], request), held


def _request(order: Order, running: AnyBundle | None, stored: Sequence[object]) -> Request:
    """Which of the `stored` channels the candidate has."""
    if not running or order.operating_settings is not None:
        return Request(Dialect(), settings=order.operating_settings or ())
    channels = running.manifest.channels
    if isinstance(running, WatchBundle) and set(stored) > set(channels.names):  # sensors were added
        return Request(Dialect(), settings=channels.settings)
    # Even those that are empty, so that positional cycles still fit.
    return request_for(running, Dialect())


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
