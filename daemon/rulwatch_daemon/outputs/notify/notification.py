"""A notification, and how it is laid out so that no name or note can be taken for markup."""

import re
from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["info", "success", "warning", "failure"]  # Apprise's types, which choose a colour

# Line breaks, other control characters, and the marks that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")
# An underscore inside a word, as in pump_7, is not emphasis.
_MARKUP = re.compile(r"[<>@\[\]*~|\\&]|(?<![^\W_])_|_(?![^\W_])")
_TO_FULL_WIDTH = 0xFEE0
_ROOM = 48  # bytes, for "and 1,234 more" and what a service puts around a title


@dataclass(frozen=True)
class Notification:
    """All text is plain, and may hold whatever a name or a note does."""

    event: Literal["alert", "reminder", "digest", "health", "test"]
    tone: Tone
    title: str
    lines: list[str] = field(default_factory=list)  # the most important first
    link: str | None = None
    more: int = 0  # the alerts of a digest that `lines` leaves out
    alert: str | None = None  # its JSON, as published


def one_line(text: str) -> str:
    """Text that cannot forge a line of a message, or a header of a mail."""
    # A mail program would decode =?utf-8?q?...?= in a subject, line breaks and all.
    return _CONTROL.sub(" ", text).replace("=?", "= ?")


def without_markup(text: str) -> str:
    """Swap each sign that a chat acts on for its full-width twin, which looks much the same.

    Escaping will not do. Each service has its own rules, several find `@all` or `<!channel>` even
    in what Apprise sends as plain text, and Apprise itself turns `@everyone` into a Discord ping.
    """
    return _MARKUP.sub(lambda sign: chr(ord(sign[0]) + _TO_FULL_WIDTH), text).replace("`", "'")


def fit(lines: list[str], size: int, separator: str, more: int | None = None) -> list[str]:
    """The first lines, within `size` bytes. In a digest, which gives `more`, count the others."""
    room, kept = size - _ROOM, []
    for line in lines:
        encoded = line.encode()
        if len(encoded) > room:
            if more is None:
                kept.append(encoded[: max(room, 0)].decode(errors="ignore") + "…")
            break
        kept.append(line)
        room -= len(encoded) + len(separator)
    if more is not None and (left_out := more + len(lines) - len(kept)):
        kept.append(f"and {left_out:,} more")
    return kept
