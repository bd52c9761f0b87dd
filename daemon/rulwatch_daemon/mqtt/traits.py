"""Finds out what MQTT leaves to each broker. The links are our own, since a broker may hang up."""

from contextlib import closing
from uuid import uuid4

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.mqtt.remote import RETAINED_WAIT, temporary_id, temporary_link
from rulwatch_daemon.mqtt.topics import BROKER_VERSION
from rulwatch_daemon.settings import Settings


def is_mosquitto(settings: Settings) -> bool:
    """False too if the ACL does not let us read its version."""
    try:
        with temporary_link(settings) as link:
            for _ in range(2):  # Mosquitto sends what is retained before it answers the second
                link.subscribe([BROKER_VERSION])
                link.wait(lambda: link.ready)
            return any(one.qos and one.payload.startswith(b"mosquitto ") for one in link.inbox)
    except BrokerError:
        return False


def keeps_qos_0(settings: Settings) -> bool:
    """Whether a message at QoS 0, as Sparkplug sends them, waits for a client that is away."""
    probe, client_id, token = settings.topics.of_daemon("probe"), temporary_id(), uuid4().hex
    end = f"end of {token}"  # `doctor` may be using the topic too
    try:
        try:
            with closing(Link(settings, client_id, lasting=True)) as link:
                link.subscribe([probe])
                link.wait(lambda: link.ready)
            with temporary_link(settings) as publisher:
                publisher.publish_once(probe, token.encode())
                publisher.publish(probe, end)  # its receipt shows that the broker has both
                publisher.wait(lambda: publisher.receipts)
            with closing(Link(settings, client_id, lasting=True)) as link:
                link.wait(lambda: end.encode() in (m.payload for m in link.inbox), RETAINED_WAIT)
                return any(one.payload == token.encode() for one in link.inbox)
        finally:
            Link(settings, client_id).close()  # a clean start ends the session
    except BrokerError:
        return False
