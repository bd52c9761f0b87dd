"""From the bytes of a message to cycles, or to the reason why there are none."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import nan
from struct import Struct
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.errors import first_problem
from rulwatch_daemon.messages import CycleMessage, Reading
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import CYCLE, mapped, spelling
from rulwatch_models.cycles.readings import MAX_NAME, NamedReadings
from rulwatch_models.errors import DataError

MAX_MESSAGE_BYTES = 2**20
MAX_ARRAY_CYCLES = 5000
MAX_FIELDS = 1000

_NAMED_READINGS = TypeAdapter(dict[str, Reading])
_FIELDS = frozenset(CycleMessage.model_fields)


def decode(payload: bytes) -> Any:
    """Strict JSON of a bounded size. The parser itself bounds the nesting."""
    if len(payload) > MAX_MESSAGE_BYTES:
        detail = f"a message holds at most {MAX_MESSAGE_BYTES} bytes; split it"
        raise UnusableError("too_large", detail, keep=False)
    try:
        return from_json(payload, allow_inf_nan=False)
    except ValueError as error:
        detail = f"not UTF-8 JSON: {error}; a missing reading is null, never NaN"
        raise UnusableError("not_json", detail, keep=False) from None


class CycleReader:
    """Reads messages for one bundle's channels, through the user's column map."""

    def __init__(self, channels: Channels, columns: Mapping[str, str]) -> None:
        self._channels = channels
        self._columns = columns
        self._plain = CycleReader(channels, {}) if columns else self
        self._pack = Struct(f"{len(channels.names)}d").pack
        self.named = NamedReadings(channels, columns)
        self._field = lru_cache(maxsize=4096)(self._find_field)

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(policy.manifest.channels, policy.settings.columns)

    def read(self, payload: bytes) -> list[Cycle]:
        """Never raises: what cannot be read comes back as a cycle with a problem."""
        try:
            sent = decode(payload)
        except UnusableError as problem:
            return [Cycle(None, problem=problem)]
        if not isinstance(sent, list):
            return [self.read_one(sent)]
        if not 0 < len(sent) <= MAX_ARRAY_CYCLES:
            detail = f"an array holds 1 to {MAX_ARRAY_CYCLES} cycles, and this has {len(sent)}"
            reason = "too_large" if sent else "invalid"
            return [Cycle(None, problem=UnusableError(reason, detail, keep=False))]
        return [self.read_one(one) for one in sent]

    def read_one(self, source: Any, *, mapped: bool = False) -> Cycle:
        """Read one cycle's decoded JSON. If `mapped`, it is in our names already. Never raises."""
        if mapped and self._columns:
            return self._plain.read_one(source, mapped=True)
        cycle = Cycle(source, mapped=mapped)
        try:
            fields, flat = self._split(source)
            message = CycleMessage.model_validate(fields)
            cycle.number, cycle.life = message.cycle, message.life
            cycle.time = message.time.isoformat() if message.time else None
            self._fill(cycle, message, flat)
        except ValidationError as error:
            # A gateway's own `time` or `life` may mean something else, and `columns` can say so.
            keep = all(problem["loc"][0] in ("time", "life") for problem in error.errors())
            cycle.problem = UnusableError("invalid", first_problem(error), keep=keep)
        except DataError as error:
            cycle.problem = UnusableError("unmapped", str(error))
        except UnusableError as problem:
            cycle.problem = problem.with_traceback(None)
        return cycle

    def _bytes(self, readings: Sequence[float | None]) -> bytes:
        # Adding zero turns -0.0 into 0.0, so that equal readings are equal bytes.
        return self._pack(*[nan if reading is None else reading + 0.0 for reading in readings])

    def _split(self, source: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields of `CycleMessage` under its names for them, and all else as it was sent."""
        if not isinstance(source, dict) or not 0 < len(source) <= MAX_FIELDS:
            detail = f"a cycle is a JSON object with 1 to {MAX_FIELDS} fields"
            raise UnusableError("invalid", detail, keep=False)
        fields: dict[str, Any] = {}
        flat: dict[str, Any] = {}
        for name, value in source.items():
            if not (field := self._field(name[:MAX_NAME])):
                flat[name] = value
            elif field in fields:
                raise UnusableError("unmapped", f"two fields mean {field}; map one to ignore")
            else:
                fields[field] = value
        if CYCLE not in fields:
            raise UnusableError("unmapped", "no field is called cycle; map one in `columns`")
        return fields, flat

    def _fill(self, cycle: Cycle, message: CycleMessage, named: dict[str, Any]) -> None:
        if message.values:
            if len(message.values) > MAX_FIELDS:
                raise UnusableError("too_large", f"at most {MAX_FIELDS} values", keep=False)
            if named.keys() & message.values.keys():
                raise UnusableError("invalid", "a name is both in and beside values", keep=False)
            named = named | message.values
        by_channel = _NAMED_READINGS.validate_python(self.named.by_channel(named)) if named else {}
        if message.sensors is not None or message.settings is not None:
            if by_channel:
                raise UnusableError("invalid", "readings are both named and positional", keep=False)
            cycle.readings = self._bytes(self._positional(message))
        elif by_channel:
            cycle.readings = self._bytes(self.named.row(by_channel))
        else:
            detail = f"no field names a channel such as {self._channels.sensors[0]}; set `columns`"
            raise UnusableError("unmapped", detail)
        if len(named) > len(by_channel):
            unread = {name: named[name] for name in named if not self.named.channel(name)}
            cycle.unread = to_json(unread, inf_nan_mode="null").decode()

    def _positional(self, message: CycleMessage) -> list[float | None]:
        settings, sensors = message.settings or [], message.sensors or []
        expected = len(self._channels.settings), len(self._channels.sensors)
        if (len(settings), len(sensors)) != expected:
            raise UnusableError(
                "wrong_length",
                f"got {len(settings)} settings and {len(sensors)} sensors, "
                f"where the bundle takes {expected[0]} and {expected[1]}",
            )
        return settings + sensors

    def _find_field(self, name: str) -> str | None:
        """The field of `CycleMessage` that a name stands for, if any."""
        field = spelling(mapped(name, self._columns))
        is_channel = name not in _FIELDS and self.named.channel(name)
        return field if field in _FIELDS and not is_channel else None
