"""A running daemon with its page, and simulated engines to send it."""

import json
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from subprocess import Popen
from typing import Any

from rulwatch_replay.mosquitto import HOST, Mosquitto, free_port
from rulwatch_replay.simulate import turbofans
from tests.broker import DEADLINE, Command, Subscriber

MARKUP = "<img src=x onerror=alert(1)> [red]&amp;"
FORMULA = '=1-2,"x"'
OPERATOR = "the-operators-own-token"


@cache
def life(number: int = 0) -> list[dict]:
    """The cycles of a simulated engine, from new to failure."""
    fleet = turbofans(number + 1, seed=number)
    rows = fleet.readings[fleet.engines == number].tolist()
    return [{"cycle": n, "settings": row[:3], "sensors": row[3:]} for n, row in enumerate(rows, 1)]


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Any
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


def ask(port: int, path: str, method="GET", headers=(), body: bytes | None = None) -> Answer:
    with closing(HTTPConnection(HOST, port, timeout=DEADLINE)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


def ack_request(alert: dict, /, **fields: Any) -> bytes:
    request = {key: alert[key] for key in ("fleet", "engine", "kind", "revision")}
    return json.dumps(request | {"alert": alert["id"], "by": "Ana"} | fields).encode()


class Daemon:
    def __init__(
        self,
        rulwatch: Command,
        broker: Mosquitto,
        client: Subscriber,
        *,
        port=0,
        bundle="lite",
        **settings: str,
    ) -> None:
        self.rulwatch, self.client = rulwatch, client
        self.port = port or free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.state = rulwatch.folder / "state"
        self.process: Popen = rulwatch.start(
            *("run", "--broker", broker.url, "--bundle", bundle, "--state", self.state),
            *("--http", f"{HOST}:{self.port}"),
            env={f"RULWATCH_{key.upper()}": value for key, value in settings.items()},
        )
        client.wait_for("rul/daemon/main/status", state="online")

    def send(self, engine: str, cycles: list[dict]) -> dict:
        """Send `FLEET/ENGINE` these cycles, and return the prediction for the last."""
        self.client.publish(f"rul/{engine}/cycle", cycles)
        return self.client.wait_for(f"rul/{engine}/prediction", cycle=cycles[-1]["cycle"])[-1]

    def command(self, engine: str, action: str, **fields: Any) -> None:
        self.client.publish(f"rul/{engine}/command", {"id": action, "action": action, **fields})
        [response] = self.client.wait_for(f"rul/{engine}/response", id=action)
        assert response["ok"], response

    def get(self, path: str, method: str = "GET", **headers: str) -> Answer:
        return ask(self.port, path, method, headers)

    def acknowledge(
        self, alert: dict, /, token: str = OPERATOR, headers=(), **fields: Any
    ) -> Answer:
        return ask(
            self.port,
            "/api/ack",
            "POST",
            {"X-Operator-Token": token, **dict(headers)},
            ack_request(alert, **fields),
        )

    def logged(self, event: str) -> list[dict]:
        lines = (self.rulwatch.folder / "rulwatch.log").read_text().splitlines()
        return [json.loads(line) for line in lines if f'"event": "{event}' in line]
