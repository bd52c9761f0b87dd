"""Finds the daemon, and streams a schedule at it no faster than it answers."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.messages import Status
from rulwatch_daemon.mqtt.link import Delivery, Link
from rulwatch_daemon.mqtt.remote import temporary_link
from rulwatch_daemon.mqtt.topics import SPARKPLUG
from rulwatch_daemon.names import NAME_RULE, REPLAY_PREFIX, is_name
from rulwatch_daemon.settings import Settings
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import RulwatchError
from rulwatch_replay.ledger import Ledger
from rulwatch_replay.receipts import ReceiptLedger

PATIENCE = 60.0  # seconds without a word from the daemon
NAP = 0.05  # seconds; the longest wait between two looks at the clock


class ReplayError(RulwatchError):
    """A replay cannot start, or cannot go on."""


@dataclass(frozen=True)
class Target:
    """Where a replay goes."""

    settings: Settings
    fleet: str
    daemon: Status
    wildcards_get_retained: bool = True  # on RabbitMQ only a filter without one does

    @property
    def channels(self) -> Channels:
        return Channels(self.daemon.settings, self.daemon.sensors)

    @property
    def used(self) -> Channels:
        kinds = self.daemon.settings, self.daemon.sensors
        return Channels(*(tuple(c for c in kind if c not in self.daemon.unused) for kind in kinds))

    def ledger(self, table: Table) -> Ledger:
        """A daemon without a bundle has no channels of its own, and takes the table's by name."""
        if self.daemon.cap:
            return Ledger(table)
        return ReceiptLedger(table, by_name=not self.channels.names)

    def cycle_topic(self, engine: str) -> str:
        write = self.settings.topics.level
        holes = {"{fleet}": write(self.fleet), "{engine}": write(engine), "+": "replay"}
        return "/".join(holes.get(level, level) for level in self.daemon.cycle_topic.split("/"))


def fresh_fleet() -> str:
    return f"{REPLAY_PREFIX}{time.strftime('%H%M%S')}-{secrets.token_hex(3)}"


def find_target(
    settings: Settings, fleet: str, *, force: bool = False, patience: float = PATIENCE
) -> Target:
    """Wait for a daemon that takes `fleet`, and make sure that no real planner would be paged."""
    if not is_name(fleet):
        raise ReplayError(f"{fleet[:200]!r} cannot be a fleet; a name is {NAME_RULE}")
    if not (force or fleet.startswith(REPLAY_PREFIX)):
        raise ReplayError(
            f"the alerts of fleet {fleet} would look real; use --fleet {REPLAY_PREFIX}{fleet},"
            " or add --force"
        )
    daemons: dict[str, Status] = {}
    deadline = time.monotonic() + patience
    with temporary_link(settings) as link:
        deliveries = _subscribe(link, [f"{settings.prefix}/daemon/+/status"])
        by_wildcard = bool(deliveries)
        if not by_wildcard:
            deliveries = _subscribe(link, [settings.topics.of_daemon("status")])
        while True:
            daemons |= {one.topic: _status(one) for one in deliveries if one.payload}
            takers = [one for one in daemons.values() if fleet in (one.fleets or [fleet])]
            # One that is offline counts too: a replay would crowd real cycles out of its queue.
            if not force and (busy := next((one for one in takers if one.real_engines), None)):
                raise ReplayError(
                    f"daemon {busy.name} watches real engines; replay at another, or add --force"
                )
            if online := next((one for one in takers if one.state == "online"), None):
                # Its receipts would reprocess what real engines have in quarantine.
                if not (online.cap or fleet.startswith(REPLAY_PREFIX)):
                    raise ReplayError(
                        f"daemon {online.name} predicts no RUL, so it takes a replay only as a"
                        f" fleet that begins {REPLAY_PREFIX}; load real ones with `rulwatch import`"
                    )
                return Target(settings, fleet, online, by_wildcard)
            if time.monotonic() > deadline:
                raise ReplayError(_no_daemon(settings, fleet, list(daemons.values())))
            deliveries = _receive(link, NAP)


