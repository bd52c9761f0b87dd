"""The copy of the store's mark that the broker retains, which outlasts the whole state folder.

It has a topic of its own, because a crash replaces the status with the will, which is as old as
the connection.
"""

from contextlib import suppress
from typing import NamedTuple

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.mqtt.remote import RETAINED_WAIT, temporary_link
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store.mark import Mark


class BrokersMark(NamedTuple):
    mark: Mark | None
    may_write: bool  # whether the broker took a publish on the topic, as far as it says
    was_heard: bool  # whether that came back, which proves that the daemon may write and read

    @property
    def is_kept(self) -> bool:
        return self.may_write and self.was_heard


def mark_topic(settings: Settings) -> str:
    return settings.topics.of_daemon("mark")


def fetch_mark(settings: Settings) -> Mark | None:
    """The retained mark, if there is one that we may read."""
    return fetch_and_try_mark(settings).mark


def fetch_and_try_mark(settings: Settings) -> BrokersMark:
    """The publish that it tries is not retained, and so replaces no mark.

    MQTT does not say when all that is retained has come, so its echo also serves as that sign.
    It has a link of its own, since a broker may hang up on a topic that its ACL lacks.
    """
    try:
        with temporary_link(settings) as link:
            may_write = was_heard = False
            with suppress(BrokerError):
                for _ in range(2):  # on most brokers, the mark then comes before any hang-up
                    _subscribe(link, settings)
                link.publish(mark_topic(settings), Mark().model_dump_json())
                may_write = link.wait(lambda: link.receipts) and not link.refusal
                # MQTT 3.1.1 confirms even a forbidden publish, so the proof is to hear it back.
                was_heard = may_write and link.wait(lambda: _has_echo(link), RETAINED_WAIT)
            return BrokersMark(_retained(link), may_write and not link.lost, was_heard)
    except BrokerError:
        return BrokersMark(None, False, False)


def _subscribe(link: Link, settings: Settings) -> None:
    link.subscribe([mark_topic(settings)], qos=0)
    link.wait(lambda: link.ready)


def _has_echo(link: Link) -> bool:
    return any(not one.retained for one in link.inbox)


def _retained(link: Link) -> Mark | None:
    payloads = [one.payload for one in link.inbox if one.retained]
    return Mark.parse(payloads[-1]) if payloads else None
