"""Ways to run the daemon in a test: without a broker, and with one but in the test's own thread."""

import json
import time
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from rulwatch_daemon.admin.history import history
from rulwatch_daemon.core.monitor import DAY
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.mqtt.receiver import Receiver
from rulwatch_daemon.outputs.mqtt import publication
from rulwatch_daemon.service import Service
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import open_store
from rulwatch_daemon.store.outbox import Outbox
from rulwatch_models.cycles.table import Table
from rulwatch_models.cycles.turbofan import CHANNELS
from rulwatch_models.inference.batch import predict_table
from rulwatch_replay.simulate import turbofans
from tests.broker import DEADLINE

TOLERANCE = 0.05  # cycles: how far one history's prediction may differ between interfaces
_ids = count()


@cache
def _fleet():
    return turbofans(8, seed=1)


def life(engine: int = 0) -> list[dict]:
    """A simulated engine's cycles from new to failure, as messages. Cycle n is at index n - 1."""
    table = _fleet().take(_fleet().engines == engine)
    rows = zip(table.cycles.tolist(), table.readings.tolist(), strict=True)
    return [{"cycle": n, "settings": row[:3], "sensors": row[3:]} for n, row in rows]


def named(cycle: dict) -> dict:
    return dict(zip(CHANNELS.names, cycle["settings"] + cycle["sensors"], strict=True))


def changed(cycle: dict, **readings) -> dict:
    row = list((named(cycle) | readings).values())
    return cycle | {"settings": row[:3], "sensors": row[3:]}


def implausible(cycle: dict) -> dict:
    """With readings that no bundle can judge."""
    return changed(cycle, T50=20.0, T24=9e3, Ps30=0.0)


def shifted(cycles: list[dict], by: int) -> list[dict]:
    return [cycle | {"cycle": cycle["cycle"] + by} for cycle in cycles]


def as_table(cycles: list[dict], name: str = "17") -> Table:
    readings = np.array([cycle["settings"] + cycle["sensors"] for cycle in cycles], float)
    numbers = np.array([cycle["cycle"] for cycle in cycles])
    return Table(CHANNELS, (name,), np.zeros(len(cycles), int), numbers, readings)


def bounds(prediction) -> list[float]:
    return [prediction[key] for key in ("rul", "lower", "upper")]


def message(topic: str, payload) -> Delivery:
    return Delivery(topic, payload if isinstance(payload, bytes) else json.dumps(payload).encode())


