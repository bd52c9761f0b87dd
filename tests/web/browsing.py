"""Headless Chromium, and the page as a reader sees it there."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By

from rulwatch_replay.mosquitto import HOST
from tests.broker import wait_until

SCREENS = {"wide": (1280, 800), "phone": (390, 844)}
NAMES = "#engines td.engine"


def find_chromium() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def open_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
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
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Page:
    def __init__(self, browser: webdriver.Chrome, base: str, screen: str) -> None:
        self.browser, self.base, self.screen = browser, base, screen
        self.run = browser.execute_script
        width, height = SCREENS[screen]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def close(self) -> None:
        self.browser.get("about:blank")  # or it would go on asking
        self.browser.get_log("browser")

    def visit(self, address: str = "") -> None:
        self.browser.get(self.base + address)
        self.settle()

    def settle(self) -> None:
        """Wait until the view is that of the address."""
        script = """const done = arguments[0], look = () =>
            document.body.classList.contains("loading") ? setTimeout(look, 10) : done();
            setTimeout(look, 10)"""
        self.browser.execute_async_script(script)

    def update(self) -> None:
        """Have the page ask now, as it would within two seconds."""
        self.run("""document.body.classList.add("loading");
            document.dispatchEvent(new Event("visibilitychange"))""")
        self.settle()

    def find(self, selector: str):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def link(self, text: str):
        return self.browser.find_element(By.PARTIAL_LINK_TEXT, text)

    def follow(self, text: str) -> None:
        self.link(text).click()
        self.settle()

    def texts(self, selector: str) -> list[str]:
        """Of what is visible, read in one step, since the page may update between two."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((one) => one.checkVisibility())
            .map((one) => one.innerText ?? one.textContent)"""
        return self.run(script, selector)

    def text(self, selector: str) -> str:
        return " ".join(" ".join(self.texts(selector)).split())

    def dates(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.dateTime)"
        return self.run(script, f"{selector} time")

    def rows(self) -> dict[str, str]:
        """The text of each engine's row, by its name."""
        rows = (" ".join(row.split()) for row in self.texts("#engines tbody tr"))
        return dict(zip(self.texts(NAMES), rows, strict=True))

    def wait_for(self, selector: str, text: str) -> None:
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def wait_for_engines(self, names: list[str]) -> None:
        wait_until(lambda: self.texts(NAMES) == names, f"the engines {names}")

    def focused(self) -> str:
        return self.run("return document.activeElement.innerText")

    def assert_sound(self) -> None:
        """Nothing lies off to the side or is cut short, and no script has failed."""
        script = """return [...document.querySelectorAll("html, .scroll, td, .card")]
            .filter((one) => one.scrollWidth > one.clientWidth + 1)
            .map((one) => one.innerText.slice(0, 80))"""
        assert self.run(script) == []
        assert [one for one in self.browser.get_log("browser") if one["source"] != "network"] == []
