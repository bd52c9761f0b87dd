"""What a replay comes to: its answers, its alerts, and how true the predictions were."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from rulwatch_models.arrays import Floats
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.results import BOUNDS
from rulwatch_models.metrics import coverage, nasa_score, rmse
from rulwatch_replay.ledger import Ledger
from rulwatch_replay.stream import Target


@dataclass(frozen=True)
class Accuracy:
    rmse: float
    score: float
    coverage: float


@dataclass(frozen=True)
class Truth:
    """Accuracy at each engine's last predicted cycle, for `fused` and for each model."""

    engines: int
    cap: int
    models: dict[str, Accuracy]


@dataclass(frozen=True)
class Summary:
    fleet: str
    bundle: str
    confidence: float
    cycles: int  # without repeats
    taken: int
    predicted: int  # all that were taken, unless the daemon only records or watches
    rejected: dict[str, int]  # by reason
    missing: int
    alerts: dict[str, int]  # episodes, by kind
    seconds: float
    truth: Truth | None


def summarise(target: Target, ledger: Ledger, seconds: float, truth: Truth | None) -> Summary:
    cycles, taken = int(ledger.due.sum()), ledger.answered - len(ledger.rejections)
    kinds = {alert.id: alert.kind for alert in ledger.alerts.values()}
    return Summary(
        fleet=target.fleet,
        bundle=target.daemon.bundle,
        confidence=target.daemon.confidence,
        cycles=cycles,
        taken=taken,
        predicted=taken if target.daemon.cap else 0,
        rejected=dict(Counter(rejection.reason for rejection in ledger.rejections.values())),
        missing=cycles - ledger.answered,
        alerts=dict(Counter(kinds.values())),
        seconds=round(seconds, 2),
        truth=truth,
    )


def compare_with_truth(
    predictions: pd.DataFrame, table: Table, ruls: Floats, cap: int
) -> Truth | None:
    """`ruls`, (engines,), is what is left after the last cycles of `table`, which may be unsent."""
    last = predictions.dropna(subset="rul").groupby("engine").tail(1)
    if last.empty:
        return None
    failures = pd.Series(table.last_cycles() + ruls, index=table.names)
    true = failures[last["engine"]].to_numpy() - last["cycle"].to_numpy()
    true = true.clip(max=cap)

    def accuracy(prefix: str) -> Accuracy:
        rul, lower, upper = (last[prefix + bound].to_numpy() for bound in BOUNDS)
        return Accuracy(rmse(rul, true), nasa_score(rul, true), coverage(lower, upper, true))

    models = [name.removesuffix("_rul") for name in last.columns if name.endswith("_rul")]
    return Truth(len(last), cap, {"fused": accuracy("")} | {m: accuracy(f"{m}_") for m in models})