class Bench:
    """A monitor on a real store. What it would publish is read from its outbox."""

    def __init__(self, folder: Path, **settings) -> None:
        self.now, self.online_seconds = 1.8e9, 0.0
        self.published: list[tuple[str, dict | None, bool]] = []
        self.settings = {"state": folder, "bundle": "lite"}
        self._stack = ExitStack()
        self.restart(**settings)

    def restart(self, **settings) -> None:
        self.close()
        self.settings |= settings
        self.policy = Policy.load(Settings(**self.settings))
        self.store = self._stack.enter_context(open_store(self.settings["state"]))
        self.receiver = Receiver(self.store, self.policy)
        self.monitor = self.receiver.monitor

    def close(self) -> None:
        self._stack.close()

    def deliver(self, messages: list[Delivery]) -> None:
        """One batch."""
        self.now += 1
        with self.monitor.transaction(self.now, self.online_seconds):
            self.receiver.take(messages)
            self._collect_at_commit()

    def send(self, *payloads, engine: str = "north/17") -> None:
        """One batch, with a message for each payload."""
        self.deliver([message(f"rul/{engine}/cycle", payload) for payload in payloads])

    def command(self, action: str, engine: str = "north/17", **fields) -> dict:
        command = {"id": f"c{next(_ids)}", "action": action} | fields
        self.deliver([message(f"rul/{engine}/command", command)])
        return self.on("response", engine)[-1]

    def obey(self, action: str, engine: str = "north/17", **fields) -> None:
        response = self.command(action, engine, **fields)
        assert response["ok"], response

    def tend(self, days: float = 0, *, online: bool = True) -> None:
        self.now += days * DAY
        self.online_seconds += days * DAY * online
        with self.monitor.transaction(self.now, self.online_seconds):
            assert not self.monitor.keep_house()
            self._collect_at_commit()

    def wait(self, seconds: float) -> None:
        """Let time pass, and close the steps that are due then."""
        self.now += seconds
        with self.monitor.transaction(self.now, self.online_seconds):
            self.monitor.do_what_is_due()
            self._collect_at_commit()

    def follow(self, words: str, engine: str = "north/17") -> None:
        """Give a command such as `reprocess --trust`, which the last rejection must have named."""
        action, *flags = words.split()
        assert (
            " ".join(["rulwatch", action, engine, *flags])
            in self.on("rejected", engine)[-1]["remedy"]
        )
        self.obey(action, engine, **{flag.removeprefix("--"): True for flag in flags})

    def reload(self, **settings) -> None:
        """Restart with these settings, and let every engine be judged under them."""
        self.restart(**settings)
        self.tend()

    def recorded(self, engine: str = "north/17") -> list[dict]:
        """The readings of each stored cycle that stands, without the missing ones."""
        cycles = [entry.content for entry in self.history("cycle", engine)]
        return [
            {name: reading for name, reading in cycle["values"].items() if reading is not None}
            for cycle in cycles
            if not cycle["superseded"]
        ]

    def held(self) -> int:
        return self.store.value("SELECT count(*) FROM quarantine")

    def on(self, leaf: str, engine: str = "north/17") -> list[dict]:
        topic = f"rul/{engine}/{leaf}"
        return [body for where, body, _ in self.published if where == topic and body]

    def retained(self, leaf: str = "prediction", engine: str = "north/17") -> dict | None:
        kept = {topic: body for topic, body, retain in self.published if retain}
        return kept.get(f"rul/{engine}/{leaf}")

    def changes(self, kind: str = "low_rul", engine: str = "north/17") -> list[tuple[str, str]]:
        return [(alert["state"], alert["severity"]) for alert in self.on(f"alert/{kind}", engine)]

    def reasons(self, engine: str = "north/17") -> list[str]:
        return [rejection["reason"] for rejection in self.on("rejected", engine)]

    def history(self, kind: str, engine: str = "north/17") -> list:
        return [entry for entry in history(self.store, *engine.split("/")) if entry.kind == kind]

    def offline(self, cycles: list[dict], last: bool = False):
        """What `rulwatch predict` gives for these cycles."""
        return predict_table(self.policy.predictor, as_table(cycles), last=last)

    def assert_follows(self, cycles: list[dict], engine: str = "north/17", offset: int = 0) -> None:
        """The retained prediction is that of exactly this history."""
        expected, retained = self.offline(cycles).iloc[-1], self.retained(engine=engine)
        assert retained["cycle"] == expected["cycle"] + offset
        assert bounds(retained) == pytest.approx(bounds(expected), abs=TOLERANCE)
        assert retained["flags"] == expected["flags"].split()

    def until_warning(self, cycles: list[dict]) -> int:
        """How many of these cycles it takes to raise low_rul."""
        return (
            int(np.argmax(self.offline(cycles)["lower"] < self.policy.default_rule.threshold)) + 1
        )

    def _collect_at_commit(self) -> None:
        def collect() -> None:
            outbox, topics = Outbox(self.store, "mqtt"), self.policy.settings.topics
            events = [e for kind in (0, 1) for e in outbox.read(alerts=kind, after=0, limit=-1)]
            for sent in (publication(topics, *event) for event in sorted(events)):
                body = json.loads(sent.message or "null")
                self.published.append((sent.topic, body, bool(sent.retain)))
            outbox.remove(id_ for id_, _ in events)

        self.store.after_commit(collect)


class Daemon:
    """The real service on a real broker. It runs only while the test waits in `until`."""

    def __init__(self, broker, folder: Path, /, **settings) -> None:
        self.settings = Settings(
            **{"broker": broker.url, "state": folder, "bundle": "lite"} | settings
        )
        self._stack = ExitStack()
        self.store = self._stack.enter_context(open_store(folder))
        policy = Policy.load(self.settings)
        self.service = self.store.repairing(lambda: Service(self.store, policy))
        self._stack.callback(self.service.stop)

    def until(self, condition, *others: "Daemon"):
        deadline = time.monotonic() + DEADLINE
        while not (value := condition()):
            assert time.monotonic() < deadline, "gave up waiting for the daemon"
            for daemon in (self, *others):
                daemon.service.turn()
        return value

    def until_online(self, client, times: int = 1) -> "Daemon":
        topic = self.settings.topics.of_daemon("status")
        self.until(lambda: len(client.payloads(topic, state="online")) >= times)
        return self

    def outbox(self, kind: str = "*") -> int:
        return self.store.value("SELECT count(*) FROM outbox WHERE kind GLOB ?", kind)

    def close(self) -> None:
        self._stack.close()
