"""An old, doubtful or undelivered figure never looks healthy in the API, the CSV or `status`."""

import csv
import io
import re
from contextlib import closing
from datetime import datetime, timedelta

from rulwatch_daemon.store import read_store
from rulwatch_daemon.web import tables
from rulwatch_daemon.web.overview import Query, overview
from tests.daemon.bench import Bench
from tests.web.fleet import ask, life
from tests.web.servers import page_alone, vitals


def export(port: int) -> dict[str, dict]:
    text = ask(port, "/api/fleet.csv").body.decode("utf-8-sig")
    return {row["engine"]: row for row in csv.DictReader(io.StringIO(text))}


def test_the_export_has_each_figures_age_and_doubt(site):
    rows = export(site.port)
    doubts = {name: row["doubt"] for name, row in rows.items() if row["doubt"]}
    assert doubts == {
        "unseen": "outdated",
        "quiet": "silent",
        "Été": "data_quality",
        "gone": "scorecard",
        "survivor": "too_optimistic",
    }
    quiet, ageing = (datetime.fromisoformat(rows[name]["as_of"]) for name in ("quiet", "ageing"))
    assert (ageing - quiet).days == 8
    assert {row["daemon_problem"] for row in rows.values()} == {""}

    with page_alone(site.state) as served:
        served.vitals = vitals("the broker refuses predictions")
        problems = {row["daemon_problem"] for row in export(served.config.port).values()}
    assert problems == {"the broker refuses predictions"}


def test_status_has_them_too(site, rulwatch):
    table = rulwatch("status", "--state", site.state, env={"TZ": "UTC"}).stdout
    day = r"\d{4}-\d\d-\d\d"
    assert re.search(rf"north/quiet +20 +silent +was .* was {day} +8 d ago", table)
    assert re.search(rf"south/ageing +\d+ +\d+ +\d+ to \d+ +{day} ", table)
    assert re.search(rf"south/moved .* {day} passed ", table)
    assert re.search(rf"east/survivor +\d+ +\d+\? .* {day}\? ", table)
    assert "TOO OPTIMISTIC in east" in table
    assert "no warning, not yet acknowledged: 1." in table
    assert re.search(r"south/Été +35 +[^?\n]+\? ", table)


def test_a_problem_of_the_daemon_puts_every_figure_of_the_table_in_doubt(site):
    with read_store(site.state) as store:
        well, ill = (overview(store, Query(search="spare"), why) for why in (None, "it is down"))
    assert not any("?" in row[2] for row in tables.terminal_rows(well))
    assert {row[2][-1] for row in tables.terminal_rows(ill)} == {"?"}
    assert ["in doubt" in tables.summary(one) for one in (well, ill)] == [False, True]


def test_figures_are_as_old_as_their_cycle_however_lately_they_were_judged(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.send(life()[0], engine="north/untimed")
        arrived = overview(bench.store, Query()).engines[0].heard
        for name, days in (("backlog", -30), ("fast-clock", 30)):
            stated = (arrived + timedelta(days)).isoformat()
            bench.send(life()[0] | {"time": stated}, engine=f"north/{name}")
        bench.restart(threshold=40)
        bench.tend(days=3)
        engines = overview(bench.store, Query()).engines
    assert {(one.prediction.issued - arrived).days for one in engines} == {3}
    ages = {one.engine: (one.as_of - arrived).days for one in engines}
    assert ages == {"untimed": 0, "backlog": -30, "fast-clock": 0}


def test_engines_without_rul_are_listed_with_their_cycles(recorded):
    with read_store(recorded) as store:
        found = overview(store, Query())
    rows = [row[:4] for row in tables.terminal_rows(found)]
    assert rows[0] == ["plant/press", 20_000, None, "no prediction"]
    assert tables.summary(found).endswith("Bundle none, with no RUL.")


def test_engines_with_alerts_still_lead_once_the_bundle_is_unloaded(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        bench.send(life()[0], engine="north/calm")
        bench.send(life()[: bench.until_warning(life())], engine="north/warned")
        bench.send(life()[-3:], engine="north/worn")
        bench.reload(bundle="none")
        engines = overview(bench.store, Query()).engines
    assert [one.engine for one in engines] == ["worn", "warned", "calm"]
