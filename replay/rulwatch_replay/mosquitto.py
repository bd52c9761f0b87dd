"""A private Mosquitto on a loopback port, for demos, tests and benchmarks."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rulwatch_models.errors import RulwatchError

HOST = "127.0.0.1"
START_SECONDS = 60


def find_mosquitto() -> str | None:
    # Packages put it in an sbin folder, which is not on an ordinary user's path.
    folders = [*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"]
    return shutil.which("mosquitto", path=os.pathsep.join(folders))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def wait_for_port(port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    """Return once `process` listens on `port`."""
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.01)
    process.kill()
    process.wait()
    last_words = " ".join(log.read_text().splitlines()[-3:])
    raise RulwatchError(f"the broker did not start: {last_words}")


class PrivateBroker(ABC):
    """A broker's process, which keeps its port and its folder across restarts."""

    mqtt_version = "5"  # what a daemon should speak to it

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.host = HOST
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self.log = folder / f"{type(self).__name__.lower()}.log"
        self.environment: dict[str, str] | None = None  # None for that of this process
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def prepare(self) -> list[str | Path]:
        """Write the broker's configuration in its folder, and return the command that starts it."""

    def start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.prepare(), stdout=log, stderr=log, env=self.environment, process_group=0
            )
        wait_for_port(self.port, self.process, self.log)

    def stop(self, *, kill: bool = False) -> None:
        """A clean stop saves a persistent broker's state; `kill` gives it no chance to."""
        if self.process:
            (self.process.kill if kill else self.process.terminate)()
            self.process.wait()
            self.process = None

    def restart(self, *, kill: bool = False) -> None:
        self.stop(kill=kill)
        self.start()


class Mosquitto(PrivateBroker):
    """`lines` are added to its configuration, after those of the listener.

    Its other settings are Mosquitto's defaults.
    """

    def __init__(
        self, folder: Path, lines: Sequence[str] = (), *, persistence: bool = False
    ) -> None:
        super().__init__(folder)
        self.lines = list(lines)
        self.persistence = persistence

    def prepare(self) -> list[str | Path]:
        if not (program := find_mosquitto()):
            raise RulwatchError("Mosquitto is not installed; install the package `mosquitto`")
        configuration = self.folder / "mosquitto.conf"
        configuration.write_text("".join(f"{line}\n" for line in self._configuration()))
        return [program, "-c", configuration]

    def _configuration(self) -> list[str]:
        defaults = {
            "listener": f"{self.port} {HOST}",
            "user": getpass.getuser(),  # as root it would become a user who cannot read the folder
            "allow_anonymous": "true",
            "set_tcp_nodelay": "true",
            "persistence": str(self.persistence).lower(),
            "persistence_location": f"{self.folder}/",
        }
        replaced = {line.partition(" ")[0] for line in self.lines} - {"listener"}
        kept = [f"{key} {value}" for key, value in defaults.items() if key not in replaced]
        return kept + self.lines
