"""Which channel each column holds, or each tag of a long table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import (
    CYCLE,
    IGNORE,
    ROLES,
    mapped,
    match_channel,
    numbered_kind,
    spelling,
)
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import decimal_mark, examples, holds_numbers, numbers_or_infinity
from rulwatch_models.files.request import Request
from rulwatch_models.files.roles import FILE_ROLES, FLAG, SPELLINGS, TIME, listed, only
from rulwatch_models.files.sheet import Block

# These give the answer away, count rows or tell the time.
_NEVER_A_SENSOR = re.compile(
    r"|.*label\d*|labels?.*|target|y|class|remaining.*|.*(to|until|before)fail(ure)?|ttf|eol"
    r"|(will)?fail(s|ed|ure)?(within|in|next|soon|\d)\w*|(max|last|total|final|end)cycles?|cycles?(max|norm)"
    r"|life(time)?|unnamed\d+|index(level\d+)?|level\d|idx|row(id|no|number)?|id|fleet|dataset"
    r"|time|date|datetime|timestamp|ts|year|month|day|"
    + "|".join(SPELLINGS[FLAG] + SPELLINGS[TIME] + SPELLINGS[CYCLE])
)
_RUL_WORD = re.compile(r"(?<![a-z])(?i:rul)(?![a-z])|RUL")


@dataclass(frozen=True)
class Matches:
    """Where the channels are."""

    channels: Channels
    positions: Mapping[str, int]  # of the channels that the table has
    needed: frozenset[str]  # a faulty cell of any other channel is only a missing reading
    left_out: frozenset[str]  # the channels whose columns the user maps to `ignore`
    unused: tuple[str, ...]  # the names that hold something and are not read


def match_channels(
    source: str, header: Sequence[str], taken: Iterable[int], sample: Block, request: Request
) -> Matches:
    """Look among the names of `header` that are not `taken` by a role.

    The names decide. The `sample` tells numbers from text, and empty columns from full.
    """
    ignored = [i for i, name in enumerate(header) if mapped(name, request.columns) == IGNORE]
    skipped = {*taken, *ignored}
    rest = {position: name for position, name in enumerate(header) if position not in skipped}
    in_use = {position: name for position, name in rest.items() if examples(sample[position], 1)}
    channels = request.channels
    needed = set(request.required.names) if request.required else None
    if not channels and is_turbofan(in_use, sample, request):
        channels = turbofan.CHANNELS
        needed = {*channels.names} - {*turbofan.IDLE_SENSORS}
    if channels:
        _check_map(source, header, channels, request.columns)
        _check_numbering(source, in_use.values(), channels, request.columns)
        positions = _match(source, header, rest, channels, request.columns)
    else:
        channels, positions = _own_channels(source, header, rest, sample, request)
    unused = tuple(name for i, name in in_use.items() if name and i not in positions.values())
    left_out = frozenset(match_channel(header[i], channels, {}) or "" for i in ignored)
    return Matches(channels, positions, frozenset(needed or channels.names), left_out, unused)


def check_required(source: str, matches: Matches, request: Request) -> None:
    """Settings may be absent, as their cells may be empty, and so may what the user leaves out."""
    given = {*matches.positions, *matches.left_out}
    required = request.required.sensors if request.required else ()
    if not matches.positions.keys() & set(matches.channels.sensors):
        given, required = set(), matches.channels.sensors  # a table of another machine
    if absent := [name for name in required if name not in given]:
        spare = f" ({listed(matches.unused)} not recognised)" if matches.unused else ""
        raise DataError(
            f"{source} has no column for {listed(absent)}{spare}; map its names with"
            f" --columns YOURS={absent[0]}, or use a bundle trained on these channels"
        )


def is_turbofan(names: Mapping[int, str], sample: Block, request: Request) -> bool:
    """Whether both the names and the readings fit NASA's turbofan, its idle sensors aside."""

    def channel(name: str) -> str:
        return match_channel(name, turbofan.CHANNELS, request.columns) or ""

    other_settings = {*map(channel, request.settings)} - {*turbofan.CHANNELS.settings}
    if other_settings or _misnumbered(names.values(), turbofan.CHANNELS, request.columns):
        return False
    found = {channel(name): sample[position] for position, name in names.items()}
    sensors = {
        n: column for n, column in found.items() if n in turbofan.RANGES and examples(column, 1)
    }
    mark = decimal_mark(sensors.values())
    return turbofan.reads_like(
        {
            name: float(np.nanmedian(numbers_or_infinity(column, mark)))
            for name, column in sensors.items()
        }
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
            f" with {listed(strays)} the numbering is in doubt; map the columns, as in --columns"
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
        if (
            target != name
            and target not in (*ROLES, *FILE_ROLES)
            and not match_channel(target, known, {})
        ):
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
    return {channel: only(source, channel, found, header) for channel, found in claims.items()}


def _own_channels(
    source: str, header: Sequence[str], names: Mapping[int, str], sample: Block, request: Request
) -> tuple[Channels, dict[str, int]]:
    """Every column of numbers that is not a label, an index or a time, under its own name."""
    own = {position: mapped(name, request.columns) for position, name in names.items()}
    everything = Channels((), tuple(dict.fromkeys(own.values())))
    declared = set()
    for name in request.settings:
        if not (setting := match_channel(name, everything, request.columns)):
            raise DataError(
                f"{source} has no column {name} to take as a setting; correct --settings"
            )
        declared.add(setting)
    own = {
        position: name
        for position, name in own.items()
        if name in declared or (may_be_sensor(name) and holds_numbers(sample[position]))
    }
    settings = [n for n in own.values() if n in declared or numbered_kind(n) == "setting"]
    channels = Channels(tuple(settings), tuple(n for n in own.values() if n not in settings))
    if not channels.sensors:
        raise DataError(f"{source}: none of the columns {listed(header)} holds sensor readings")
    return channels, _match(source, header, own, channels, {})


def may_be_sensor(name: str) -> bool:
    return not _NEVER_A_SENSOR.fullmatch(spelling(name)) and not _RUL_WORD.search(name)
