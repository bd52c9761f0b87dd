"""From Sparkplug B messages to samples: births, aliases, report by exception and deaths.

A birth names each metric and gives its value. Data messages then have only the metrics that
changed, often by alias. So each gives a sample of all the values in force, which the store keeps.

A missed message may have been a birth that gave the aliases other meanings. If we may ask for a new
birth, data by alias is held until it comes. Otherwise none might ever come, so the last one stands.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from rulwatch_daemon.cycle import Cycle, Form, UnusableError
from rulwatch_daemon.inputs.fields import LIFE, TIME
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.inputs.sparkplug_payload import members, parse, rebirth_request, value_of
from rulwatch_daemon.store import Store, missed, sparkplug
from rulwatch_models.cycles.columns import CYCLE, IGNORE

REBIRTH_PAUSE = 30  # seconds between two requests to one node
MAX_METRICS = 10_000  # that are remembered for a node or device. Those that are named always are.
GAP = (
    "Sparkplug node {node} sent data that never came, so its values and aliases may be outdated "
    "until its next birth; set sparkplug_rebirth, and have the broker queue QoS 0"
)
DOUBTED = (
    "a birth may have been missed, so a new one is asked for; if the aliases are as they were, "
    "reprocess needs no map, and if no birth comes, check the ACL or turn sparkplug_rebirth off"
)


@dataclass
class _Source:
    """What is known of a node or a device since its birth."""

    born: bool = False
    names: dict[str, str] = field(default_factory=dict)  # by alias
    datatypes: dict[str, int] = field(default_factory=dict)  # by name; data messages have none
    values: dict[str, Any] = field(default_factory=dict)  # by name
    seq: int | None = None  # a node counts its own and its devices' messages, from 0 to 255
    doubted: bool = False  # whether a later birth may have been missed
    guessed: bool = False  # whether `values` has taken anything by an alias since then


class SparkplugReader:
    """Use it within a transaction, and `save` before that ends."""

    def __init__(self, store: Store, reader: CycleReader, *, ask_rebirths: bool) -> None:
        self._store, self._reader, self._ask_rebirths = store, reader, ask_rebirths
        self._sources: dict[tuple[str, str], _Source] = {}  # those used in this transaction
        self._short_name = lru_cache(maxsize=2**14)(self._find_short_name)
        self._asked: dict[str, float] = {}
        self.requests: list[tuple[str, bytes]] = []  # topics and payloads, for the caller to send

    def read(self, topic: str, payload: bytes, *, wanted: bool) -> list[Cycle]:
        """A message that is not `wanted` is no engine's, but may be its node's birth or death."""
        _, group, kind, edge, *rest = topic.split("/")
        node, device = f"{group}/{edge}", "/".join(rest)
        if kind[1:] not in ("BIRTH", "DATA", "DEATH") or kind[0] != ("D" if device else "N"):
            return []
        try:
            parsed = parse(payload)
        except UnusableError as problem:
            return [Cycle(payload.decode("latin-1"), problem=problem, form=Form.BYTES)] * wanted
        self._follow(kind, node, device, parsed)
        if kind.endswith("DEATH") or not (wanted or kind == "NBIRTH"):
            return []
        source = self._source(node, device)
        if kind.endswith("BIRTH"):
            source.born = True
        records = list(self._records(source, parsed, is_birth=kind.endswith("BIRTH")))
        if not source.born or source.doubted or any(n.startswith("alias ") for n in source.values):
            self._ask_rebirth(node)
        if wanted and source.guessed and self._ask_rebirths:
            doubt = UnusableError("no_birth", DOUBTED)
            return [Cycle(record, problem=doubt, form=Form.SELECTED) for record in records]
        cycles = self._reader.read_records(records, Form.SELECTED) if wanted else []
        for cycle in cycles:
            if not source.born and cycle.problem and cycle.problem.reason == "unmapped":
                detail = "no birth has named its metrics; restart the node or set sparkplug_rebirth"
                cycle.problem = UnusableError("no_birth", detail)
        return cycles

    def save(self) -> None:
        for (node, device), source in self._sources.items():
            sparkplug.save(self._store, node, device, json.dumps(vars(source)))
        self._sources.clear()

    def _follow(self, kind: str, node: str, device: str, parsed: Any) -> None:
        """Forget what a birth or a death ends, and notice messages that were missed."""
        if kind == "NDEATH":
            # The broker may send the will of an old connection after the birth on a new one.
            ours = self._source(node, "").values.get("bdSeq")
            theirs = next((value_of(m, 0) for m in parsed.metrics if m.name == "bdSeq"), None)
            if ours is None or theirs in (None, ours):
                self._forget(node, None)
            return
        last, seq = self._source(node, "").seq, parsed.seq if parsed.HasField("seq") else None
        # The same number again is no gap: it is a repeat, or a gateway that always sends 0.
        if kind != "NBIRTH" and last is not None and seq is not None and (seq - last) % 256 > 1:
            cause = GAP.format(node=node[:200])
            missed.record(self._store, cause, time.time(), missed.SAMPLES_SHOWN_FOR)
            self.save()
            sparkplug.doubt(self._store, node)
            self._ask_rebirth(node)
        if not kind.endswith("DATA"):
            self._forget(node, device or None)
        self._source(node, "").seq = seq

    def _records(self, source: _Source, parsed: Any, *, is_birth: bool) -> Iterator[dict[str, Any]]:
        changed: dict[str, int] = {}  # the time of each metric since the last record
        past: dict[int, dict[str, Any]] = {}  # what the node buffered while offline, by time
        # A change of other metrics is no sample, unless there is nothing else to hold and report.
        any_counts = is_birth or not any(map(self._is_channel, source.values))
        for name, metric in self._metrics(source, parsed, is_birth=is_birth):
            value = value_of(metric, source.datatypes.get(name, metric.datatype))
            when = metric.timestamp or parsed.timestamp
            if metric.is_historical:
                past.setdefault(when, {})[name] = value
                continue
            if name in changed:  # a message may have several readings of one metric
                yield self._record(source.values, max(changed.values()))
                changed.clear()
            if len(source.values) < MAX_METRICS or name in source.values or self._is_named(name):
                source.values[name] = value
            if any_counts or self._short_name(name):
                changed[name] = when
        yield from (self._record(values, when) for when, values in sorted(past.items()))
        if changed:
            # In a birth, a metric's own time may be that of its last change, long ago.
            latest = max(changed.values())
            yield self._record(source.values, (parsed.timestamp or latest) if is_birth else latest)

    def _metrics(
        self, source: _Source, parsed: Any, *, is_birth: bool
    ) -> Iterator[tuple[str, Any]]:
        for metric in parsed.metrics:
            alias = str(metric.alias)
            if metric.name and metric.HasField("alias"):
                source.names[alias] = str(metric.name)
            elif source.doubted and not metric.name and alias in source.names:
                source.guessed = True
            whole = str(metric.name) or source.names.get(alias, f"alias {alias}")
            for name, member in members(metric, whole):
                if is_birth:
                    source.datatypes[name] = member.datatype
                yield name, member

    def _record(self, values: dict[str, Any], when: int) -> dict[str, Any]:
        """The metrics that are read. If there are none, all of them, to be held and mapped."""
        known = {name: short for name in values if (short := self._short_name(name))}
        record = {short: values[name] for name, short in known.items()}
        if len(record) < len(known):  # two folders have one name, and the reader will say which
            record = {}
            for name, short in known.items():
                folder = self._reader.tags.short_name(name)[0] or "metrics"
                record.setdefault(folder, {})[short] = values[name]
        if not any(map(self._is_channel, known)):
            record = values | record
        return record | {TIME: when or None}

    def _is_channel(self, name: str) -> bool:
        return self._reader.sorter.reads(self._short_name(name) or "")

    def _is_named(self, name: str) -> bool:
        """Whether the bundle or the settings name it, or it numbers the cycle or the life."""
        short = self._reader.tags.short_name(name)[1]
        sorter = self._reader.sorter
        return sorter.knows(short) or sorter.meaning(short).role in (CYCLE, LIFE)

    def _find_short_name(self, name: str) -> str | None:
        """`Sensors/T50` as `T50`, or whole without a bundle. None for one that is not read."""
        sorter, short = self._reader.sorter, self._reader.tags.short_name(name)[1]
        if self._is_named(name):
            return short if sorter.meaning(short).role != IGNORE else None
        return name if sorter.reads(name) else None

    def _source(self, node: str, device: str) -> _Source:
        if (node, device) not in self._sources:
            stored = sparkplug.load(self._store, node, device)
            self._sources[node, device] = _Source(**json.loads(stored or "{}"))
        return self._sources[node, device]

    def _forget(self, node: str, device: str | None) -> None:
        sparkplug.forget(self._store, node, device)
        for key in [key for key in self._sources if key[0] == node and device in (None, key[1])]:
            del self._sources[key]

    def _ask_rebirth(self, node: str) -> None:
        now = time.monotonic()
        if self._ask_rebirths and now >= self._asked.get(node, 0):
            self._asked[node] = now + REBIRTH_PAUSE
            group, edge = node.split("/")
            request = rebirth_request(time.time_ns() // 10**6)
            self.requests.append((f"spBv1.0/{group}/NCMD/{edge}", request))
