"""Starts the demo's processes, plays a fleet through them, and stops them again."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import AnyUrl
from rich.console import Console

from rulwatch.demo.view import watch
from rulwatch_daemon.settings import Settings
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import RulwatchError
from rulwatch_models.extras import require
from rulwatch_models.files.reading import read_table
from rulwatch_replay.ledger import Ledger
from rulwatch_replay.mosquitto import HOST, Mosquitto, find_mosquitto, free_port, wait_for_port
from rulwatch_replay.schedule import schedule
from rulwatch_replay.simulate import stop_early, turbofans
from rulwatch_replay.stream import ReplayError, find_target, stream
from rulwatch_training.data.download import data_folder

FLEET = "replay-demo"
NASA_FILE = "test_FD001.txt"
ENGINES = 40
WATCHED_CYCLES = 60  # of each engine; those before are its past, and are sent at full speed
SECONDS = 60
# Made up, for the due dates. The watched cycles span under 8 days, so no engine seems idle.
HOURS_A_CYCLE = 3


def run_demo(data: Path | None, seconds: float | None, bundle: str) -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    if not turbofan.has_names_for(load_bundle(bundle).manifest.channels):
        raise RulwatchError(f"the demo's engines are turbofans, and {bundle} is not for those")
    fleet, origin = _fleet(data)
    past, present = _split(fleet)
    signals = _exit_on_signals()
    page = f"{HOST}:{free_port()}"
    link = f"http://{page}/#fleet={FLEET}"  # the outlook leaves out a replay that is not chosen
    with (
        TemporaryDirectory(prefix="rulwatch-demo-") as folder,
        _broker(Path(folder)) as (kind, settings),
        _daemon(Path(folder), settings, bundle, page),
    ):
        target = find_target(settings, FLEET)
        console.print(f"Fleet   {origin}, with made-up times {HOURS_A_CYCLE} hours apart")
        console.print(f"Bundle  {target.daemon.bundle}")
        console.print(f"Broker  {settings.broker} ({kind})")
        console.print(f"Page    {link}\n")
        for table, rate in ((past, None), (present, len(present) / (seconds or SECONDS))):
            ledger = Ledger(schedule(table))
            news = takewhile(lambda _: not signals, stream(target, ledger, rate=rate))
            watch(console, ledger, news, keep=table is present)
            if signals:
                return
            if not ledger.done:
                raise ReplayError("the daemon stopped answering")
        if seconds is None and console.is_terminal:
            console.print(f"The page stays at {link} until you press Ctrl-C.")
            while True:
                time.sleep(SECONDS)


def _exit_on_signals() -> list[int]:
    """Being told to stop is the demo's normal end. An exit unwinds, and stops its processes too.

    Python ignores an exit that lands in a finaliser, so the signals are also noted in the result.
    """
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        sys.exit()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    return signals


def _fleet(data: Path | None) -> tuple[Table, str]:
    file = (data or data_folder()) / NASA_FILE
    if data or file.exists():
        table = read_table(file, channels=turbofan.CHANNELS)
        count = min(ENGINES, len(table.names))
        return table.take(table.engines < count), f"{count} engines of NASA's {NASA_FILE}"
    table, _ = stop_early(turbofans(ENGINES, seed=0), seed=0, share=0.8)
    return table, f"{ENGINES} simulated engines (`rulwatch data fetch` gets NASA's)"


def _split(fleet: Table) -> tuple[Table, Table]:
    """The past and the present. Each engine's last cycle has only just run."""
    to_come = fleet.last_cycles()[fleet.engines] - fleet.cycles
    fleet = replace(fleet, times=time.time() // 1 - to_come * HOURS_A_CYCLE * 3600)
    is_past = to_come >= WATCHED_CYCLES
    return fleet.take(is_past), fleet.take(~is_past)


@contextmanager
def _broker(folder: Path) -> Iterator[tuple[str, Settings]]:
    """Yield what the broker is, and the settings that reach it."""
    if find_mosquitto():
        with Mosquitto(folder) as mosquitto:
            yield "Mosquitto", _settings(mosquitto.url, "5")
        return
    require("demo", "amqtt")
    port, log = free_port(), folder / "amqtt.log"
    with _module("rulwatch.demo.broker", [HOST, str(port)], log) as process:
        wait_for_port(port, process, log)
        yield "amqtt, as Mosquitto is not installed", _settings(f"mqtt://{HOST}:{port}", "3.1.1")


def _settings(url: str, mqtt_version: Literal["5", "3.1.1"]) -> Settings:
    # Not `Settings(...)`, which would take in the user's environment.
    return Settings.model_construct(broker=AnyUrl(url), mqtt_version=mqtt_version)


@contextmanager
def _daemon(folder: Path, settings: Settings, bundle: str, page: str) -> Iterator[None]:
    log = folder / "daemon.log"
    flags = ["--broker", str(settings.broker), "--state", str(folder), "--http", page]
    variables = {"RULWATCH_MQTT_VERSION": settings.mqtt_version, "RULWATCH_BUNDLE": bundle}
    with _module("rulwatch", ["run", *flags], log, **variables):
        try:
            yield
        except ReplayError as error:
            last_words = log.read_text().splitlines()[-1:]
            raise ReplayError(" ".join([f"{error}; its log ends:", *last_words])) from None


@contextmanager
def _module(
    name: str, arguments: list[str], log: Path, **variables: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module in the background, untouched by the user's settings and by Ctrl-C."""
    inherited = {key: text for key, text in os.environ.items() if not key.startswith("RULWATCH_")}
    command = [sys.executable, "-m", name, *arguments]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=inherited | variables, process_group=0
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()  # a clean stop, so that the daemon ends its web page too
