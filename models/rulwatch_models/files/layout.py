"""Which column of a table holds what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import (
    CYCLE,
    ENGINE,
    IGNORE,
    ROLES,
    STATUS,
    mapped,
    match_channel,
    numbered_kind,
    spelling,
)
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import decimal_mark, examples, holds_numbers, numbers_or_infinity
from rulwatch_models.files.sheet import MAX_ROWS, Block, Sheet
from rulwatch_models.files.statuses import CENSORED, FLAGS, STATUSES, StatusColumn

RUL = "RUL"
_FLAG = "failure flag"  # a column of 0 and 1 that may stand in for the status

_NUMBER = "(id|no|nr|num|number|name|serial|serialnumber)?"
# For each role, its spellings from the surest to the vaguest.
_ROLE_SPELLINGS = {
    ENGINE: (
        "engine",
        f"(engine|unit){_NUMBER}|esn",
        f"(asset|machine|equipment|device|pump|motor|turbine){_NUMBER}|serial(no|number)?",
        "id",
    ),
    CYCLE: ("cycle", f"(time|timein|flight)?cycles?{_NUMBER}|cycletime|csn", "time"),
    STATUS: ("status", f"(engine|unit|asset|machine){STATUS}"),
    _FLAG: (
        "(is|has|engine|unit|asset|machine)?fail(ed|ure)?(flag)?",
        "event(observed)?",
        CENSORED,
    ),
    RUL: ("rul|(true|actual)rul|remaining(useful)?(life|cycles)|ttf",),
}
# These give the answer away, count rows or tell the time.
_NEVER_A_SENSOR = re.compile(
    r"|.*label\d*|labels?.*|target|y|class|remaining.*|.*(to|until|before)fail(ure)?|ttf|eol"
    r"|(will)?fail(s|ed|ure)?(within|in|next|soon|\d)\w*|(max|last|total|final|end)cycles?|cycles?(max|norm)"
    r"|life(time)?|unnamed\d+|index(level\d+)?|level\d|idx|row(id|no|number)?|id|fleet|dataset"
    r"|time|date|datetime|timestamp|ts|year|month|day|" + "|".join(_ROLE_SPELLINGS[_FLAG])
)
_RUL_WORD = re.compile(r"(?<![a-z])(?i:rul)(?![a-z])|RUL")


@dataclass(frozen=True)
class Request:
    """What the caller asks of a table. The fields are the keywords of `read_table`."""

    channels: Channels | None = None
    required: Channels | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    settings: Sequence[str] = ()

    def is_header(self, row: Sequence[str]) -> bool:
        return all(role_positions(role, row, self.columns) for role in (ENGINE, CYCLE))


@dataclass(frozen=True)
class Layout:
    """Positions in a row."""

    engine: int
    cycle: int
    status: StatusColumn | None
    rul: int | None
    channels: Channels
    readings: Mapping[str, int]  # of the channels that the table has
    unused: tuple[str, ...]  # names of the columns that are not read


def role_positions(role: str, header: Sequence[str], columns: Mapping[str, str]) -> list[int]:
    """The columns with the best claim to a role. The user's map beats any spelling."""
    names = [mapped(name, columns) for name in header]
    if chosen := [i for i, name in enumerate(names) if name == role and header[i] != role]:
        return chosen
    spellings = [spelling(name) for name in names]
    for pattern in _ROLE_SPELLINGS[role]:
        if found := [i for i, name in enumerate(spellings) if re.fullmatch(pattern, name)]:
            return found
    return []


def find_role(source: str, role: str, header: Sequence[str], columns: Mapping[str, str]) -> int:
    positions = role_positions(role, header, columns)
    if not positions:
        raise DataError(
            f"{source}: none of the columns {_listed(header)} is known as the {role};"
            f" name it with --columns YOURS={role}"
        )
    return _only(source, role, positions, header)


