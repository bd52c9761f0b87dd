"""Damages good messages and files at random, and counts the tracebacks that they cause.

    python -m benchmarks.mutations [--messages N] [--files N] [--seed N]

Messages go through the daemon's own decoding, core and store, under each documented gateway's
settings. Files go through the reader and `predict`. A clear refusal is a right answer.
"""

import gzip
import io
import json
import logging
import re
import tomllib
import traceback
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import structlog
import typer

from rulwatch.inputs import request_for
from rulwatch_daemon.inputs.sparkplug_payload import Payload
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.samples import Sampling
from rulwatch_models.errors import RulwatchError
from rulwatch_models.files.reading import read_files
from rulwatch_models.files.request import Dialect
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay import simulate
from tests.daemon.bench import Bench, life, message, named
from tests.daemon.test_gateways import RECIPES, SHAPES
from tests.daemon.test_sparkplug import RECIPE as SPARKPLUG

BATCH, BATCHES_TO_A_STORE = 100, 25
ODD_VALUES = [
    *(None, True, 0, -1, 1, 2, 0.5, 2**31 - 1, 2**31, 2**63, 10**30, -1e308, 5e-324, float("nan")),
    *("", " ", "NaN", "1e999", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00", "\ud800"),
    *("a/b", "+", "#", "\0", "é" * 300, "north/17", [], [[]], {}, {"": {}}, [None] * 21),
]
ODD_BYTES = [b"", b"\0", b"\xff", b'"', b",", b";", b"\n", b"\r", b"-", b"e", b".", b"9" * 25]
ID = "to be made unique"  # an engine obeys each id only once
COMMANDS = [
    {"action": "ack", "revision": 1, "kind": "low_rul", "by": "Ann", "note": "seen"},
    {"action": "overhaul", "at_cycle": 3, "failed": True},
    {"action": "retire", "failed": True},
    {"action": "retire", "undo": True},
    {"action": "park"},
    {"action": "move", "to": "north/1", "merge": True},
    {"action": "amend", "cycle": 2, "values": {"T24": 642.0}},
    {"action": "amend", "cycle": 2, "void": True},
    {"action": "reprocess", "trust": True},
]

Tally = Counter[str]


def damage_bytes(content: bytes, dice: Random) -> bytes:
    """Replace a few short stretches by nothing, an odd byte, a random one or another stretch."""
    for _ in range(dice.randint(1, 3)):
        at, other = (dice.randrange(len(content) + 1) for _ in range(2))
        new = dice.choice([dice.choice(ODD_BYTES), dice.randbytes(1), content[other : other + 20]])
        content = content[:at] + new + content[at + dice.choice([0, 1, 1, 1, 8, 200]) :]
    return content


def damage_json(value: Any, dice: Random) -> Any:
    """Replace, drop or rename one part, however deep. The result is still JSON."""
    if not value or not isinstance(value, dict | list) or dice.random() < 0.05:
        return dice.choice(ODD_VALUES)
    parts = list(value.items() if isinstance(value, dict) else enumerate(value))
    key, part = parts.pop(at := dice.randrange(len(parts)))
    if (chance := dice.random()) < 0.75:
        parts.insert(at, (key, damage_json(part, dice)))
    elif chance < 0.9:
        parts.insert(at, (dice.choice(["cycle", "life", "time", "values", "engine", ""]), part))
    return dict(parts) if isinstance(value, dict) else [part for _, part in parts]


def damage(good: Delivery, dice: Random) -> Delivery:
    if good.payload[:1] in b"{[" and good.payload[-1:] in b"}]" and dice.random() < 0.7:
        return message(good.topic, damage_json(json.loads(good.payload), dice))
    return Delivery(good.topic, damage_bytes(good.payload, dice))


def sites() -> Iterator[tuple[dict[str, Any], list[Delivery]]]:
    """Settings, each with good messages of the kind that it reads."""
    cycles = [c | {"time": f"2026-01-01T{n:02}:00:00Z"} for n, c in enumerate(life()[:24])]
    payloads = [*cycles, cycles[:3], *(shape(c) for shape in SHAPES.values() for c in life()[:2])]
    plain = [message(f"rul/north/{n % 3}/cycle", one) for n, one in enumerate(payloads)]
    plain += [message("rul/north/0/command", one | {"id": ID}) for one in COMMANDS]
    for bundle in ("lite", "lite", "none"):
        yield {"bundle": bundle}, plain
        yield {"bundle": bundle, "cycle_from": "time", "cycle_step": "2h"}, plain
    for toml, examples in RECIPES.values():
        yield tomllib.loads(toml), [Delivery(at, text.strip().encode()) for at, text in examples]
    kinds = ["NBIRTH/edge", "DBIRTH/edge/17", *["DDATA/edge/17"] * 5, "DDEATH/edge/17"]
    yield SPARKPLUG, [_sparkplug(kind, day) for day, kind in enumerate(kinds)]


def _sparkplug(kind: str, day: int) -> Delivery:
    payload = Payload(timestamp=1_790_000_000_000 + day * 86_400_000, seq=day)
    for alias, (name, value) in enumerate(named(life()[day]).items()):
        payload.metrics.add(name=name, alias=alias, datatype=10, double_value=value)
    return Delivery(f"spBv1.0/north/{kind}", payload.SerializeToString())


def mutate_messages(count: int, seed: int) -> Tally:
    """Good messages are mixed in, so that the bad ones meet engines that have a past."""
    dice, tally, every = Random(seed), Tally(), list(sites())
    while tally["messages"] < count:
        settings, good = every[tally["stores"] % len(every)]
        tally["stores"] += 1
        with TemporaryDirectory() as name, closing(Bench(Path(name), **settings)) as bench:
            try:
                for turn in range(min(BATCHES_TO_A_STORE, count // BATCH // len(every) + 1)):
                    chosen = [_afresh(one, turn, dice) for one in dice.choices(good, k=BATCH + 20)]
                    batch = [damage(one, dice) for one in chosen[:BATCH]] + chosen[BATCH:]
                    tally["messages"] += BATCH
                    bench.deliver(dice.sample(batch, len(batch)))
                    if bench.policy.sampling:
                        bench.wait(3600)
            except Exception:
                _report(tally, settings)
            tally["predictions"] += sum("/prediction" in topic for topic, *_ in bench.published)
    return tally


def _afresh(one: Delivery, turn: int, dice: Random) -> Delivery:
    """Every third batch goes to a new fleet, or nearly all cycles would be repeats."""
    topic = one.topic.replace("/north/", f"/north{turn // 3 or ''}/")
    return Delivery(topic, one.payload.replace(ID.encode(), b"%d" % dice.getrandbits(32)))


def good_files() -> Iterator[tuple[str, bytes, Dialect]]:
    table = simulate.turbofans(2, seed=0)
    frame = table.take(table.cycles <= 4).to_frame()
    text = frame.to_csv(index=False).encode()
    yield ".csv", text, Dialect()
    yield ".csv", frame.assign(status="running").to_csv(sep=";", decimal=",").encode(), Dialect()
    yield ".txt", frame.to_csv(sep=" ", header=False, index=False).encode(), Dialect()
    yield ".csv.gz", gzip.compress(text, mtime=0), Dialect()
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("fleet.csv"), text)
    yield ".zip", zipped.getvalue(), Dialect()
    yield ".parquet", frame.to_parquet(), Dialect()
    frame.to_excel(workbook := io.BytesIO(), index=False)
    yield ".xlsx", workbook.getvalue(), Dialect()
    timed = frame.assign(cycle=pd.to_datetime(frame["cycle"], unit="h", utc=True, origin="2026"))
    timed, hourly = timed.rename(columns={"cycle": "time"}), Sampling.parse("time", "1h")
    yield ".csv", timed.to_csv(index=False).encode(), Dialect(sampling=hourly)
    long = timed.melt(["engine", "time"], var_name="tag")
    yield ".csv", long.to_csv(index=False).encode(), Dialect(sampling=hourly)


def mutate_files(count: int, seed: int) -> Tally:
    dice, tally, predictor = Random(seed), Tally(), Predictor(load_bundle("lite"))
    with TemporaryDirectory() as name:
        for suffix, content, dialect in dice.choices(list(good_files()), k=count):
            (path := Path(name, f"fleet{suffix}")).write_bytes(damage_bytes(content, dice))
            tally["files"] += 1
            try:
                predict_table(predictor, read_files([path], request_for(predictor.bundle, dialect)))
            except RulwatchError:
                tally["refused"] += 1
            except Exception:
                _report(tally, suffix)
    return tally


def _report(tally: Tally, context: object) -> None:
    """Print each kind of traceback once."""
    kind = " ".join(re.findall(r'File "(.*)", line (\d+)', traceback.format_exc())[-1])
    if not tally[kind]:
        print(context, traceback.format_exc(), sep="\n", flush=True)
    tally.update(["tracebacks", kind])


def main(messages: int = 1_000_000, files: int = 10_000, seed: int = 0) -> None:
    """Exit non-zero if there is any traceback."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    tally = mutate_messages(messages, seed) + mutate_files(files, seed)
    for name, count in ({"tracebacks": 0} | tally).items():
        print(f"{count:>10,} {name}")
    raise typer.Exit(bool(tally["tracebacks"]))


if __name__ == "__main__":
    typer.run(main)
