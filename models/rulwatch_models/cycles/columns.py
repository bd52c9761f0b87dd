"""What the name of a column, or of a value in a message, stands for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from shlex import quote

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError

# Besides a channel, the user's map may send a column to one of these.
ENGINE, CYCLE, STATUS, IGNORE = ROLES = ("engine", "cycle", "status", "ignore")

_UNIT = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]*[)\]]\s*$")
_NUMBERED = {
    "setting": re.compile(r"(?:(?:op|oper|operational|operating)?set(?:ting)?s?|op|os)0*(\d+)"),
    "sensor": re.compile(r"(?:s|sm|sens|sensor(?:meas|measure|measurement)?s?)0*(\d+)"),
}
_RANGE = re.compile(r"(.*?)(\d{1,4})\.\.(\d{1,4})")


def spelling(name: str) -> str:
    """The one form of a name that all its usual spellings share: `S_02 [K]` is `sensor2`."""
    plain = _UNIT.sub("", unicodedata.normalize("NFKC", name)).casefold()
    plain = "".join(filter(str.isalnum, plain))
    for kind, pattern in _NUMBERED.items():
        if numbered := pattern.fullmatch(plain):
            return kind + numbered[1]
    return plain


def differ_in_brackets(name: str, other: str) -> bool:
    """`T (in)` and `T (out)` have one spelling, and are two channels all the same."""
    ours, theirs = (_UNIT.search(one) for one in (name, other))
    return bool(ours and theirs and ours[0].strip().casefold() != theirs[0].strip().casefold())


def numbered_kind(name: str) -> str | None:
    """`setting` or `sensor`, for a name that is only that and a number."""
    numbered = re.fullmatch(r"(setting|sensor)\d+", spelling(name))
    return numbered[1] if numbered else None


def mapped(name: str, columns: Mapping[str, str]) -> str:
    """What the user's map calls this name, or the name itself."""
    if name in columns:
        return columns[name]
    folded = _without_commas(name.strip()).casefold()
    return next((new for old, new in columns.items() if old.casefold() == folded), name)


def columns_option(name: str, target: str) -> str:
    """The option that maps this name, as it is typed in a shell."""
    return f"--columns {quote(f'{_without_commas(name)}={target}')}"


def _without_commas(name: str) -> str:
    """Commas part the pairs of `--columns`, so `time, in hours` is written `time in hours`."""
    return name.replace(",", "")


def match_channel(name: str, channels: Channels, columns: Mapping[str, str]) -> str | None:
    """The channel that `name` stands for, by the user's map or else by its spelling."""
    name = mapped(name, columns)
    if name in channels.names:
        return name
    return _spellings(channels).get(spelling(name))


@lru_cache(maxsize=16)
def _spellings(channels: Channels) -> dict[str, str]:
    # Channels that share a spelling, such as `T (in)` and `T (out)`, match only exactly.
    uses = Counter(map(spelling, channels.names))
    names = {name: name for name in channels.names if uses[spelling(name)] == 1}
    aliases = turbofan.ALIASES if turbofan.has_names_for(channels) else {}
    return {spelling(alias): name for alias, name in (aliases | names).items() if name in names}


def parse_columns(text: str) -> dict[str, str]:
    """Read `ESN=engine,c1..3=setting_1..3` as a map from the user's names to ours."""
    columns: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        old, _, new = (part.strip() for part in pair.rpartition("="))
        if not old or not new:
            raise DataError(f"--columns: write {pair.strip()!r} as YOURS=OURS, like ESN=engine")
        olds, news = _expand(old), _expand(new)
        if new == IGNORE:
            news *= len(olds)
        if len(olds) != len(news) or not olds:
            raise DataError(f"--columns: give both sides of {pair.strip()!r} as many names")
        if repeated := columns.keys() & olds:
            raise DataError(f"--columns: {min(repeated)!r} is mapped twice; keep one")
        columns.update(zip(olds, news, strict=True))
    return columns


def _expand(name: str) -> list[str]:
    if not (span := _RANGE.fullmatch(name)):
        return [name]
    stem, first, last = span.groups()
    return [f"{stem}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]
