"""The daemon's presence on the broker: its session, its status, and getting back after a loss."""

import random
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Literal

import structlog

from rulwatch_daemon import health, metrics
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.messages import Status
from rulwatch_daemon.mqtt import order
from rulwatch_daemon.mqtt.link import Delivery, Link
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.mqtt.session import SessionWatch
from rulwatch_daemon.outputs.mqtt import MqttSender
from rulwatch_daemon.outputs.refusals import Refusals

FIRST_DELAY, LAST_DELAY = 0.25, 15.0  # seconds between attempts to connect
STEADY = 30  # seconds after which a connection counts as having worked
STOP_TIMEOUT = 3  # seconds that a stop waits for the broker
NOT_CONNECTED = "the broker is not connected"

log = structlog.get_logger()
_VERSION = version("rulwatch")


def status(
    monitor: Monitor, state: Literal["online", "offline"], problems: tuple[str, ...]
) -> Status:
    policy, topics = monitor.policy, monitor.policy.settings.topics
    known, used = policy.channels.known, set(policy.channels.used.names)
    return Status(
        state=state,
        name=topics.daemon,
        version=_VERSION,
        bundle=policy.label,
        confidence=policy.settings.confidence,
        settings=known.settings,
        sensors=known.sensors,
        unused=tuple(name for name in known.names if name not in used),
        cap=policy.cap,
        cycle_topic=topics.cycle_template,
        fleets=topics.fleets,
        real_engines=monitor.engines.census().any_real,
        problems=problems,
    )


@dataclass
class BrokerMemory:
    """What one connection learns of the broker, and the next needs to know."""

    refusals: Refusals = field(default_factory=Refusals)
    hung_up_on_trial: bool = False  # whether the last connection ended on a message on trial
    wait_left: float | None = None  # for late redeliveries, if the last one ended while it waited


