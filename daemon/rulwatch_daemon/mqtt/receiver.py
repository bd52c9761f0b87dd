"""Hands the broker's messages to the core: decoded, and each only once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import blake2b

from rulwatch_daemon import metrics
from rulwatch_daemon.core.monitor import CommandIn, CyclesIn, Input, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.inputs.commands import read_command
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.messages import Rejection
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.mqtt.order import Place
from rulwatch_daemon.mqtt.topics import BROKER_VERSION, SPARKPLUG, Route
from rulwatch_daemon.names import NAME_RULE, REPLAY_PREFIX, is_name
from rulwatch_daemon.store import Store, packets

MOST_UNACKNOWLEDGED = 2048  # a packet id that lies further ahead is taken for an old one


class Receiver:
    def __init__(self, store: Store, policy: Policy) -> None:
        self._store, self._topics = store, policy.settings.topics
        self._reader = CycleReader.of(policy)
        self.monitor = Monitor(store, policy, self._reader)
        self._route = lru_cache(maxsize=2**15)(self._find_route)
        self._sparkplug = None
        if self._topics.is_sparkplug:
            from rulwatch_daemon.inputs.sparkplug import SparkplugReader  # it needs an extra

            rebirths = policy.settings.sparkplug_rebirth
            self._sparkplug = SparkplugReader(store, self._reader, ask_rebirths=rebirths)

    def empty_caches(self) -> None:
        self._route.cache_clear()
        self.monitor.empty_caches()

    def take_requests(self) -> list[tuple[str, bytes]]:
        """The topics and payloads that ask Sparkplug nodes for a rebirth."""
        if not self._sparkplug:
            return []
        requests, self._sparkplug.requests = self._sparkplug.requests, []
        return requests

    def take(
        self, batch: Sequence[Delivery], time_is_up: Callable[[], bool] = lambda: False
    ) -> int:
        """Within the monitor's transaction, take messages until the time is up. Return how many.

        After a crash between commit and acknowledgement, the broker delivers them again. The core
        knows a stored cycle for a repeat, but would count a rejected one twice. So a redelivery is
        dropped here, if it equals the last message under its packet id.
        """
        digests = [_digest(message) for message in batch]
        seen: dict[int, bytes] = {}  # by packet id
        repeats = []
        for message, digest in zip(batch, digests, strict=True):
            mid = message.mid
            last = message.dup and (seen.get(mid) or packets.last_digest(self._store, mid))
            repeats.append(message.qos > 0 and digest == last)
            seen[mid] = digest
        pairs = zip(batch, repeats, strict=True)
        inputs = (None if is_repeat else self._decode(message) for message, is_repeat in pairs)
        if self._sparkplug:  # decoding changes what it remembers, so it must not run ahead
            taken = 0
            while taken < len(batch) and not (taken and time_is_up()):
                if not self._make_way(batch[taken], time_is_up):
                    break
                taken += self.monitor.take([next(inputs)])
            self._sparkplug.save()
        else:
            taken = self.monitor.take(inputs, time_is_up)
        self._store.count(metrics.REPEATS.inc, sum(repeats[:taken]))
        done = zip(batch[:taken], digests, strict=False)
        packets.remember_digests(self._store, {one.mid: digest for one, digest in done if one.qos})
        new = [
            one.mid for one, old in zip(batch[:taken], repeats, strict=False) if one.qos and not old
        ]
        if new and self.monitor.policy.sampling:
            self._store.remember("packet_id", new[-1])
        return taken

    def locate(self, message: Delivery, last_packet_id: int) -> list[Place]:
        """Where a message stands among the others, for putting late redeliveries in order.

        Cycles have numbers. Samples do not, so they go by the broker's packet ids, counted from
        the last that was committed before this connection.
        """
        if self.monitor.policy.sampling:
            ahead = (message.mid - last_packet_id) % packets.PACKET_IDS
            is_ahead = message.qos and ahead <= MOST_UNACKNOWLEDGED
            return [Place("packets", ahead, ahead, 1)] if is_ahead else []
        decoded = self._decode(message)
        if isinstance(decoded, CommandIn):
            return [Place((decoded.fleet, decoded.engine), None)]
        numbers: dict[tuple[str, str], list[int]] = {}
        if isinstance(decoded, CyclesIn):
            for cycle in decoded.cycles:
                if cycle.number is not None:
                    names = cycle.fleet or decoded.fleet, cycle.engine or decoded.engine
                    numbers.setdefault(names, []).append(cycle.number)
        return [
            Place(names, min(own), max(own), packets.cycle_due(self._store, *names))
            for names, own in numbers.items()
        ]

    def _make_way(self, message: Delivery, time_is_up: Callable[[], bool]) -> bool:
        route = self.monitor.busy and self._find_route(message.topic)
        if not isinstance(route, Route):
            return True
        return self.monitor.make_way_for(route.fleet, route.engine, time_is_up)

    def _find_route(self, topic: str) -> Route | Rejection:
        route = self._topics.route(topic)
        if route is None or not (is_name(route.fleet) and is_name(route.engine)):
            rule = f"each name is {NAME_RULE}" if route else "this daemon does not take it"
            return Rejection(reason="bad_topic", detail=f"{topic[:300]!r}: {rule}")
        return route

    def _decode(self, message: Delivery) -> Input:
        topic, payload = message.topic, message.payload
        route = self._route(topic) if len(topic) < 1000 else self._find_route(topic)
        if self._sparkplug and topic.startswith(f"{SPARKPLUG}/") and topic.count("/") >= 3:
            cycles = self._sparkplug.read(topic, payload, wanted=isinstance(route, Route))
            if isinstance(route, Route):
                return CyclesIn(route.fleet, route.engine, cycles)
            return route if self._topics.route(topic) else None
        if isinstance(route, Rejection):
            # The daemon asks for the version itself, and an alert is its own, echoed.
            return None if topic == BROKER_VERSION or self._topics.is_alert(topic) else route
        if route.kind == "cycle":
            return CyclesIn(route.fleet, route.engine, self._read(route, message))
        if not message.payload:  # it only removes a retained command
            return None
        return CommandIn(route.fleet, route.engine, read_command(message.payload))

    def _read(self, route: Route, message: Delivery) -> list[Cycle]:
        policy = self.monitor.policy
        is_shaped = policy.sampling or policy.settings.select
        may_be_ours = is_shaped and route.fleet.startswith(REPLAY_PREFIX)
        if may_be_ours and (cycles := self._reader.read_replayed(message.payload)):
            return cycles
        cycles = self._reader.read(message.payload, route.channel)
        if message.retained and policy.sampling:
            # It comes again at each connection, and without a time it would pass for new.
            return [cycle for cycle in cycles if cycle.moment is not None or cycle.problem]
        return cycles


def _digest(message: Delivery) -> bytes:
    return blake2b(message.topic.encode() + b"\0" + message.payload, digest_size=16).digest()
