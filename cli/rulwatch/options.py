"""The options that several subcommands share. Each command gives its own default."""

from typing import Annotated, Literal

import typer

from rulwatch_models.cycles.columns import parse_columns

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
EncodingOption = Annotated[
    str, typer.Option("--encoding", metavar="NAME", help="The encoding of a text file.")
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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
BrokerOption = Annotated[
    str | None,
    typer.Option("--broker", metavar="URL", help="mqtt://HOST:PORT, or mqtts:// for TLS."),
]
