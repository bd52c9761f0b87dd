"""Predicts a whole table as the daemon would, had its cycles arrived in order."""

import numpy as np
import pandas as pd

from rulwatch_models.cycles.table import Table
from rulwatch_models.features.table_plan import plan_table
from rulwatch_models.files.results import BOUNDS, results_frame
from rulwatch_models.inference.dates import due_columns
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.inference.questions import Questions


def predict_table(
    predictor: Predictor, table: Table, *, last: bool = False, questions: Questions | None = None
) -> pd.DataFrame:
    """One row for each of the table's or, if `last`, for each engine's newest cycle.

    A row that is refused has no numbers, its reason in `flags` and the cause in `detail`.
    """
    manifest, questions = predictor.bundle.manifest, questions or Questions()
    questions.check(manifest)
    plan = plan_table(manifest, table, last=last)
    flags, detail, shown, source = plan.flags, plan.detail, plan.shown, plan.source
    numbers = np.full((len(table), len(BOUNDS) * (1 + len(manifest.models))), np.nan)
    answers = np.full((len(questions.columns), len(table)), np.nan)
    for predicted, cycles in plan.parts():
        made, _ = predictor.advance(*cycles)
        numbers[predicted] = np.column_stack(
            [made.rul, made.lower, made.upper, *made.models.values()]
        )
        answers[:, predicted] = questions.answers(manifest, made)
        flags[predicted] = [" ".join(each) for each in made.flags]

    capped = numbers[source, BOUNDS.index("upper")] >= manifest.cap
    answered = dict(zip(questions.columns, answers[:, source], strict=True))
    dates = due_columns(table, plan.taken, source, numbers, manifest.cap)
    numbers, flags, detail = numbers[source], flags[source], detail[source]
    frame = results_frame(table, shown, manifest.models, numbers, flags, capped, detail, answered)
    return frame.join(pd.DataFrame(dates, frame.index)) if dates else frame
