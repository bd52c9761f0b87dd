"""What a fleet or an engine may be called."""

import re

from rulwatch_models.errors import DataError

REPLAY_PREFIX = "replay-"
UNNAMED = "unnamed"  # stands in for the engine or fleet of a message that names none
NAME_RULE = "1 to 128 characters, with no /, +, # or control character"

# Besides the wildcards, these are the code points for which a broker drops the connection.
_NONCHARACTERS = "".join(rf"\U{plane:04x}fffe\U{plane:04x}ffff" for plane in range(17))
_NAME = re.compile(rf"[^/+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]{{1,128}}")


def is_name(text: str) -> bool:
    """Whether `text` can be one level of a topic."""
    return _NAME.fullmatch(text) is not None


def split_engine(text: str) -> tuple[str, str]:
    """The two names in `FLEET/ENGINE`."""
    fleet, _, engine = text.partition("/")
    if not (is_name(fleet) and is_name(engine)):
        raise DataError(f"{text[:300]!r} is not FLEET/ENGINE; each name is {NAME_RULE}")
    return fleet, engine
