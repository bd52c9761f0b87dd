"""The page in headless Chromium, straight from a daemon with the one-model bundle."""

from math import ceil, floor
from urllib.request import urlopen

from selenium.webdriver.support.select import Select

from tests.web.browsing import NAMES
from tests.web.fleet import FORMULA, MARKUP, life


def test_a_planner_finds_the_worst_engine_and_sees_why(wide_page, daemon):
    overview = daemon.get("/api/fleet").json
    wide_page.visit(daemon.url)
    wide_page.wait_for_engines([one["engine"] for one in overview["engines"]])
    worn = overview["engines"][0]["prediction"]
    interval = f"{floor(worn['lower'])} to {ceil(worn['upper'])}"
    rows = wide_page.rows()
    assert interval in rows["worn"]
    assert "Critical" in rows["worn"]
    assert "Warning, acknowledged" in rows["Ångström"]
    assert f"{overview['cap']} or more" in rows["young"]
    assert "warming up" in rows["young"]
    assert "No prediction" in rows["garbled"]

    wide_page.follow("worn")
    wide_page.wait_for("h1", "north / worn")
    [view] = wide_page.texts("#engine-view")
    [alert] = overview["engines"][0]["alerts"]
    for expected in (
        interval,
        alert["detail"][1:],
        alert["evidence"][0]["sensor"],
        *worn["models"],
    ):
        assert expected in view
    assert f"warning below {alert['threshold']:g}" in wide_page.texts(".life text")
    band = wide_page.find("polygon.band")
    assert len(band.get_dom_attribute("points").split()) == 2 * len(life())
    assert band.size["height"] > 200
    wide_page.assert_sound()


def test_search_filters_and_export_go_together(wide_page, daemon):
    wide_page.visit(daemon.url)
    wide_page.wait_for(NAMES, "worn")
    Select(wide_page.find("#fleet")).select_by_value("south")
    wide_page.wait_for_engines(["Ångström", FORMULA, "garbled"])
    wide_page.find("#search").send_keys("g")
    wide_page.wait_for_engines(["Ångström", "garbled"])
    wide_page.follow("Data problems")
    wide_page.wait_for_engines(["garbled"])
    with urlopen(wide_page.find("#export").get_attribute("href")) as export:
        assert [line.split(b",")[1] for line in export] == [b"engine", b"garbled"]

    wide_page.follow("garbled")
    wide_page.wait_for("#engine-view", "No usable cycle")
    wide_page.follow("Back to the fleet")
    wide_page.wait_for_engines(["garbled"])
    wide_page.find("#search").send_keys("zz")
    wide_page.wait_for("#engines", "No engines match")


def test_names_and_notes_stay_text(wide_page, daemon):
    wide_page.visit(daemon.url)
    wide_page.wait_for(NAMES, MARKUP)
    wide_page.follow(MARKUP)
    wide_page.wait_for("h1", MARKUP)
    wide_page.visit(f"{daemon.url}#fleet=south&engine=Ångström")
    wide_page.wait_for("#engine-view q", MARKUP)
    assert wide_page.texts("main img") == []
    wide_page.visit(f"{daemon.url}#fleet=south&engine={MARKUP}")
    wide_page.wait_for(".notice", "There is no engine south/<img")


def test_the_page_follows_the_fleet_and_says_when_it_cannot(wide_page, broker, start, tmp_path):
    (tmp_path / "token").write_text("a-token-of-some-length")
    daemon = start(http_token_file=str(tmp_path / "token"))
    wide_page.visit(daemon.url.replace("//", "//planner:a-token-of-some-length@"))
    wide_page.wait_for("#engines", "No engines yet")
    wide_page.wait_for("#health", "Live")

    for number in range(51):
        daemon.client.publish(f"rul/north/{number:02}/cycle", life()[0])
    daemon.send("north/worn", life())
    wide_page.wait_for("#engines tbody tr:first-child", "Critical")
    wide_page.follow("Next")
    wide_page.wait_for_engines(["49", "50"])
    wide_page.find("#search").send_keys("wor")
    wide_page.wait_for_engines(["worn"])

    broker.stop()
    wide_page.wait_for("#trouble", "The broker is not connected")
    assert daemon.get("/healthz", Authorization="Bearer a-token-of-some-length").status == 503
    daemon.process.terminate()
    wide_page.wait_for("#trouble", "The daemon does not answer")
    assert daemon.process.wait() == 0
