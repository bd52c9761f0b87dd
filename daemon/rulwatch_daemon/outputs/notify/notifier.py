"""Keeps a sender for each `[[notify]]` table, through reloads and restarts."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from pydantic import SecretStr

from rulwatch_daemon.destination import Destination
from rulwatch_daemon.errors import SettingsError, StoreError
from rulwatch_daemon.outputs.notify.answers import UNKNOWN_URL
from rulwatch_daemon.outputs.notify.attempt import Attempt, require_apprise
from rulwatch_daemon.outputs.notify.sender import Sender
from rulwatch_daemon.outputs.notify.wording import Wording
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store, notifications
from rulwatch_daemon.store.damage import UNREADABLE

INTERVAL = 0.25  # seconds between two looks at the outboxes and the attempts
CHECK_TIME = 10.0  # seconds that monitoring waits, at most, for the check of all new URLs

log = structlog.get_logger()


class Notifier:
    """It lives in the daemon's one thread, needs no broker, and writes between two batches."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._salt: str = store.recall("notify_salt") or secrets.token_hex(16)
        self._senders: dict[str, Sender] = {}  # by output
        self._urls: list[SecretStr] = []
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Send to these destinations from now on. If one is bad, raise and change nothing."""
        urls = _read_urls(settings.notify, checked=self._urls)
        tables: dict[str, int] = {}  # by output, so that the same table twice counts once
        for index, destination in enumerate(settings.notify):
            tables.setdefault(self._output_of(destination, urls[index]), index)
        senders = {
            output: self._senders.get(output) or Sender(self._store, output, settings.notify[index])
            for output, index in tables.items()
        }
        for output, index in tables.items():
            destination = settings.notify[index]
            label = destination.label(index)
            senders[output].configure(destination, label, urls[index], Wording(settings))
        _stop([sender for output, sender in self._senders.items() if output not in senders])
        self._senders, self._urls = senders, urls
        self._is_subscribed, self._next_turn = False, 0.0

    def reread_store(self) -> None:
        """Call this when the store works again, since it may have been repaired or replaced."""
        self._is_subscribed, self._next_turn = False, 0.0
        for sender in self._senders.values():
            sender.reread()

    def turn(self, problems: Callable[[], Sequence[str]]) -> None:
        """Do what is due, without waiting. `problems` says why the daemon is unhealthy."""
        if (self._is_subscribed and not self._senders) or time.monotonic() < self._next_turn:
            return
        self._next_turn = time.monotonic() + INTERVAL
        # The main loop notices by itself that the store cannot be written. Damage is raised to it.
        try:
            if not self._is_subscribed:
                with suppress(StoreError):
                    self._subscribe()
            for sender in self._senders.values():
                sender.read()
        finally:  # people must hear of a store that cannot even be read
            for sender in self._senders.values():
                sender.send(problems())
        for sender in self._senders.values():
            with suppress(StoreError):
                sender.save()

    def stop(self) -> None:
        _stop(list(self._senders.values()))

    def _subscribe(self) -> None:
        """Bring the store's outboxes in line with the settings."""
        before = notifications.subscribed(self._store)
        gone, new = before - self._senders.keys(), self._senders.keys() - before
        if gone or new or (before and self._store.recall("notify_salt") != self._salt):
            with self._store.transaction():
                self._store.remember("notify_salt", self._salt)
                unsent = notifications.replace_destinations(self._store, gone, new)
            if unsent and new:
                log.info("unsent alerts pass to the destinations that changed", alerts=unsent)
            elif unsent:
                log.warning("a destination was removed before it got its alerts", alerts=unsent)
        self._is_subscribed = True

    def _output_of(self, destination: Destination, url: SecretStr) -> str:
        """A name that changes with the address or the filters, and not with the order of tables.

        It is hashed as a password would be, so that a store or a backup gives no URL away.
        """
        address = str(destination.url_file or url.get_secret_value())
        identity = json.dumps([address, *(sorted(one or ()) for one in destination.filters)])
        digest = hashlib.scrypt(identity.encode(), salt=self._salt.encode(), n=2**14, r=8, p=1)
        return notifications.PREFIX + digest[:8].hex()


def _read_urls(
    destinations: Sequence[Destination], checked: Sequence[SecretStr]
) -> list[SecretStr]:
    """Raise if a URL cannot be read, or if Apprise finds a new one malformed. Nothing is sent."""
    if destinations:
        require_apprise()
    labels, urls = [one.label(index) for index, one in enumerate(destinations)], []
    for label, destination in zip(labels, destinations, strict=True):
        try:
            urls.append(destination.read_url())
        except SettingsError as error:
            raise SettingsError(f"{label}: {error}") from None
    checks = {
        label: Attempt(url, [])
        for label, url in zip(labels, urls, strict=True)
        if url not in checked
    }
    deadline = time.monotonic() + CHECK_TIME
    try:
        for label, check in checks.items():
            if (failure := check.wait(deadline - time.monotonic())) == UNKNOWN_URL:
                raise SettingsError(f"{label}: {failure}")
            if failure or not check.is_over:  # that says nothing against the URL
                reason = failure or f"it took over {CHECK_TIME:g} seconds"
                log.warning("a URL is used unchecked", destination=label, reason=reason)
    finally:
        for check in checks.values():
            check.cancel()
    return urls


def _stop(senders: Sequence[Sender]) -> None:
    for sender in senders:
        sender.stop()
        with suppress(StoreError, *UNREADABLE):  # then what was just delivered is sent again
            sender.save()
