"""One value of a message as a number, a time or a name, however the gateway wrote it."""

import re
from datetime import UTC, datetime, timedelta
from math import isnan, nan
from typing import Any

from rulwatch_daemon.names import is_name
from rulwatch_models.cycles import words
from rulwatch_models.cycles.names import engine_name
from rulwatch_models.cycles.samples import TICKS

MAX_READING = 1e30  # beyond this the networks' float32 overflows, and no instrument gives it

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(seconds=1 / TICKS)
VALUE_KEYS, QUALITY_KEYS = ("value", "val", "v"), ("quality", "q", "status", "statuscode")


def number(value: Any) -> float | None:
    """NaN for a missing reading, and None for what is no reading at all."""
    if isinstance(value, dict):
        return _qualified({key.lower(): one for key, one in value.items()})
    if isinstance(value, str):
        text = value[:100].strip("\0 \t\r\n\u00a0").replace("\u2212", "-")
        if not _NUMBER.fullmatch(text) or len(value) > 100:
            return nan if text.lower() in words.MISSING or is_bad(text) else None
        value = float(text)
    if type(value) not in (int, float):
        return nan if value is None else None
    if abs(value) <= MAX_READING:
        return float(value) + 0.0  # turns -0.0 into 0.0, so that equal readings are equal bytes
    return nan if isinstance(value, float) and isnan(value) else None


def _qualified(fields: dict[str, Any]) -> float | None:
    """A reading such as `{"value": 3.1, "quality": "Good"}`."""
    if any(is_bad(fields.get(key)) for key in QUALITY_KEYS):
        return nan
    return next((number(fields[key]) for key in VALUE_KEYS if key in fields), None)


def is_bad(quality: Any) -> bool:
    """Whether a quality is false, bad in words, or a bad code of classic OPC or of OPC UA.

    0 is bad in the one and good in the other, so it passes.
    """
    if isinstance(quality, str):
        if not (quality.isdecimal() and len(quality) <= 10):
            return bool(words.BAD_QUALITY.fullmatch(quality[:100]))
        quality = int(quality)
    if type(quality) is int:
        # 1 to 3 are no codes of OPC, and some gateways write 1 for true.
        return quality >= words.UA_UNCERTAIN or quality < 0 or 3 < quality < words.CLASSIC_GOOD
    return quality is False


def whole(value: Any, lowest: int) -> int | None:
    found = value if type(value) is int else number(value)
    return int(found) if found is not None and lowest <= found < 2**31 and not found % 1 else None


def name(value: Any) -> str | None:
    """The name of an engine or a fleet, if this can be one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = engine_name(str(value)[:1000]) if type(value) in (str, int) else ""
    return text if is_name(text) else None


def ticks(value: Any) -> int | None:
    """A time in ISO 8601, or in seconds, ms, µs or ns since 1970. Without a zone it is UTC."""
    if isinstance(value, str) and (moment := _iso(value)):
        since = (moment - _EPOCH) // _TICK
        return since if words.EARLIEST <= since / TICKS < words.LATEST else None
    if count := number(value):
        for units in words.UNITS_IN_A_SECOND:
            if words.EARLIEST * units <= count < words.LATEST * units:
                return round(count * (TICKS / units))
    return None


def time_text(value: Any) -> str | None:
    """The time in RFC 3339. It keeps its zone, if that is one of whole minutes."""
    if (since := ticks(value)) is None:
        return None
    moment = _iso(value) if isinstance(value, str) else None
    if moment is None or (moment.utcoffset() or timedelta()) % timedelta(minutes=1):
        moment = _EPOCH + since * _TICK
    return moment.isoformat()


def _iso(text: str) -> datetime | None:
    if text.isdecimal() and len(text) != len("20260302"):
        return None
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