def stream(
    target: Target, ledger: Ledger, *, rate: float | None = None, patience: float = PATIENCE
) -> Iterator[None]:
    """Send the ledger's rows, at most `rate` a second, and yield whenever there may be news.

    It ends when all are answered, or when no answer has come for `patience` seconds.
    """
    _check_topics(target, ledger.table.names)
    topics = {name: target.cycle_topic(name) for name in ledger.table.names}
    ours = target.settings.topics
    stem = f"{ours.prefix}/{ours.level(target.fleet)}/"

    def enter(deliveries: list[Delivery]) -> None:
        for topic, payload, *_ in deliveries:
            engine, _, leaf = topic.removeprefix(stem).partition("/")
            try:
                ledger.receive(ours.name(engine), leaf, payload)
            except (ValueError, KeyError, TypeError):
                raise _foreign(topic) from None

    enter(_retained_by_name(target, ledger.table.names))
    with temporary_link(target.settings) as link:
        leaves = ("prediction" if target.daemon.cap else "response", "rejected", "alert/+")
        enter(_subscribe(link, [f"{stem}+/{leaf}" for leaf in leaves]))
        _check_unseen(target.fleet, ledger)
        ledger.alerts.clear()  # they were retained, and are an earlier replay's
        start = last_news = time.monotonic()
        unconfirmed = 0
        while (unconfirmed or not ledger.done) and time.monotonic() - last_news < patience:
            count = min(ledger.room, link.window - unconfirmed)
            if rate:
                count = int(min(count, (time.monotonic() - start) * rate + 1 - ledger.sent))
            for _ in range(count):
                engine, message = ledger.send()
                link.publish(topics[engine], message)
                unconfirmed += 1
            while unconfirmed < link.window and (asked := ledger.ask()):
                link.publish(ours.of_engine(target.fleet, asked[0], "command"), asked[1])
                unconfirmed += 1
            news = ledger.answered, ledger.reached
            enter(_receive(link, NAP))
            unconfirmed -= _confirmed(link)
            if (ledger.answered, ledger.reached) != news or not (ledger.waiting or unconfirmed):
                last_news = time.monotonic()
            yield


def _check_topics(target: Target, engines: Sequence[str]) -> None:
    if odd := [name for name in engines if not is_name(name)]:
        raise ReplayError(f"rename engine {odd[0][:200]!r}; in a topic, a name is {NAME_RULE}")
    levels = target.daemon.cycle_topic.split("/")
    if "{engine}" not in levels or "{channel}" in levels or levels[0] == SPARKPLUG:
        raise ReplayError(
            f"daemon {target.daemon.name} reads {target.daemon.cycle_topic}, where a replay cannot"
            " send cycles; replay at a daemon with no cycle_topic"
        )


def _retained_by_name(target: Target, engines: Sequence[str]) -> list[Delivery]:
    """These engines' predictions from an earlier replay, where a wildcard would not get them."""
    if target.wildcards_get_retained or not engines:
        return []
    of_engine = target.settings.topics.of_engine
    with temporary_link(target.settings) as link:
        return _subscribe(link, [of_engine(target.fleet, name, "prediction") for name in engines])


def _receive(link: Link, timeout: float) -> list[Delivery]:
    link.pump(timeout)
    if link.lost:
        raise BrokerError(link.lost)
    return link.take()


def _subscribe(link: Link, filters: list[str]) -> list[Delivery]:
    """Subscribe, and return what is retained. It has all come once a second request is met."""
    retained = []
    for batch in (filters, [f"{filters[0]}/end"]):
        # The session ends with the connection, so acknowledging would buy nothing.
        link.subscribe(batch, qos=0)
        while not link.ready:
            retained += _receive(link, NAP)
    return retained


def _confirmed(link: Link) -> int:
    receipts, link.receipts = link.receipts, []
    if refusal := next((refusal for _, refusal in receipts if refusal), None):
        raise BrokerError(f"the broker refused a cycle or a command ({refusal}); check its ACL")
    return len(receipts)


def _status(delivery: Delivery) -> Status:
    try:
        return Status.model_validate_json(delivery.payload)
    except ValidationError:
        raise _foreign(delivery.topic) from None


def _foreign(topic: str) -> ReplayError:
    return ReplayError(f"the message on {topic} is not from this release of rulwatch; clear it")


def _no_daemon(settings: Settings, fleet: str, daemons: list[Status]) -> str:
    if other := next((one for one in daemons if one.state == "online"), None):
        return (
            f"daemon {other.name} takes only the fleets {', '.join(other.fleets)}, not {fleet};"
            f" add one that begins {REPLAY_PREFIX} to its `fleets`, and name it with --fleet"
        )
    return (
        f"no daemon is online at {settings.broker}; start one with `rulwatch run`,"
        f" or give --config if its name is not {settings.name}"
    )


def _check_unseen(fleet: str, ledger: Ledger) -> None:
    """The daemon does not answer a repeat, so waiting for one would only time out."""
    table = ledger.table
    known = np.array([ledger.newest.get(name, {}).get("cycle", -1) for name in table.names])
    if (seen := table.cycles <= known[table.engines]).any():
        name = table.names[table.engines[seen.argmax()]]
        raise ReplayError(
            f"engine {fleet}/{name} is at cycle {ledger.newest[name]['cycle']} already;"
            " leave out --fleet to get a fresh one"
        )
