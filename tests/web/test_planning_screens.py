"""Due dates, the outlook and the scorecard, wide and on a phone, behind a proxy under a path."""

from contextlib import closing
from datetime import datetime

from selenium.webdriver.support.select import Select

from tests.daemon.bench import Bench
from tests.web.fleet import life
from tests.web.servers import page_alone
from tests.web.site import EARLY_FAILURES, daily
from tests.web.test_doubts import export


def count_requests(page, path: str) -> int:
    script = "return performance.getEntriesByType('resource').map((one) => one.name)"
    return sum(path in name for name in page.run(script))


def test_the_message_the_page_the_export_and_status_give_the_same_dates(wide_page, site, rulwatch):
    due = site.client.payloads("rul/south/ageing/prediction")[-1]["due"]
    wide_page.visit(f"{site.url}#search=ageing")
    assert wide_page.dates(".due") == [due["earliest"]]
    wide_page.follow("ageing")
    assert wide_page.dates("#engine .tile")[:3] == list(due.values())
    row, moments = export(site.port)["ageing"], list(map(datetime.fromisoformat, due.values()))
    assert [datetime.fromisoformat(row[f"due_{name}"]) for name in due] == moments
    table = rulwatch("status", "--state", site.state, "--search", "ageing").stdout
    assert f"{moments[0].astimezone():%Y-%m-%d}" in table


def test_an_objection_and_a_missed_failure_are_plain_on_the_first_screen(page):
    page.visit()
    objection, missed = page.texts("#verdicts .remark.critical")
    assert objection.startswith("Too optimistic. The scorecard objects to default@")
    assert missed.startswith("1 failure had no warning. south / gone")
    assert page.run("return verdicts.getBoundingClientRect().bottom < innerHeight / 2")
    assert page.rows()["survivor"].count("?") == 2  # its RUL and its date
    page.update()
    assert count_requests(page, "api/outlook") + count_requests(page, "api/scorecard") == 0

    page.follow("survivor")
    assert page.text("#engine .remark.critical").startswith("Too optimistic")
    assert [text[-1] for text in page.texts("#engine .tile > strong")[:3]] == ["?"] * 3
    page.assert_sound()
    page.visit("#fleet=west")
    assert page.texts("#verdicts .remark") == []


def test_the_scorecard_gives_each_fleets_verdict_and_figures(page, site):
    page.visit("#view=scorecard")
    assert page.texts(".score h2")[0].startswith("east bundle default@")
    assert page.texts(".score .remark")[0].startswith("Too optimistic")
    assert "Too few engines have failed to trust" in page.text("#scores")
    page.assert_sound()

    Select(page.find("#scorecard-fleet")).select_by_value("east")
    page.settle()
    [score] = site.get("/api/scorecard?fleet=east").json["scores"]
    held, *others = page.texts(".score .tile strong")
    assert abs(int(held.removesuffix("%")) - 100 * score["coverage"]["share"]) <= 0.5
    assert others == ["Not yet", str(EARLY_FAILURES), "0"]
    page.follow("early-2")
    assert "in failure" in page.text(".heading p")


def test_the_outlook_gives_counts_its_horizon_and_who_is_left_out(page, site):
    page.visit("#fleet=south")
    page.run("const now = Date.now(); Date.now = () => now")  # so that no answer grows old
    page.follow("Outlook")
    found = site.get("/api/outlook?fleet=south").json
    assert page.dates(".periods") == [one["start"] for one in found["periods"]]
    shown = [float(text) for text in page.texts(".periods td:last-child strong")]
    assert shown == [one["cumulative"]["expected"] for one in found["periods"]]
    assert shown[-1] == 2
    assert "Left out 1 1 without dates" in page.text("#outlook .tiles")
    assert page.texts("#outlook .stacked a") == ["south / Été"]
    page.update()
    assert count_requests(page, "api/outlook") == 1
    page.assert_sound()

    page.visit("#view=outlook")
    Select(page.find("#outlook-by")).select_by_value("month")
    page.settle()
    assert {start[8:10] for start in page.dates(".periods")} == {"01"}
    objection, urgent = page.texts("#outlook .remark.critical")
    assert "objects to default@" in objection
    assert urgent.startswith("Not counted: 3 engines near failure")
    assert "1 under an objection" in page.text("#outlook .tiles")
    assert {text[-1] for text in page.texts(".periods strong")} == {"?"}
    page.assert_sound()


def test_the_views_say_what_they_cannot_see_or_show(wide_page, proxy, tmp_path):
    page = wide_page
    with closing(Bench(tmp_path)) as bench, page_alone(tmp_path) as served:
        proxy.port = served.config.port
        bench.send(daily(life()[:15]), engine="replay-a/1")
        page.visit(f"{proxy.url}#view=outlook")
        page.follow("replay-a")
        assert "1 out of sight" in page.texts(".periods tr")[-1]
        assert [text[-1] == "?" for text in page.texts(".periods strong")[-3:]] == [0, 1, 1]

        proxy.port = None
        page.follow("Scorecard")
        assert "Nothing to show" in page.text("#scores")
        proxy.port = served.config.port
        page.update()
        assert "Nothing is scored yet" in page.text("#scores")

        bench.send(life()[:5], engine="north/17")
        bench.obey("overhaul", failed=True)
        page.visit(f"{proxy.url}#fleet=north&engine=17")
        assert "In life 1, it failed at cycle 5" in page.text(".open")
        assert "raised in an earlier life" in page.text("#record")

        bench.restart(bundle="none")
        bench.deliver([])
        bench.send(life()[:5], engine="south/1")
        bench.obey("retire", "south/1", failed=True)
        page.follow("Outlook")
        assert "No bundle predicts" in page.text("#outlook")
        page.visit(f"{proxy.url}#view=scorecard&fleet=south")
        assert page.text("#scores").endswith(
            "Nothing to score. Lives: 1 ended while not predicted."
        )
        page.visit(proxy.url)
        assert "the daemon only records" in page.text("#engines")

        with bench.monitor.transaction(bench.now, 0):
            engine = bench.monitor.engines.find("replay-a", "1")
            moved = [{"sensor": "T50", "drift": -4.21}]
            bench.monitor._context.alerts.raise_(
                engine, "anomaly", "warning", "odd", evidence=moved
            )
        page.visit(f"{proxy.url}#fleet=replay-a&engine=1")
        assert "standard deviations: T50 \N{MINUS SIGN}4.2" in page.text(".open")
        page.assert_sound()
