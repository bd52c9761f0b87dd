"""Which engines failed, from a column of words such as `running`, or of flags such as 0 and 1."""

import re
from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Ints
from rulwatch_models.cycles.columns import IGNORE, STATUS, columns_option, spelling
from rulwatch_models.cycles.words import MISSING
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import texts
from rulwatch_models.files.sheet import Column

STATUSES = ("failed", "removed", "running")
FLAGS = dict.fromkeys(("0", "0.0", "0,0", "false", "no"), 0)
FLAGS |= dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), 1)
CENSORED = "(is|right)?censor(ed|ing)?(flag)?"  # the spellings of a flag that means "not failed"

# A cell's code is the value of its flag, the index of its word in STATUSES, or one of these.
BLANK, UNKNOWN = -1, -2


@dataclass(frozen=True)
class StatusColumn:
    """The column of a table that says which engines failed."""

    position: int
    name: str
    holds_flags: bool
    mapped: bool  # the user named it with --columns
    strict: bool  # refuse it if it cannot be understood, instead of passing over it

    @property
    def meaning(self) -> str:
        """What a cell says: the `status` in words, or by a flag, `failed` or `censored`."""
        if not self.holds_flags:
            return "status"
        return "censored" if re.fullmatch(CENSORED, spelling(self.name)) else "failed"

    def codes(self, column: Column) -> Ints:
        """(rows,) a code for each cell of a block."""
        meanings = FLAGS if self.holds_flags else {word: i for i, word in enumerate(STATUSES)}
        known = meanings | dict.fromkeys(MISSING, BLANK)
        codes = np.array([known.get(cell.lower(), UNKNOWN) for cell in texts(column)], np.int8)
        if self.strict and UNKNOWN in codes:
            words = "0 or 1" if self.holds_flags else ", ".join(STATUSES)
            remedy = f"write {words}, or use {columns_option(self.name, IGNORE)}"
            raise column.error(codes.argmin(), f"is not a status; {remedy}")
        return codes

    def statuses(self, source: str, codes: Ints, engines: Ints, cycles: Ints) -> dict[int, str]:
        """By engine, for those that have one. The arrays are (rows,), for the whole table."""
        if UNKNOWN in codes or (codes == BLANK).all():
            return {}
        order = np.lexsort((codes, cycles, engines))
        codes, engines, cycles = codes[order], engines[order], cycles[order]
        if not self.holds_flags:
            latest = dict(zip(engines[codes >= 0].tolist(), codes[codes >= 0], strict=True))
            return {engine: STATUSES[code] for engine, code in latest.items()}

        last = np.flatnonzero(np.diff(engines, append=-1))  # (engines,) each one's last row
        # `censored` says the opposite of `failed`: 1 is an engine that was not seen to fail.
        flags = codes == 1
        failed: Bools = ~flags if self.meaning == "censored" else flags
        earlier = cycles < cycles[last][engines]
        only_on_last_rows = not flags[earlier].any() or not failed[earlier].any()
        same_on_every_row = (flags == flags[last][engines]).all()
        if self.mapped or only_on_last_rows or same_on_every_row:
            return dict(enumerate(np.where(failed[last], "failed", "running").tolist()))
        # A label such as "fails within 30 cycles" runs 0, 0, 1, 1. It does not say when an engine
        # failed, but where it ends on 0 it does say that taking all as failed would be wrong.
        if self.strict and not failed[last].all():
            otherwise = columns_option(self.name, IGNORE).removeprefix("--columns ")
            raise DataError(
                f"{source}: column {self.name} changes before an engine's last row, like a label"
                f" for 'fails soon'; use {columns_option(self.name, STATUS)} if the last row says"
                f" whether the engine failed there, or {otherwise} if every engine did"
            )
        return {}
