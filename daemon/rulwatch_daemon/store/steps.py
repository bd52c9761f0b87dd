"""What has been folded of each step's samples: of steps that are open, and of recent ones."""

import json
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rulwatch_daemon.channels import ChannelSet, Layout, OtherColumns, as_row
from rulwatch_daemon.store.database import Store
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import differ_in_brackets, mapped
from rulwatch_models.cycles.open_cycle import OpenCycle, Sample
from rulwatch_models.cycles.renaming import into_channels
from rulwatch_models.cycles.samples import Rule, Sampling

KEPT_STEPS = 48  # closed steps of each engine that can still take a late sample
MAX_CACHED = 5000  # steps in memory, between transactions


@dataclass(slots=True, eq=False)
class Step:
    """A row of `steps`, which schema.sql describes."""

    engine: int
    step: int
    channels: tuple[str, ...]  # those of `fold`
    fold: OpenCycle
    changed: float = 0.0
    waiting_since: float | None = None
    due: float | None = None
    closings: int = 0
    closed_as: bytes | None = None  # packed as `Cycle.readings` are


class Steps:
    """Changes wait in memory until `save`, so that a batch writes each step once."""

    def __init__(self, store: Store, sampling: Sampling | None, channels: ChannelSet) -> None:
        self._store, self._sampling, self._channels = store, sampling, channels
        self._wide = OtherColumns(channels.known.names)
        self.rules = lru_cache(maxsize=1024)(self._find_rules)
        self._stored_layout = lru_cache(maxsize=1024)(self._write_layout)
        self._cached: dict[tuple[int, int], Step] = {}
        self._changed: dict[int, set[Step]] = {}  # by engine

    def begin(self, engine: int, step: int) -> Step:
        names = self._channels.known.names
        return Step(engine, step, names, OpenCycle.empty(len(names)))

    def add(self, step: Step, sample: Sample, names: Sequence[str] = ()) -> bool:
        """As `OpenCycle.add`. Give the `names` of a sample's readings if they are its own."""
        assert self._sampling
        if not names and len(step.channels) > len(sample.readings):
            names = self._channels.known.names
        if names:
            if new := [name for name in names if name not in step.channels]:
                step.fold.rearrange([*range(len(step.channels)), *[None] * len(new)])
                step.channels += tuple(new)
            row = as_row(step.channels, dict(zip(names, sample.readings, strict=True)))
            parts = (Sample(sample.position, part, sample.time) for part in self._wide.parts(row))
            rules = self.rules(step.channels)
            return sum(step.fold.add(part, self._sampling, rules) for part in parts) > 0
        return step.fold.add(sample, self._sampling, self.rules(step.channels))

    def readings(self, step: Step) -> bytes:
        """Those of the cycle that the step's samples make."""
        return self._channels.pack(dict(zip(step.channels, step.fold.readings(), strict=True)))

    def others(self, step: Step) -> dict[str, float]:
        """Its readings of channels that the bundle lacks."""
        is_wide = len(step.channels) > len(self._channels.known.names)
        return self._wide.others(Layout(step.channels), step.fold.readings()) if is_wide else {}

    def find(self, engine: int, step: int) -> Step | None:
        if found := self._cached.get((engine, step)):
            return found
        columns = "layout, applied, fold, closed_as, changed, waiting_since, due, closings"
        query = f"SELECT {columns} FROM steps WHERE engine = ? AND step = ?"
        if not (row := self._store.execute(query, (engine, step)).fetchone()):
            return None
        names, fold, closed_as = self._read(*row[:4])
        changed, waiting_since, due, closings = row[4:]
        found = Step(engine, step, names, fold, changed, waiting_since, due, closings, closed_as)
        return self._cached.setdefault((engine, step), found)

    def put(self, step: Step) -> None:
        self._cached[step.engine, step.step] = step
        self._changed.setdefault(step.engine, set()).add(step)

    def open_before(self, engine: int, step: int = 2**62) -> list[Step]:
        """The engine's steps that have samples which are in no cycle yet, in order."""
        self._write(engine)
        query = "SELECT step FROM steps WHERE engine = ? AND step < ? AND due NOT NULL ORDER BY 1"
        rows = self._store.execute(query, (engine, step)).fetchall()
        return [found for (number,) in rows if (found := self.find(engine, number))]

    def engines_due(self, now: float, limit: int) -> list[tuple[str, str]]:
        """The fleet and name of engines that have a step whose wait is over."""
        self._write()
        query = (
            "SELECT DISTINCT fleet, name FROM steps JOIN engines ON id = engine"
            " WHERE due <= ? LIMIT ?"
        )
        return self._store.execute(query, (now, limit)).fetchall()

    def prune(self, engine: int, keep: int = KEPT_STEPS) -> None:
        """Forget all but the closed steps that changed last."""
        self._write(engine)
        delete = (
            "DELETE FROM steps WHERE engine = ?1 AND step IN (SELECT step FROM steps WHERE engine"
            " = ?1 AND due IS NULL ORDER BY changed DESC, step DESC LIMIT -1 OFFSET ?2)"
            " RETURNING step"
        )
        for (step,) in self._store.execute(delete, (engine, keep)).fetchall():
            self._cached.pop((engine, step), None)

    def save(self) -> None:
        """End a transaction."""
        self._write()
        if len(self._cached) > MAX_CACHED:
            self._cached.clear()

    def _write(self, engine: int | None = None) -> None:
        engines = list(self._changed) if engine is None else [engine]
        if rows := [self._row(one) for id_ in engines for one in self._changed.pop(id_, ())]:
            replace = "REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._store.executemany(replace, rows)

    def _row(self, step: Step) -> tuple[object, ...]:
        layout, applied = self._stored_layout(step.channels)
        made = step.closed_as and as_row(step.channels, self._channels.unpack(step.closed_as))
        times = step.changed, step.waiting_since, step.due
        content = made and bytes(made), layout, step.fold.to_json(), applied
        return step.engine, step.step, *times, step.closings, *content

    def _write_layout(self, names: tuple[str, ...]) -> tuple[str, str | None]:
        """The columns `layout` and `applied`."""
        rules = dict(zip(names, self.rules(names), strict=True))
        return json.dumps(rules, separators=(",", ":")), self._channels.layout(names).applied

    def _read(
        self, stored: str, applied: str | None, text: str, made: bytes | None
    ) -> tuple[tuple[str, ...], OpenCycle, bytes | None]:
        """What was folded under other names goes on under ours."""
        fold, rules = OpenCycle.from_json(text), json.loads(stored)
        layout, names = Layout(tuple(rules), applied), self._channels.known.names
        if (stored, applied) == self._stored_layout(names):
            return names, fold, made
        if self._wide.fits(layout) and (stored, applied) == self._stored_layout(layout.names):
            return layout.names, fold, made and self._wide.own(made)
        sources = self._channels.sources(layout, fold.readings())
        places = {ours: layout.names.index(name) for ours, name in sources.items()}
        names = names or tuple(sorted(places, key=places.__getitem__))
        pairs = enumerate(zip(names, self.rules(names), strict=True))
        restarted = {n for n, (name, rule) in pairs if rules.get(sources.get(name)) != rule}
        fold.rearrange([places.get(name) for name in names], restarted)
        # Earlier releases kept `closed_as` in the channels of the bundle that had closed the step.
        row = array("d", made or b"")
        fits = len(row) == len(layout.names)
        return names, fold, self._channels.pack(self._channels.adopt(layout, row)) if fits else None

    def _find_rules(self, names: tuple[str, ...]) -> list[Rule]:
        """For each channel, how the samples of a step become one reading."""
        known, columns = self._channels.known, self._channels.columns
        if not self._sampling:
            return [Rule.MEAN] * len(names)
        if known.names:
            others = [Rule.MEAN] * (len(names) - len(known.names))
            return [*self._sampling.rules_for(known, columns), *others]
        # Without a bundle a rule may be for a channel that is still to come, or for other engines.
        rules = {
            name if name in columns.values() else mapped(name, columns): rule
            for name, rule in self._sampling.rules.items()
        }
        ruled = Channels((), tuple(rules))
        found = ((name, into_channels([name], {}, ruled, {})) for name in names)
        return [
            next((rules[one] for one in its if not differ_in_brackets(one, name)), Rule.MEAN)
            for name, its in found
        ]


def any_counted(store: Store) -> bool:
    """Whether the cycles of any life in progress are counted from a step."""
    query = "SELECT 1 FROM engines WHERE first_step NOT NULL AND status IN ('running', 'parked')"
    return bool(store.value(query))
