"""Readings and predictions are stored in little room, and come back bit for bit."""

import json
import math
import random
import shutil
import sqlite3
import struct
from array import array
from contextlib import closing

import pytest

from rulwatch_daemon.store import FILE_NAME, Store, migration, open_store, predictions, reports
from rulwatch_daemon.store.damage import find_damage
from rulwatch_daemon.store.outbox import Outbox
from rulwatch_daemon.store.packing import (
    pack_message,
    pack_readings,
    unpack_message,
    unpack_readings,
)
from tests.daemon.bench import life, message
from tests.daemon.test_format_1 import STORE

ODD = (0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 5e-324, 1e30, -1e-7, 1e16, 2.0**53)


def test_any_readings_come_back_bit_for_bit_and_take_no_more_room():
    draw = random.Random(0)
    kinds = (
        lambda: round(draw.gauss(0, 10 ** draw.randint(0, 6)), draw.randint(0, 5)),
        lambda: draw.choice(ODD),
        lambda: struct.unpack("d", draw.randbytes(8))[0],
    )
    shorter = 0
    for _ in range(5000):
        weights = [1, draw.random() ** 4, draw.random() ** 4]
        chosen = draw.choices(kinds, weights, k=draw.randint(0, 30))
        row = array("d", [kind() for kind in chosen]).tobytes()
        packed = pack_readings(row)
        assert unpack_readings(packed) == row
        assert len(packed) <= len(row)
        shorter += len(packed) < len(row)
    assert shorter > 2000


def test_any_text_comes_back_whole():
    draw = random.Random(0)
    pieces = ['{"fleet":"', '","engine":"', '":', '"', "%s", "%", *"019.-:Te+ \\,é٣\0"]
    for _ in range(5000):
        start = draw.choice(["", '{"fleet":"a%","engine":"'])
        text = start + "".join(draw.choices(pieces, k=draw.randint(0, 25)))
        assert unpack_message(*pack_message(text)) == text


@pytest.mark.parametrize("name", ["17", 'a"b\\', "100%s Å"])
def test_the_record_has_exactly_the_text_that_was_published(bench, name):
    times = ["2026-03-0{}T10:00:00Z", "2026-03-0{}T10:00:00.25-05:30", "2026-03-0{}T10:00:00+01:00"]
    cycles = [one | {"time": times[n % 3].format(n + 1)} for n, one in enumerate(life()[:9])]
    with bench.monitor.transaction(bench.now + 0.123, 0):
        bench.receiver.take([message(f"rul/north/{name}/cycle", one) for one in cycles])
    posted = Outbox(bench.store, "mqtt").read(alerts=False, after=0, limit=-1)
    recorded = [row[-1] for row in reports.predictions_then_events(bench.store, 1)]
    assert recorded == [event.message for _, event in posted]
    assert [json.loads(one)["engine"] for one in recorded] == [name] * 9


@pytest.mark.parametrize("format_", [1, 2, 3])
def test_migrating_keeps_each_cycle_and_prediction_to_the_letter(tmp_path, monkeypatch, format_):
    shutil.copyfile(STORE, tmp_path / FILE_NAME)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as old:
        query = "SELECT life, cycle, issued, 0, message FROM predictions ORDER BY engine, id"
        before = old.execute(query).fetchall()
        cycles = old.execute("SELECT * FROM cycles").fetchall()
        with monkeypatch.context() as patch:
            patch.setattr(migration, "FORMAT", format_)
            migration.migrate_from(Store(old), 1)
    with open_store(tmp_path) as store:
        assert (tmp_path / f"format-{format_}-backup.db").exists()
        assert [row[:-2] for row in store.execute("SELECT * FROM cycles")] == cycles
        assert list(predictions.select(store, "true ORDER BY engine, id")) == before
        assert store.value("SELECT count(*) FROM templates") < len(before) / 5
        assert not find_damage(store)


@pytest.mark.parametrize(
    ("harm", "table"),
    [
        ("DELETE FROM templates", "predictions"),
        ("UPDATE templates SET text = replace(text, 'null', 'nulm')", "predictions"),
        ("UPDATE predictions SET figures = substr(figures, 9)", "predictions"),
        ("UPDATE cycles SET readings = x'1b1c0a'", "cycles"),
    ],
)
def test_what_no_longer_unpacks_is_damage(bench, harm, table):
    bench.send(*life()[:3])
    assert not find_damage(bench.store)
    bench.store.execute(harm)
    assert find_damage(bench.store) == f"a row of `{table}` cannot be read"


def test_a_cycle_with_its_time_and_prediction_takes_under_350_bytes(bench):
    def size() -> int:
        return bench.store.value("PRAGMA page_count") * bench.store.value("PRAGMA page_size")

    empty, lives = size(), [life(engine) for engine in range(8)]
    for engine, cycles in enumerate(lives):
        timed = [one | {"time": 1.7e9 + 86_400.001 * one["cycle"]} for one in cycles]
        bench.send(timed, engine=f"north/{engine}")
    bench.store.execute("VACUUM")  # the outbox has held whole lives
    assert 150 < (size() - empty) / sum(map(len, lives)) < 350
