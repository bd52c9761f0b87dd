"""Each screen, wide and on a phone, with the two-model bundle, behind a proxy under a path."""

from contextlib import closing

import pytest
from selenium.webdriver.common.keys import Keys

from tests.daemon.bench import Bench
from tests.web.browsing import NAMES
from tests.web.fleet import OPERATOR, ack_request, life
from tests.web.servers import PATH, page_alone, vitals
from tests.web.site import LONG

# For what no size of screen can change.
phone_only = pytest.mark.parametrize("page", ["phone"], indirect=True)


def test_the_list_tells_old_and_doubtful_figures_from_sound_ones(page):
    page.visit()
    rows = page.rows()
    assert "Outdated was" in rows["unseen"]
    assert "Data quality, critical" in page.texts(".badge.critical")
    assert "Silent was" in rows["quiet"]
    assert "8 d ago" in rows["quiet"]
    assert "?" in rows["Été"]
    assert "?" not in rows["ageing"]
    assert "Scorecard" in rows["gone"]
    assert len(page.texts("#engines strong.blind")) == 4
    order = list(rows)
    assert max(map(order.index, ["unseen", "quiet", "gone"])) < order.index("ageing")

    assert "passed" in rows["moved"]
    assert "passed" not in rows["ageing"]
    assert {f"{LONG}1", f"{LONG}2"} <= set(rows)
    assert "RUL is remaining useful life" in page.text("#engines")
    page.assert_sound()


def test_an_outdated_or_silent_engine_says_so_in_its_view(page):
    for name, word, age in (("unseen", "Outdated", "min ago"), ("quiet", "Silent", "8 d ago")):
        page.visit(f"#fleet=north&engine={name}")
        assert page.text(".remark.blind").startswith(f"{word}. These figures are for cycle 20")
        assert age in page.texts(".remark.blind")[0]
        assert page.texts("#engine .tile strong")[:3] == [word] * 3
        assert page.texts(".life .end.calm") == []
        page.assert_sound()


def test_a_moved_engine_leads_to_its_new_name_and_its_whole_story(page):
    page.visit("#fleet=north&engine=old-name")
    assert "Critical, acknowledged" in page.text("#engine")
    assert "None in this life" not in page.text("#engine-view")
    page.follow("south / moved")
    assert page.text("h1") == "south / moved"
    changes = ["moved", "Critical, acknowledged", "Critical", "Warning"]
    assert page.texts("#record .stacked td:first-child") == changes
    assert page.texts("#record q") == ["slot booked"]
    dots = "return [...document.querySelectorAll('circle.raised')].map((one) => one.classList[1])"
    assert page.run(dots) == ["warning", "critical"]  # the last is drawn on top
    assert len(page.texts("polyline.model")) == 2
    assert len(page.texts(".sensor .line")) == 12
    page.assert_sound()


def test_an_overhauled_engine_says_when_and_by_whom_and_keeps_its_earlier_life(page):
    page.visit("#fleet=north&engine=rebuilt")
    assert page.text(".heading p").startswith("Life 2, since an overhaul recorded on")
    assert "by Bo: new turbine" in page.text(".heading p")
    assert page.texts(".life, .sensor") == []
    page.assert_sound()
    page.follow("Life 1")
    assert "in failure" in page.text(".heading p")
    assert page.texts("#engine .tile") == []
    points = page.find("polyline.estimate").get_dom_attribute("points")
    assert len(points.split()) == len(life(2)[::2])
    assert f"up to cycle {life(2)[::2][-1]['cycle']}" in page.text("#channels")
    assert "The engine was overhauled" in page.text("#record")
    page.assert_sound()


