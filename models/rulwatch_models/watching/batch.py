"""Watches a whole table as the daemon would, had its cycles arrived in order."""

import numpy as np
import pandas as pd

from rulwatch_models.cycles.table import Table
from rulwatch_models.features.table_plan import plan_table
from rulwatch_models.watching.watcher import Watcher


def watch_table(watcher: Watcher, table: Table, *, last: bool = False) -> pd.DataFrame:
    """One row for each of the table's or, if `last`, for each engine's newest cycle.

    A row that is refused has its reason in `flags` and the cause in `detail`. Like one that comes
    too early to be scored, it has neither a `score` nor a verdict in `anomalous`.
    """
    plan = plan_table(watcher.bundle.manifest, table, last=last)
    score, anomalous = np.full(len(table), np.nan), np.zeros(len(table), bool)
    reason, sensors = np.full((2, len(table)), "", object)
    for rows, cycles in plan.parts():
        seen, _ = watcher.advance(*cycles)
        score[rows], anomalous[rows] = seen.score, seen.anomalous
        plan.flags[rows] = [" ".join(each) for each in seen.flags]
        for row in np.flatnonzero(seen.anomalous).tolist():
            moved = (f"{name} {drift:+.1f}" for name, drift in seen.evidence(row))
            reason[rows[row]], sensors[rows[row]] = seen.reasons[row], "; ".join(moved)

    source = plan.source
    no_verdict = np.isnan(score) & ~anomalous
    columns = {
        "engine": np.array(table.names, object)[table.engines[plan.shown]],
        "cycle": table.cycles[plan.shown],
        "score": score[source],
        "anomalous": pd.arrays.BooleanArray(anomalous[source], no_verdict[source]),
        "reason": reason[source],
        "sensors": sensors[source],
        "flags": plan.flags[source],
        "detail": plan.detail[source],
    }
    return pd.DataFrame(columns, index=plan.shown)
