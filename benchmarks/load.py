"""A load generator, and the two things that it is aimed at: the daemon, and a bare echo client."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from rulwatch_models.cycles.table import Table
from rulwatch_replay.mosquitto import Mosquitto

Message = tuple[str, bytes]
IN_FLIGHT = 900  # under the 1,000 that Mosquitto queues for a client by default
PATIENCE = 120  # seconds


def messages(table: Table, fleet: str = "bench") -> list[Message]:
    """The table's cycles, interleaved as a fleet would send them."""
    table = table.take(table.cycles.argsort(kind="stable"))
    rows = zip(table.engines.tolist(), table.cycles.tolist(), table.readings.tolist(), strict=True)
    return [
        (
            f"rul/{fleet}/{table.names[engine]}/cycle",
            json.dumps({"cycle": cycle, "settings": values[:3], "sensors": values[3:]}).encode(),
        )
        for engine, cycle, values in rows
    ]


def connect(port: int) -> mqtt.Client:
    """A paho client at its fastest: no window of its own, no thread and no Nagle delay."""
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
    client.max_inflight_messages = 0
    properties = Properties(PacketTypes.CONNECT)
    properties.ReceiveMaximum = 2000
    client.connect("127.0.0.1", port, keepalive=3600, properties=properties)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client


class Generator:
    """Sends cycles, and notes when each prediction comes back."""

    def __init__(self, port: int) -> None:
        self._client = connect(port)
        self._arrivals: list[float] = []
        self._online = False
        self._client.on_message = self._arrive
        self._client.subscribe([("rul/+/+/prediction", 0), ("rul/daemon/+/status", 0)])

    def wait_until_online(self) -> None:
        self._online, deadline = False, time.perf_counter() + PATIENCE
        while not self._online:
            self._turn(0.01, deadline)

    def send(
        self, cycles: Sequence[Message], in_flight: int = IN_FLIGHT, rate: float | None = None
    ) -> tuple[float, list[float]]:
        """Return the cycles a second, and the seconds that each waited for its prediction."""
        self._arrivals.clear()
        departures, start = [], time.perf_counter()
        while len(self._arrivals) < len(cycles):
            due = int((time.perf_counter() - start) * rate) + 1 if rate else len(cycles)
            for topic, payload in cycles[
                len(departures) : min(len(self._arrivals) + in_flight, due)
            ]:
                departures.append(time.perf_counter())
                self._client.publish(topic, payload, qos=1)
            self._turn(0.0005 if rate else 0.1, departures[-1] + PATIENCE)
        waits = [back - out for out, back in zip(departures, self._arrivals, strict=True)]
        return len(cycles) / (self._arrivals[-1] - start), waits

    def flood(self, samples: Sequence[Message], answers: int) -> float:
        """Return the messages a second, up to the last of the predictions that they give.

        Nothing answers a sample, so the broker's queue must have room for them all.
        """
        self._arrivals.clear()
        start = time.perf_counter()
        for first in range(0, len(samples), IN_FLIGHT):
            for topic, payload in samples[first : first + IN_FLIGHT]:
                last = self._client.publish(topic, payload, qos=1)
            while not last.is_published():
                self._turn(0.1, start + PATIENCE)
        while len(self._arrivals) < answers:
            self._turn(0.1, start + PATIENCE)
        return len(samples) / (self._arrivals[-1] - start)

    def _turn(self, seconds: float, deadline: float) -> None:
        if self._client.loop(seconds) or time.perf_counter() > deadline:
            raise TimeoutError("the broker is gone, or nothing answers")

    def _arrive(self, _client: object, _data: object, message: mqtt.MQTTMessage) -> None:
        if message.topic.endswith("status"):
            self._online = b'"online"' in message.payload
        elif not message.retain:
            self._arrivals.append(time.perf_counter())


@dataclass
class Site:
    """A private broker, with a folder for the daemon's store."""

    broker: Mosquitto
    folder: Path
    generator: Generator

    @contextmanager
    def running(self, *command: object) -> Iterator[subprocess.Popen[bytes]]:
        """Run a Python module, from when it says that it is online."""
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen([sys.executable, "-m", *map(str, command)], stderr=log)
        try:
            self.generator.wait_until_online()
            yield process
        finally:
            process.terminate()
            process.wait()

    def daemon(self, bundle: str, *more: object):
        options = [
            "--broker",
            self.broker.url,
            "--state",
            self.folder / "state",
            "--bundle",
            bundle,
        ]
        return self.running("rulwatch", "run", *options, *more, "--http", "127.0.0.1:0")

    def echo(self):
        return self.running(__name__, self.broker.port)


@contextmanager
def site() -> Iterator[Site]:
    """The broker has the shipped settings, less those about who may connect."""
    shipped = Path(__file__).parents[1] / "systemd/mosquitto/rulwatch.conf"
    tuning = ("max_", "set_tcp_nodelay", "autosave_")
    lines = [line for line in shipped.read_text().splitlines() if line.startswith(tuning)]
    with TemporaryDirectory() as name, Mosquitto(Path(name), lines, persistence=True) as broker:
        yield Site(broker, Path(name), Generator(broker.port))


def echo(port: int) -> None:
    """Acknowledge each cycle and publish it back, as the daemon does but with no work between."""
    client = connect(port)
    client.on_message = lambda _, __, message: client.publish(
        message.topic.replace("/cycle", "/prediction"), message.payload, qos=1, retain=True
    )
    client.on_subscribe = lambda *_: client.publish("rul/daemon/echo/status", '"online"')
    client.subscribe("rul/+/+/cycle", qos=1)
    client.loop_forever()


if __name__ == "__main__":
    echo(int(sys.argv[1]))
