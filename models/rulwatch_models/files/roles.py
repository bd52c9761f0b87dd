"""The columns that hold something other than a channel, and how they are known by name."""

import re
from collections.abc import Mapping, Sequence

from rulwatch_models.cycles import words
from rulwatch_models.cycles.columns import (
    CYCLE,
    ENGINE,
    IGNORE,
    STATUS,
    columns_option,
    mapped,
    spelling,
)
from rulwatch_models.errors import DataError
from rulwatch_models.files.request import Dialect
from rulwatch_models.files.rows import CERTAIN
from rulwatch_models.files.statuses import CENSORED

RUL, TIME, TAG, VALUE, QUALITY = FILE_ROLES = ("RUL", "time", "tag", "value", "quality")
DATE = "date"  # the day, in a table whose time is only the time of day
FLAG = "failure flag"  # a column of 0 and 1 that may stand in for the status

# For each role, its spellings from the surest to the vaguest.
SPELLINGS = {
    ENGINE: (*words.ENGINE_SPELLINGS, "id"),
    CYCLE: words.CYCLE_SPELLINGS,
    TIME: words.TIME_SPELLINGS,
    DATE: words.DATE_SPELLINGS,
    TAG: (
        "tag",
        "(tag|channel|sensor|signal|variable|parameter|metric|point|item)"
        f"{words.NUMBERED}|field|key",
        "measurement|name",
    ),
    VALUE: ("value", "val|reading|(tag|sensor|numeric)value"),
    QUALITY: ("quality",),
    STATUS: ("status", f"(engine|unit|asset|machine){STATUS}"),
    FLAG: (
        "(is|has|engine|unit|asset|machine)?fail(ed|ure)?(flag)?",
        "event(observed)?",
        CENSORED,
    ),
    RUL: ("rul|(true|actual)rul|remaining(useful)?(life|cycles)|ttf",),
}


def role_positions(role: str, header: Sequence[str], columns: Mapping[str, str]) -> list[int]:
    """The columns with the best claim to a role. The user's map beats any spelling."""
    names = [mapped(name, columns) for name in header]
    if chosen := [i for i, name in enumerate(names) if name == role and header[i] != role]:
        return chosen
    spellings = [spelling(name) for name in names]
    for pattern in SPELLINGS[role]:
        if found := [i for i, name in enumerate(spellings) if re.fullmatch(pattern, name)]:
            return found
    return []


def named_positions(name: str, header: Sequence[str], columns: Mapping[str, str]) -> list[int]:
    """The columns that the user means by `name`, which may be their word or ours."""
    names = [mapped(one, columns) for one in header]
    for same in (str, spelling):
        for candidates in (header, names):
            if found := [i for i, one in enumerate(candidates) if same(one) == same(name)]:
                return found
    return role_positions(name, header, columns) if name in (TIME, CYCLE) else []


def find_role(source: str, role: str, header: Sequence[str], columns: Mapping[str, str]) -> int:
    positions = role_positions(role, header, columns)
    if not positions:
        raise unknown_role(source, role, header)
    return only(source, role, positions, header)


def unknown_role(source: str, role: str, header: Sequence[str], otherwise: str = "") -> DataError:
    return DataError(
        f"{source}: none of the columns {listed(header)} is known as the {role};"
        f" name it with --columns YOURS={role}{otherwise}"
    )


def header_score(row: Sequence[str], dialect: Dialect) -> int:
    """How much a row looks like the header: see `rows.find_header`."""
    if 2 * sum(cell[:1].isdigit() for cell in row) > len(row):
        return 0

    def has(role: str) -> bool:
        return bool(role_positions(role, row, dialect.columns))

    source = dialect.sampling.source if dialect.sampling else CYCLE
    if not (named_positions(source, row, dialect.columns) or has(CYCLE) or has(TIME)):
        return 0
    # A line such as `Unit,7,Date,2026-03-02` above the table has some of a header's words too.
    sure = has(ENGINE) and has(CYCLE)
    return CERTAIN if sure else sum(bool(cell) and not cell[0].isdigit() for cell in row)


def only(source: str, meaning: str, positions: Sequence[int], header: Sequence[str]) -> int:
    if len(positions) > 1:
        first, second = (header[i] for i in positions[:2])
        remedy = "remove one"
        if first.casefold() != second.casefold():
            remedy += f", or leave one out, as with {columns_option(second, IGNORE)}"
        raise DataError(
            f"{source}: columns {positions[0] + 1} ({first}) and {positions[1] + 1} ({second}) both"
            f" stand for {meaning}; {remedy}"
        )
    return positions[0]


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(" ".join(name[:40].split()) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
