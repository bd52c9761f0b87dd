"""All that the daemon tells the web process: where to serve, and how the daemon is."""

import ipaddress
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from rulwatch_daemon import health
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.settings import Settings

_TOKEN = re.compile(rb"[!-~]{16,512}")


class WebConfig(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    state: Path
    host: str
    port: int
    token: str | None
    operator_token: str | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        host, _, port = settings.http.rpartition(":")
        config = cls(
            name=settings.name,
            state=settings.state.absolute(),
            host=host.strip("[]").lower(),
            port=int(port),
            token=_read_token(settings.http_token_file),
            operator_token=_read_token(settings.http_operator_token_file),
        )
        if config.token and config.token == config.operator_token:
            raise SettingsError(
                "http_operator_token_file holds the same token as http_token_file, so anyone who "
                "may look could acknowledge; `openssl rand -hex 32` makes another"
            )
        if not (config.is_loopback or config.token):
            raise SettingsError(
                f"http = {settings.http} would show the fleet to other machines; "
                "set http_token_file, or serve on 127.0.0.1"
            )
        return config

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class Vitals(BaseModel):
    """The daemon's latest report of its own health."""

    model_config = ConfigDict(frozen=True)

    heartbeat: float
    metrics: str
    problems: tuple[str, ...] = ()

    def problem(self) -> str | None:
        """Why the daemon is not monitoring now, if it is not."""
        return health.verdict(self.heartbeat, self.problems)


def _read_token(file: Path | None) -> str | None:
    if file is None:
        return None
    if not _TOKEN.fullmatch(token := file.read_bytes().removeprefix(BOM_UTF8).strip()):
        raise SettingsError(
            f"{file} must hold a token of 16 to 512 ASCII characters without spaces; "
            "`openssl rand -hex 32` makes one"
        )
    return token.decode()
