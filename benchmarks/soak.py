"""Runs the daemon while simulated engines keep joining and retiring, and watches its memory.

    python -m benchmarks.soak --minutes 30

It reads /proc, so it needs Linux.
"""

import itertools
import json
import random
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from rulwatch_replay.ledger import cycle_message
from rulwatch_replay.mosquitto import Mosquitto
from rulwatch_replay.simulate import turbofans
from tests.broker import Command, Subscriber, wait_until
from tests.daemon.inboxes import WebServer

FLEET = "rul/north"
TICK = 0.1  # seconds between bursts
PARTS = 5  # of the run. At the default rate, SQLite's 32 MB cache fills during the first.
MOST_GROWTH = 0.02  # from the second part to the last


@dataclass(frozen=True)
class Soak:
    cycles: int
    retired: int
    notified: int
    megabytes: list[float]  # the median resident memory in each part

    @property
    def growth(self) -> float:
        return self.megabytes[-1] / self.megabytes[1] - 1


def traffic(engines: int, seed: int) -> Iterator[tuple[str, str]]:
    """Topics and payloads without end. Engines join late in life, so that many come and go."""
    dice, names = random.Random(seed), itertools.count(1)
    fleet = turbofans(200, seed)
    ends = fleet.last_cycles().cumsum().tolist()

    def berth() -> Iterator[tuple[str, str]]:
        for name in names:
            end = dice.choice(ends)
            for row in range(end - dice.randint(10, 80), end):
                yield f"{FLEET}/{name}/cycle", cycle_message(fleet, row)
            yield f"{FLEET}/{name}/command", json.dumps({"id": "last", "action": "retire"})

    return itertools.chain.from_iterable(zip(*(berth() for _ in range(engines)), strict=True))


def resident_megabytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def soak(seconds: float, rate: float, engines: int, bundle: str, seed: int = 0) -> Soak:
    """Fails unless every cycle is predicted and every retirement obeyed."""
    messages, sent, samples = traffic(engines, seed), [], []
    with (
        TemporaryDirectory() as folder,
        Mosquitto(Path(folder), ["max_queued_messages 100000"]) as broker,
        closing(Subscriber(broker, "rul/daemon/#")) as gateway,
        closing(Subscriber(broker, f"{FLEET}/+/prediction")) as planner,
        closing(Subscriber(broker, f"{FLEET}/+/response")) as operator,
        closing(WebServer()) as webhook,
        closing(Command(Path(folder))) as command,
    ):
        Path(folder, "rulwatch.toml").write_text(
            f'broker = "{broker.url}"\nhttp = "off"\n[[notify]]\nurl = "{webhook.url}"\n'
        )
        daemon = command.start("run", "--config", "rulwatch.toml", "--bundle", bundle)
        gateway.wait_for("rul/daemon/+/status", state="online")
        start = time.monotonic()
        for tick in range(1, max(PARTS, round(seconds / TICK)) + 1):
            for topic, payload in itertools.islice(messages, round(tick * TICK * rate) - len(sent)):
                gateway.client.publish(topic, payload, qos=1)
                sent.append(topic.endswith("/cycle"))
            samples.append(resident_megabytes(daemon.pid))
            time.sleep(max(0, start + tick * TICK - time.monotonic()))
        cycles, retired = sent.count(True), sent.count(False)
        wait_until(lambda: len(planner.messages) >= cycles, "every prediction")
        operator.wait_for("#", retired, ok=True)
    size = len(samples) // PARTS
    parts = (samples[part * size : (part + 1) * size] for part in range(PARTS))
    return Soak(cycles, retired, len(webhook.bodies), list(map(statistics.median, parts)))


def main(minutes: float = 30, rate: float = 300, engines: int = 200, bundle: str = "lite") -> None:
    """Exit non-zero if memory keeps growing. `rate` is in messages a second."""
    result = soak(60 * minutes, rate, engines, bundle)
    print(f"{result.cycles:,} cycles predicted; {result.retired:,} engines retired and replaced")
    print(f"{result.notified:,} changes of alerts were posted to a webhook")
    print("Resident MB in each fifth:", ", ".join(f"{size:.1f}" for size in result.megabytes))
    print(f"Growth from the second to the last: {result.growth:.1%} (at most {MOST_GROWTH:.0%})")
    raise typer.Exit(result.growth > MOST_GROWTH)


if __name__ == "__main__":
    typer.run(main)
