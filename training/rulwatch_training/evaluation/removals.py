"""Lives that were removed on an alert, and so just before they would have failed.

Taken as censored, they would seem no worse than any running engine. The more of them there are,
the less a candidate would learn that worn engines fail.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from rulwatch_models.cycles.table import Table
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.inference.questions import Questions
from rulwatch_models.low_rul import LowRul, LowRulRule
from rulwatch_training.data.runs import Run, table_of

# Within the interval, from -1 at its lower bound to 1 at its upper. The lives take these in turn,
# so that a candidate learns the running bundle's doubt along with its estimate.
_PLACES = (0, -0.9, 0.9, -0.45, 0.45)


def left_at_removal(
    running: Predictor, threshold: float, removed: Sequence[Run]
) -> dict[str, float]:
    """By name, the lives that ended under `low_rul`, with the cycles that `running` gave them."""
    if not removed:
        return {}
    questions = Questions(quantiles=[(1 + place * running.confidence) / 2 for place in _PLACES])
    table = table_of(removed, running.bundle.manifest.channels)
    frame = predict_table(running, table, questions=questions).dropna(subset="rul")
    rule, quantiles = LowRulRule(threshold, critical=0), questions.columns[1:]
    ends = {run.name: run.end for run in removed}
    left: dict[str, float] = {}
    for name, rows in frame.groupby("engine", sort=False):
        if reduce(rule.step, rows["lower"].tolist(), LowRul()).severity:
            last = rows.iloc[-1]  # the life's last cycles may have been too worn to be predicted
            failure = last["cycle"] + last[quantiles[len(left) % len(quantiles)]]
            left[str(name)] = max(round(failure - ends[str(name)]), 0)
    return left


def failing_later(table: Table, left: Mapping[str, float]) -> Table:
    """The table, with these lives failing so many cycles after their last rows."""
    after = np.array([left.get(name, 0.0) for name in table.names])
    statuses = {**table.statuses, **dict.fromkeys(left, "failed")}
    return replace(table, statuses=statuses, failure_cycles=table.last_cycles() + after)
