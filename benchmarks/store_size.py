"""The size of the store for each cycle, with its prediction and all else that it brings.

    python -m benchmarks.speed size

A simulated fleet of 24 channels reports daily, from new to failure. No broker is needed.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from structlog.testing import capture_logs

from rulwatch_daemon.core.monitor import DAY
from rulwatch_daemon.store import FILE_NAME
from rulwatch_models.cycles.table import Table
from rulwatch_replay import simulate
from tests.daemon.bench import Bench, message

ENGINES = 100


def bytes_per_cycle(fleet: Table, bundle: str, *, timed: bool) -> float:
    """The whole file as the daemon leaves it, unpacked and with its free pages."""
    random = np.random.default_rng(0)
    by_day = groupby(fleet.cycles.argsort(kind="stable").tolist(), fleet.cycles.item)
    with TemporaryDirectory() as name, capture_logs():
        bench = Bench(Path(name), bundle=bundle)
        for number, rows in by_day:
            bench.now += DAY + random.random()
            batch = []
            for row in rows:
                readings = fleet.readings[row].tolist()
                cycle = {"cycle": number, "settings": readings[:3], "sensors": readings[3:]}
                if timed:
                    cycle["time"] = round(bench.now - 3600 * random.random(), 3)
                batch.append(message(f"rul/north/{fleet.names[fleet.engines[row]]}/cycle", cycle))
            bench.deliver(batch)
            bench.published.clear()
        bench.tend()
        predicted = bench.store.value("SELECT count(*) FROM predictions")
        bench.close()
        return Path(name, FILE_NAME).stat().st_size / predicted


def size() -> Iterator[tuple[str, str, str]]:
    fleet = simulate.turbofans(ENGINES, seed=7)
    # Means of samples, say, have no short decimals.
    noise = np.random.default_rng(0).normal(0, 1e-9, fleet.readings.shape)
    unrounded = replace(fleet, readings=fleet.readings + noise)
    for bundle in ("default", "lite"):
        for readings, table in (("decimal readings", fleet), ("17 digits each", unrounded)):
            plain, timed = (bytes_per_cycle(table, bundle, timed=each) for each in (False, True))
            yield (
                f"A stored cycle, `{bundle}`, {readings}",
                f"{plain:.0f} bytes, or {timed:.0f} with a time",
                "",
            )
