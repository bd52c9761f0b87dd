"""The other parties on a test's broker: a plain MQTT client, and the `rulwatch` command."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import paho.mqtt.client as mqtt

from rulwatch_replay.mosquitto import PrivateBroker

T = TypeVar("T")

DEADLINE = 120  # seconds; only a failing test waits this long


def wait_until(condition: Callable[[], T], what: str = "a condition", seconds=DEADLINE) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    retained: bool

    @cached_property
    def json(self) -> Any:
        return json.loads(self.payload)


class Subscriber:
    """Collects what arrives on `topic`, and publishes. It is subscribed once it is made.

    With `session` it keeps a persistent session of that name, and so misses nothing while a
    persistent broker restarts. `prepare` gets the paho client first, to add a password or TLS.
    """

    def __init__(
        self,
        broker: PrivateBroker,
        topic: str = "#",
        *,
        session: str = "",
        prepare: Callable[[mqtt.Client], object] = lambda client: None,
    ) -> None:
        self.messages: list[Message] = []
        subscribed = threading.Event()
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, session, clean_session=not session)
        client.on_socket_open = lambda _, __, sock: sock.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append(
            Message(message.topic, message.payload, message.retain)
        )
        client.reconnect_delay_set(0.05, 0.5)
        prepare(client)
        client.connect(broker.host, broker.port)
        client.loop_start()
        self.client = client
        assert subscribed.wait(DEADLINE), "the broker did not confirm the subscription"

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def publish(self, topic: str, payload: Any, *, retain: bool = False) -> None:
        """Send bytes as they are and all else as JSON, and wait until the broker has it."""
        body = payload if isinstance(payload, bytes) else json.dumps(payload)
        wait_until(self.client.is_connected, "a connection to the broker")
        self.client.publish(topic, body, qos=1, retain=retain).wait_for_publish(DEADLINE)

    def on(self, topic: str) -> list[Message]:
        """The messages so far whose topic matches this filter."""
        return [m for m in self.messages[:] if mqtt.topic_matches_sub(topic, m.topic)]

    def payloads(self, topic: str, **fields: Any) -> list[Any]:
        """The JSON payloads so far on this filter that have these values."""
        found = [message.json for message in self.on(topic) if message.payload]
        return [body for body in found if all(body.get(k) == v for k, v in fields.items())]

    def wait_for(self, topic: str, count: int = 1, **fields: Any) -> list[Any]:
        """Wait until there are at least `count` such payloads, and return them all."""
        what = f"{count} of {fields or 'any'} on {topic}"
        wait_until(lambda: len(self.payloads(topic, **fields)) >= count, what)
        return self.payloads(topic, **fields)


class Command:
    """Runs `rulwatch` in `folder`, out of reach of the developer's own settings."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[subprocess.Popen] = []

    def __call__(
        self,
        *arguments: object,
        check: bool = True,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        seconds: float = 5 * DEADLINE,
    ) -> subprocess.CompletedProcess[str]:
        """Run to the end. With `check`, a non-zero exit fails the test and shows the output."""
        options = self._options(arguments, env)
        result = subprocess.run(
            **options, input=stdin, capture_output=True, encoding="utf-8", timeout=seconds
        )
        assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr
        return result

    def start(
        self, *arguments: object, env: Mapping[str, str] | None = None, log: str = "rulwatch.log"
    ) -> subprocess.Popen:
        """Start in the background. Its output is appended to the file `log` in the folder."""
        with (self.folder / log).open("ab") as output:
            process = subprocess.Popen(
                **self._options(arguments, env), stdout=output, stderr=output
            )
        self.started.append(process)
        return process

    def close(self) -> None:
        for process in self.started:
            process.kill()
            process.wait()

    def _options(self, arguments: tuple[object, ...], env: Mapping[str, str] | None) -> dict:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RULWATCH_")}
        homes = {f"XDG_{kind}_HOME": str(self.folder) for kind in ("CACHE", "CONFIG", "STATE")}
        return {
            "args": [sys.executable, "-m", "rulwatch", *map(str, arguments)],
            "env": {**inherited, **homes, "COLUMNS": "200", **(env or {})},
            "cwd": self.folder,
        }
