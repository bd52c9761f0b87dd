"""What a watching bundle would have said of engines whose fate is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.bundles.bundle import WatchBundle
from rulwatch_models.errors import DataError
from rulwatch_models.watching.batch import watch_table
from rulwatch_models.watching.watcher import Watcher
from rulwatch_training.data.runs import Run, table_of


@dataclass(frozen=True)
class Outcome:
    """One engine's alerts."""

    engine: str
    failed: bool
    stopped_early: bool  # its rows end before the failure
    cycles: int  # that were not refused
    refused: int
    raised: list[int]  # the cycle of each alert
    open_at_end: bool
    # For a failure, the true RUL when the alert that stood at its last row was raised. One that
    # had cleared by then warned nobody.
    notice: float | None


def watch_runs(bundle: WatchBundle, runs: Sequence[Run]) -> list[Outcome]:
    """An outcome for each run. The cycles of an earlier life, before an overhaul, do not count."""
    table = table_of(runs, bundle.manifest.channels)
    frame = watch_table(Watcher(bundle), table)
    refused = (frame["detail"] != "").to_numpy()
    if refused.all():
        raise DataError(f"the bundle can judge none of these cycles: {frame['detail'].iloc[0]}")
    anomalous = frame["anomalous"].to_numpy(bool, na_value=False)

    outcomes, stops = [], np.cumsum([len(run.ages) for run in runs])
    for run, stop in zip(runs, stops, strict=True):
        rows = np.arange(stop - len(run.ages), stop)[run.ages >= run.begins]
        judged = rows[~refused[rows]]
        raised = table.cycles[judged[np.diff(1 * anomalous[judged], prepend=0) > 0]].tolist()
        open_at_end = bool(anomalous[judged[-1:]].any())
        outcome = Outcome(
            engine=run.name,
            failed=run.failed,
            stopped_early=bool(run.failed and run.end > run.ages[-1]),
            cycles=len(judged),
            refused=len(rows) - len(judged),
            raised=raised,
            open_at_end=open_at_end,
            notice=run.end - raised[-1] if run.failed and open_at_end else None,
        )
        outcomes.append(outcome)
    return outcomes
