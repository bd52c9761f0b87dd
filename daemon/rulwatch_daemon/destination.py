"""The settings of one `[[notify]]` table. docs/notifications.md describes them."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.messages import Alert, AlertKind, AlertState
from rulwatch_daemon.names import NAME_RULE, is_name
from rulwatch_models.low_rul import Severity

MAX_URL = 8192  # characters

_URL = re.compile(r"[A-Za-z0-9]+://[^\r\n]*")


class Destination(BaseModel):
    """Where notifications go, and which. A filter that is not set lets all through."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: SecretStr | None = None
    # It need not exist yet: `rulwatch status` reads these settings too, and may not see secrets.
    url_file: Path | None = None
    name: str | None = None
    fleets: Annotated[frozenset[str], Field(min_length=1)] | None = None
    kinds: Annotated[frozenset[AlertKind], Field(min_length=1)] | None = None
    severities: Annotated[frozenset[Severity], Field(min_length=1)] | None = None
    states: Annotated[frozenset[AlertState], Field(min_length=1)] | None = None
    repeat_hours: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 4
    health: bool | None = None

    def wants(self, alert: Alert) -> bool:
        values = (alert.fleet, alert.kind, alert.severity, alert.state)
        pairs = zip(values, self.filters, strict=True)
        return not alert.replay and all(not wanted or value in wanted for value, wanted in pairs)

    @property
    def filters(self) -> tuple[frozenset[str] | None, ...]:
        return self.fleets, self.kinds, self.severities, self.states

    def label(self, index: int) -> str:
        """What logs and errors call it, since they may not show its URL."""
        return f"notify.{index}" + (f" ({self.name})" if self.name else "")

    def read_url(self) -> SecretStr:
        if self.url is not None:
            url = self.url.get_secret_value()
        else:
            assert self.url_file
            try:
                if self.url_file.is_fifo():  # opening it would wait for a writer, perhaps for ever
                    raise SettingsError(f"cannot read {self.url_file}: it is a pipe, not a file")
                with self.url_file.open(encoding="utf-8-sig") as file:
                    url = file.read(MAX_URL + 1)
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
                raise SettingsError(f"cannot read {self.url_file}: {reason}") from None
        if len(url) > MAX_URL or not _URL.fullmatch(url.strip()):
            raise SettingsError(
                f"{self.url_file or 'url'} must hold one URL of at most {MAX_URL} characters, "
                "such as mailtos://... or jsons://..."
            )
        return SecretStr(url.strip())

    @model_validator(mode="before")
    @classmethod
    def _no_key_is_a_url(cls, table: object) -> object:
        if isinstance(table, dict) and any("://" in key for key in table):  # errors show a key
            raise ValueError('write the URL as a value: url = "..."')
        return table

    @field_validator("url_file", mode="before")
    @classmethod
    def _is_not_a_url(cls, value: object) -> object:
        if "://" in str(value):  # errors show a path, and must not show a URL
            raise ValueError("this names a file that holds the URL; for the URL itself, use url")
        return value

    @field_validator("name", "fleets")
    @classmethod
    def _check_names(cls, value: str | frozenset[str] | None) -> str | frozenset[str] | None:
        if not all(map(is_name, [value] if isinstance(value, str) else value or ())):
            raise ValueError(f"a name is {NAME_RULE}")
        return value

    @field_validator("fleets", "kinds", "severities", "states", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if (self.url is None) == (self.url_file is None):
            raise ValueError("give exactly one of url and url_file")
        return self
