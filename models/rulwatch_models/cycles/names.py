"""One engine has one name, however its bytes were written."""

import unicodedata

_UNSEEN = ("Cc", "Cf", "Zs", "Zl", "Zp")  # Unicode's controls, format marks and separators


def engine_name(text: str) -> str:
    """Compose accents, make no-break spaces plain, and drop what cannot be seen from both ends.

    macOS writes the `ü` of `Süd-1` as two characters, and a PLC pads its strings with NUL.
    """
    if text.isascii() and text.isprintable():  # the usual case, quickly
        return text.strip()
    kinds = {char: unicodedata.category(char) for char in text}
    unseen = "".join(char for char, kind in kinds.items() if kind in _UNSEEN)
    spaces = {ord(char): " " for char, kind in kinds.items() if kind == "Zs"}
    return unicodedata.normalize("NFC", text.strip(unseen).translate(spaces))
