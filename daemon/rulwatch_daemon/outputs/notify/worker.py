"""The process that calls Apprise. It reads a URL and notifications, and answers a line for each.

A line is empty for a delivery. Otherwise it says why there was none, and is the last. No text of
Apprise's, a library's or a server's ever leaves this process, since any may quote the URL.
"""

import json
import logging
import re
import signal
import sys
from typing import Any

import apprise
from apprise import NotifyFormat
from apprise.plugins.base import NotifyBase

from rulwatch_daemon.outputs.notify.notification import Notification, fit, one_line, without_markup

# Apprise waits 4 seconds. A webhook that needs 5 would get each alert again and again.
SOCKET_TIMEOUT = 20.0

UNKNOWN_URL = (
    "Apprise does not accept its URL; check the form at https://appriseit.com/services/, and write "
    "jsons:// for a webhook's https://"
)
# What to look for in Apprise's log, and what to say instead.
_REASONS = {
    r"error=([1-5]\d\d)\.": r"it answered HTTP \1",
    r"\(([45]\d\d), b['\"]": r"the mail server answered \1",
    r"CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted",
    r"\[SSL|STARTTLS": "TLS could not be set up",
    r"Connection refused": "the connection was refused",
    r"Errno -[235]\]|nodename nor": "its host name was not found",
    r"is unreachable|No route to host": "its host cannot be reached",
    r"timed out": "it did not answer in time",
}


class Log(logging.Handler):
    """Keeps Apprise's log, only to tell why a delivery failed."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "Payload" not in (line := record.getMessage()):  # an alert's text could mislead us
            self.lines.append(line)

    def reason(self) -> str:
        for pattern, words in _REASONS.items():
            if found := re.search(pattern, "\n".join(self.lines)):
                return found.expand(words)
        return "it did not accept the notification"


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
        print("" if delivered else log.reason(), file=answers, flush=True)
        if not delivered:
            return


if __name__ == "__main__":
    main()
