"""A site with a past: simulated engines in each state that the page must tell apart."""

import json
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from structlog.testing import capture_logs

from rulwatch_replay.mosquitto import Mosquitto
from tests.broker import Command, Subscriber, wait_until
from tests.daemon.bench import Bench, changed, implausible
from tests.web.fleet import OPERATOR, Daemon, life

LONG = "Compressor-train-B-northern-processing-area-" * 2
SPARES = 50


def days_from_now(days: float) -> str:
    return (datetime.now(UTC) + timedelta(days)).strftime("%Y-%m-%dT%H:%M:%SZ")


DUE = {"earliest": days_from_now(20), "expected": days_from_now(31), "latest": None}
PAST_DUE = {"earliest": days_from_now(-3), "expected": days_from_now(4), "latest": days_from_now(6)}


@contextmanager
def open_site(folder: Path):
    with closing(Bench(folder / "state", bundle="default")) as bench, capture_logs():
        _live_through(bench)
    (folder / "operator").write_text(OPERATOR)
    with (
        Mosquitto(folder / "broker") as broker,
        closing(Subscriber(broker, "rul/#")) as client,
        closing(Command(folder)) as rulwatch,
    ):
        settings = {"bundle": "default", "http_operator_token_file": str(folder / "operator")}
        daemon = Daemon(rulwatch, broker, client, **settings)
        wait_until(lambda: daemon.get("/healthz").status == 200)
        yield daemon


def _live_through(bench: Bench) -> None:
    bench.now = time.time() - 8 * 86_400 - 600
    bench.send(life(1)[:20], engine="north/quiet")
    bench.tend(days=8)

    warned = bench.until_warning(life())
    bench.send(life()[:warned], life()[warned:], engine="north/old-name")
    alert = bench.retained("alert/low_rul", "north/old-name")
    bench.obey("ack", "north/old-name", revision=alert["revision"], by="Ana", note="slot booked")
    bench.obey("move", "north/old-name", to="south/moved")

    bench.send(life(2)[::2], engine="north/rebuilt")
    bench.obey("overhaul", "north/rebuilt", failed=True, by="Bo", note="new turbine")

    bench.send(life(1)[:20], [*map(implausible, life(1)[20:40])], engine="north/unseen")
    bench.send(life(3)[:20], [changed(one, T50=None) for one in life(3)[20:35]], engine="south/Été")
    bench.send(life()[:warned:2], engine="south/ageing")
    for name in ("7", "17", f"{LONG}1", f"{LONG}2", *(f"spare-{n:02}" for n in range(SPARES))):
        bench.send(life(4)[0], engine=f"west/{name}")
    for name in ("70", "ack-wide", "ack-phone"):  # the last two are for tests to change
        bench.send(life()[-3:], engine=f"west/{name}")

    bench.send(life(5)[:3], engine="south/gone")
    bench.obey("retire", "south/gone", failed=True)
    with bench.monitor.transaction(bench.now, bench.online_seconds):
        gone = bench.monitor.engines.find("south", "gone")
        bench.monitor._context.alerts.raise_(gone, "scorecard", "critical", "it failed unannounced")
        # Dates that are known exactly, whatever pace these engines had.
        for name, due in (
            ("ageing", DUE),
            ("quiet", DUE),
            ("moved", PAST_DUE),
        ):
            change = "prediction = json_set(prediction, '$.due', json(?))"
            bench.store.execute(
                f"UPDATE engines SET {change} WHERE name = ?", (json.dumps(due), name)
            )
