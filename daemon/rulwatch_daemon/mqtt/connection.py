"""The daemon's presence on the broker: its session, its status, and getting back after a loss."""

import random
import time
from collections import deque
from contextlib import suppress
from importlib.metadata import version
from typing import Literal

import structlog

from rulwatch_daemon import health, metrics, systemd
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.messages import Status
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.outputs.mqtt import MqttSender

FIRST_DELAY, LAST_DELAY = 0.25, 15.0  # seconds between attempts to connect
STEADY = 30  # seconds after which a connection counts as having worked
STOP_TIMEOUT = 3  # seconds that a stop waits for the broker

log = structlog.get_logger()
_VERSION = version("rulwatch")


def status(monitor: Monitor, state: Literal["online", "offline"]) -> str:
    policy, topics = monitor.policy, monitor.policy.settings.topics
    known, used = policy.channels.known, policy.channels.used
    return Status(
        state=state,
        name=topics.daemon,
        version=_VERSION,
        bundle=policy.label,
        confidence=policy.settings.confidence,
        settings=known.settings,
        sensors=known.sensors,
        unused=tuple(name for name in known.names if name not in used.names),
        cap=policy.cap,
        cycle_topic=topics.cycle_template,
        fleets=topics.fleets,
        real_engines=monitor.engines.census().any_real,
        problems=health.problems(),
    ).model_dump_json()


class Connection:
    """A link with the daemon's persistent session, and the sender that uses it."""

    def __init__(self, monitor: Monitor) -> None:
        store, topics = monitor.store, monitor.policy.settings.topics
        self._topic = topics.of_daemon("status")
        self._announced: tuple[object, ...] | None = None
        will = (self._topic, status(monitor, "offline"))
        self.link = Link(monitor.policy.settings, f"rulwatch-{topics.daemon}", will)
        self.sender = MqttSender(store, self.link, topics)

    def begin(self, monitor: Monitor, *, after_loss: bool) -> None:
        """Subscribe, and queue whatever the broker may have lost."""
        store, topics, link = monitor.store, monitor.policy.settings.topics, self.link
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
            # A broker that crashed may still have our session, but outdated retained messages.
            self.sender.restore_retained(everything=after_loss or not link.session_present)

    def announce(self, monitor: Monitor) -> None:
        """Publish the status once subscribed, and again whenever it changes."""
        policy = monitor.policy
        any_real = monitor.engines.census().any_real
        facts = (policy.label, policy.settings.confidence, any_real, health.problems())
        if self.link.ready and facts != self._announced:
            self.link.publish(self._topic, status(monitor, "online"), retain=True)
            if self._announced is None:
                metrics.BROKER_CONNECTED.set(1)
                systemd.notify("STATUS=online")
                log.info("online", broker=str(policy.settings.broker))
            self._announced = facts

    def close(self, monitor: Monitor) -> None:
        """A clean disconnect sends no will, so say `offline` first."""
        metrics.BROKER_CONNECTED.set(0)
        link = self.link
        if not link.lost:
            mid = link.publish(self._topic, status(monitor, "offline"), retain=True)
            link.take()  # unacknowledged, so the broker keeps them for us
            with suppress(BrokerError):
                link.wait(lambda: any(mid == receipt[0] for receipt in link.receipts), STOP_TIMEOUT)
        link.close()


class Backoff:
    """When to try the broker again, and what a run of losses means."""

    def __init__(self) -> None:
        self.next_attempt = 0.0
        self.had_loss = False
        self._delay = FIRST_DELAY
        self._connected_at = 0.0
        self._short_connections: deque[float] = deque(maxlen=3)

    def connected(self) -> None:
        self._connected_at = time.monotonic()

    def failed(self, cause: str) -> None:
        self._short_connections.clear()
        self._wait(cause)

    def lost(self, cause: str, name: str) -> None:
        self.had_loss = True
        lasted = time.monotonic() - self._connected_at
        if lasted > STEADY:
            self._delay = FIRST_DELAY
            self._short_connections.clear()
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
        systemd.notify(f"STATUS=offline: {cause}")
        log.warning("offline", reason=cause, retry_in=round(delay, 1))
