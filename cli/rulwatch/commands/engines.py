"""The commands about one engine. Each goes to the daemon over MQTT, and waits for its response."""

import getpass
from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any, Literal

import typer

from rulwatch.commands.run import ConfigOption
from rulwatch.options import BrokerOption
from rulwatch_models.errors import RulwatchError

app = typer.Typer()

EngineArgument = Annotated[str, typer.Argument(metavar="FLEET/ENGINE", help="The engine.")]
Failed = Annotated[
    bool, typer.Option("--failed", help="The life ended in failure, at its last cycle.")
]


def _send(
    action: str,
    engine: str,
    *,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who, if not your login.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")] = None,
    id: Annotated[str | None, typer.Option(help="Makes it safe to send a second time.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="For the response.")] = 30,
    config: ConfigOption = None,
    broker: BrokerOption = None,
    **fields: Any,
) -> None:
    from rulwatch_daemon.mqtt.remote import send_command
    from rulwatch_daemon.settings import load_settings

    fields |= {"action": action, "id": id, "by": by or getpass.getuser(), "note": note}
    if fields.get("values"):
        fields["values"] = dict(map(_reading, fields["values"]))
    given = {key: value for key, value in fields.items() if value is not None}
    typer.echo(send_command(load_settings(config, broker=broker), engine, given, wait))


def sent_to_daemon(declaration: Callable[..., None]) -> None:
    """Make a command whose own options are the fields of its message, and add those of `_send`."""

    def command(**options: Any) -> None:
        _send(declaration.__name__, **options)

    shared = [one for one in signature(_send).parameters.values() if one.kind is one.KEYWORD_ONLY]
    parameters = [*signature(declaration).parameters.values(), *shared]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    app.command(declaration.__name__, help=declaration.__doc__)(command)


@sent_to_daemon
def ack(
    engine: EngineArgument,
    kind: Annotated[
        Literal["low_rul", "data_quality", "anomaly", "silent", "scorecard", "damaged"],
        typer.Option(help="Which alert."),
    ] = "low_rul",
    revision: Annotated[
        int | None, typer.Option(metavar="N", help="The one you saw, if not the broker's newest.")
    ] = None,
) -> None:
    """Acknowledge an alert. That also ends a scorecard alert."""


@sent_to_daemon
def overhaul(
    engine: EngineArgument,
    at_cycle: Annotated[
        int, typer.Option(metavar="N", help="The new life's first cycle, if the counter runs on.")
    ] = 1,
    failed: Failed = False,
) -> None:
    """Start a new life for an engine, and keep the old one."""


@sent_to_daemon
def retire(
    engine: EngineArgument,
    failed: Failed = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take a retirement back.")] = False,
) -> None:
    """End an engine's life, and stop watching it."""


@sent_to_daemon
def park(engine: EngineArgument) -> None:
    """Raise no silent alert for an engine in storage, until it next reports."""


@sent_to_daemon
def move(
    engine: EngineArgument,
    to: Annotated[str, typer.Argument(metavar="FLEET/ENGINE", help="Its new fleet and name.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Cycles already under the new name are this engine's.")
    ] = False,
) -> None:
    """Take an engine, with its life and open alerts, to another fleet or name."""


@sent_to_daemon
def amend(
    engine: EngineArgument,
    cycle: Annotated[int, typer.Option(metavar="N", help="The cycle to correct.")],
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="CHANNEL=VALUE", help="A reading, or null. Repeat for more."),
    ] = None,
    void: Annotated[bool, typer.Option("--void", help="Leave the cycle out.")] = False,
    held: Annotated[
        bool, typer.Option("--held", help="Take the readings that are held in quarantine.")
    ] = False,
    life: Annotated[int | None, typer.Option(metavar="N", help="If not the current one.")] = None,
) -> None:
    """Correct or void a stored cycle. The original stays on record."""


@sent_to_daemon
def reprocess(
    engine: EngineArgument,
    trust: Annotated[bool, typer.Option("--trust", help="Believe wild cycle numbers.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Throw away what still cannot be used.")
    ] = False,
) -> None:
    """Try an engine's quarantine again, after a fix of the bundle or the column map."""


def _reading(assignment: str) -> tuple[str, float | None]:
    channel, _, value = assignment.rpartition("=")
    try:
        return channel, None if value == "null" else float(value)
    except ValueError:
        raise RulwatchError(f"--set {assignment}: write CHANNEL=NUMBER, or CHANNEL=null") from None