def test_an_engine_with_readings_alone_shows_them(page, proxy, recorded):
    with page_alone(recorded) as served:
        proxy.port = served.config.port
        page.visit()
        assert "20,000" in page.rows()["press"]
        assert "RUL" not in page.text("#engines thead")
        assert "No bundle predicts" in page.text("#engines")
        page.follow("pump")
        assert page.texts("figcaption strong") == ["flow", "<b>bar</b>", "Température"]
        assert page.texts("figcaption .missing") == ["missing"]
        assert page.find("figure:nth-child(2) .line").get_dom_attribute("d").count("M") == 2
        page.assert_sound()

        page.visit("#fleet=plant&engine=press&offset=900")
        page.wait_for("#channels", "49 to 60 of 60 channels")
        page.find("#sensor-search").send_keys("l 0")
        page.wait_for("#channels", "1 to 1 of 1")
        assert page.text("figure small").endswith("to 999")
        page.assert_sound()


def test_an_operator_acknowledges_and_learns_what_became_of_it(page, site):
    name = f"ack-{page.screen}"
    page.visit(f"#fleet=west&engine={name}")
    page.find("[data-alert]").click()
    page.find("#ack-by").send_keys("Ana <b>")
    page.find("#ack-note").send_keys("slot booked")
    page.find("#ack-token").send_keys("a-guess", Keys.ENTER)
    page.wait_for("#ack-outcome", "Not acknowledged: that is not the operator's token")
    page.assert_sound()
    page.find("#ack-token").clear()
    page.find("#ack-token").send_keys(OPERATOR, Keys.ENTER)
    page.wait_for("#ack-outcome", "Acknowledged by Ana <b>, and on record")
    [alert] = site.client.wait_for(f"rul/west/{name}/alert/low_rul", state="acknowledged")
    assert (alert["by"], alert["note"]) == ("Ana <b>", "slot booked")
    page.wait_for(".open", "by Ana <b> slot booked")
    page.find("#ack-close").click()
    page.wait_for(":focus", "Critical, acknowledged")
    assert page.texts("[data-alert]") == []


def test_a_problem_of_the_daemon_marks_every_figure(page, proxy, site):
    with page_alone(site.state) as served:
        proxy.port = served.config.port
        page.visit("#search=ageing")
        look = """const figure = document.querySelector("td.rul strong");
            return [getComputedStyle(figure).color, getComputedStyle(figure, "::after").content]"""
        colour, mark = page.run(look)
        assert (page.text("#health"), page.text("#trouble"), mark) == ("Live · main", "", "none")

        served.vitals = vitals("the broker refuses predictions", "are engines turned away?")
        page.update()
        assert page.text("#health") == "Not healthy"
        assert "refuses predictions; and are engines turned away? Figures" in page.text("#trouble")
        assert page.run(look)[0] != colour
        assert page.run(look)[1] == '"?"'
        page.visit("#fleet=west&engine=70")
        assert "Critical" in page.text(".open")
        assert page.texts("[data-alert]") == []  # this page has no operator's token
        page.assert_sound()


@phone_only
def test_without_an_answer_figures_age_and_never_stand_under_another_filter(page, proxy, site):
    page.visit("#search=ageing")
    proxy.port = None
    page.run("const now = Date.now; Date.now = () => now() + 3 * 86400e3")
    page.update()
    assert "does not answer" in page.text("#trouble")
    assert "3 d ago" in page.rows()["ageing"]
    page.follow("Critical")
    assert page.rows() == {}
    assert page.texts("#counts strong") == ["?"] * 4
    page.find("#search").send_keys(Keys.CONTROL, "a", Keys.NULL, "moved")
    proxy.port = site.port
    page.update()
    assert (list(page.rows()), page.text("#trouble")) == (["moved"], "")


def test_an_answer_that_cannot_be_drawn_does_not_leave_the_page_live(wide_page, site):
    wide_page.visit(site.url)
    wide_page.run("window.fetch = async () => Response.json({name: 'main', problem: null})")
    wide_page.run("document.dispatchEvent(new Event('visibilitychange'))")
    wide_page.wait_for("#trouble", "The page has failed; reload it")


