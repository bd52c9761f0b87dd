"""Times sample messages through Mosquitto, beside a bare paho echo.

    python -m benchmarks.samples

It needs Mosquitto, Linux and an otherwise idle machine. The samples are simulated.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import load
from rulwatch_replay import simulate

DAY = 86_400
BY_THE_DAY = 'cycle_from = "time"\ncycle_step = "1d"\n'
TAGS = 'select = "values[].{tag: id, value: v, quality: q, time: t}"\n'
Shape = Callable[[str, float, dict[str, float]], Iterator[tuple[str, object]]]


def whole(engine: str, when: float, values: dict[str, float]) -> Iterator[tuple[str, object]]:
    yield f"rul/bench/{engine}/cycle", {"ts": when, "values": values}


def by_sensor(engine: str, when: float, values: dict[str, float]) -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        yield f"site/bench/{engine}/{name}", {"ts": when, "value": value}


def tagged(engine: str, when: float, values: dict[str, float]) -> Iterator[tuple[str, object]]:
    tags = [{"id": name, "v": value, "q": True, "t": when} for name, value in values.items()]
    for first in range(0, len(tags), 4):
        yield f"rul/bench/{engine}/cycle", {"values": tags[first : first + 4]}


def messages(shape: Shape, engines: int, samples: int) -> list[load.Message]:
    """Two days of so many samples each, and then the first sample of a third."""
    table, start = simulate.turbofans(20, seed=7), (time.time() // DAY - 5) * DAY
    readings = np.resize(table.readings[table.cycles <= 3], (engines, 3, table.readings.shape[1]))
    return [
        (topic, json.dumps(payload).encode())
        for moment in range(2 * samples + 1)
        for name, row in enumerate(readings[:, moment // samples].tolist())
        for topic, payload in shape(
            str(name),
            start + moment * DAY / samples,
            dict(zip(table.channels.names, row, strict=True)),
        )
    ]


def processor_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def through_daemon(settings: str, sent: list[load.Message], engines: int) -> tuple[float, ...]:
    """Messages a second, by the clock and by the daemon's processor time, then its MB of memory."""
    with load.site() as site:
        (config := site.folder / "rulwatch.toml").write_text(settings + BY_THE_DAY)
        with site.daemon("lite", "--config", config) as process:
            before = processor_seconds(process.pid)
            rate = site.generator.flood(sent, answers=2 * engines)
            return (
                rate,
                len(sent) / (processor_seconds(process.pid) - before),
                megabytes(process.pid),
            )


def gateways() -> Iterator[tuple[str, str, str]]:
    sent = messages(whole, 100, 200)
    with load.site() as site, site.echo() as process:
        before = processor_seconds(process.pid)
        bare = site.generator.send(sent)[0]
        busy = len(sent) / (processor_seconds(process.pid) - before)
    yield "Bare paho echo, samples", f"{bare:,.0f}/s, {busy:,.0f} a processor second", ""
    sensors = 'cycle_topic = "site/{fleet}/{engine}/{channel}"\n'
    for label, settings, shape, engines, samples in (
        ("24 channels, 100 engines", "", whole, 100, 200),
        ("24 channels, 2,000 engines", "", whole, 2000, 10),
        ("24 channels, one engine", "", whole, 1, 20_000),
        ("a topic for each sensor, 100 engines", sensors, by_sensor, 100, 8),
        ("4 tags through `select`, 100 engines", TAGS, tagged, 100, 32),
    ):
        rate, busy, memory = through_daemon(settings, messages(shape, engines, samples), engines)
        figure = f"{rate:,.0f}/s, {busy:,.0f} a processor second, {memory:.0f} MB"
        yield f"Samples, `lite`, {label}", figure, f"{rate / bare:.0%} of the echo"


if __name__ == "__main__":
    print("| Measured | Result | Compared |\n| --- | --- | --- |")
    for row in gateways():
        print(f"| {' | '.join(row)} |", flush=True)
