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

TIMEOUT = 60  # seconds for one notification, however slowly a server dribbles its answer

# -P keeps the working folder off the import path.
_COMMAND = [sys.executable, "-P", "-m", "rulwatch_daemon.outputs.notify.worker"]


class Attempt:
    """Sends in order, up to the first failure. With nothing to send, it only checks the URL."""

    def __init__(self, url: SecretStr, notifications: Sequence[Notification]) -> None:
        self.delivered = 0  # so far
        self.failure: str | None = None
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
            self.failure = f"no process could be started to send it ({error.strerror})"
        else:
            self._thread.start()

    @property
    def is_over(self) -> bool:
        return not self._thread.is_alive()

    def wait(self) -> str | None:
        """Wait for the end, and return the failure, if there was one."""
        if not self.is_over:
            self._thread.join()
        return self.failure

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
                if line.strip():
                    self.failure = line.strip()
                else:
                    self.delivered += 1
        if (status := process.wait()) == -signal.SIGALRM:
            self.failure = self.failure or f"it did not finish answering in {TIMEOUT} seconds"
        elif status:
            self.failure = self.failure or f"the process that sends it ended with status {status}"
