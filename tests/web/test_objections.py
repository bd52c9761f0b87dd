"""The scorecard's bad news in the overview, as it comes and goes."""

from contextlib import closing

import pytest

from rulwatch_daemon.core import objecting
from rulwatch_daemon.web import objections
from rulwatch_daemon.web.overview import Query, overview
from tests.daemon.bench import Bench, life
from tests.daemon.test_scorecard import fail_early, fail_until_objection


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        for fleet in ("north", "south"):
            bench.send(life()[0], engine=f"{fleet}/young")
        yield bench


def doubts(bench) -> list:
    return [one.doubt for one in overview(bench.store, Query(search="young")).engines]


def test_an_objection_marks_its_fleet_until_it_is_taken_back_or_lapses(bench, monkeypatch):
    assert doubts(bench) == [None, None]
    engine = fail_until_objection(bench)
    bench.obey("ack", engine, kind="scorecard", revision=1)
    assert doubts(bench) == ["too_optimistic", None]
    bench.obey("retire", "north/0", undo=True)
    assert doubts(bench) == [None, None]
    bench.obey("retire", "north/0", failed=True)
    assert doubts(bench) == ["too_optimistic", None]

    monkeypatch.setattr(objecting, "LAPSES_AFTER", 1)
    bench.send(life()[0], engine="north/removed")
    bench.obey("retire", "north/removed")
    assert doubts(bench) == [None, None]


def test_an_objection_is_worked_out_once_and_ends_with_its_bundle(bench, monkeypatch):
    fail_until_objection(bench)
    assert doubts(bench)[0]
    monkeypatch.delattr(objections, "findings")
    bench.send(life()[1], engine="north/young")
    assert "too_optimistic" in doubts(bench)
    bench.reload(bundle="none")
    assert overview(bench.store, Query()).objections == []


def test_a_missed_failure_heads_any_page_of_its_fleet_until_it_is_acknowledged(bench):
    def missed(**query) -> list:
        found = overview(bench.store, Query(**query))
        return [(one.engine, one.life) for one in found.missed_failures]

    fail_early(bench, "north/17")
    bench.obey("overhaul")
    assert missed(search="young", offset=1) == missed(fleet="north") == [("17", 1)]
    assert missed(fleet="south") == []
    bench.obey("ack", kind="scorecard", revision=1)
    assert missed() == []


def test_a_missed_failure_is_a_warning_and_no_data_problem(bench):
    bench.obey("overhaul", "north/young", failed=True)
    counts = overview(bench.store, Query()).counts
    assert counts == {"all": 2, "critical": 0, "warning": 1, "blind": 0}
