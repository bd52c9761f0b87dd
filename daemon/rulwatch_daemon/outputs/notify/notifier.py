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
from rulwatch_daemon.outputs.notify.attempt import Attempt
from rulwatch_daemon.outputs.notify.sender import Sender
from rulwatch_daemon.outputs.notify.wording import Wording
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store, notifications

INTERVAL = 0.25  # seconds between two looks at the outboxes and the attempts

log = structlog.get_logger()


class Notifier:
    """It lives in the daemon's one thread, needs no broker, and writes between two batches."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._salt: str = store.recall("notify_salt") or secrets.token_hex(16)
        self._senders: dict[str, Sender] = {}  # by output
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Send to these destinations from now on. If one is bad, raise and change nothing."""
        urls = [_checked_url(one, index) for index, one in enumerate(settings.notify)]
        wording, old, self._senders = Wording(settings), self._senders, {}
        for index, (destination, url) in enumerate(zip(settings.notify, urls, strict=True)):
            if (output := self._output_of(destination, url)) in self._senders:
                continue  # the same table twice
            sender = old.pop(output, None) or Sender(self._store, output, destination)
            sender.configure(destination, destination.label(index), url, wording)
            self._senders[output] = sender
        _stop(list(old.values()))
        self._is_subscribed, self._next_turn = False, 0.0

    def turn(self, problems: Callable[[], Sequence[str]]) -> None:
        """Do what is due, without waiting. `problems` says why the daemon is unhealthy."""
        if (self._is_subscribed and not self._senders) or time.monotonic() < self._next_turn:
            return
        # While the store cannot be written, sending goes on, and deliveries are kept in memory.
        if not self._is_subscribed:
            with suppress(StoreError):
                self._subscribe()
        for sender in self._senders.values():
            sender.turn(problems())
            with suppress(StoreError):
                sender.save()
        self._next_turn = time.monotonic() + INTERVAL

    def stop(self) -> None:
        _stop(list(self._senders.values()))

    def _subscribe(self) -> None:
        """Bring the store's outboxes in line with the settings."""
        before = notifications.subscribed(self._store)
        gone, new = before - self._senders.keys(), self._senders.keys() - before
        if gone or new:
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


def _checked_url(destination: Destination, index: int) -> SecretStr:
    """Its URL, once Apprise has accepted that. Nothing is sent."""
    try:
        url = destination.read_url()
        if failure := Attempt(url, []).wait():
            raise SettingsError(failure)
    except SettingsError as error:
        raise SettingsError(f"{destination.label(index)}: {error}") from None
    return url


def _stop(senders: Sequence[Sender]) -> None:
    for sender in senders:
        sender.stop()
        with suppress(StoreError):
            sender.save()