def find_layout(sheet: Sheet, request: Request) -> Layout:
    """The names decide. The first block tells numbers from text, and empty columns from full."""
    sample = sheet.first_block
    header = (sheet.header or _nasa_header(sheet.name, sample, request))[: len(sample)]
    roles = {role: find_role(sheet.name, role, header, request.columns) for role in (ENGINE, CYCLE)}
    if status := _find_status(sheet.name, header, sample, request):
        roles[STATUS] = status.position
    rest = {
        position: name
        for position, name in enumerate(header)
        if position not in roles.values() and mapped(name, request.columns) != IGNORE
    }
    in_use = {position: name for position, name in rest.items() if examples(sample[position], 1)}
    channels = request.channels
    if not channels and _is_turbofan(in_use, sample, request):
        channels = turbofan.CHANNELS
    if channels:
        _check_map(sheet.name, header, channels, request.columns)
        _check_numbering(sheet.name, in_use.values(), channels, request.columns)
        readings = _match(sheet.name, header, rest, channels, request.columns)
    elif not sheet.header:
        raise _no_header(sheet.name, sample)
    else:
        channels, readings = _own_channels(sheet.name, header, rest, sample, request)
    unused = tuple(name for i, name in in_use.items() if name and i not in readings.values())
    # A table with none of the sensors is of another machine, whatever the caller requires.
    required = request.required if readings.keys() & set(channels.sensors) else channels
    _check_required(sheet.name, required, readings, unused)
    rul = next(iter(role_positions(RUL, header, request.columns)), None)
    return Layout(roles[ENGINE], roles[CYCLE], status, rul, channels, readings, unused)


def _find_status(
    source: str, header: Sequence[str], sample: Block, request: Request
) -> StatusColumn | None:
    """Training must understand a status column. To predict, one of another kind is only extra."""
    training = request.channels is None
    # A channel that the caller asks for stays a channel, even if it is called `event`.
    asked = request.channels or Channels(tuple(request.settings), ())
    for role in (STATUS, _FLAG):
        positions = role_positions(role, header, request.columns)
        positions = [i for i in positions if not match_channel(header[i], asked, request.columns)]
        if not positions:
            continue
        position, name = positions[0], header[positions[0]]
        cells = [cell.lower() for cell in examples(sample[position], MAX_ROWS)]
        chosen = role == STATUS and name.strip().casefold() in map(str.casefold, request.columns)
        # A `status` of 1 may as well mean "sound", so it is a flag only if the user maps it.
        may_be_flags = role == _FLAG or (chosen and bool(cells))
        if may_be_flags and 2 * sum(cell in FLAGS for cell in cells) >= len(cells):
            return StatusColumn(
                position, name, holds_flags=True, mapped=chosen, strict=training or chosen
            )
        if (cells and {*cells} <= {*STATUSES}) or (training and role == STATUS):
            _only(source, STATUS, positions, header)
            return StatusColumn(position, name, holds_flags=False, mapped=chosen, strict=True)
    return None


def _nasa_header(source: str, sample: Block, request: Request) -> tuple[str, ...]:
    width = max((i + 1 for i, column in enumerate(sample) if examples(column, 1)), default=0)
    fits = len(turbofan.HEADER) in (len(sample), width)
    if fits and turbofan.has_names_for(request.channels or turbofan.CHANNELS):
        return turbofan.HEADER
    raise _no_header(source, sample)


def _no_header(source: str, sample: Block) -> DataError:
    return DataError(
        f"{source} has {len(sample)} columns and no header; add one that names the engine, the"
        f" cycle and the channels (only {len(turbofan.HEADER)} columns that read like NASA's"
        " turbofan need none)"
    )


def _is_turbofan(names: Mapping[int, str], sample: Block, request: Request) -> bool:
    """Whether both the names and the readings fit NASA's turbofan, its idle sensors aside."""

    def channel(name: str) -> str:
        return match_channel(name, turbofan.CHANNELS, request.columns) or ""

    other_settings = {*map(channel, request.settings)} - {*turbofan.CHANNELS.settings}
    if other_settings or _misnumbered(names.values(), turbofan.CHANNELS, request.columns):
        return False
    found = {channel(name): sample[position] for position, name in names.items()}
    sensors = {name: column for name, column in found.items() if name in turbofan.RANGES}
    mark = decimal_mark(sensors.values())
    return turbofan.reads_like(
        {name: np.nanmedian(numbers_or_infinity(column, mark)) for name, column in sensors.items()}
    )


