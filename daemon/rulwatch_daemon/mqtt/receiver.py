"""Hands the broker's messages to the core: decoded, and each only once."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b

from rulwatch_daemon import metrics
from rulwatch_daemon.core.monitor import CommandIn, CyclesIn, Input, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.inputs.commands import read_command
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.messages import Rejection
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.names import NAME_RULE, is_name
from rulwatch_daemon.store import Store, packets


class Receiver:
    def __init__(self, store: Store, policy: Policy) -> None:
        self._store, self._topics = store, policy.settings.topics
        self._reader = CycleReader.of(policy)
        self.monitor = Monitor(store, policy, self._reader)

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
        inputs = [None if is_repeat else self._decode(message) for message, is_repeat in pairs]
        taken = self.monitor.take(inputs, time_is_up)
        self._store.after_commit(partial(metrics.REPEATS.inc, sum(repeats[:taken])))
        done = zip(batch[:taken], digests, strict=False)
        packets.remember_digests(self._store, {one.mid: digest for one, digest in done if one.qos})
        return taken

    def _decode(self, message: Delivery) -> Input:
        route = self._topics.route(message.topic)
        if route is None or not (is_name(route.fleet) and is_name(route.engine)):
            rule = f"each name is {NAME_RULE}" if route else "this daemon does not take it"
            return Rejection(reason="bad_topic", detail=f"{message.topic[:300]!r}: {rule}")
        if route.kind == "cycle":
            return CyclesIn(route.fleet, route.engine, self._reader.read(message.payload))
        if not message.payload:  # it only removes a retained command
            return None
        return CommandIn(route.fleet, route.engine, read_command(message.payload))


def _digest(message: Delivery) -> bytes:
    return blake2b(message.topic.encode() + b"\0" + message.payload, digest_size=16).digest()
