"""The overview of 10,000 simulated engines. With `pytest -s` it prints the CPU time taken."""

import gzip
import time

from structlog.testing import capture_logs

from rulwatch_daemon.core.monitor import CyclesIn, Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import open_store, read_store
from rulwatch_daemon.web.overview import Query, overview
from tests.web.fleet import life

ENGINES = 10_000


def test_a_page_of_a_large_fleet_is_small_and_has_its_worst_engines(tmp_path):
    with open_store(tmp_path) as store, capture_logs():
        policy = Policy.load(Settings(bundle="lite"))
        monitor = Monitor(store, policy, reader := CycleReader.of(policy))
        with monitor.transaction(time.time(), 0):
            for number in range(ENGINES):
                cycles = life(number % 19)
                cycle = reader.read_one(cycles[number % len(cycles)])
                monitor.load([CyclesIn(f"fleet-{number % 12}", str(number), [cycle])])

    def ask(**query):
        began = time.process_time()
        with read_store(tmp_path) as store:
            found = overview(store, Query(**query))
        sent = gzip.compress(body := found.model_dump_json().encode(), compresslevel=1)
        spent = 1000 * (time.process_time() - began)
        print(f"{query}: {spent:.0f} ms of CPU, {len(body):,} bytes, {len(sent):,} compressed")
        return found, len(body)

    (page, size), (search, _), (whole, _) = ask(limit=50), ask(limit=50, search="/999"), ask()
    assert size < 100_000
    assert page.matching == len(whole.engines) == ENGINES
    assert page.engines == sorted(whole.engines, key=lambda one: one.prediction.lower)[:50]
    assert search.matching == 11
    assert search.engines[0].engine == "999"
    at_zero = [one.prediction.rul for one in whole.engines if one.prediction.lower == 0]
    assert len(set(at_zero)) > 50
    assert at_zero == sorted(at_zero)
