from contextlib import closing

import pytest

from rulwatch_replay.mosquitto import Mosquitto
from tests.broker import Command, Subscriber
from tests.conftest import need
from tests.web.browsing import SCREENS, Page, find_chromium, open_browser
from tests.web.fleet import FORMULA, MARKUP, Daemon, life
from tests.web.servers import Proxy
from tests.web.site import open_site
from tests.web.stores import record_only


@pytest.fixture
def start(rulwatch, broker, subscribe):
    """`start(threshold="40")` runs a daemon of the test's own, with no engines."""
    return lambda **settings: Daemon(rulwatch, broker, subscribe(broker, "rul/#"), **settings)


@pytest.fixture(scope="session")
def daemon(mosquitto_installed, tmp_path_factory):
    """A daemon with engines in every state. Tests only read from it."""
    folder = tmp_path_factory.mktemp("fleet")
    with (
        Mosquitto(folder / "broker") as broker,
        closing(Subscriber(broker, "rul/#")) as client,
        closing(Command(folder)) as rulwatch,
    ):
        # So high a threshold makes a warning of an engine well before it is critical.
        thresholds = '{"south": {"threshold": 80, "critical": 2}}'
        daemon = Daemon(rulwatch, broker, client, thresholds=thresholds)
        daemon.send("north/worn", life(0))
        daemon.send("north/young", life(1)[:5])
        daemon.send(f"north/{MARKUP}", life(2)[:4])
        daemon.send(f"south/{FORMULA}", life(3)[:4])
        daemon.send("south/Ångström", life(4)[:-40])
        daemon.command("south/Ångström", "ack", revision=1, by="planner", note=MARKUP)
        daemon.send("north/gone", life(5)[:3])
        daemon.command("north/gone", "retire")
        for cycle in (1, 2, 3):
            client.publish("rul/south/garbled/cycle", {"cycle": cycle, "sensors": [1.0]})
        client.wait_for("rul/south/garbled/alert/data_quality")
        yield daemon


@pytest.fixture(scope="session")
def site(mosquitto_installed, tmp_path_factory):
    """A daemon with the two-model bundle, an operator's token, and engines with a past."""
    with open_site(tmp_path_factory.mktemp("site")) as daemon:
        yield daemon


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The state folder of a store that has readings, and no predictions."""
    return record_only(tmp_path_factory.mktemp("recorded"))


@pytest.fixture(scope="session")
def proxy():
    with Proxy() as proxy:
        yield proxy


@pytest.fixture(params=SCREENS)
def page(request, browser, proxy, site):
    """The site's page on each size of screen, behind a proxy under a path."""
    proxy.port = site.port
    with closing(Page(browser, proxy.url, request.param)) as page:
        yield page


@pytest.fixture
def wide_page(browser):
    """For a test that gives whole addresses, and for which one size of screen will do."""
    with closing(Page(browser, "", "wide")) as page:
        yield page


@pytest.fixture(scope="session")
def browser():
    need(find_chromium(), "needs Chromium: install the packages `chromium chromium-driver`")
    with open_browser() as browser:
        yield browser
