"""The table of predictions that `predict`, `replay` and the Python API all give."""

from collections.abc import Iterable, Mapping
from typing import TextIO

import numpy as np
import pandas as pd

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.spreadsheet import as_text

BOUNDS = ("rul", "lower", "upper")
RISK = "risk"
DUE_COLUMNS = {"due_earliest": "lower", "due_expected": "rul", "due_latest": "upper"}


def results_frame(
    table: Table,
    rows: Ints,
    models: Iterable[str],
    numbers: Floats,
    flags: np.ndarray,
    capped: Bools,
    detail: np.ndarray,
    answers: Mapping[str, Floats],
) -> pd.DataFrame:
    """Results for those `rows` of `table`, which are also the frame's index.

    `numbers` is (rows, 3 + 3 * models): the fused bounds, then each model's. The rest are (rows,).
    `answers` are `risk` and any other figures of the distribution, by the names of their columns.
    """
    names = [*BOUNDS, *(f"{model}_{bound}" for model in models for bound in BOUNDS)]
    frame = pd.DataFrame(numbers, index=rows, columns=names)
    frame.insert(0, "engine", np.array(table.names, object)[table.engines[rows]])
    frame.insert(1, "cycle", table.cycles[rows])
    frame.insert(5, "flags", flags)
    frame.insert(6, "capped", capped)
    # New columns go at the end, since programs may read the others by position.
    return frame.assign(detail=detail, **answers)


def write_results(frame: pd.DataFrame, file: TextIO) -> None:
    """Write results as CSV in which engine names stay text."""
    names = frame["engine"].map({name: as_text(name) for name in frame["engine"].unique()})
    if "sensors" in frame:  # from a bundle that only watches; a user named these too
        frame = frame.assign(sensors=frame["sensors"].map(as_text))
    frame.assign(engine=names).to_csv(file, index=False, lineterminator="\n")