def _misnumbered(names: Iterable[str], channels: Channels, columns: Mapping[str, str]) -> list[str]:
    return [
        name
        for name in names
        if numbered_kind(mapped(name, columns)) and not match_channel(name, channels, columns)
    ]


def _check_numbering(
    source: str, names: Iterable[str], channels: Channels, columns: Mapping[str, str]
) -> None:
    """A sensor 0 or a sensor 24 means that this table's sensor 2 may not be NASA's."""
    if not turbofan.has_names_for(channels):
        return
    if strays := _misnumbered(names, turbofan.CHANNELS, columns):
        settings, sensors = len(turbofan.CHANNELS.settings), len(turbofan.CHANNELS.sensors)
        stem = strays[0].rstrip("0123456789")
        raise DataError(
            f"{source}: the turbofan has settings 1 to {settings} and sensors 1 to {sensors}, so"
            f" with {_listed(strays)} the numbering is in doubt; map the columns, as in --columns"
            f" '{stem}1..{settings}=setting_1..{settings},"
            f"{stem}{settings + 1}..{settings + sensors}=sensor_1..{sensors}',"
            f" or leave extra ones out, as in '{strays[0]}={IGNORE}'"
        )


def _check_map(
    source: str, header: Sequence[str], channels: Channels, columns: Mapping[str, str]
) -> None:
    known = turbofan.CHANNELS if turbofan.has_names_for(channels) else channels
    for name in header:
        target = mapped(name, columns)
        if target != name and target not in (*ROLES, RUL) and not match_channel(target, known, {}):
            raise DataError(
                f"{source}: --columns maps {name} to {target}, which is none of"
                f" {', '.join(ROLES + channels.names)}"
            )


def _match(
    source: str,
    header: Sequence[str],
    names: Mapping[int, str],
    channels: Channels,
    columns: Mapping[str, str],
) -> dict[str, int]:
    claims: dict[str, list[int]] = {}
    for position, name in names.items():
        if channel := match_channel(name, channels, columns):
            claims.setdefault(channel, []).append(position)
    return {channel: _only(source, channel, found, header) for channel, found in claims.items()}


def _own_channels(
    source: str, header: Sequence[str], names: Mapping[int, str], sample: Block, request: Request
) -> tuple[Channels, dict[str, int]]:
    """Every column of numbers that is not a label, an index or a time, under its own name."""
    own = {position: mapped(name, request.columns) for position, name in names.items()}
    everything = Channels((), tuple(dict.fromkeys(own.values())))
    declared = set()
    for name in request.settings:
        if not (setting := match_channel(name, everything, request.columns)):
            raise DataError(f"{source} has no column {name} to take as a setting")
        declared.add(setting)
    own = {
        position: name
        for position, name in own.items()
        if name in declared or (_may_be_sensor(name) and holds_numbers(sample[position]))
    }
    settings = [n for n in own.values() if n in declared or numbered_kind(n) == "setting"]
    channels = Channels(tuple(settings), tuple(n for n in own.values() if n not in settings))
    if not channels.sensors:
        raise DataError(f"{source}: none of the columns {_listed(header)} holds sensor readings")
    return channels, _match(source, header, own, channels, {})


def _may_be_sensor(name: str) -> bool:
    return not _NEVER_A_SENSOR.fullmatch(spelling(name)) and not _RUL_WORD.search(name)


def _check_required(
    source: str, required: Channels | None, readings: Mapping[str, int], unused: Sequence[str]
) -> None:
    if missing := [name for name in (required.names if required else ()) if name not in readings]:
        spare = f" ({_listed(unused)} not recognised)" if unused else ""
        raise DataError(
            f"{source} has no column for {_listed(missing)}{spare}; map its names with"
            f" --columns YOURS={missing[0]}, or use a bundle trained on these channels"
        )


def _only(source: str, meaning: str, positions: Sequence[int], header: Sequence[str]) -> int:
    if len(positions) > 1:
        rivals = " and ".join(f"{i + 1} ({header[i]})" for i in positions[:2])
        raise DataError(
            f"{source}: columns {rivals} both stand for {meaning};"
            f" remove one, or leave it out with --columns NAME={IGNORE}"
        )
    return positions[0]


def _listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(" ".join(name[:40].split()) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
