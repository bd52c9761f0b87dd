"""The operator's side of a command: publish it, and wait for the daemon's response."""

from contextlib import closing
from uuid import uuid4

from pydantic import ValidationError

from rulwatch_daemon.errors import BrokerError, CommandError, first_problem
from rulwatch_daemon.messages import COMMAND, Alert, Response
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.names import split_engine
from rulwatch_daemon.settings import Settings
from rulwatch_models.cycles.names import engine_name

RETAINED_WAIT = 1.0  # seconds. MQTT does not say when all that is retained has come.


def temporary_id() -> str:
    """A client id that cannot evict a daemon, within the 23 characters that every broker takes."""
    return f"rulwatch-{uuid4().hex[:14]}"


def temporary_link(settings: Settings) -> closing[Link]:
    return closing(Link(settings, temporary_id()))


def send_command(settings: Settings, engine: str, fields: dict[str, object], wait: float) -> str:
    """Have `FLEET/ENGINE` obey a command, and return what was done."""
    fleet, name = split_engine(engine)
    base = settings.topics.of_engine(fleet, name, "")
    with temporary_link(settings) as link:
        link.subscribe([base + "response"])
        if fields["action"] == "ack" and "revision" not in fields:
            # The daemon publishes under the plain form of a name, unless 0.1.0 stored another.
            leaf, forms = f"alert/{fields['kind']}", {name, engine_name(name) or name}
            topics = [settings.topics.of_engine(fleet, form, leaf) for form in sorted(forms)]
            fields = fields | _retained_revision(link, topics)
        try:
            command = COMMAND.validate_python({"id": uuid4().hex} | fields)
        except ValidationError as error:
            raise CommandError(first_problem(error)) from None
        link.wait(lambda: link.ready)
        link.publish(base + "command", command.model_dump_json(exclude_none=True))
        responses: list[Response] = []

        def answered() -> bool:
            if link.refusal:
                raise BrokerError(f"the broker refused the command ({link.refusal}); check its ACL")
            link.acknowledge(deliveries := link.take())
            heard = (one.payload for one in deliveries if one.topic == base + "response")
            responses.extend(
                r for r in map(Response.model_validate_json, heard) if r.id == command.id
            )
            return bool(responses)

        if not link.wait(answered, wait):
            raise CommandError(
                f"no daemon answered within {wait:g} s; a stopped one will obey when it is back, "
                f"so to try again safely, add --id {command.id}"
            )
    if not responses[0].ok:
        raise CommandError(responses[0].error)
    return responses[0].detail or "done"


def _retained_revision(link: Link, topics: list[str]) -> dict[str, object]:
    for _ in range(2):  # most brokers send what is retained before they answer the next request
        link.subscribe(topics)
        link.wait(lambda: link.ready)

    def retained() -> list[bytes]:
        return [one.payload for one in link.inbox if one.topic in topics and one.payload]

    link.wait(retained, RETAINED_WAIT)
    if not (payloads := retained()):
        raise CommandError(
            f"the broker has no alert on {topics[0]}; check the engine's name and --kind"
        )
    alert = Alert.model_validate_json(payloads[-1])
    return {"alert": alert.id, "revision": alert.revision}
