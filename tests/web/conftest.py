import os
import shutil
from contextlib import closing

import pytest
from selenium import webdriver

from rulwatch_replay.mosquitto import HOST, Mosquitto
from tests.broker import Command, Subscriber
from tests.conftest import need
from tests.web.fleet import FORMULA, MARKUP, Daemon, life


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
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    need(chromium and driver, "needs Chromium: install the packages `chromium chromium-driver`")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in (
        *("headless", "disable-gpu", "no-first-run", "window-size=1280,800"),
        # The page must work offline, and the browser has no business on the network either.
        *("disable-background-networking", "disable-component-update", "disable-sync"),
        *(
            "disable-quic",
            "no-proxy-server",
            f"host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
        ),
        *["no-sandbox"] * (os.geteuid() == 0),  # as root, Chromium does not start without it
    ):
        options.add_argument(f"--{flag}")
    # Given the driver's path, Selenium downloads nothing and reports nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
