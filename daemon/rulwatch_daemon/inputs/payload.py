"""From the bytes of a message to JSON, and from that to the records that `select` finds in it."""

from codecs import BOM_UTF8
from typing import Any

import jmespath
from jmespath.functions import Functions, signature
from pydantic_core import from_json

from rulwatch_daemon.cycle import UnusableError

MAX_MESSAGE_BYTES = 2**20
MAX_ARRAY_CYCLES = 5000
EACH = "each"  # in what `select` gives, a list of records that share the fields beside it

_FRAMING = bytes(range(33))  # blanks and controls, such as a C string's NUL, or STX and ETX


def unframed(payload: bytes) -> bytes:
    if len(payload) > MAX_MESSAGE_BYTES:
        detail = f"a message holds at most {MAX_MESSAGE_BYTES} bytes; split it"
        raise UnusableError("too_large", detail, keep=False)
    return payload.strip(_FRAMING).removeprefix(BOM_UTF8)


def decode(payload: bytes) -> Any:
    """JSON of a bounded size, in which NaN may stand. The parser itself bounds the nesting."""
    try:
        return from_json(unframed(payload))
    except ValueError as error:
        raise UnusableError("not_json", f"not UTF-8 JSON: {error}", keep=bool(payload)) from None


class _Functions(Functions):
    @signature({"types": ["object"]})
    def _func_items(self, fields: dict[str, Any]) -> list[list[Any]]:
        """As in JMESPath's community edition. Without it, a key cannot name an engine."""
        return [list(pair) for pair in fields.items()]


class Selector:
    """The setting `select`."""

    def __init__(self, expression: str) -> None:
        self._expression = jmespath.compile(expression)
        self._options = jmespath.Options(custom_functions=_Functions())

    def records(self, sent: Any) -> list[Any]:
        """An empty list means that a filter has found nothing for us."""
        try:
            found = self._expression.search(sent, self._options)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise UnusableError("unmapped", f"`select` failed: {str(error)[:200]}") from None
        if not isinstance(found, dict | list):
            raise UnusableError("unmapped", "`select` gives no object or list for this message")
        return _spread(found, {})


def _spread(found: Any, shared: dict[str, Any]) -> list[Any]:
    if isinstance(found, list):
        return [record for one in found for record in _spread(one, shared)]
    if not isinstance(found, dict):
        return [found]
    record = shared | {key: value for key, value in found.items() if value is not None}
    return _spread(record.pop(EACH), record) if EACH in record else [record]
