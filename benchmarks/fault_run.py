"""Streams a fleet through crashes of the daemon and restarts of the broker, and compares what a
subscriber receives with an undisturbed run.

    python -m benchmarks.fault_run "$(rulwatch data fetch)/test_FD001.txt" --broker rabbitmq

A webhook must hear of every alert too. With --samples, each cycle is the mean of two samples, and
every engine always has a cycle open.
"""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal
from uuid import uuid4

import typer

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.reading import read_table
from rulwatch_replay.ledger import BOUNDS, Ledger
from rulwatch_replay.mosquitto import Mosquitto, PrivateBroker
from rulwatch_replay.schedule import schedule
from tests.broker import DEADLINE, Command, Subscriber, wait_until
from tests.daemon.inboxes import WebServer
from tests.other_brokers import OTHER_BROKERS

TOLERANCE = 0.05  # cycles; the rounding of a prediction may depend on its batch
RECOVERING = 0.25  # the share of faults that strike before the last one is got over
SAMPLES = 'cycle_from = "cycle"\ncycle_step = 1\ncycle_wait = "1d"\n'


@dataclass(frozen=True)
class Stream:
    table: Table
    bundle: str
    as_samples: bool = False


@dataclass(frozen=True)
class Outcome:
    """What a subscriber with a persistent session received."""

    predictions: dict[tuple[str, int], list[dict[str, Any]]]  # every copy, by engine and cycle
    alerts: set[tuple[Any, ...]]
    retained: dict[str, int]  # the cycle that a new subscriber is given for each engine
    unnotified: int  # revisions of alerts that the webhook never got
    rejections: int
    seconds: float
    struck_at_work: int  # faults that came while cycles were unanswered


def private_broker(name: str, folder: Path) -> PrivateBroker:
    if name == "mosquitto":
        return Mosquitto(folder, ["max_queued_messages 100000"], persistence=True)
    return OTHER_BROKERS[name](folder)


class Site:
    """A daemon, a gateway and a subscriber, under names that nobody else on the broker has."""

    def __init__(self, stack: ExitStack, broker: PrivateBroker, stream: Stream) -> None:
        name = uuid4().hex[:8]
        self.broker, self.fleet = broker, f"{name}/north"
        folder = Path(stack.enter_context(TemporaryDirectory()))
        self.ledger, self._as_samples = Ledger(schedule(stream.table)), stream.as_samples
        self.webhook = stack.enter_context(closing(WebServer()))
        self.planner = stack.enter_context(closing(Subscriber(broker, f"{name}/#", session=name)))
        self._command = stack.enter_context(closing(Command(folder)))
        (folder / "rulwatch.toml").write_text(
            f'broker = "{broker.url}"\nmqtt_version = "{broker.mqtt_version}"\nname = "{name}"\n'
            f'prefix = "{name}"\nhttp = "off"\n{SAMPLES * stream.as_samples}'
            f'[[notify]]\nurl = "{self.webhook.url}"\n'
        )
        self._arguments = ("--config", "rulwatch.toml", "--bundle", stream.bundle)
        self._daemon = self._command.start("run", *self._arguments)
        self._gateway = Subscriber(self.broker, "nothing")
        stack.callback(lambda: self._gateway.close())
        self._receipt = None
        self._read = self.times_online = 0

    def send_until(self, row: int) -> None:
        while self.ledger.sent < row:
            self.wait(lambda: self.ledger.room > 0)
            for _ in range(min(self.ledger.room, row - self.ledger.sent)):
                engine, message = self.ledger.send()
                topic = f"{self.fleet}/{engine}/cycle"
                self._receipt = self._gateway.client.publish(topic, message, 1)
                if self._as_samples:  # the same readings close this cycle, and open the next
                    sample = json.loads(message)
                    sample["cycle"] += 1
                    self._receipt = self._gateway.client.publish(topic, json.dumps(sample), 1)

    def wait(self, condition: Callable[[], object]) -> None:
        wait_until(lambda: self.catch_up() or condition(), "the daemon to answer")

    def catch_up(self) -> None:
        for message in self.planner.messages[self._read :]:
            self._read += 1
            if message.topic.endswith("/status"):
                self.times_online += message.json["state"] == "online" and not message.retained
            elif message.topic.endswith("/prediction"):
                self.ledger.receive(message.json["engine"], "prediction", message.payload)

    def kill_daemon(self) -> None:
        assert self._daemon.poll() is None, "the daemon ended by itself"
        self._daemon.kill()
        self._daemon.wait()
        self._daemon = self._command.start("run", *self._arguments)

    def restart_broker(self) -> None:
        # A gateway's own resending is not on trial, and could change the order of the cycles.
        self._receipt.wait_for_publish(DEADLINE)
        self._gateway.close()
        self.broker.restart()
        self._gateway = Subscriber(self.broker, "nothing")


