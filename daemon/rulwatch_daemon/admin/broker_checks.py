"""Tries on the broker each thing that the daemon relies on, under client ids of its own.

Only a round trip proves anything: a broker may confirm a publish that it drops, and grant a
subscription that it never serves.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from uuid import uuid4

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.messages import Rejection, Response
from rulwatch_daemon.mqtt.link import ANSWER_TIMEOUT, Delivery, Link
from rulwatch_daemon.mqtt.mark import fetch_and_try_mark, mark_topic
from rulwatch_daemon.mqtt.remote import temporary_id, temporary_link
from rulwatch_daemon.mqtt.session import expiry_warning, is_too_short
from rulwatch_daemon.mqtt.topics import ESCAPABLE
from rulwatch_daemon.mqtt.traits import keeps_qos_0
from rulwatch_daemon.names import REPLAY_PREFIX
from rulwatch_daemon.settings import Settings

NO_QOS_0 = (
    "the broker keeps no Sparkplug data while the daemon is away; have it queue QoS 0, on "
    "Mosquitto with `queue_qos0_messages true`"
)
ENGINE = "rulwatch-doctor"  # the name under which the daemon's topics are tried
BRIEFLY = 2.0  # seconds to wait for a message whose absence only brings a warning
TRIES, PAUSE = 10, 0.2  # for a publish whose refusal may pass, with the seconds between

# RabbitMQ answers so while it removes the queue of a subscriber that has just left, as ours do.
_PASSING = "Implementation specific error"
_ONLY_A_TEST = "rulwatch doctor is trying this topic"
# Each is harmless to a subscriber. An empty message withdraws a prediction or an alert.
_HARMLESS = {
    "alert/low_rul": "",
    "prediction": "",
    "rejected": Rejection(reason="doctor", detail=_ONLY_A_TEST).model_dump_json(),
    "response": Response(id=None, ok=True, detail=_ONLY_A_TEST).model_dump_json(),
}


def try_broker(settings: Settings, names: Iterable[str]) -> list[str]:
    """Raise BrokerError if the daemon cannot work here, and return warnings of what may go wrong.

    `names` are those of the fleets and engines that it has to publish under.
    """
    probe = settings.topics.of_daemon("probe")
    with temporary_link(settings) as link:
        _round_trip(link, probe, probe, uuid4().hex)
    characters = _try_characters(settings, names)
    _try_subscriptions(settings)
    _try_topics(settings)
    retained, session = _try_retained(settings, probe), _try_session(settings, probe)
    qos_0 = NO_QOS_0 if settings.topics.is_sparkplug and not keeps_qos_0(settings) else None
    warnings = (retained, session, qos_0, _try_mark(settings), characters)
    return [warning for warning in warnings if warning]


def _try_subscriptions(settings: Settings) -> None:
    with temporary_link(settings) as link:
        _subscribe(link, settings.topics.input_filters())


def _try_topics(settings: Settings) -> None:
    topics = settings.topics
    with temporary_link(settings) as link:
        for fleet in topics.fleets or [f"{REPLAY_PREFIX}doctor"]:
            for leaf, payload in _HARMLESS.items():
                topic = topics.of_engine(fleet, ENGINE, leaf)
                if topics.is_alert(topic) and not link.is_v5:  # the daemon must hear it back too
                    _round_trip(link, topics.of_engine(fleet, "+", "alert/+"), topic, payload)
                else:
                    _publish(link, topic, payload)


def _try_retained(settings: Settings, probe: str) -> str | None:
    token, any_daemon = uuid4().hex, replace(settings.topics, daemon="+").of_daemon("probe")
    unusable = "the daemon needs retained messages, for its status and for open alerts"

    def is_kept_for(filter_: str, seconds: float) -> bool:
        with temporary_link(settings) as link:
            _subscribe(link, [filter_])
            return bool(_hear(link, probe, token, seconds))

    with temporary_link(settings) as publisher:
        try:
            _publish(publisher, probe, token, retain=True)
        except BrokerError as error:
            raise BrokerError(f"{unusable}, and the broker refuses them") from error
        try:
            if not is_kept_for(probe, ANSWER_TIMEOUT):
                raise BrokerError(f"{unusable}, and the broker does not keep them")
            with suppress(BrokerError):  # an ACL may allow only this daemon's own name
                if not (settings.repeat_seconds or is_kept_for(any_daemon, BRIEFLY)):
                    return (
                        "a filter with a wildcard gets no retained messages, so a new subscriber "
                        "misses the open alerts; set repeat_seconds"
                    )
            return None
        finally:
            _publish(publisher, probe, "", retain=True)


def _try_session(settings: Settings, probe: str) -> str | None:
    client_id, token = temporary_id(), uuid4().hex
    try:
        with closing(Link(settings, client_id, lasting=True)) as link:
            _subscribe(link, [probe])
        if is_too_short(link):
            raise BrokerError(expiry_warning(link))
        with temporary_link(settings) as publisher:
            _publish(publisher, probe, token)
        with closing(Link(settings, client_id, lasting=True)) as link:
            kept = _hear(link, probe, token)
        if not (kept and kept.qos and link.session_present):
            raise BrokerError(
                "the broker keeps nothing for a client that is away, so each restart of the daemon "
                "would lose cycles; allow lasting sessions and QoS 1"
            )
        return expiry_warning(link)
    finally:
        Link(settings, client_id).close()  # a clean start ends the session


def _try_mark(settings: Settings) -> str | None:
    if fetch_and_try_mark(settings).is_kept:
        return None
    return (
        "a lost state folder may go unnoticed; let the daemon read and write "
        f"{mark_topic(settings)} in the broker's ACL"
    )


def _try_characters(settings: Settings, names: Iterable[str]) -> str | None:
    def is_carried(name: str) -> bool:
        topics = replace(settings.topics, daemon=name)
        with suppress(BrokerError), temporary_link(settings) as link:
            filter_ = replace(topics, daemon="+").of_daemon("probe")
            _round_trip(link, filter_, topics.of_daemon("probe"), uuid4().hex, BRIEFLY)
            return True
        return False

    if not is_carried(ENGINE):
        return "the ACL allows no probe under another name, so odd names were not tried"
    unescaped = [character for character in ESCAPABLE if character not in settings.topic_escapes]
    # NATS takes `>` for a wildcard only where it fills a level.
    lost = "".join(c for c in unescaped if not is_carried(c if c == ">" else f"a{c}b"))
    if not lost:
        return None
    problem = (
        f"the broker cannot carry {' or '.join(map(repr, lost))} in a name; "
        f'set topic_escapes = "{lost + settings.topic_escapes}"'
    )
    if example := next((name for name in names if set(lost) & set(name)), None):
        raise BrokerError(f"{example} cannot be published on, since {problem}")
    return problem


def _round_trip(
    link: Link, filter_: str, topic: str, payload: str, seconds: float | None = None
) -> None:
    _subscribe(link, [filter_])
    _publish(link, topic, payload)
    if not _hear(link, topic, payload, seconds or ANSWER_TIMEOUT):
        raise BrokerError(f"a message on {topic} did not come back; check the broker's ACL")


def _subscribe(link: Link, filters: list[str]) -> None:
    link.subscribe(filters)
    if not _wait(link, lambda: link.ready):
        raise BrokerError(f"the broker does not answer a subscription to {filters[0]}")


def _publish(link: Link, topic: str, payload: str, *, retain: bool = False) -> None:
    for _ in range(TRIES):
        link.receipts.clear()
        link.publish(topic, payload, retain=retain)
        try:
            refusal = link.refusal if _wait(link, lambda: link.receipts) else "no answer"
        except BrokerError:
            refusal = "the broker hung up"
        if refusal != _PASSING:
            break
        time.sleep(PAUSE)
    if refusal:
        raise BrokerError(f"a publish on {topic} was refused ({refusal}); check the ACL")


def _hear(link: Link, topic: str, payload: str, seconds: float = ANSWER_TIMEOUT) -> Delivery | None:
    def find() -> Delivery | None:
        return next((one for one in link.inbox if one[:2] == (topic, payload.encode())), None)

    return find() if _wait(link, find, seconds) else None


def _wait(link: Link, condition: Callable[[], object], seconds: float = ANSWER_TIMEOUT) -> bool:
    """The filters may bring in real messages too. Drop those before they fill the inbox."""

    def holds() -> object:
        if not (found := condition()) and link.full:
            link.acknowledge(link.take())
        return found

    return link.wait(holds, seconds)
