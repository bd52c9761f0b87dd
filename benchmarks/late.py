"""Whether one engine can hold up the others. There is no broker, and the engines are simulated.

python -m benchmarks.late orders          a backlog's CPU time in each order, over that in order
python -m benchmarks.late transactions    the longest transaction, on a slower processor
"""

import gc
import json
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import structlog
import typer

from rulwatch_daemon.core import jobs
from rulwatch_daemon.inputs.payload import MAX_ARRAY_CYCLES
from tests.daemon.backlog import ORDERS, Loop, long_life, send_backlog
from tests.daemon.bench import Bench

TARGET = 3
# The cycles that came before, those of the backlog, cycles in a message, and messages in a batch.
CASES = [
    (0, 2000, 1, 500),
    (100, 2000, 1, 500),
    (100, 2000, 20, 25),
    (100, 300, 1, 1),
    (2000, 200, 1, 500),
]


app = typer.Typer()
gc.set_threshold(50_000)  # as the daemon does
structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def cpu_seconds(bench: Bench, case: tuple[int, int, int, int], order: str) -> float:
    before, backlog, array, batch = case
    cycles, engine = long_life(before + backlog), f"north/{order} {case}"
    if before:
        bench.send(cycles[:before], engine=engine)
    bench.published.clear()
    start = time.process_time()
    send_backlog(bench, cycles[before:], order, array, batch, engine)
    seconds = time.process_time() - start
    predicted = {prediction["cycle"] for prediction in bench.on("prediction", engine)}
    assert predicted >= {cycle["cycle"] for cycle in cycles[before:]}, (case, order)
    return seconds


@app.command()
def orders(bundle: str = "lite") -> None:
    """Exit with 1 if any ratio is above the target."""
    jobs.monotonic = time.process_time  # so that other programs do not shrink the rounds
    in_order, *others = ORDERS
    print(f"| Before | Backlog | In a message | In a batch | {' | '.join(ORDERS)} |")
    worst = 0.0
    with TemporaryDirectory() as folder, closing(Bench(Path(folder), bundle=bundle)) as bench:
        bench.send(long_life(200), engine="north/warming up")
        for case in CASES:
            base = cpu_seconds(bench, case, in_order)
            ratios = [cpu_seconds(bench, case, order) / base for order in others]
            worst = max(worst, *ratios)
            cells = [*map("{:,}".format, case), f"{base:.2f} s", *map("{:.1f}".format, ratios)]
            print(f"| {' | '.join(cells)} |", flush=True)
    raise typer.Exit(worst > TARGET)


def compact(cycles: list[dict]) -> bytes:
    """Without spaces, the longest array fits into the largest message."""
    return json.dumps(cycles, separators=(",", ":")).encode()


@app.command()
def transactions(bundle: str = "lite", slower: int = 10) -> None:
    """The daemon's clock is its CPU time, `slower` times over."""
    jobs.monotonic = clock = lambda: time.process_time() * slower
    cycles, engines = long_life(4 * MAX_ARRAY_CYCLES + 1), [f"south/{n}" for n in range(500)]
    with TemporaryDirectory() as folder, closing(Bench(Path(folder), bundle=bundle)) as bench:

        def measure(label: str, messages: list[tuple[str, object]]) -> None:
            bench.restart()
            loop, began = Loop(bench, clock), clock()
            for engine, payload in messages:
                loop.send(payload, engine=engine)
            loop.finish()
            print(f"{label}: {loop.longest:.1f} s at the longest, of {clock() - began:.0f} s")

        def store(engine: str, past: list[dict]) -> None:
            """Put cycles on record, without the time that predicting them would take."""
            with patch.object(jobs.Jobs, "add"):
                for start in range(0, len(past), MAX_ARRAY_CYCLES):
                    bench.send(compact(past[start : start + MAX_ARRAY_CYCLES]), engine=engine)

        measure("An array of 5,000", [("north/array", compact(cycles[:MAX_ARRAY_CYCLES]))])
        store("north/old", cycles[:-1])
        measure("A life of 20,000, after a restart", [("north/old", cycles[-1])])
        for engine in engines:
            store(engine, cycles[:100])
        measure("500 lives of 100, after a restart", [(one, cycles[100]) for one in engines])
        assert bench.retained(engine="north/array")["cycle"] == MAX_ARRAY_CYCLES
        assert bench.retained(engine="north/old")["cycle"] == len(cycles)
        assert bench.retained(engine=engines[-1])["cycle"] == 101


if __name__ == "__main__":
    app()
