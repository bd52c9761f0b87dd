"""Long lives and backlogs, and a way to count the work that they cause."""

import random
from dataclasses import dataclass

import numpy as np

from rulwatch_daemon.core.forecast import LONGEST_WAIT
from rulwatch_daemon.core.rounds import PREDICTION_WORK, STEP_WORK
from tests.daemon.bench import as_table, life, message

CALL_WORK = 100  # what a call of the predictor costs, however small


def long_life(length: int) -> list[dict]:
    """A simulated engine's life, slowed down to so many cycles."""
    readings = as_table(life()).readings
    noise = np.random.default_rng(0).integers(-3, 4, length)
    places = (np.linspace(0, len(readings) - 1, length).astype(int) + noise).clip(
        0, len(readings) - 1
    )
    rows = enumerate(readings[places].tolist(), start=1)
    return [{"cycle": n, "settings": row[:3], "sensors": row[3:]} for n, row in rows]


def _beside_live_ones(parts: list) -> list:
    half = len(parts) // 2
    pairs = zip(parts[half:], parts[:half], strict=False)
    return [one for pair in pairs for one in pair] + parts[2 * half :]


ORDERS = {
    "in order": lambda parts: parts,
    "newest first": lambda parts: parts[::-1],
    "shuffled": lambda parts: random.Random(0).sample(parts, len(parts)),
    "newest three, then in order": lambda parts: parts[-3:] + parts[:-3],
    "beside live ones": _beside_live_ones,
    "pairs swapped": lambda parts: [
        one for i in range(0, len(parts), 2) for one in parts[i : i + 2][::-1]
    ],
}


def send_backlog(
    bench, cycles: list[dict], order: str, array: int, batch: int, engine: str
) -> None:
    """Send `array` cycles to a message and `batch` messages to a batch, and then wait."""
    parts = ORDERS[order]([cycles[i : i + array] for i in range(0, len(cycles), array)])
    for start in range(0, len(parts), batch):
        bench.now -= 0.99  # a batch would take a second
        bench.send(*parts[start : start + batch], engine=engine)
    bench.wait(LONGEST_WAIT)


@dataclass
class Work:
    """What a bench's predictor is asked to do, in the units of `rounds.py`."""

    done: int = 0

    def watch(self, bench) -> "Work":
        """Call this again after a restart."""
        advance = bench.policy.predictor.advance

        def counted(states, engines, ages, readings, wanted=None):
            predicted = len(ages) if wanted is None else wanted.sum()
            steps = np.bincount(engines).max()
            self.done += CALL_WORK + len(ages) + PREDICTION_WORK * predicted + STEP_WORK * steps
            return advance(states, engines, ages, readings, wanted)

        bench.policy.predictor.advance = counted
        return self


class Loop:
    """Takes a bench through transactions as the main loop does, by a clock of the caller's."""

    def __init__(self, bench, clock) -> None:
        self.bench, self.clock, self.work = bench, clock, Work().watch(bench)
        self.batch, self.longest = [], 0.0

    def turn(self) -> None:
        bench, began = self.bench, self.clock()
        with bench.monitor.transaction(bench.now, 0, finish=False):
            del self.batch[: bench.receiver.take(self.batch, lambda: self.clock() > began + 1)]
        self.longest = max(self.longest, self.clock() - began)
        with bench.store.transaction():
            bench._collect_at_commit()

    def finish(self) -> None:
        while self.batch or self.bench.monitor.busy:
            self.turn()

    def restart(self) -> None:
        self.bench.restart()
        self.work.watch(self.bench)

    def send(self, *payloads, engine: str = "north/17") -> None:
        self.batch += [message(f"rul/{engine}/cycle", payload) for payload in payloads]
