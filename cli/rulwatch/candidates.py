"""Trains a candidate from the daemon's store, and tries it beside the running bundle.

Training and the daemon do not know each other, so they meet here.
"""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from rulwatch.inputs import request_for
from rulwatch_daemon.admin.preview import Preview, preview
from rulwatch_daemon.admin.transfer import export_rows
from rulwatch_daemon.core.policy import Policy, RulPolicy
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import read_store
from rulwatch_daemon.web.scorecard import ScoreQuery, scorecard
from rulwatch_models.bundles.bundle import Bundle, load_bundle
from rulwatch_models.bundles.manifest import CycleStep, Manifest
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import RulwatchError
from rulwatch_models.files.reading import read_files
from rulwatch_models.files.request import Dialect, Request
from rulwatch_models.inference.predictor import Predictor
from rulwatch_training.data.describe import Shape
from rulwatch_training.data.runs import distinct, runs_of
from rulwatch_training.evaluation.comparison import Comparison, compare
from rulwatch_training.fit.loop import Progress
from rulwatch_training.train import Job, train

SOURCE = "the daemon's store"  # in place of a file's name


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    settings: Settings  # the daemon's
    job: Job
    output: Path
    fleets: Sequence[str]
    operating_settings: Sequence[str]


@dataclass(frozen=True)
class Report:
    running: str | None  # the bundles' labels
    candidate: str
    folder: Path
    predicts_rul: bool
    failures: int
    censored: int
    removed_on_alert: int  # of the censored, which training takes for no worse than any other
    comparison: Comparison | None  # there is none unless both bundles predict RUL
    preview: Preview


def try_candidate(order: Order, scratch: Path, progress: Progress) -> Report:
    """Write the candidate to `order.output`, and change nothing else."""
    settings, running = order.settings, _running_bundle(order.settings)
    rival = running if running and _predicts_rul(running) else None
    if rival and order.operating_settings:
        raise RulwatchError(
            "a candidate keeps the running bundle's channels: leave out --settings, or use"
            " `rulwatch export` and `rulwatch train`"
        )
    table, removed_on_alert = _read_store(order, running, scratch / "lives.csv")
    runs = distinct(runs_of(table))
    job = replace(order.job, shape=_shape(order.job.shape, rival))

    bundle = _with_step(_train(table, job, scratch / "all", progress), Policy.load(settings))
    bundle.save(order.output)
    loaded = Policy.load(settings.model_copy(update={"bundle": str(order.output)}))
    comparison, folds = None, count(1)

    def train_without(names: set[str]) -> Bundle:
        # Only `runs`, or a life that is stored under two names could be on both sides.
        taught = {run.name for run in runs} - names
        rows = np.array([name in taught for name in table.names])[table.engines]
        fold = f"fold {next(folds)}"
        return _train(
            table.take(rows),
            job,
            scratch / fold,
            lambda stage, *done: progress(f"{fold}: {stage}", *done),
        )

    if rival and isinstance(loaded, RulPolicy):
        predictor = Predictor(rival, settings.confidence)
        comparison = compare(predictor, loaded.default_rule.threshold, runs, train_without)
    failures = sum(run.failed for run in runs)
    return Report(
        running=running.label if running else None,
        candidate=bundle.label,
        folder=order.output,
        predicts_rul=_predicts_rul(bundle),
        failures=failures,
        censored=len(runs) - failures,
        removed_on_alert=removed_on_alert,
        comparison=comparison,
        preview=preview(loaded),
    )


def _running_bundle(settings: Settings) -> Bundle | None:
    """None if the daemon only records."""
    return None if settings.bundle == "none" else load_bundle(settings.bundle)


def _predicts_rul(bundle: Bundle) -> bool:
    return isinstance(bundle.manifest, Manifest)


def _train(table: Table, job: Job, checkpoints: Path, progress: Progress) -> Bundle:
    return train([(SOURCE, table)], job, checkpoints, progress)


def _read_store(order: Order, running: Bundle | None, file: Path) -> tuple[Table, int]:
    """The lives as `export` and `train` would read them, and how many were removed on an alert."""
    with read_store(order.settings.state) as store, file.open("w", encoding="utf-8") as text:
        card = scorecard(store, ScoreQuery())
        if running and card.bundle not in (None, running.label):
            raise RulwatchError(
                f"the store was last run with the bundle {card.bundle}, and not {running.label};"
                " name that one with the daemon's --config, or with --bundle"
            )
        csv.writer(text, lineterminator="\n").writerows(export_rows(store, order.fleets))
    if running and not order.operating_settings:  # so that positional cycles still fit
        request = request_for(running, Dialect())
    else:
        request = Request(Dialect(), settings=order.operating_settings)
    chosen = [one for one in card.scores if not order.fleets or one.fleet in order.fleets]
    return read_files([file], request), sum(one.lives["removed_on_alert"] for one in chosen)


def _shape(given: Shape, rival: Bundle | None) -> Shape:
    """The running bundle's lengths, unless told otherwise, so that only the learning differs."""
    if not rival:
        return given
    old = rival.manifest
    critical = 0 if given.threshold else old.critical
    return Shape(old.window, given.cap or old.cap, given.threshold or old.threshold, critical)


def _with_step(bundle: Bundle, policy: Policy) -> Bundle:
    """The store holds cycles, so the table does not say how the daemon makes them of samples."""
    if not (sampling := policy.sampling):
        return bundle
    channels = bundle.manifest.channels
    rules = zip(channels.names, sampling.rules_for(channels, policy.settings.columns), strict=True)
    step = CycleStep(
        step=sampling.step_text, rules={n: rule for n, rule in rules if rule != "mean"}
    )
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"sampling": step}))
