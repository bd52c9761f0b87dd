"""Stores that are written directly, with readings in layouts of their own and no predictions."""

import json
import time
from pathlib import Path

import numpy as np

from rulwatch_daemon.store import Store, open_store

LONG_LIFE, CHANNELS, SPIKE = 20_000, 60, 12_345


def add_engine(store: Store, name: str, parts: list[tuple[list[str], np.ndarray]]) -> int:
    """Each part is some channels' names, and the readings of the next cycles in them."""
    now, cycle = time.time(), 0
    insert = (
        "INSERT INTO engines (fleet, name, heard, heard_online, earliest, newest)"
        " VALUES ('plant', ?, ?, 0, 1, ?)"
    )
    engine = store.execute(insert, (name, now, sum(len(rows) for _, rows in parts))).lastrowid
    for names, rows in parts:
        store.execute("INSERT OR IGNORE INTO layouts (channels) VALUES (?)", (json.dumps(names),))
        layout = store.value("SELECT id FROM layouts WHERE channels = ?", json.dumps(names))
        store.executemany(
            "INSERT INTO cycles (engine, life, cycle, received, layout, readings)"
            " VALUES (?, 1, ?, ?, ?, ?)",
            [(engine, n, now, layout, row.tobytes()) for n, row in enumerate(rows, cycle + 1)],
        )
        cycle += len(rows)
    return engine


def record_only(state: Path) -> Path:
    """A pump that gained a channel and lost one, and a press with a long life and one spike."""
    random = np.random.default_rng(0)
    press = random.normal(size=(LONG_LIFE, CHANNELS)).cumsum(axis=0) / 100 + 50
    press[SPIKE - 1, 0] = 999
    pump = random.normal([80, 3.2, 41], [2, 0.1, 0.5], (120, 3))
    pump[40:55, 1] = np.nan
    with open_store(state) as store, store.transaction():
        store.remember("policy", {"bundle": "none"})
        add_engine(store, "press", [([f"channel {n}" for n in range(CHANNELS)], press)])
        parts = [
            (["flow", "<b>bar</b>"], pump[:80, :2]),
            (["Température", "flow"], pump[80:, 2::-2]),
        ]
        add_engine(store, "pump", parts)
    return state
