"""Records that each hold one reading, like the rows of a long table, joined into wider ones."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.fields import TIME, FieldSorter
from rulwatch_models.cycles.columns import CYCLE, ENGINE
from rulwatch_models.cycles.words import TAG_PATH

TAG, VALUE, QUALITY = TAG_KEYS = ("tag", "value", "quality")


class TagJoiner:
    def __init__(
        self, sorter: FieldSorter, columns: Mapping[str, str], *, paths_name_engines: bool
    ) -> None:
        self._sorter, self._paths_name_engines = sorter, paths_name_engines
        self._renamed = {old: new for old, new in columns.items() if new in TAG_KEYS}

    def short_name(self, tag: str) -> tuple[str | None, str]:
        """`Line.P7.flow` as `Line.P7` and `flow`, unless it is known whole."""
        path = None if self._sorter.knows(tag) else TAG_PATH.fullmatch(tag[:1000])
        return (path[1], path[2]) if path else (None, tag)

    def join(self, records: list[Any], *, by_time: bool) -> list[Any]:
        """One record for the tags that agree in all else. A tag that recurs begins another.

        Without `by_time`, tags may differ in their times, since each is read at its own moment.
        """
        joined: list[Any] = []
        latest: dict[str, dict[str, Any]] = {}
        records = [*map(self._with_our_keys, records)] if self._renamed else records
        shared = () if self._paths_name_engines else self._shared_last_parts(records)
        for record in records:
            if not _is_tag(record):
                joined.append(record)
                continue
            others = {key: value for key, value in record.items() if key not in TAG_KEYS}
            owner, name = self.short_name(str(record[TAG]))
            if owner and self._paths_name_engines:
                others.setdefault(ENGINE, owner)
            elif owner and (
                name in shared or not (self._is_read(name) or self._sorter.reads(name))
            ):
                name = record[TAG]
            key = repr([pair for pair in others.items() if self._tells_apart(pair[0], by_time)])
            if key not in latest or name in latest[key]:
                joined.append(others)
                latest[key] = others
            latest[key][name] = None if values.is_bad(record.get(QUALITY)) else record.get(VALUE)
        return joined

    def shortened(self, record: dict[str, Any]) -> dict[str, Any]:
        """A joined record that was held. Its unknown tags were kept whole, and may be known now."""
        shorts = {tag: self.short_name(tag)[1] for tag in record}
        renamed = {
            shorts[tag] if self._is_read(shorts[tag]) else tag: record[tag] for tag in record
        }
        return renamed if len(renamed) == len(record) else record

    def _with_our_keys(self, record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return {self._renamed.get(key, key): value for key, value in record.items()}

    def _shared_last_parts(self, records: list[Any]) -> set[str]:
        """`Inlet.temp` and `Outlet.temp` in one message are two channels, if neither is known."""
        tags = {str(record[TAG]) for record in records if _is_tag(record)}
        uses = Counter(self.short_name(tag)[1] for tag in tags)
        return {name for name, count in uses.items() if count > 1 and not self._is_read(name)}

    def _is_read(self, name: str) -> bool:
        return self._sorter.knows(name) or self._sorter.meaning(name).role in (CYCLE, "life")

    def _tells_apart(self, name: str, by_time: bool) -> bool:
        meaning = self._sorter.meaning(name)
        return by_time if meaning.role == TIME else bool(meaning.role or meaning.is_source)


def _is_tag(record: Any) -> bool:
    return isinstance(record, dict) and type(record.get(TAG)) in (str, int)
