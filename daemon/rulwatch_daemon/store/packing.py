"""The compact forms in which readings and predictions are stored. Both give back every bit.

Numbers written as text need only 16 different characters, so two characters fit in a byte.
"""

import re
from array import array
from binascii import hexlify, unhexlify

from pydantic_core import from_json, to_json


class _HalfBytes:
    """Packs text of digits, spaces and five other symbols. It may come back with more spaces."""

    def __init__(self, symbols: bytes) -> None:
        self._to_hex = bytes.maketrans(b" " + symbols, b"abcdef")
        self._from_hex = bytes.maketrans(b"abcdef", b" " + symbols)

    def pack(self, text: bytes) -> bytes:
        return unhexlify((text + b" " if len(text) % 2 else text).translate(self._to_hex))

    def unpack(self, packed: bytes) -> bytes:
        return hexlify(packed).translate(self._from_hex)


_READINGS, _FIGURES = _HalfBytes(b",.-eN"), _HalfBytes(b'.-:T"')
_FLOAT_BYTES = 8
_NAMED = re.compile(r'\{"fleet":"([^"]*)","engine":"([^"]*)"')
_FIGURE = re.compile(r':("?+[0-9][-0-9.:T]*+)')  # a field's number, or its time without the zone


def pack_readings(row: bytes) -> bytes:
    """A row of float64 as its decimals, such as `518.67,N,0.03`, or as it is if that is shorter.

    The length tells the two apart: that of the decimals is never a multiple of 8.
    """
    text = to_json(array("d", row).tolist())[1:-1]
    if len(text) >= 2 * (len(row) - 1) or b"I" in text:  # infinity has no symbol
        return row
    packed = _READINGS.pack(text.replace(b"NaN", b"N").replace(b"+", b""))
    if len(packed) % _FLOAT_BYTES == 0:
        packed += _READINGS.pack(b" ")
    # Decimals tell any two numbers apart, but not the many bit patterns that mean NaN.
    return row if b"N" in text and unpack_readings(packed) != row else packed


def unpack_readings(stored: bytes) -> bytes:
    if len(stored) % _FLOAT_BYTES == 0:
        return stored
    return array("d", from_json(b"[%b]" % _READINGS.unpack(stored).replace(b"N", b"NaN"))).tobytes()


def pack_message(message: str) -> tuple[str, str, str, bytes]:
    """A prediction's JSON as a template that many share, its fleet and name, and its figures.

    The template of `{"fleet":"north","engine":"17","life":1,"rul":41.5}` is
    `{"fleet":"%s","engine":"%s","life":%s,"rul":%s}`, and its figures are `1 41.5`.
    """
    if named := _NAMED.match(message):
        start, (fleet, name) = '{"fleet":"%s","engine":"%s"', named.groups()
        message = message[named.end() :]
    else:  # any other text is kept too, only with more of it in the template
        start, fleet, name = "%s%s", "", ""
    parts = _FIGURE.split(message.replace("%", "%%"))
    figures = _FIGURES.pack(" ".join(parts[1::2]).encode())
    return start + ":%s".join(parts[::2]), fleet, name, figures


def unpack_message(template: str, fleet: str, name: str, figures: bytes) -> str:
    return template % (fleet, name, *_FIGURES.unpack(figures).decode().split())
