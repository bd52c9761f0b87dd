"""Puts back in order what a broker redelivers late.

NATS sends new messages as soon as a client is back, and the unacknowledged older ones up to 30
seconds later. Cycle 90 would then arrive before cycles 41 to 89, be taken for wild, and move an
alert. So for a while after resuming a session, a message that skips ahead waits for the gap to
fill. It waits unacknowledged, so the broker still has it if the daemon dies.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import NamedTuple

from rulwatch_daemon.mqtt.link import Delivery

WAIT = 40.0  # seconds after connecting. A gap that is still open then is real.
MAX_HELD_BYTES = 64 * 2**20


class Place(NamedTuple):
    """Where a message stands in a sequence, such as cycles 5 to 7 of one engine."""

    sequence: Hashable
    first: int | None  # None for a command, which must stay behind all that came before it
    last: int = 0
    due: int = 0  # the number that comes next, according to the store


class _Held(NamedTuple):
    number: int
    arrival: int
    delivery: Delivery
    places: list[Place]


class Resequencer:
    """For one connection. After `seconds` it lets everything through as it comes."""

    def __init__(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        self._due: dict[Hashable, int] = {}
        self._held: dict[Hashable, list[_Held]] = defaultdict(list)  # a heap for each sequence
        self._held_ids: set[int] = set()
        self._held_bytes = 0
        self._arrivals = count()

    @property
    def holding(self) -> bool:
        return bool(self._held_ids)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._until - time.monotonic())

    def sort(
        self, deliveries: list[Delivery], locate: Callable[[Delivery], list[Place]]
    ) -> list[Delivery]:
        """Return those that can be taken now, with any that were waiting for them."""
        if not (self.seconds_left or self.holding):
            return deliveries
        ready: list[Delivery] = []
        for delivery in deliveries:
            if delivery.qos and delivery.mid in self._held_ids:
                continue  # the broker tired of waiting for our acknowledgement
            places = locate(delivery)
            ready += self._give_up(place.sequence for place in places if place.first is None)
            ready += self._offer(delivery, places)
        if not self.seconds_left or self._held_bytes > MAX_HELD_BYTES:
            ready += self._give_up(list(self._held))
        return ready

    def _offer(self, delivery: Delivery, places: list[Place]) -> list[Delivery]:
        ready, offers = [], [(delivery, places)]
        for one, its_places in offers:  # it grows as gaps close
            # At QoS 0 nobody else has a copy, so that is never held.
            if one.qos and (gap := next(filter(self._skips_ahead, its_places), None)):
                held = _Held(gap.first or 0, next(self._arrivals), one, its_places)
                heapq.heappush(self._held[gap.sequence], held)
                self._held_ids.add(one.mid)
                self._held_bytes += len(one.payload)
                continue
            ready.append(one)
            for place in its_places:
                if place.first is None:  # a command may change which number is due
                    self._due.pop(place.sequence, None)
                    continue
                due = self._due[place.sequence] = max(self._due_in(place), place.last + 1)
                heap = self._held[place.sequence]
                while heap and heap[0].number <= due:
                    offers.append(self._release(heap))
        return ready

    def _give_up(self, sequences: Iterable[Hashable]) -> list[Delivery]:
        """Take the gaps in these sequences for real."""
        ready = []
        for sequence in sequences:
            while heap := self._held[sequence]:
                delivery, places = self._release(heap)
                ready += self._offer(delivery, [place._replace(first=0) for place in places])
        return ready

    def _release(self, heap: list[_Held]) -> tuple[Delivery, list[Place]]:
        _, _, delivery, places = heapq.heappop(heap)
        self._held_ids.remove(delivery.mid)
        self._held_bytes -= len(delivery.payload)
        return delivery, places

    def _skips_ahead(self, place: Place) -> bool:
        return place.first is not None and place.first > self._due_in(place)

    def _due_in(self, place: Place) -> int:
        return self._due.get(place.sequence, place.due)
