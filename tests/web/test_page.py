"""The page, in headless Chromium."""

from math import ceil, floor
from urllib.request import urlopen

from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.broker import wait_until
from tests.daemon.bench import implausible
from tests.web.fleet import FORMULA, MARKUP, life

NAMES = "#engines td:first-child"


def texts(browser, selector: str) -> list[str]:
    """Of what is visible, read in one step, since the page may update between two."""
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((one) => one.checkVisibility()).map((one) => one.innerText ?? one.textContent)"""
    return browser.execute_script(script, selector)


def wait_for(browser, selector: str, text: str) -> None:
    wait_until(lambda: text in " ".join(texts(browser, selector)), f"{text!r} in {selector}")


def wait_for_engines(browser, names: list[str]) -> None:
    wait_until(lambda: texts(browser, NAMES) == names, f"the engines {names}")


def visit(browser, url: str) -> None:
    browser.get("about:blank")
    browser.get_log("browser")
    browser.get(url)


def test_a_planner_finds_the_worst_engine_and_sees_why(browser, daemon):
    overview = daemon.get("/api/fleet").json
    visit(browser, daemon.url)
    wait_for_engines(browser, [one["engine"] for one in overview["engines"]])
    worn = overview["engines"][0]["prediction"]
    interval = f"{floor(worn['lower'])} to {ceil(worn['upper'])}"
    rows = dict(zip(texts(browser, NAMES), texts(browser, "#engines tbody tr"), strict=True))
    assert interval in rows["worn"]
    assert "Critical" in rows["worn"]
    assert "Warning, acknowledged" in rows["Ångström"]
    assert f"{overview['cap']} or more" in rows["young"]
    assert "warming up" in rows["young"]
    assert "No prediction" in rows["garbled"]

    browser.find_element(By.LINK_TEXT, "worn").click()
    wait_for(browser, "h1", "north / worn")
    [view] = texts(browser, "#engine-view")
    [alert] = overview["engines"][0]["alerts"]
    for expected in (
        interval,
        alert["detail"][1:],
        alert["evidence"][0]["sensor"],
        *worn["models"],
    ):
        assert expected in view
    assert f"warning below {alert['threshold']:g}" in texts(browser, ".life text")
    band = browser.find_element(By.CSS_SELECTOR, "polygon.band")
    assert len(band.get_dom_attribute("points").split()) == 2 * len(life())
    assert band.size["height"] > 200
    assert browser.get_log("browser") == []


def test_search_filters_and_export_go_together(browser, daemon):
    visit(browser, daemon.url)
    wait_for(browser, NAMES, "worn")
    Select(browser.find_element(By.ID, "fleet")).select_by_value("south")
    wait_for_engines(browser, ["Ångström", FORMULA, "garbled"])
    browser.find_element(By.ID, "search").send_keys("g")
    wait_for_engines(browser, ["Ångström", "garbled"])
    browser.find_element(By.PARTIAL_LINK_TEXT, "Data problems").click()
    wait_for_engines(browser, ["garbled"])
    with urlopen(browser.find_element(By.ID, "export").get_attribute("href")) as export:
        assert [line.split(b",")[1] for line in export] == [b"engine", b"garbled"]

    browser.find_element(By.LINK_TEXT, "garbled").click()
    wait_for(browser, "#engine-view", "No usable cycle")
    browser.find_element(By.PARTIAL_LINK_TEXT, "Back to the fleet").click()
    wait_for_engines(browser, ["garbled"])
    browser.find_element(By.ID, "search").send_keys("zz")
    wait_for(browser, "#engines", "No engines match")


def test_an_outdated_prediction_never_looks_like_a_healthy_one(browser, start):
    daemon = start()
    daemon.send("north/ageing", life()[:-60])
    daemon.send("north/unseen", life(1)[:40])
    daemon.client.publish("rul/north/unseen/cycle", [*map(implausible, life(1)[40:43])])
    daemon.client.wait_for("rul/north/unseen/prediction", outdated=True)
    daemon.client.wait_for("rul/north/unseen/alert/anomaly")
    visit(browser, daemon.url)
    wait_for_engines(browser, ["unseen", "ageing"])
    assert texts(browser, "#engines td strong.blind") == ["Outdated"]
    assert texts(browser, "#engines .badge.critical") == ["Anomaly", "Data quality"]
    assert len(browser.find_elements(By.CSS_SELECTOR, "#engines .bar")) == 1
    browser.find_element(By.LINK_TEXT, "unseen").click()
    wait_for(browser, "#engine-view .outdated", "These figures are for cycle 40")
    assert texts(browser, "#engine-view .tile strong")[:2] == ["Outdated", "Outdated"]
    assert browser.get_log("browser") == []


def test_names_and_notes_stay_text(browser, daemon):
    visit(browser, daemon.url)
    wait_for(browser, NAMES, MARKUP)
    browser.find_element(By.LINK_TEXT, MARKUP).click()
    wait_for(browser, "h1", MARKUP)
    browser.get(f"{daemon.url}#fleet=south&engine=Ångström")
    wait_for(browser, "#engine-view q", MARKUP)
    assert browser.find_elements(By.CSS_SELECTOR, "main img") == []
    browser.get(f"{daemon.url}#fleet=south&engine={MARKUP}")
    wait_for(browser, "#trouble", "There is no engine south/<img")


def test_the_page_follows_the_fleet_and_says_when_it_cannot(browser, broker, start, tmp_path):
    (tmp_path / "token").write_text("a-token-of-some-length")
    daemon = start(http_token_file=str(tmp_path / "token"))
    visit(browser, daemon.url.replace("//", "//planner:a-token-of-some-length@"))
    wait_for(browser, "#engines", "No engines yet")
    wait_for(browser, "#health", "Live")

    for number in range(51):
        daemon.client.publish(f"rul/north/{number:02}/cycle", life()[0])
    daemon.send("north/worn", life())
    wait_for(browser, "#engines tbody tr:first-child", "Critical")
    browser.find_element(By.LINK_TEXT, "Next").click()
    wait_for_engines(browser, ["49", "50"])
    browser.find_element(By.ID, "search").send_keys("wor")
    wait_for_engines(browser, ["worn"])

    broker.stop()
    wait_for(browser, "#trouble", "The broker is not connected")
    assert daemon.get("/healthz", Authorization="Bearer a-token-of-some-length").status == 503
    daemon.process.terminate()
    wait_for(browser, "#trouble", "The daemon does not answer")
    assert daemon.process.wait() == 0
