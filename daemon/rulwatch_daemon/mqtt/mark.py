"""The copy of the store's mark that the broker retains, which outlasts the whole state folder.

It has a topic of its own, because a crash replaces the status with the will, which is as old as
the connection.
"""

from typing import NamedTuple

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.mqtt.remote import temporary_link
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store.mark import Mark


class BrokersMark(NamedTuple):
    mark: Mark | None
    is_kept: bool  # whether the daemon is proven to be allowed to write it and read it back


def mark_topic(settings: Settings) -> str:
    return settings.topics.of_daemon("mark")


def fetch_mark(settings: Settings) -> Mark | None:
    with temporary_link(settings) as link:
        return _retained(link, mark_topic(settings))


def fetch_and_try_mark(settings: Settings) -> BrokersMark:
    """It has a link of its own, since a broker may hang up on a topic that its ACL lacks."""
    topic, mark = mark_topic(settings), None
    try:
        with temporary_link(settings) as link:
            mark = _retained(link, topic)
            link.publish(topic, (mark or Mark()).model_dump_json(), retain=True)
            # MQTT 3.1.1 confirms even a forbidden publish, so the proof is to hear it back.
            is_taken = link.wait(lambda: link.receipts) and not link.refusal
            return BrokersMark(mark, is_taken and _retained(link, topic) is not None)
    except BrokerError:
        return BrokersMark(mark, False)


def _retained(link: Link, topic: str) -> Mark | None:
    # The broker sends what is retained on a topic before it answers the next request.
    for _ in range(2):
        link.subscribe([topic])
        link.wait(lambda: link.ready)
    link.acknowledge(deliveries := link.take())
    return Mark.parse(deliveries[-1].payload) if deliveries else None
