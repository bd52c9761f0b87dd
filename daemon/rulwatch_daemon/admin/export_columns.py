"""One column for each channel in an export, under whichever names its readings were stored."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from math import isnan
from typing import Any

from rulwatch_daemon.channels import AnyChannels, BundleChannels, Layout
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.archive import as_stored, find_layout
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import STATUS, differ_in_brackets, spelling


class ExportColumns:
    """A fleet's readings take the names of its latest bundle, and else those of `columns`."""

    def __init__(self, store: Store, lives: Sequence[Any]) -> None:
        """`lives` are rows of `reports.lives`."""
        self._store, self._layout = store, lru_cache(maxsize=1024)(partial(find_layout, store))
        self._own = AnyChannels((store.recall("policy") or {}).get("columns", {}))
        self._names = lru_cache(maxsize=4096)(self._find_names)
        used: dict[str, set[int]] = {}  # layouts, by fleet
        for _, fleet, _, _, ids, *_ in lives:
            used.setdefault(fleet, set()).update(map(int, ids.split(",")))
        self._bundles = {fleet: self._latest_bundle(ids) for fleet, ids in used.items()}

        of_bundles = dict.fromkeys(
            name
            for id_, fleet in sorted((id_, fleet) for fleet in used for id_ in used[fleet])
            if not (layout := self._layout(id_)).applied
            for name in self._names(fleet, layout).values()
        )
        together = {  # the channels that recorded cycles have readings of
            frozenset(values)
            for id_, fleet, _, life, ids, *_ in lives
            if any(self._layout(int(one)).applied for one in ids.split(","))
            for _, values in self._life(fleet, id_, life)
        }
        recorded = self._own.layout(name for names in together for name in names).names
        self._columns = _merge_spellings([*of_bundles], recorded, together)
        self._order = list(dict.fromkeys(self._columns.values()))

    @property
    def header(self) -> list[str]:
        """A channel called `status` must not pass for the engine's. Training leaves labels out."""
        return [f"{name}_label" if spelling(name) == STATUS else name for name in self._order]

    def rows(self, fleet: str, engine: int, life: int) -> Iterator[tuple[int, list[float | None]]]:
        """Each cycle's number, and a reading or None for each column."""
        for number, values in self._life(fleet, engine, life):
            by_column = {self._columns[name]: one for name, one in values.items()}
            yield number, [by_column.get(name) for name in self._order]

    def _life(self, fleet: str, engine: int, life: int) -> Iterator[tuple[int, dict[str, float]]]:
        for number, id_, row in as_stored(self._store, engine, life):
            layout = self._layout(id_)
            given = {n: one for n, one in zip(layout.names, row, strict=True) if not isnan(one)}
            names = self._names(
                fleet, Layout(tuple(given), layout.applied) if layout.applied else layout
            )
            yield number, {names[name]: one for name, one in given.items() if name in names}

    def _find_names(self, fleet: str, layout: Layout) -> dict[str, str]:
        """What each stored name is called now. One that `columns` ignores is left out."""
        own = self._own.rename(*layout) if layout.applied else {n: n for n in layout.names}
        bundle = self._bundles[fleet]
        sources = dict(bundle.rename(*layout)) if bundle else {}
        matched = set(sources.values())
        for channel, name in own.items():
            if name not in matched:
                sources.setdefault(channel, name)
        found = {name: channel for channel, name in sources.items()}
        return {name: found[name] for name in layout.names if name in found}

    def _latest_bundle(self, ids: set[int]) -> BundleChannels | None:
        """An imported table of NASA's turbofan has its names too, whatever the gateway says."""
        layouts = [self._layout(id_) for id_ in sorted(ids, reverse=True)]
        known = next((Channels((), one.names) for one in layouts if not one.applied), None)
        if not known and any(turbofan.RANGES.keys() <= {*one.names} for one in layouts):
            known = turbofan.CHANNELS
        return BundleChannels(known, known, self._own.columns) if known else None


def _merge_spellings(
    of_bundles: Sequence[str], recorded: Sequence[str], together: set[frozenset[str]]
) -> dict[str, str]:
    """Each name's column. `Flow` and `flow` share one, unless a cycle has had both."""
    columns = {name: name for name in of_bundles}
    alike: dict[str, list[str]] = {}  # the recorded names so far, by spelling

    def are_two(name: str, other: str) -> bool:
        return differ_in_brackets(name, other) or any({name, other} <= one for one in together)

    for name in recorded:
        if name not in columns:
            others = alike.setdefault(spelling(name) or name, [])
            is_variant = others and not any(are_two(name, other) for other in others)
            columns[name] = others[0] if is_variant else name
            others.append(name)
    return columns
