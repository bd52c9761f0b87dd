"""The options that several subcommands share. Each command gives its own default."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rulwatch_models.cycles.columns import parse_columns

if TYPE_CHECKING:
    from rulwatch_models.files.request import Dialect

FilesArgument = Annotated[
    list[Path], typer.Argument(help="Tables, folders of them, or - for standard input.")
]
BundleOption = Annotated[
    str,
    typer.Option("--bundle", metavar="NAME|DIR", help="A shipped bundle, or a bundle's folder."),
]
ConfidenceOption = Annotated[
    float,
    typer.Option("--confidence", metavar="P", help="How often the interval holds the true RUL."),
]
ColumnsOption = Annotated[
    dict[str, str] | None,
    typer.Option(
        "--columns",
        metavar="YOURS=OURS,...",
        parser=parse_columns,
        help="Map names that are not recognised, as in 'ESN=engine,EGT=T50,notes=ignore'.",
    ),
]
DeviceOption = Annotated[
    Literal["cpu", "cuda", "auto"], typer.Option("--device", help="Where the networks run.")
]
PassesOption = Annotated[
    int | None,
    typer.Option(
        "--passes", metavar="N", min=2, help="Plain Monte Carlo with N independent draws (slow)."
    ),
]
AllFailedOption = Annotated[
    bool,
    typer.Option("--all-failed", help="Engines with no status failed, whatever they look like."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
BrokerOption = Annotated[
    str | None,
    typer.Option("--broker", metavar="URL", help="mqtt://HOST:PORT, or mqtts:// for TLS."),
]


def _reading(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Reading files")


def _dialect(
    columns: Annotated[
        list[str] | None,
        _reading("YOURS=OURS,...", "Map names that are not recognised: 'ESN=engine,notes=ignore'."),
    ] = None,
    encoding: Annotated[str, _reading("NAME", "The encoding of a text file.")] = "utf-8",
    missing: Annotated[
        list[str] | None, _reading("TEXT", "This also means a missing reading. Repeat for more.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _reading("dmy|mdy|ymd", "How to read 03/02/26.")
    ] = None,
    cycle_from: Annotated[
        str | None, _reading("COLUMN", "Rows are samples: cut them by time, or by this column.")
    ] = None,
    cycle_step: Annotated[
        str | None, _reading("STEP", "A cycle's length: 1h or 1d, or a number for a counter.")
    ] = None,
    cycle_rules: Annotated[
        list[str] | None,
        _reading(
            "CHANNEL=RULE,...", "Instead of the mean of a cycle's samples: least, most, last."
        ),
    ] = None,
) -> "Dialect":
    from rulwatch_models.files.request import Dialect, parse_rules, sampling_of

    sampling = sampling_of(cycle_from, cycle_step, parse_rules(",".join(cycle_rules or ())))
    names = parse_columns(",".join(columns or ()))
    return Dialect(names, encoding, missing or (), date_order, sampling)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_dialect`, in place of its parameter `dialect`."""
    options = inspect.signature(_dialect).parameters

    @wraps(command)
    def run(**arguments: Any) -> None:
        if arguments["cycle_from"] and not arguments["cycle_step"] and arguments.get("bundle"):
            from rulwatch.inputs import trained_step

            arguments["cycle_step"] = trained_step(arguments["bundle"])
        dialect = _dialect(**{name: arguments.pop(name) for name in options})
        command(**arguments, dialect=dialect)

    # Typer learns a command's options from its signature and its annotations.
    own = [one for one in inspect.signature(command).parameters.values() if one.name != "dialect"]
    parameters = [*own, *options.values()]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run
