"""Which column of a table holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import CYCLE, ENGINE, STATUS, mapped, match_channel
from rulwatch_models.errors import DataError
from rulwatch_models.files.cells import examples, holds_numbers, without
from rulwatch_models.files.matching import Matches, is_turbofan, match_channels, may_be_sensor
from rulwatch_models.files.request import Request
from rulwatch_models.files.roles import (
    DATE,
    FLAG,
    QUALITY,
    RUL,
    TAG,
    TIME,
    VALUE,
    listed,
    named_positions,
    only,
    role_positions,
    unknown_role,
)
from rulwatch_models.files.sheet import MAX_ROWS, Block, Sheet
from rulwatch_models.files.statuses import FLAGS, STATUSES, StatusColumn

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


@dataclass(frozen=True)
class Tagged:
    """The columns of a long table, which has a row for each reading."""

    tag: int
    value: int
    quality: int | None


@dataclass(frozen=True)
class Layout:
    """Positions in a row."""

    header: tuple[str, ...]
    engine: int | None  # None if the file's name, or else each tag, names the engine
    number: int | None  # the cycle or the counter; None by the clock, or if the counter is a tag
    number_is_time: bool  # it is taken for the cycle only for want of a better column
    time: tuple[int, ...]  # none, one, or the date and the time of day
    status: StatusColumn | None
    rul: int | None
    readings: Matches | Tagged


def find_layout(sheet: Sheet, request: Request) -> Layout:
    """The names decide, and the first block where they leave a doubt."""
    source, columns, sampling = sheet.name, request.columns, request.dialect.sampling
    sample = [without(column, request.dialect.missing) for column in sheet.first_block]
    header = (sheet.header or _nasa_header(source, sample, request))[: len(sample)]
    if not (
        sheet.header or request.channels or is_turbofan(dict(enumerate(header)), sample, request)
    ):
        raise _no_header(source, sample)
    tagged = _find_tags(source, header, sample, request)
    engine = _find_engine(source, header, tagged, request)
    time = _find_time(source, header, sample, request)
    number = None if sampling and sampling.by_clock else _find_number(source, header, request)
    if sampling and not sampling.by_clock and number is None and not (tagged and time):
        raise no_such_source(source, sampling.source, header)
    status = find_status(source, header, sample, request)
    taken = [engine, status.position if status else None]
    # An hour meter makes the cycles, and may be one of a bundle's channels as well.
    taken += [] if sampling and request.channels else [number, *(time if sampling else ())]
    readings = tagged or match_channels(
        source, header, [position for position in taken if position is not None], sample, request
    )
    if isinstance(readings, Matches):
        # Training learns nothing from a cycle's time, so it still lists that column as unused.
        used_time = time if sampling or request.channels else ()
        read = [header[i] for i in (number, *used_time) if i is not None]
        readings = replace(readings, unused=tuple(n for n in readings.unused if n not in read))
    return Layout(
        header,
        engine,
        number,
        number_is_time=not sampling and not role_positions(CYCLE, header, columns),
        time=() if number in time else time,
        status=status,
        rul=next(iter(role_positions(RUL, header, columns)), None),
        readings=readings,
    )


def no_such_source(source: str, name: str, known: Sequence[str]) -> DataError:
    return DataError(f"{source} has no {name}; give --cycle-from one of {listed(known)}")


def _find_engine(
    source: str, header: Sequence[str], tagged: Tagged | None, request: Request
) -> int | None:
    if tagged:
        # Beside a tag and a value, `unit` is as a rule the value's, and `id` the row's.
        vague = [
            n for n in header if n.casefold() in ("unit", "id") and mapped(n, request.columns) == n
        ]
        others = ["" if name in vague else name for name in header]
        header = others if role_positions(ENGINE, others, request.columns) else header
    found = role_positions(ENGINE, header, request.columns)
    return only(source, ENGINE, found, header) if found else None


def _find_number(source: str, header: Sequence[str], request: Request) -> int | None:
    if sampling := request.dialect.sampling:
        found = named_positions(sampling.source, header, request.columns)
        return only(source, sampling.source, found, header) if found else None
    if found := role_positions(CYCLE, header, request.columns):
        return only(source, CYCLE, found, header)
    if found := role_positions(TIME, header, request.columns):
        return found[0]
    otherwise = ", or make cycles from a time or a counter with --cycle-from and --cycle-step"
    raise unknown_role(source, CYCLE, header, otherwise)


def _find_time(
    source: str, header: Sequence[str], sample: Block, request: Request
) -> tuple[int, ...]:
    """The columns that hold a row's time. Beside a cycle or a counter, there need be none."""
    sampling = request.dialect.sampling
    times = role_positions(TIME, header, request.columns)
    dates = role_positions(DATE, header, request.columns)
    found = times[:1]
    if sampling and sampling.by_clock:
        if not (found := named_positions(sampling.source, header, request.columns)):
            raise no_such_source(source, sampling.source, header)
        only(source, sampling.source, found, header)
    if times and dates and found[0] in (times[0], dates[0]):
        first = examples(sample[times[0]], 1)
        if first and _TIME_OF_DAY.match(first[0]):
            return dates[0], times[0]
    return tuple(found)


def _find_tags(
    source: str, header: Sequence[str], sample: Block, request: Request
) -> Tagged | None:
    """A table is long if it has a tag and a value, and no channels beside them."""
    tags, values = (role_positions(role, header, request.columns) for role in (TAG, VALUE))
    if not tags or not values:
        return None
    quality = role_positions(QUALITY, header, request.columns)
    if request.channels:
        wide = any(match_channel(name, request.channels, request.columns) for name in header)
    else:
        roles = {*tags, *values, *quality, *role_positions(ENGINE, header, request.columns)}
        others = [i for i, name in enumerate(header) if i not in roles and may_be_sensor(name)]
        # One more column of numbers may be an hour meter, or a code.
        wide = holds_numbers(sample[tags[0]]) or sum(holds_numbers(sample[i]) for i in others) > 1
    if wide and TAG not in request.columns.values():
        return None
    tag, value = only(source, TAG, tags, header), only(source, VALUE, values, header)
    return Tagged(tag, value, next(iter(quality), None))


def find_status(
    source: str, header: Sequence[str], sample: Block, request: Request
) -> StatusColumn | None:
    """Training must understand a status column. To predict, one of another kind is only extra."""
    training = request.channels is None
    # A channel that the caller asks for stays a channel, even if it is called `event`.
    asked = request.channels or Channels(tuple(request.settings), ())
    for role in (STATUS, FLAG):
        positions = role_positions(role, header, request.columns)
        positions = [i for i in positions if not match_channel(header[i], asked, request.columns)]
        if not positions:
            continue
        position, name = positions[0], header[positions[0]]
        cells = [cell.lower() for cell in examples(sample[position], MAX_ROWS)]
        chosen = role == STATUS and name.strip().casefold() in map(str.casefold, request.columns)
        # A `status` of 1 may as well mean "sound", so it is a flag only if the user maps it.
        may_be_flags = role == FLAG or (chosen and bool(cells))
        if may_be_flags and 2 * sum(cell in FLAGS for cell in cells) >= len(cells):
            return StatusColumn(
                position, name, holds_flags=True, mapped=chosen, strict=training or chosen
            )
        if (cells and {*cells} <= {*STATUSES}) or (training and role == STATUS):
            only(source, STATUS, positions, header)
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
