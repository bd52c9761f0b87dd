"""The daemon's settings. A flag beats the environment, which beats the file."""

import os
import re
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import jmespath
import platformdirs
import pydantic_settings
from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    UrlConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from rulwatch_daemon.destination import Destination
from rulwatch_daemon.errors import SettingsError, first_problem
from rulwatch_daemon.mqtt.topics import Topics
from rulwatch_daemon.names import NAME_RULE, REPLAY_PREFIX, is_name
from rulwatch_models.bundles.bundle import NO_BUNDLE, SHIPPED
from rulwatch_models.cycles.columns import parse_columns
from rulwatch_models.cycles.samples import Rule, Sampling
from rulwatch_models.errors import DataError

# SIGHUP applies these. The rest shape the connection or the process, and need a restart.
RELOADABLE = (
    *("bundle", "confidence", "device", "passes", "columns", "select", "cycle_wait"),
    *("threshold", "critical", "thresholds", "silent_days", "replay_days", "max_engines"),
    *("notify", "public_url"),
)
PASSWORD_CREDENTIAL = "mqtt-password"


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f"a name is {NAME_RULE}")
    return text


def _systemd_password() -> Path | None:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return path if folder and (path := Path(folder, PASSWORD_CREDENTIAL)).exists() else None


Name = Annotated[str, AfterValidator(_name)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
BrokerUrl = Annotated[AnyUrl, UrlConstraints(allowed_schemes=["mqtt", "mqtts"], host_required=True)]


class Thresholds(BaseModel):
    """One fleet's own thresholds."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    threshold: Positive | None = None
    critical: Positive | None = None


class Settings(BaseSettings):
    """Every setting of `rulwatch run`. docs/configuration.md describes them."""

    model_config = SettingsConfigDict(
        env_prefix="RULWATCH_", extra="forbid", frozen=True, hide_input_in_errors=True
    )

    broker: BrokerUrl = AnyUrl("mqtt://127.0.0.1:1883")
    mqtt_version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"
    username: str | None = None
    password_file: FilePath | None = Field(default_factory=_systemd_password)
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    topic_escapes: str = ""
    repeat_seconds: Positive | None = None

    name: Name = "main"
    prefix: str = "rul"
    fleets: Annotated[tuple[Name, ...], NoDecode] = ()
    cycle_topic: str | None = None
    columns: Annotated[dict[str, str], NoDecode] = {}
    select: str | None = None
    cycle_from: Annotated[str, Field(min_length=1)] | None = None
    cycle_step: Annotated[str, BeforeValidator(str)] | None = None
    cycle_rules: Annotated[dict[str, Rule], NoDecode] = {}
    cycle_wait: Annotated[str, BeforeValidator(str)] | None = None
    sparkplug_rebirth: bool = False

    bundle: str = "default"
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.9
    device: Literal["cpu", "cuda", "auto"] = "cpu"
    passes: Annotated[int, Field(ge=2)] | None = None

    threshold: Positive | None = None
    critical: Positive | None = None
    thresholds: dict[Name, Thresholds] = {}
    silent_days: Positive = 7
    replay_days: Positive = 1
    max_engines: Annotated[int, Field(ge=1)] = 200_000

    notify: tuple[Destination, ...] = ()
    public_url: str | None = None

    state: Path = Field(default_factory=lambda: platformdirs.user_state_path("rulwatch"))
    http: str = "127.0.0.1:8750"
    http_token_file: FilePath | None = None
    http_operator_token_file: FilePath | None = None
    log_format: Literal["auto", "json", "text"] = "auto"

    @property
    def topics(self) -> Topics:
        template = self.cycle_topic or self.prefix + "/{fleet}/{engine}/cycle"
        fleets = tuple(dict.fromkeys(self.fleets))
        return Topics(self.prefix, self.name, template, fleets, self.topic_escapes)

    @property
    def from_payload(self) -> frozenset[str]:
        """Those of `engine` and `fleet` that a payload may give."""
        mapped, topics = set(self.columns.values()), self.topics
        selected = {"engine", "fleet"} - topics.placeholders if self.select else set()
        return frozenset({"engine", "fleet"} & mapped | selected)

    @property
    def without_effect(self) -> list[str]:
        """Settings to warn of. They are not refused, since one file may serve several daemons."""
        notes = [
            f"thresholds.{fleet} has no effect, since `fleets` does not name {fleet}"
            for fleet in self.thresholds
            if not self.takes(fleet)
        ]
        notes += [
            f"{destination.label(index)} gets nothing of {fleet}, since "
            + ("replays never notify" if self.takes(fleet) else "this daemon does not take it")
            for index, destination in enumerate(self.notify)
            for fleet in sorted(destination.fleets or ())
            if fleet.startswith(REPLAY_PREFIX) or not self.takes(fleet)
        ]
        for key in ("http_token_file", "http_operator_token_file"):
            if getattr(self, key) and self.http == "off":
                notes.append(f'{key} has no effect, since http is "off"')
        return notes

    def takes(self, fleet: str) -> bool:
        return not self.fleets or fleet in self.fleets

    @field_validator("fleets", mode="before")
    @classmethod
    def _split_fleets(cls, value: object) -> object:
        if isinstance(value, str):
            return [fleet.strip() for fleet in value.split(",") if fleet.strip()]
        return value

    @field_validator("columns", "cycle_rules", mode="before")
    @classmethod
    def _parse_columns(cls, value: object) -> object:
        if not isinstance(value, dict):
            return parse_columns(value) if isinstance(value, str) else value
        for key, target in value.items():
            if key.startswith("cycle_") and key in cls.model_fields:
                raise ValueError(f"{key} is a setting; move it above the first [table]")
            if isinstance(target, dict):
                raise ValueError(f'put quotes around a name with a dot, as in "{key}.name"')
        return value

    @field_validator("select")
    @classmethod
    def _check_select(cls, value: str | None) -> str | None:
        try:
            return value if value is None else jmespath.compile(value).expression
        except ValueError as error:
            raise ValueError(f"not JMESPath: {' '.join(str(error).split())}") from None

    @field_validator("cycle_step", "cycle_wait")
    @classmethod
    def _check_length(cls, value: str | None, info: ValidationInfo) -> str | None:
        try:
            by_clock = value is None or Sampling.parse("", value).by_clock
        except DataError as error:
            if info.field_name == "cycle_step":
                raise ValueError(str(error)) from None
            by_clock = False
        if info.field_name == "cycle_wait" and not by_clock:
            raise ValueError('write a length such as "30s" or "2h"')
        return value

    @field_validator("http")
    @classmethod
    def _check_http(cls, value: str) -> str:
        host, _, port = value.rpartition(":")
        if value != "off" and not (host and port.isdecimal() and int(port) < 2**16):
            raise ValueError("write HOST:PORT, or off")
        return value

    @field_validator("notify", mode="before")
    @classmethod
    def _check_tables(cls, value: object) -> object:
        if not isinstance(value, list | tuple) or any(isinstance(one, str) for one in value):
            raise ValueError("write a table [[notify]], in two brackets, for each destination")
        return value

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"https?://[^\s@?#()<>/][^\s@?#()<>]*", value):
            raise ValueError("write the page's address as https://HOST/PATH, with no password")
        return value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.broker.username or self.broker.password:
            raise ValueError("broker: keep secrets out of the URL; set username and password_file")
        if self.broker.port == 0:
            raise ValueError("broker: the port cannot be 0")
        if self.broker.scheme == "mqtt" and (self.ca_file or self.cert_file):
            raise ValueError("broker: certificates are set, so the URL must begin mqtts://")
        if self.password_file and not self.username:
            raise ValueError("there is a password, so username must be set too")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is set, so cert_file must be too")
        self.topics.check(self.from_payload)
        self._check_samples()
        return self

    def _check_samples(self) -> None:
        topics = self.topics
        needing = {
            **{key: getattr(self, key) for key in ("cycle_step", "cycle_rules", "cycle_wait")},
            "{channel} in cycle_topic": "channel" in topics.placeholders,
            "Sparkplug": topics.is_sparkplug,
        }
        for what, is_set in needing.items():
            if is_set and not self.cycle_from:
                raise ValueError(f'{what} is for samples; set cycle_from to "time" or a counter')
        if self.sparkplug_rebirth and not topics.is_sparkplug:
            raise ValueError("sparkplug_rebirth is set, so cycle_topic must begin spBv1.0/")
        if topics.is_sparkplug and not (find_spec("google") and find_spec("google.protobuf")):
            raise ValueError("Sparkplug needs protobuf: run pip install '.[sparkplug]'")
        targets = set(self.columns.values())
        has_tags = self.select or "tag" in targets or "channel" in topics.placeholders
        if {"value", "quality"} & targets and not has_tags:
            raise ValueError("columns: value and quality belong to a tag; map a field to tag too")
        if self.select and topics.is_sparkplug:
            raise ValueError("select applies to JSON, and not to Sparkplug; remove it")


def load_settings(config: Path | None, *, needs_bundle: bool = False, **flags: object) -> Settings:
    """Merge the file, the environment and the flags that are not None.

    With `needs_bundle`, a configured site must name its bundle: the default one knows only NASA's
    simulated engine, and no real fleet may get it by accident.
    """
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        values = (_read(config) if config else {}) | EnvSettingsSource(Settings)() | given
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError(f"bad setting: {first_problem(error)}") from None
    except pydantic_settings.SettingsError as error:
        raise SettingsError(f"bad setting: {error}; write it as JSON") from None
    if config and needs_bundle and "bundle" not in values:
        raise SettingsError(
            f'{config} names no bundle; set bundle to the folder of your own, to "none" to '
            'record without predicting, or to "default" for NASA\'s simulated turbofan'
        )
    return settings


def _read(config: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the configuration {config}: {error}") from None
    shipped = [NO_BUNDLE, *(folder.name for folder in SHIPPED.iterdir())]
    # A path in the file means the same wherever the daemon is started.
    for key, value in values.items():
        if key not in Settings.model_fields:
            raise SettingsError(f"{config}: unknown key {key!r}; see docs/configuration.md")
        is_folder = key == "state" or (key == "bundle" and value not in shipped)
        is_path = is_folder or key.endswith("_file")
        if is_path and isinstance(value, str):
            values[key] = _from_folder(config, value)
    for table in values["notify"] if isinstance(values.get("notify"), list) else ():
        file = table.get("url_file") if isinstance(table, dict) else None
        if isinstance(file, str) and "://" not in file:  # `Destination` must see a URL to refuse it
            table["url_file"] = _from_folder(config.absolute(), file)
    return values


def _from_folder(config: Path, path: str) -> str:
    return str(config.parent / Path(path).expanduser())
