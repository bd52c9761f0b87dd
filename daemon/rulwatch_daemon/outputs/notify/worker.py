"""The process that calls Apprise. It reads a URL and notifications, and answers a line for each.

`answers.py` says what a line holds. Nothing else ever leaves this process, since it may quote the
URL.
"""

import json
import logging
import signal
import sys
from typing import Any

import apprise
from apprise import NotifyFormat
from apprise.plugins.base import NotifyBase

from rulwatch_daemon.outputs.notify.answers import UNKNOWN_URL, may_go_on, reason_in
from rulwatch_daemon.outputs.notify.notification import Notification, fit, one_line, without_markup

# Apprise waits 4 seconds. A webhook that needs 5 would get each alert again and again.
SOCKET_TIMEOUT = 20.0


class Log(logging.Handler):
    """Keeps Apprise's log, only to tell why a delivery failed."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "Payload" not in (line := record.getMessage()):  # an alert's text could mislead us
            self.lines.append(line)


def load(url: str) -> NotifyBase | None:
    # A redirect turns a POST into a GET without the alert, whose answer would pass for a delivery.
    # Without a `storage_path`, Apprise writes nothing to disk.
    asset = apprise.AppriseAsset(app_id="rulwatch", app_desc="rulwatch", http_redirects=False)
    return apprise.Apprise.instantiate(url, asset=asset)


def send(service: NotifyBase, notification: Notification) -> bool:
    kind = type(service).__name__
    if is_webhook := kind in ("NotifyJSON", "NotifyForm", "NotifyXML"):
        alert = notification.alert
        extras: dict[str, Any] = service.payload_extras  # type: ignore[attr-defined]
        extras["event"] = notification.event
        extras["alert"] = json.loads(alert or "null") if kind == "NotifyJSON" else alert or ""
    # Apprise escapes text for HTML well, but its escapes for Markdown would break the link.
    as_markdown = service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN
    separator, link = "\n\n" if as_markdown else "\n", notification.link or ""
    title, *lines = map(one_line, [notification.title, *notification.lines])
    if as_markdown or not (is_webhook or kind == "NotifyEmail"):
        title, *lines = map(without_markup, [title, *lines])
    if as_markdown and link:
        link = f"[Open the page]({link})"
    # A service refuses a message that is too long, however often it is tried.
    service.overflow_mode = apprise.OverflowMode.TRUNCATE
    size = service.body_maxlen - len(f"{title}{link}".encode())
    more = notification.more if notification.event == "digest" else None
    body = separator.join(filter(None, [*fit(lines, size, separator, more), link]))
    form = NotifyFormat.MARKDOWN if as_markdown else NotifyFormat.TEXT
    return bool(apprise.Apprise(service).notify(body, title, notification.tone, body_format=form))


def main() -> None:
    request, answers = json.load(sys.stdin), sys.stdout
    sys.stdout = sys.stderr  # nothing that a library prints may pass for an answer
    log, logger = Log(), logging.getLogger("apprise")
    logger.addHandler(log)
    logger.setLevel(logging.DEBUG)
    apprise.URLBase.socket_connect_timeout = apprise.URLBase.socket_read_timeout = SOCKET_TIMEOUT
    # The alarm ends this process whatever it waits for, and even if the daemon has been killed.
    signal.alarm(request["timeout"])
    if not (service := load(request["url"])):
        print(UNKNOWN_URL, file=answers, flush=True)
        return
    for fields in request["notifications"]:
        log.lines.clear()
        signal.alarm(request["timeout"])
        delivered = send(service, Notification(**fields))
        answer = "" if delivered else reason_in("\n".join(log.lines))
        print(answer, file=answers, flush=True)
        if not may_go_on(answer):
            return


if __name__ == "__main__":
    main()
