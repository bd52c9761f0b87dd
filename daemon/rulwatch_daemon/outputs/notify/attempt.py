"""One attempt to deliver some notifications, made by a process of its own.

Unlike a thread, a process can be ended while it waits for a server. It also keeps Apprise's memory,
its log and its tracebacks out of the daemon.
"""

import json
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from pydantic import SecretStr

from rulwatch_daemon.outputs.notify.notification import Notification
from rulwatch_models.extras import require

TIMEOUT = 60  # seconds for one notification, however slowly a server dribbles its answer

# -P keeps the working folder off the import path.
_COMMAND = [sys.executable, "-P", "-m", "rulwatch_daemon.outputs.notify.worker"]


def require_apprise() -> None:
    """Without it the daemon would seem to run well, and tell nobody of its alerts."""
    require("notify", "apprise", what="[[notify]]")


class Attempt:
    """Sends in order, until the destination seems down. With nothing to send, it checks the URL."""

    def __init__(self, url: SecretStr, notifications: Sequence[Notification]) -> None:
        self.answers: list[str] = []  # one for each notification so far; see answers.py
        # Through a pipe, since other users can read a process's arguments.
        request = {
            "url": url.get_secret_value(),
            "timeout": TIMEOUT,
            "notifications": [vars(one) for one in notifications],
        }
        self._process: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(
            target=self._follow, args=[json.dumps(request)], daemon=True
        )
        try:
            self._process = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                process_group=0,  # keeps Ctrl-C away
            )
        except OSError as error:
            self.answers.append(f"no process could be started to send it ({error.strerror})")
        else:
            self._thread.start()

    @property
    def is_over(self) -> bool:
        return not self._thread.is_alive()

    def wait(self, seconds: float | None = None) -> str | None:
        """Wait for the end, or for so many seconds. Return the first failure, if there was one."""
        if not self.is_over:
            self._thread.join(seconds)
        return next(filter(None, self.answers), None)

    def cancel(self) -> None:
        if self._process:
            self._process.kill()
        self.wait()

    def _follow(self, request: str) -> None:
        process = self._process
        assert process and process.stdin and process.stdout
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(request)
        with process.stdout:
            for line in process.stdout:
                self.answers.append(line.strip())
        if (status := process.wait()) == -signal.SIGALRM:
            self.answers.append(f"it did not finish answering in {TIMEOUT} seconds")
        elif status:
            self.answers.append(f"the process that sends it ended with status {status}")
