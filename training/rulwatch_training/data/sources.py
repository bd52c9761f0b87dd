"""The tables that a bundle is trained on, and what its manifest records of them."""

import hashlib
from collections.abc import Sequence

from rulwatch_models.bundles.manifest import CycleStep
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_training.data.runs import Run, distinct, runs_of

Source = tuple[str, Table]  # a file's name, and what it holds


def engines_of(tables: Sequence[Source]) -> list[Run]:
    """Every engine, once."""
    for name, table in tables:
        if table.channels != tables[0][1].channels:
            raise DataError(f"{name} has other channels than the first file: train on like files")
    return distinct([run for _, table in tables for run in runs_of(table)])


def hashes(tables: Sequence[Source]) -> dict[str, str]:
    return {name: hashlib.sha256(table.readings.tobytes()).hexdigest() for name, table in tables}


def cycle_step(tables: Sequence[Source]) -> CycleStep | None:
    """How samples were made into cycles, if they were."""
    if not (sampled := tables[0][1].sampled):
        return None
    return CycleStep(step=sampled.sampling.step_text, rules=dict(sampled.sampling.rules))
