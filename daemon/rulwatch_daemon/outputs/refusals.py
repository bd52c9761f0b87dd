"""What the broker refuses to take. It outlasts a connection, and does no I/O.

A broker may refuse a publish by hanging up, and not say which (MQTT-3.3.5-2). Sending the outbox
again would then end every connection at the same message. So the topics that were in flight at a
loss are *suspects*, and go one at a time. One that ends the connection on its own is *barred*, and
gets another trial after a pause.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rulwatch_daemon import health
from rulwatch_daemon.store.outbox import EventKind

FIRST_TRIAL, LAST_TRIAL = 5.0, 300.0  # seconds between a refusal and the next trial in its group
LOSSES = 2  # with a topic alone in flight, before it is barred. One may be chance.
MANY = 10  # so many barred topics suggest that their whole group is denied


class Publication(NamedTuple):
    """An event, or the daemon's status, as it goes to the broker."""

    id: int
    kind: EventKind | Literal["status"]
    topic: str
    message: str
    retain: bool
    group: tuple[str | None, str]  # the fleet and the topic's end, which ACLs tend to treat alike

    @property
    def must_arrive(self) -> bool:
        """Rejections and responses are not tried again, or a flood of them would fill the disk."""
        return self.kind not in ("rejection", "response")


@dataclass
class _Group:
    """A group with barred topics. Each trial may cost a connection, so they share one pause."""

    pause: float
    barred: set[str] = field(default_factory=set)
    tried: set[str] = field(default_factory=set)  # these wait until the others have had a trial
    has_open_topic: bool = False
    next_trial: float = 0.0
    trial_unused: bool = False  # whether one was already due when the outbox was last gone through

    def bars(self, one: Publication) -> bool:
        all_denied = len(self.barred) >= MANY and not (self.has_open_topic and one.must_arrive)
        return all_denied or one.topic in self.barred


class Refusals:
    def __init__(self) -> None:
        self._suspects: dict[str, int] = {}  # how often each was alone in flight at a loss
        self._groups: dict[tuple[str | None, str], _Group] = {}
        self._reasons: dict[str, dict[str, str]] = defaultdict(dict)  # by kind, then topic

    def allows(self, one: Publication) -> bool:
        group = self._groups.get(one.group)
        if not (group and group.bars(one)):
            return True
        return time.monotonic() >= group.next_trial and one.topic not in group.tried

    def goes_alone(self, one: Publication) -> bool:
        group = self._groups.get(one.group)
        is_doubtful = group is not None and (group.bars(one) or not group.has_open_topic)
        return is_doubtful or one.topic in self._suspects

    def starting_over(self) -> None:
        """The outbox will be gone through from its beginning."""
        for group in self._groups.values():
            if group.trial_unused:
                group.tried.clear()
            group.trial_unused = time.monotonic() >= group.next_trial

    def answered(self, one: Publication) -> bool:
        """The broker sent a receipt, and so did not hang up. Return whether that lifts a bar."""
        self._suspects.pop(one.topic, None)
        if not (group := self._groups.get(one.group)):
            return False
        was_barred, group.has_open_topic = group.bars(one), True
        group.barred.discard(one.topic)
        if not group.barred:
            del self._groups[one.group]
        elif was_barred:
            group.pause = FIRST_TRIAL
            group.tried.clear()
        return was_barred

    def hung_up(self, in_flight: Collection[Publication], *, alone: bool) -> Publication | None:
        """Return the message that the broker refused, once that is certain.

        `alone` says that the one in flight was sent on its own, as `goes_alone` asked.
        """
        for one in in_flight:
            self._suspects[one.topic] = self._suspects.get(one.topic, 0) + alone
        if not alone:
            return None
        (one,) = in_flight
        group = self._groups.get(one.group) or _Group(FIRST_TRIAL)
        if group.bars(one):
            group.pause = min(2 * group.pause, LAST_TRIAL)
        elif self._suspects[one.topic] < LOSSES:
            return None
        del self._suspects[one.topic]
        self._groups[one.group] = group
        group.barred.add(one.topic)
        if one.must_arrive:
            group.tried.add(one.topic)
        if group.tried >= group.barred and len(group.barred) < MANY:
            group.tried.clear()
        group.next_trial, group.trial_unused = time.monotonic() + group.pause, False
        return one

    def forget_suspects(self) -> None:
        """The broker is down, which explains the last loss."""
        self._suspects.clear()

    def undelivered(self, one: Publication, reason: str) -> None:
        """The daemon is unhealthy until a message on this topic is `delivered`."""
        self._reasons[one.kind].setdefault(one.topic, reason)
        self._report(one.kind)

    def delivered(self, one: Publication) -> None:
        if self._reasons[one.kind].pop(one.topic, None):
            self._report(one.kind)

    def _report(self, kind: str) -> None:
        what = "the status" if kind == "status" else f"{kind}s"
        problems = (
            f"the broker refuses {what}, as on {topic} ({reason}); "
            "check its ACL, and run rulwatch doctor"
            for topic, reason in self._reasons[kind].items()
        )
        health.report(f"refused {kind}", next(problems, None))