def play(
    broker: PrivateBroker, stream: Stream, faults: Sequence[str], seed: int, span: float
) -> Outcome:
    """Each fault, a method of `Site`, strikes up to `span` seconds after a burst of cycles."""
    dice, table = random.Random(seed), stream.table
    with ExitStack() as stack:
        site = Site(stack, broker, stream)
        ledger = site.ledger
        site.wait(lambda: site.times_online)
        start, online, at_work = time.monotonic(), 0, 0
        for number, fault in enumerate(dice.sample(faults, len(faults)), start=1):
            mark = len(table) * number // (len(faults) + 1)
            site.send_until((ledger.sent + mark) // 2)
            site.wait(lambda before=online: site.times_online > before)
            if dice.random() > RECOVERING:
                site.wait(lambda: not ledger.waiting)
            site.send_until(mark)
            time.sleep(dice.uniform(0, span))
            site.catch_up()
            online, at_work = site.times_online, at_work + ledger.waiting
            getattr(site, fault)()
        site.send_until(len(table))
        site.wait(lambda: ledger.done)
        return _outcome(site, time.monotonic() - start, at_work)


def _outcome(site: Site, seconds: float, at_work: int) -> Outcome:
    predictions: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for one in site.planner.payloads(f"{site.fleet}/+/prediction"):
        predictions.setdefault((one["engine"], one["cycle"]), []).append(one)
    alerts = {
        tuple(one[field] for field in ("id", "revision", "state", "severity", "cycle"))
        for one in site.planner.payloads(f"{site.fleet}/+/alert/low_rul")
    }
    with closing(Subscriber(site.broker, "nothing")) as newcomer:
        for engine in site.ledger.table.names:  # RabbitMQ sends none to a filter with a wildcard
            newcomer.client.subscribe(f"{site.fleet}/{engine}/prediction")
        kept = newcomer.wait_for("#", len(site.ledger.table.names))
    retained = {one["engine"]: one["cycle"] for one in kept}
    rejections = len(site.planner.on(f"{site.fleet}/+/rejected"))
    return Outcome(predictions, alerts, retained, _unnotified(site), rejections, seconds, at_work)


def _unnotified(site: Site) -> int:
    def count() -> int:
        published = site.planner.payloads(f"{site.fleet}/+/alert/+")
        posted = [post["alert"] for post in site.webhook.posts]
        revisions = [{(one["id"], one["revision"]) for one in each} for each in (published, posted)]
        return len(revisions[0] - revisions[1])

    with suppress(AssertionError):
        wait_until(lambda: not count())
    return count()


def compare(
    broker: PrivateBroker, stream: Stream, kills: int, restarts: int, seed: int
) -> dict[str, float]:
    """The figures of the two runs. Those whose names begin with `wrong` must be 0."""
    faults = ["kill_daemon"] * kills + ["restart_broker"] * restarts
    calm = play(broker, stream, [], seed, 0)
    rough = play(broker, stream, faults, seed, calm.seconds / (len(faults) + 1) / 2)
    counts: Counter[str] = Counter()
    gaps = [0.0]
    for key, (expected, *_) in calm.predictions.items():
        first, *repeats = rough.predictions[key]
        gaps.append(max(abs(first[bound] - expected[bound]) for bound in BOUNDS))
        counts["differ"] += gaps[-1] > TOLERANCE or first["flags"] != expected["flags"]
        counts["changed"] += any(repeat != first for repeat in repeats)
        counts["repeats"] += len(repeats)
    return {
        "kills": kills,
        "broker restarts": restarts,
        "faults with cycles unanswered": rough.struck_at_work,
        "predictions": len(rough.predictions),
        "repeats received": counts["repeats"],
        "largest difference, cycles": round(max(gaps), 2),
        "low_rul revisions": len(rough.alerts),
        "wrong: predictions that differ": counts["differ"],
        "wrong: predictions that changed when repeated": counts["changed"],
        "wrong: alerts missing": len(calm.alerts - rough.alerts),
        "wrong: alerts extra": len(rough.alerts - calm.alerts),
        "wrong: alerts not notified": calm.unnotified + rough.unnotified,
        "wrong: rejections": abs(rough.rejections - calm.rejections),
        "wrong: retained predictions": len(calm.retained.items() - rough.retained.items()),
    }


def failures(figures: dict[str, float]) -> list[str]:
    return [name for name, value in figures.items() if name.startswith("wrong") and value]


def main(
    file: Path,
    broker: Literal["mosquitto", "rabbitmq", "nats", "aedes"] = "mosquitto",
    bundle: str = "default",
    samples: bool = False,
    kills: int = 50,
    restarts: int = 10,
    seed: int = 0,
) -> None:
    """Exit non-zero if the faults changed any result, or if a prediction never comes."""
    if broker == "aedes" and restarts:
        raise typer.BadParameter("aedes keeps nothing across a restart; add --restarts 0")
    table = read_table(file, channels=turbofan.CHANNELS)
    with TemporaryDirectory() as folder, private_broker(broker, Path(folder)) as running:
        figures = compare(running, Stream(table, bundle, samples), kills, restarts, seed)
    for name, value in figures.items():
        print(f"{name:48}{value:>8,}")
    raise typer.Exit(bool(failures(figures)))


if __name__ == "__main__":
    typer.run(main)
