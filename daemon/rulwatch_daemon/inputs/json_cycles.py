"""From the bytes of a message to cycles or samples, or to the reason why there are none."""

from math import isnan
from typing import Any, Self

from pydantic_core import to_json

from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle, Form, UnusableError
from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.any_channel import OpenRows, OpenSorter
from rulwatch_daemon.inputs.fields import (
    FLEET,
    LABEL,
    LIFE,
    SENSORS,
    SETTINGS,
    TIME,
    VALUES,
    Fields,
    FieldSorter,
)
from rulwatch_daemon.inputs.other_channels import OtherChannels
from rulwatch_daemon.inputs.payload import MAX_ARRAY_CYCLES, Selector, decode, unframed
from rulwatch_daemon.inputs.rows import BundleRows
from rulwatch_daemon.inputs.tags import QUALITY, TAG, VALUE, TagJoiner
from rulwatch_daemon.names import NAME_RULE
from rulwatch_models.cycles.columns import CYCLE, ENGINE, IGNORE
from rulwatch_models.cycles.samples import MAX_POSITION, TICKS


class CycleReader:
    """Reads messages for a policy's channels, as the user's settings say. It never raises."""

    def __init__(self, policy: Policy) -> None:
        settings, channels = policy.settings, policy.channels.known
        self._settings, self._sampling = settings, policy.sampling
        self._channels = policy.channels
        sorter, rows = (FieldSorter, BundleRows) if channels.names else (OpenSorter, OpenRows)
        self._rows = rows(policy.channels)
        self._others = OtherChannels(channels, settings.columns) if policy.keeps_others else None
        self._in_topic, self._in_payload = (
            settings.topics.placeholders,
            sorted(settings.from_payload),
        )
        source = policy.sampling.source if policy.sampling else None
        self.sorter = sorter(channels, settings.columns, source, settings.from_payload)
        self._plain = FieldSorter(channels, {})
        self._selector = Selector(settings.select) if settings.select else None
        paths_name_engines = ENGINE not in {*self._in_topic, *settings.columns.values()}
        self.tags = TagJoiner(self.sorter, settings.columns, paths_name_engines=paths_name_engines)
        self._has_tags = bool(settings.select) or TAG in settings.columns.values()

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(policy)

    def read(self, payload: bytes, channel: str | None = None) -> list[Cycle]:
        """What cannot be read comes back as a cycle with a problem. `channel` is the topic's."""
        try:
            try:
                sent = decode(payload)
            except UnusableError:
                if channel is None:
                    raise
                sent = unframed(payload).decode(errors="replace")  # such as `nan` or `+3.1`
        except UnusableError as problem:
            return [Cycle(payload.decode("latin-1"), problem=problem, form=Form.BYTES)]
        return self._read_sent(sent, channel)

    def read_replayed(self, payload: bytes) -> list[Cycle] | None:
        """A cycle as `rulwatch replay` sends it, whatever the site's own gateways do."""
        try:
            sent = decode(payload)
        except UnusableError:
            return None
        is_ours = isinstance(sent, dict) and {*sent} - {TIME, VALUES} == {CYCLE, SETTINGS, SENSORS}
        return [self.read_one(sent, Form.OURS)] if is_ours else None

    def read_again(self, held: Cycle) -> list[Cycle]:
        """All that today's settings find in what was held."""
        if held.form is Form.BYTES:
            return self.read(held.source.encode("latin-1"))
        if held.form is Form.SENT and not held.readings:
            return self._read_sent(held.source, None)
        if held.form is Form.SELECTED and isinstance(held.source, dict):
            return self.read_records([self.tags.shortened(held.source)], held.form)
        return [held]

    def read_one(self, source: Any, form: Form = Form.SENT) -> Cycle:
        """Read one record."""
        cycle = Cycle(source, form=form)
        try:
            if form is Form.BYTES:
                raise UnusableError("not_json", "not UTF-8 JSON")
            if not isinstance(source, dict) or not source:
                raise UnusableError("invalid", "a cycle is a JSON object with at least one field")
            if form is Form.OURS:
                self._read_cycle(cycle, fields := self._sort_ours(source))
            else:
                self._read_names(cycle, fields := self.sorter.sort(source))
                (self._read_sample if self._sampling else self._read_cycle)(cycle, fields)
            if self._others:
                self._others.fill(cycle, fields)
        except UnusableError as problem:
            cycle.problem = problem.with_traceback(None)
        return cycle

    def read_records(self, records: list[Any], form: Form) -> list[Cycle]:
        """This leaves out a sample of nothing but what the user has mapped to `ignore`."""
        cycles = [self.read_one(record, form) for record in records]
        return [cycle for cycle in cycles if cycle.readings or cycle.problem]

    def _sort_ours(self, source: dict[str, Any]) -> Fields:
        """Its names are those of the bundle that was in force when it was held, or of none."""
        named = source.get(VALUES) or {}
        fields = self._plain.sort({key: one for key, one in source.items() if key != VALUES})
        for channel, name in self._channels.rename(tuple(named)).items():
            fields.readings[channel] = name, named[name]
        return fields

    def _read_sent(self, sent: Any, channel: str | None) -> list[Cycle]:
        form = Form.SELECTED if self._selector or channel is not None else Form.SENT
        try:
            if self._selector:
                records = self._selector.records(sent)
            elif not (records := sent if isinstance(sent, list) else [sent]):
                raise UnusableError("invalid", "the array is empty", keep=False)
            if len(records) > MAX_ARRAY_CYCLES:
                detail = f"an array holds 1 to {MAX_ARRAY_CYCLES} cycles, not {len(records)}"
                raise UnusableError("too_large", detail, keep=False)
        except UnusableError as problem:
            source = sent if channel is None else {channel: sent}
            return [Cycle(source, problem=problem.with_traceback(None))]
        if channel is not None:
            records = [self._of_channel(channel, record) for record in records]
        elif self._has_tags:
            by_time = bool(self._sampling and self._sampling.by_clock)
            records = self.tags.join(records, by_time=by_time)
        cycles = self.read_records(records, form)
        if self._selector and channel is None and cycles and not any(c.readings for c in cycles):
            # The fault may be in `select`, so what is held must be the message as it was sent.
            cycles[0].source, cycles[0].form = sent, Form.SENT
            return cycles[:1]
        return cycles

    def _of_channel(self, channel: str, record: Any) -> dict[str, Any]:
        """A reading from a sensor's own topic, with the time or counter that stands beside it."""
        if not isinstance(record, dict):
            return {channel: record}
        if channel in record:
            return record
        meanings = {key: self.sorter.meaning(key) for key in record}
        kept = (TIME, LIFE, ENGINE, FLEET)
        beside = {key: record[key] for key, m in meanings.items() if m.role in kept or m.is_source}
        columns = self._settings.columns
        own = {columns[k] if columns.get(k) in (VALUE, QUALITY) else k: record[k] for k in record}
        return beside | {channel: own}

    def _read_names(self, cycle: Cycle, fields: Fields) -> None:
        """Whose it is, where the payload says so."""
        if LABEL in fields.roles:
            _, key, value = fields.roles[LABEL]
            if ENGINE not in fields.roles and (label := values.name(value)):
                cycle.label = key[:80], label
            fields.leave_unread(LABEL)
        for role in self._in_payload:
            if role in fields.roles:
                if not (name := values.name(fields.get(role))):
                    raise UnusableError("invalid", f"the {role}'s name must be {NAME_RULE}")
                if role == FLEET and not self._settings.takes(name):
                    raise UnusableError("unmapped", f"the fleet {name} is not among `fleets`")
                setattr(cycle, role, name)
            elif role not in self._in_topic and (role == ENGINE or len(self._settings.fleets) != 1):
                raise UnusableError("unmapped", f"no field names the {role}; map one in `columns`")

    def _read_cycle(self, cycle: Cycle, fields: Fields) -> None:
        if CYCLE not in fields.roles:
            raise UnusableError(
                "unmapped",
                "no field is called cycle; map one in `columns`, or for samples set `cycle_from`",
            )
        cycle.number = values.whole(fields.get(CYCLE), 0)
        if cycle.number is None:
            raise UnusableError("invalid", "cycle: write a whole number from 0 to 2147483647")
        if TIME in fields.roles:
            cycle.time = values.time_text(fields.get(TIME))
            if not cycle.time:
                fields.leave_unread(TIME)
        self._read_life(cycle, fields)
        if not (fields.readings or SENSORS in fields.roles or SETTINGS in fields.roles):
            raise self._rows.no_channel()
        self._rows.fill(cycle, fields, is_sample=False)
        if fields.unread:
            cycle.unread = to_json(fields.unread, inf_nan_mode="null").decode()

    def _read_sample(self, cycle: Cycle, fields: Fields) -> None:
        assert self._sampling
        name, given = self._sampling.source, fields.source
        if given is None and name in (TIME, CYCLE):
            given = fields.get(name)
        if self._sampling.by_clock:
            cycle.position = cycle.moment = values.ticks(given)
            if cycle.position is None and (given is not None or name != TIME):
                detail = "write it like 2027-01-02T10:00:00Z, or as a time since 1970"
                raise UnusableError("invalid", f"{name} is missing or is no time; {detail}")
        else:
            cycle.moment, count = values.ticks(fields.get(TIME)), values.number(given)
            if count is None or count < 0 or count > MAX_POSITION:
                raise UnusableError("invalid", f"{name} is no number from 0 to {MAX_POSITION:,}")
            cycle.position = None if isnan(count) else round(count * TICKS)
        self._read_life(cycle, fields)
        has_counter = cycle.position is not None and not self._sampling.by_clock
        if fields.readings or has_counter or SENSORS in fields.roles:
            self._rows.fill(cycle, fields, is_sample=True)
            if fields.unread:
                cycle.unread = to_json(fields.unread, inf_nan_mode="null").decode()
        elif not self._all_ignored(fields):
            raise self._rows.no_channel()

    def _all_ignored(self, fields: Fields) -> bool:
        """Whether the user has mapped to `ignore` all that could be a reading, and there is any."""
        ignored = {
            name
            for name in fields.unread
            if IGNORE in (self.sorter.meaning(key).role for key in (name, name.split(".")[-1]))
        }
        others = (value for name, value in fields.unread.items() if name not in ignored)
        return bool(ignored) and all(isinstance(value, str) for value in others)

    def _read_life(self, cycle: Cycle, fields: Fields) -> None:
        if LIFE in fields.roles:
            cycle.life = values.whole(fields.get(LIFE), 1)
            if cycle.life is None:
                fields.leave_unread(LIFE)
