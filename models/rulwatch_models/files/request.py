"""What a caller asks of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.samples import Sampling
from rulwatch_models.errors import DataError

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Dialect:
    """What the user says about how their tables are written."""

    columns: Mapping[str, str] = field(default_factory=dict)  # their names to ours
    encoding: str = "utf-8"
    missing: Sequence[str] = ()  # their own words and numbers for a missing reading
    date_order: DateOrder | None = None
    sampling: Sampling | None = None  # if rows are samples, and not cycles

    def __post_init__(self) -> None:
        if self.date_order not in (None, *get_args(DateOrder)):
            raise DataError(f"the date order is dmy, mdy or ymd, not {self.date_order!r}")


@dataclass(frozen=True)
class Request:
    """Given `channels`, the table has exactly those, and only `required` must be in the source.

    Otherwise it has the source's own, of which `settings` names the settings.
    """

    dialect: Dialect
    channels: Channels | None = None
    required: Channels | None = None
    settings: Sequence[str] = ()

    @property
    def columns(self) -> Mapping[str, str]:
        return self.dialect.columns


def sampling_of(
    source: str | None, step: str | float | None, rules: Mapping[str, str] | None
) -> Sampling | None:
    """From the three options, which make sense only together."""
    if source is None and step is None and not rules:
        return None
    if source is None:
        raise DataError("say what makes a cycle: add --cycle-from time, or a counter's column")
    if step is None:
        raise DataError(
            "say how long a cycle is: add --cycle-step with a length such as 1h or 1d, or with a"
            " number for a counter"
        )
    return Sampling.parse(source, step, rules)


def parse_rules(text: str) -> dict[str, str]:
    """Read `vibration=most,starts=last` as each channel's rule."""
    rules: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        name, _, rule = (part.strip() for part in pair.rpartition("="))
        if not name or rules.setdefault(name, rule) != rule:
            raise DataError(
                f"--cycle-rules: give each channel one rule, like flow=most, not {pair}"
            )
    return rules
