"""The commands about one engine. Each goes to the daemon over MQTT, and waits for its response."""

import getpass
from typing import Annotated, Any, Literal

import typer

from rulwatch.commands.run import ConfigOption
from rulwatch.options import BrokerOption
from rulwatch_models.errors import RulwatchError

app = typer.Typer()
PANEL = "Tell the daemon about an engine"

EngineArgument = Annotated[str, typer.Argument(metavar="FLEET/ENGINE", help="The engine.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who, if not your login name.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
Id = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Makes it safe to send a second time.")
]
Wait = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="For the daemon's response.")]
Failed = Annotated[bool, typer.Option("--failed", help="The life ended in failure.")]
WAIT = 30


@app.command(rich_help_panel=PANEL)
def ack(
    engine: EngineArgument,
    kind: Annotated[
        Literal["low_rul", "data_quality", "silent"], typer.Option(help="Which alert.")
    ] = "low_rul",
    revision: Annotated[
        int | None, typer.Option(metavar="N", help="The one you saw, if not the broker's newest.")
    ] = None,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Acknowledge an alert."""
    _send("ack", locals())


@app.command(rich_help_panel=PANEL)
def overhaul(
    engine: EngineArgument,
    at_cycle: Annotated[
        int, typer.Option(metavar="N", help="The new life's first cycle, if the counter runs on.")
    ] = 1,
    failed: Failed = False,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Start a new life for an engine, and keep the old one."""
    _send("overhaul", locals())


@app.command(rich_help_panel=PANEL)
def retire(
    engine: EngineArgument,
    failed: Failed = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take a retirement back.")] = False,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """End an engine's life, and stop watching it."""
    _send("retire", locals())


@app.command(rich_help_panel=PANEL)
def park(
    engine: EngineArgument,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Raise no silent alert for an engine in storage, until it next reports."""
    _send("park", locals())


@app.command(rich_help_panel=PANEL)
def move(
    engine: EngineArgument,
    to: Annotated[str, typer.Argument(metavar="FLEET/ENGINE", help="Its new fleet and name.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Cycles already under the new name are this engine's.")
    ] = False,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Take an engine, with its life and open alerts, to another fleet or name."""
    _send("move", locals())


@app.command(rich_help_panel=PANEL)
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
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Correct or void a stored cycle. The original stays on record."""
    _send("amend", locals() | {"values": dict(map(_reading, values)) if values else None})


@app.command(rich_help_panel=PANEL)
def reprocess(
    engine: EngineArgument,
    trust: Annotated[bool, typer.Option("--trust", help="Believe wild cycle numbers.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Throw away what still cannot be used.")
    ] = False,
    by: By = None,
    note: Note = None,
    id: Id = None,
    wait: Wait = WAIT,
    config: ConfigOption = None,
    broker: BrokerOption = None,
) -> None:
    """Try an engine's quarantine again, after a fix of the bundle or the column map."""
    _send("reprocess", locals())


def _send(action: str, options: dict[str, Any]) -> None:
    """Each option that is not about reaching the daemon is the command's field of that name."""
    from rulwatch_daemon.remote import send_command
    from rulwatch_daemon.settings import load_settings

    fields = {key: value for key, value in options.items() if value is not None}
    settings = load_settings(fields.pop("config", None), broker=fields.pop("broker", None))
    engine, wait = fields.pop("engine"), fields.pop("wait")
    fields |= {"action": action, "by": fields.get("by") or getpass.getuser()}
    typer.echo(send_command(settings, engine, fields, wait))


def _reading(assignment: str) -> tuple[str, float | None]:
    channel, _, value = assignment.rpartition("=")
    try:
        return channel, None if value == "null" else float(value)
    except ValueError:
        raise RulwatchError(f"--set {assignment}: write CHANNEL=NUMBER, or CHANNEL=null") from None