def test_back_returns_to_the_same_place_even_after_a_reload(page):
    page.visit("#fleet=west&search=spare")
    for reload, back in ((False, page.browser.back), (True, lambda: page.follow("Back to the"))):
        link = page.link("spare-40")
        page.run("arguments[0].scrollIntoView({block: 'center'})", link)
        scrolled = page.run("return scrollY")
        assert scrolled > 500
        link.send_keys(Keys.ENTER)
        page.settle()
        assert (page.focused(), page.run("return scrollY")) == ("west / spare-40", 0)
        if reload:
            page.browser.refresh()
            page.settle()
        back()
        page.settle()
        assert (page.focused(), page.run("return scrollY")) == ("spare-40", scrolled)
        assert page.find("#search").get_property("value") == "spare"


def test_the_focus_survives_each_step_and_a_new_ranking(wide_page, tmp_path):
    page = wide_page
    with closing(Bench(tmp_path)) as bench, page_alone(tmp_path) as served:
        for number in range(51):
            bench.send(life()[0], engine=f"north/{number:02}")
        page.visit(f"http://{served.config.host}:{served.config.port}/")
        page.run("arguments[0].focus()", page.link("03"))
        bench.send(life()[-3:], engine="north/worn")
        page.update()
        assert (page.texts(NAMES)[0], page.focused()) == ("worn", "03")

        page.link("Next").send_keys(Keys.ENTER)
        page.settle()
        assert page.run("return document.activeElement.id") == "engines"  # there is no Next now
        page.link("Critical").send_keys(Keys.ENTER)
        page.settle()
        assert page.texts(NAMES) == ["worn"]
        assert page.focused().startswith("Critical")


@pytest.mark.parametrize(
    ("address", "first"),
    [
        ("#search=7", "7"),
        ("#search=ete", "Été"),
        ("#search=south / age", "ageing"),
        ("#fleet=north&utm_source=mail&show=worst&offset=-1&limit=x&view=none", "unseen"),
        ("#fleet=north&offset=500", "unseen"),
        ("#fleet=north&view=engine", "unseen"),
    ],
)
def test_a_search_or_an_odd_address_leads_somewhere(wide_page, site, address, first):
    wide_page.visit(site.url + address)
    assert wide_page.texts(NAMES)[0] == first


@phone_only
def test_an_unknown_engine_or_life_offers_a_way_on(page):
    page.visit("#fleet=north&engine=ageing")
    assert "There is no engine north/ageing" in page.text(".notice")
    assert page.text("#health") == "Live · main"
    page.follow("Search every fleet")
    assert page.texts(NAMES) == ["ageing"]
    page.visit("#fleet=south&engine=ageing&life=9")
    page.follow("Show its current life")
    assert page.text("h1") == "south / ageing"


def test_a_changed_token_is_not_taken_for_a_dead_daemon(wide_page, proxy, site):
    old, new = "the-old-viewers-token", "the-new-viewers-token"
    with page_alone(site.state, old) as before, page_alone(site.state, new) as after:
        proxy.port = before.config.port
        wide_page.visit(proxy.url.replace("//", f"//planner:{old}@"))
        assert wide_page.text("#health") == "Live · main"
        proxy.port = after.config.port
        wide_page.update()
        assert wide_page.text("#health") == "Signed out"
        assert "Reload the page" in wide_page.text("#trouble")


def test_another_site_cannot_acknowledge_even_with_the_token(wide_page, proxy, site):
    path = "/api/engine?fleet=west&engine=70"
    [alert] = site.get(path).json["alerts"]
    wide_page.browser.get(proxy.url.removesuffix(PATH))  # another port is another origin
    script = """const [url, token, body, done] = arguments;
        const headers = {"X-Operator-Token": token};
        const post = (mode) => fetch(url, {method: "POST", mode, body, headers});
        Promise.allSettled([post("cors"), post("no-cors")]).then(() => done())"""
    arguments = (f"{site.url}api/ack", OPERATOR, ack_request(alert).decode())
    wide_page.browser.execute_async_script(script, *arguments)
    assert site.get(path).json["alerts"] == [alert]

    wide_page.visit(site.url)  # the very same script does work from the page itself
    wide_page.browser.execute_async_script(script, *arguments)
    assert site.get(path).json["alerts"][0]["state"] == "acknowledged"
