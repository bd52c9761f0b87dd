"""What readings that were stored under other names are called today.

Without a bundle a reading is stored under the gateway's own name, such as `t24` or `fields.EGT`.
A bundle that is loaded later must find in it what it would have found in the message.

The user's column map applies to each name once. So the store keeps the part of the map that gave
its names (`applied`), and a map that swaps two sensors does not swap them back.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import IGNORE, mapped, match_channel
from rulwatch_models.cycles.words import TAG_PATH

Columns = Mapping[str, str]

# How sure a match is. Of two names for one channel the surer counts.
_MAPPED, _EXACT, _SPELT, _BY_LAST_PART = range(4)


class _Claim(NamedTuple):
    channel: str
    rank: int


def positional_names(settings: int, sensors: int) -> tuple[str, ...]:
    """What the readings of two lists of these lengths are called, where no bundle names them."""
    lengths = {"setting": settings, "sensor": sensors}
    return tuple(f"{kind}_{n + 1}" for kind, length in lengths.items() for n in range(length))


def into_channels(
    names: Sequence[str], applied: Columns | None, channels: Channels, columns: Columns
) -> dict[str, str]:
    """For each of `channels` that is among the stored `names`, the name that it has there.

    `applied` is None for names that are all ours already, as a bundle's are.
    """
    claims = {name: _claim(name, applied, channels, columns) for name in names}
    found = {name: claim for name, claim in claims.items() if claim}
    # As in a message, `limits.T24` is no reading if a shallower level has any.
    as_sent = [name for name in found if not _is_ours(name, applied)]
    shallowest = min((name.count(".") for name in as_sent), default=0)
    found = {
        name: claim
        for name, claim in found.items()
        if claim.rank < _BY_LAST_PART or name.count(".") <= shallowest
    }
    return _surest(found)


def by_position(names: Sequence[str], channels: Channels) -> dict[str, str]:
    """As `into_channels`, for what came in lists as long as the bundle's. Else it is empty."""
    places = positional_names(len(channels.settings), len(channels.sensors))
    if not (places[-1] in names and {*names} <= {*places}):
        return {}
    return {ours: name for ours, name in zip(channels.names, places, strict=True) if name in names}


def into_own_names(
    names: Sequence[str], applied: Columns | None, columns: Columns
) -> dict[str, str]:
    """As `into_channels`, where there is no bundle, and only the map changes a name."""
    renamed: dict[str, str] = {}
    for name in names:
        is_settled = _is_ours(name, applied) and name in columns.values()
        target = name if is_settled else _mapped_whole(name, columns)
        if target == name and "." not in name and not is_settled:  # Sparkplug's `Sensors/EGT`
            last = _last_part(name)
            target = name if mapped(last, columns) == last else mapped(last, columns)
        if target != IGNORE:
            renamed[name] = target
    sources: dict[str, str] = {}
    for name in sorted(renamed, key=lambda name: renamed[name] == name):  # the mapped ones first
        sources.setdefault(name if renamed[name] in sources else renamed[name], name)
    return sources


def _claim(
    name: str, applied: Columns | None, channels: Channels, columns: Columns
) -> _Claim | None:
    if _is_ours(name, applied) and (channel := match_channel(name, channels, {})):
        return _Claim(channel, _MAPPED if channel == name else _SPELT)
    # If the map once gave this name and now gives another, it is known by what was sent.
    for sent in (name, *(old for old, new in (applied or {}).items() if new == name)):
        target = _mapped_whole(sent, columns)
        if target == IGNORE:
            return None
        if channel := match_channel(target, channels, {}):
            rank = _MAPPED if target != sent else _EXACT if channel == sent else _SPELT
            return _Claim(channel, rank)
        if target == sent and (channel := match_channel(_last_part(sent), channels, columns)):
            return _Claim(channel, _BY_LAST_PART)
    return None


def _surest(claims: Mapping[str, _Claim]) -> dict[str, str]:
    """Where two names have an equal claim, nobody can say which is meant, and neither counts."""
    rivals: dict[str, list[tuple[int, str]]] = {}
    for name, (channel, rank) in claims.items():
        rivals.setdefault(channel, []).append((rank, name))
    ranked = {channel: sorted(found) for channel, found in rivals.items()}
    return {
        channel: best[1]
        for channel, (best, *rest) in ranked.items()
        if not rest or best[0] < rest[0][0]
    }


def _is_ours(name: str, applied: Columns | None) -> bool:
    return applied is None or name in applied.values()


def _mapped_whole(name: str, columns: Columns) -> str:
    """What the map says of the name, or of an object that it lies in. `values.` is not stored."""
    for path in (name, f"values.{name}"):
        if (target := mapped(path, columns)) != path:
            return target
    *objects, _ = name.split(".")
    around = {*objects, *(".".join(objects[: n + 1]) for n in range(len(objects)))}
    is_ignored = any(mapped(one, columns) == IGNORE for one in (*around, _last_part(name)))
    return IGNORE if is_ignored else name


def _last_part(name: str) -> str:
    path = TAG_PATH.fullmatch(name)
    return path[2] if path else name
