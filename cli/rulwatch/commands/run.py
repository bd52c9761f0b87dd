"""`rulwatch run` and `rulwatch doctor`: the daemon, and the check of its surroundings."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from rulwatch.options import BrokerOption, ColumnsOption, PassesOption
from rulwatch_models.errors import RulwatchError

# None stands for "not given", so that the environment and the file get their say.
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", envvar="RULWATCH_CONFIG", help="Settings, in TOML."),
]
StateOption = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", help="The folder of the daemon's store.")
]
BundleSetting = Annotated[
    str | None,
    typer.Option("--bundle", metavar="NAME|DIR", help="A shipped bundle, a folder, or none."),
]
ThresholdSetting = Annotated[
    float | None,
    typer.Option("--threshold", metavar="N", help="Alert when the lower bound is below this."),
]
CriticalSetting = Annotated[
    float | None, typer.Option("--critical", metavar="N", help="Escalate below this.")
]
ConfidenceSetting = Annotated[
    float | None,
    typer.Option("--confidence", metavar="P", help="How often the interval holds the true RUL."),
]


def state_folder(config: Path | None, state: Path | None) -> Path:
    """Where a daemon with these options keeps its store."""
    from rulwatch_daemon.settings import load_settings

    return load_settings(config, state=state).state


def run(
    config: ConfigOption = None,
    broker: BrokerOption = None,
    state: StateOption = None,
    bundle: BundleSetting = None,
    threshold: ThresholdSetting = None,
    critical: CriticalSetting = None,
    confidence: ConfidenceSetting = None,
    device: Annotated[
        Literal["cpu", "cuda", "auto"] | None, typer.Option(help="Where the networks run.")
    ] = None,
    passes: PassesOption = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|off", help="Where to serve the web page.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="This daemon's name; each on a broker needs its own.")
    ] = None,
    fleets: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Take only these fleets.")
    ] = None,
    columns: ColumnsOption = None,
) -> None:
    """Watch engines: cycles in over MQTT, predictions and alerts out."""
    flags = dict(locals())  # each option is the setting of its name
    from rulwatch_daemon.service import serve
    from rulwatch_daemon.settings import load_settings

    serve(partial(load_settings, needs_bundle=True, **flags))


def doctor(
    config: ConfigOption = None,
    broker: BrokerOption = None,
    state: StateOption = None,
    bundle: BundleSetting = None,
    columns: ColumnsOption = None,
    message: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="Only show how this sample message would be read."),
    ] = None,
    topic: Annotated[str | None, typer.Option(help="With --message: its topic.")] = None,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send a test notification to each destination.")
    ] = False,
) -> None:
    """Check the configuration, the bundle, the store, the broker and the notifications."""
    from rulwatch_daemon.admin.destinations import destination_checks
    from rulwatch_daemon.admin.doctor import CHECKS
    from rulwatch_daemon.admin.explain import explain_message
    from rulwatch_daemon.core.policy import Policy
    from rulwatch_daemon.inputs.payload import MAX_MESSAGE_BYTES
    from rulwatch_daemon.settings import load_settings

    settings = load_settings(
        config, needs_bundle=True, broker=broker, state=state, bundle=bundle, columns=columns
    )
    if topic and not message:
        raise RulwatchError("--topic goes with --message")
    if message and send_test:
        raise RulwatchError("give either --message or --send-test")
    if message:
        payload = message.read(MAX_MESSAGE_BYTES + 1)
        cycles = list(explain_message(Policy.load(settings), payload, topic))
        typer.echo("\n\n".join(text for _, text in cycles))
        raise typer.Exit(0 if all(usable for usable, _ in cycles) else 1)
    failed = False
    for name, check in (CHECKS | destination_checks(settings, send_test=send_test)).items():
        try:
            typer.echo(f"ok      {name}: {check(settings)}")
        except (RulwatchError, OSError) as error:
            typer.echo(f"FAILED  {name}: {error}")
            failed = True
    raise typer.Exit(int(failed))