class Connection:
    """A link with the daemon's persistent session, and the sender that uses it."""

    def __init__(self, monitor: Monitor, memory: BrokerMemory) -> None:
        store, settings = monitor.store, monitor.policy.settings
        self._topics, self._memory = settings.topics, memory
        self._topic = self._topics.of_daemon("status")
        self._announced: Status | None = None
        self._reposted_at = time.monotonic()
        will = (self._topic, status(monitor, "offline", ()).model_dump_json())
        try:
            self.link = link = Link(
                settings,
                f"rulwatch-{settings.name}",
                will,
                lasting=True,
                is_echo=self._topics.is_alert,
            )
        except BrokerError:
            memory.refusals.forget_suspects()
            memory.hung_up_on_trial = False
            raise
        self.sender = MqttSender(store, link, self._topics, memory.refusals)
        self.order, self._session = order.Resequencer(0), SessionWatch(link)
        self._last_packet_id = store.recall("packet_id") or 0

    def begin(self, monitor: Monitor, *, after_loss: bool) -> None:
        """Subscribe, and queue whatever the broker may have lost."""
        store, topics, link = monitor.store, self._topics, self.link
        self._session.connected(store, monitor.policy.settings)
        # Mosquitto redelivers at once, and MQTT 5 has every broker do so (MQTT-4.4.0-1).
        if link.session_present and not (link.is_v5 or self._session.is_mosquitto):
            wait = self._memory.wait_left
            self.order = order.Resequencer(order.WAIT if wait is None else wait)
        inputs = topics.input_filters()
        echoes = [] if link.is_v5 else topics.filters("alert/+")
        # A persistent session keeps filters that the configuration no longer has.
        if dropped := set(store.recall("filters") or ()) - {*inputs, *echoes}:
            link.unsubscribe(sorted(dropped))
        link.subscribe(inputs)
        if echoes:
            link.subscribe(echoes, qos=0)
        with store.transaction():
            store.remember("filters", inputs + echoes)
            self.sender.resume()
            if not link.session_present:
                store.remember("packet_id", None)
            if not (link.session_present and self._memory.hung_up_on_trial):
                # A broker that crashed may still have our session, but outdated retained messages.
                self.sender.repost(everything=after_loss or not link.session_present)

    def announce(self, monitor: Monitor) -> None:
        """Publish the status once subscribed, and again whenever it changes."""
        if not self.link.ready:
            return
        if self._announced is None:
            self._session.subscribed(monitor.store)
            metrics.BROKER_CONNECTED.set(1)
            health.report("broker", None)
            log.info("online", broker=self.link.url)
        now = status(monitor, "online", health.problems())
        if self._repeat_alerts(monitor) or now != self._announced:
            self.sender.announce(now.model_dump_json())
            self._announced = now
        if self.sender.idle:  # it sends nothing while a subscription is unconfirmed
            self._session.ask_if_due()

    def read(self, receiver: Receiver) -> list[Delivery]:
        """The messages that have come for the core, and can be taken now."""
        locate = partial(receiver.locate, last_packet_id=self._last_packet_id)
        self._session.read(deliveries := self.link.take())
        return self.order.sort(deliveries, locate)

    def keep_alive(self) -> None:
        """Within a long transaction, when the store must not be asked, show that we live."""
        problems = health.problems()
        if self._announced and self._announced.problems != problems:
            self._announced = self._announced.model_copy(update={"problems": problems})
            text = self._announced.model_dump_json()
            self.link.publish_once(self._topic, text.encode(), retain=True)
            self.sender.announce(text)  # again afterwards, with a receipt
        self.link.pump(0)

    def note_loss(self) -> bool:
        """Return whether the broker may have hung up in order to refuse a message."""
        # Or else connections that never last would keep a real gap waiting for ever.
        self._memory.wait_left = self.order.seconds_left if self.order.holding else None
        self._memory.hung_up_on_trial = self.sender.note_loss()
        return self._memory.hung_up_on_trial

    def close(self, monitor: Monitor) -> None:
        """A clean disconnect sends no will, so say `offline` first."""
        metrics.BROKER_CONNECTED.set(0)
        link, problems = self.link, health.problems()
        if not health.is_reported("broker"):  # or else it has been, with the cause
            health.report("broker", NOT_CONNECTED)
        if not link.lost:
            offline = status(monitor, "offline", problems).model_dump_json()
            mid = link.publish(self._topic, offline, retain=True)
            link.take()  # unacknowledged, so the broker keeps them for us
            with suppress(BrokerError):
                link.wait(lambda: any(mid == receipt[0] for receipt in link.receipts), STOP_TIMEOUT)
        link.close()

    def _repeat_alerts(self, monitor: Monitor) -> bool:
        """Stand in for retained messages, if `repeat_seconds` asks. Return whether it was time."""
        seconds = monitor.policy.settings.repeat_seconds
        if not seconds or time.monotonic() < self._reposted_at + seconds:
            return False
        self._reposted_at = time.monotonic()
        with monitor.store.transaction():
            self.sender.repost(everything=False)
        return True


class Backoff:
    """When to try the broker again, and what a run of losses means."""

    def __init__(self) -> None:
        self.next_attempt = 0.0
        self.had_loss = False
        self._delay = FIRST_DELAY
        self._connected_at = 0.0
        self._short_connections: deque[float] = deque(maxlen=3)
        health.report("broker", NOT_CONNECTED)

    def connected(self) -> None:
        self._connected_at = time.monotonic()

    def failed(self, cause: str) -> None:
        self._short_connections.clear()
        self._wait(cause)

    def lost(self, cause: str, name: str, *, on_trial: bool) -> None:
        """A loss `on_trial` brings a refused topic nearer to being barred, so it is no setback."""
        self.had_loss = True
        lasted = time.monotonic() - self._connected_at
        if lasted > STEADY or on_trial:
            self._delay = FIRST_DELAY
            self._short_connections.clear()
        if on_trial:
            cause += "; it may be refusing a publish"
        else:
            self._short_connections.append(lasted)
        # Mosquitto gives no reason when it evicts a client for another with the same id.
        if "taken over" in cause or len(self._short_connections) == self._short_connections.maxlen:
            cause += f"; another daemon probably uses the client id rulwatch-{name}"
            cause += ", so give each its own `name`"
        self._wait(cause)

    def _wait(self, cause: str) -> None:
        delay = self._delay * random.uniform(0.5, 1)
        self.next_attempt = time.monotonic() + delay
        self._delay = min(2 * self._delay, LAST_DELAY)
        health.report("broker", f"{NOT_CONNECTED}: {cause}")
        log.warning("offline", reason=cause, retry_in=round(delay, 1))
