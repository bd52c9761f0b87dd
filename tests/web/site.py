"""A site with a past: simulated engines in each state that the page must tell apart."""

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
EARLY_FAILURES = 6


def daily(cycles: list[dict], days_ago: float = 0) -> list[dict]:
    """With the times of an engine that runs a cycle a day, and ran the last so long ago."""
    last = datetime.now(UTC).replace(microsecond=0) - timedelta(days_ago)
    times = (last - timedelta(cycles[-1]["cycle"] - one["cycle"]) for one in cycles)
    return [one | {"time": time.isoformat()} for one, time in zip(cycles, times, strict=True)]


@contextmanager
def open_site(folder: Path):
    with closing(Bench(folder / "state", bundle="default")) as bench, capture_logs():
        warned = bench.until_warning(life())
        _live_through(bench, warned)
    (folder / "operator").write_text(OPERATOR)
    with (
        Mosquitto(folder / "broker") as broker,
        closing(Subscriber(broker, "rul/#")) as client,
        closing(Command(folder)) as rulwatch,
    ):
        settings = {"bundle": "default", "http_operator_token_file": str(folder / "operator")}
        daemon = Daemon(rulwatch, broker, client, **settings)
        wait_until(lambda: daemon.get("/healthz").status == 200)
        daemon.send("south/ageing", daily(life()[: warned - 4 : 2]))
        yield daemon


def _live_through(bench: Bench, warned: int) -> None:
    bench.now = time.time() - 8 * 86_400 - 600
    bench.send(daily(life(1)[:20], days_ago=8.01), engine="north/quiet")
    bench.tend(days=8)

    worn = daily(life(), days_ago=3)
    bench.send(worn[:warned], worn[warned:], engine="north/old-name")
    alert = bench.retained("alert/low_rul", "north/old-name")
    bench.obey("ack", "north/old-name", revision=alert["revision"], by="Ana", note="slot booked")
    bench.obey("move", "north/old-name", to="south/moved")

    bench.send(life(2)[::2], engine="north/rebuilt")
    bench.obey("overhaul", "north/rebuilt", failed=True, by="Bo", note="new turbine")

    bench.send(life(1)[:20], [*map(implausible, life(1)[20:40])], engine="north/unseen")
    bench.send(life(3)[:20], [changed(one, T50=None) for one in life(3)[20:35]], engine="south/Été")
    for name in ("7", "17", f"{LONG}1", f"{LONG}2", *(f"spare-{n:02}" for n in range(SPARES))):
        bench.send(life(4)[0], engine=f"west/{name}")
    for name in ("70", "ack-wide", "ack-phone"):  # the last two are for tests to change
        bench.send(life()[-3:], engine=f"west/{name}")

    bench.send(life(5)[:3], engine="south/gone")
    bench.obey("retire", "south/gone", failed=True)

    # In the east, engines fail early until the scorecard objects. Its alerts have all been seen.
    for number in range(EARLY_FAILURES):
        bench.send(life(number % 2)[:70:3], engine=(name := f"east/early-{number}"))
        bench.obey("retire", name, failed=True)
        bench.obey("ack", name, kind="scorecard", revision=1)
    bench.send(daily(life(3)[:-45:3]), engine="east/survivor")
