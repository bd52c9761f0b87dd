"""One connection to the broker, driven by its caller's thread.

A link is never reconnected. Message ids mean something only on the connection that gave them, so
each connection gets a client of its own, and an acknowledgement cannot reach the wrong message.
"""

import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from rulwatch_daemon.errors import BrokerError, SettingsError
from rulwatch_daemon.mqtt.client import Client, Receipt
from rulwatch_daemon.mqtt.client import Delivery as Delivery
from rulwatch_daemon.settings import Settings

KEEPALIVE = 30  # seconds
ANSWER_TIMEOUT = 10  # seconds to wait for the broker's answer
WINDOW = 1000  # messages in flight, each way
# Reading stops here, and TCP pushes back. It is above WINDOW so that receipts still get through.
MAX_INBOX, MAX_INBOX_BYTES = 2 * WINDOW, 2 * 2**20

_NEVER_EXPIRES = 2**32 - 1
_ADVICE = {
    "Not authorized": "check username and password_file, or the client certificate",
    "Bad user name or password": "check username and password_file",
    "Unsupported protocol version": 'set mqtt_version to "3.1.1"',
    "Retain not supported": "the daemon needs retained messages, so turn them on",
    "QoS not supported": "the daemon needs QoS 1, so allow it",
}


class Link:
    """Connected once it is made. A `lasting` session outlives the connection.

    A message on a topic that `is_echo` goes to `echoes`, where it waits behind no batch.
    """

    def __init__(
        self,
        settings: Settings,
        client_id: str,
        will: tuple[str, str] | None = None,
        *,
        lasting: bool = False,
        is_echo: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.url, self.client_id = str(settings.broker), client_id
        self.inbox: list[Delivery] = []
        self.inbox_since = 0.0  # monotonic time at which its first message was read
        self.receipts: list[Receipt] = []
        self.echoes: list[Delivery] = []
        self._is_echo = is_echo
        self.lost: str | None = None  # why the connection ended
        self.session_present = False
        self.session_expiry: int | None = None  # in seconds, if the broker says that it has a limit
        self.window, self.max_packet = WINDOW, 2**28
        self.is_v5 = settings.mqtt_version == "5"
        self.has_backlog = False  # whether the last `pump` had to leave something unread
        self._inbox_bytes = 0
        self._accepted = False
        self._subscribing: dict[int | None, str] = {}  # the unconfirmed filters, by message id
        self._client = self._make_client(settings, will, lasting=lasting)
        self._connect(settings, persistent=lasting)

    @property
    def ready(self) -> bool:
        """Whether the connection is up, and every subscription confirmed."""
        return not (self.lost or self._subscribing)

    @property
    def full(self) -> bool:
        return len(self.inbox) >= MAX_INBOX or self._inbox_bytes >= MAX_INBOX_BYTES

    @property
    def refusal(self) -> str | None:
        """Why the broker refused a publish, if one of `receipts` says that it did."""
        return next((refusal for _, refusal in self.receipts if refusal), None)

    def subscribe(self, filters: Sequence[str], qos: int = 1) -> None:
        """Each in a packet of its own, since a broker may limit the filters in one."""
        for one in filters:
            self._subscribing[self._client.subscribe(one, qos)[1]] = one

    def unsubscribe(self, filters: Sequence[str]) -> None:
        for one in filters:
            self._client.unsubscribe(one)

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> int:
        """Send at QoS 1 with the next `pump`, and return the id that its receipt will carry."""
        return self._client.send(topic, payload.encode(), 1, retain=retain)

    def publish_once(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Send at QoS 0, as Sparkplug demands of commands."""
        self._client.send(topic, payload, 0, retain=retain)
        self._client.flush()

    def take(self) -> list[Delivery]:
        deliveries, self.inbox, self._inbox_bytes = self.inbox, [], 0
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        self._client.acknowledge(deliveries)
        self._client.flush()

    def pump(self, timeout: float) -> None:
        """Write, wait up to `timeout` for traffic, then read all that is there, or until full."""
        client, poller = self._client, select.poll()
        client.flush()
        while not (self.lost or self.full) and isinstance(sock := client.socket(), socket.socket):
            if not client.has_unread:
                poller.register(sock, select.POLLIN | select.POLLOUT * client.want_write())
                if not any(events & ~select.POLLOUT for _, events in poller.poll(timeout * 1000)):
                    break
            client.read(MAX_INBOX - len(self.inbox))
            timeout = 0
        self.has_backlog = self.full
        if self.has_backlog:
            client.excuse_silence()
        client.loop_misc()
        client.flush()

    def wait(self, condition: Callable[[], object], seconds: float = ANSWER_TIMEOUT) -> bool:
        """Pump until `condition` holds, and return False if it does not in time."""
        deadline = time.monotonic() + seconds
        while not condition():
            if self.lost:
                raise BrokerError(self.lost)
            if self.full or time.monotonic() > deadline:
                return False
            self.pump(0.1)
        return True

    def close(self) -> None:
        """Leave cleanly, so that the broker sends no will."""
        self._client.disconnect()
        self._client.flush()
        if sock := self._client.socket():
            sock.close()
        self.lost = self.lost or "closed"

    def _make_client(
        self, settings: Settings, will: tuple[str, str] | None, *, lasting: bool
    ) -> Client:
        client = Client(
            self.client_id, self._on_delivery, self._on_receipt, is_v5=self.is_v5, lasting=lasting
        )
        if will:
            client.will_set(*will, qos=1, retain=True)
        if settings.username:
            client.username_pw_set(settings.username, _password(settings))
        if settings.broker.scheme == "mqtts":
            client.tls_set_context(_tls_context(settings))
        client.on_socket_open = _send_without_delay
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_subscribe = self._on_subscribe
        return client

    def _connect(self, settings: Settings, *, persistent: bool) -> None:
        url = settings.broker
        options: dict[str, Any] = {}
        if self.is_v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _NEVER_EXPIRES if persistent else 0
            properties.ReceiveMaximum = WINDOW
            options = {"clean_start": not persistent, "properties": properties}
        host = str(url.host).strip("[]")
        port = url.port or (8883 if url.scheme == "mqtts" else 1883)
        try:
            self._client.connect(host, port, KEEPALIVE, **options)
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"the certificate of {url} is not trusted: {error.verify_message}; check ca_file"
            ) from error
        except (OSError, UnicodeError) as error:
            raise BrokerError(f"cannot reach {url}: {error}; is the broker running?") from error
        if not self.wait(lambda: self._accepted):
            self.close()
            raise BrokerError(f'{url} does not answer; if it is a broker, try mqtt_version "3.1.1"')

    def _on_connect(
        self,
        _: object,
        __: object,
        flags: mqtt.ConnectFlags,
        reason: ReasonCode,
        properties: object,
    ) -> None:
        if reason.is_failure:
            advice = _ADVICE.get(str(reason), "see the broker's log")
            self.lost = f"{self.url} refused the connection ({reason}); {advice}"
            return
        self._accepted, self.session_present = True, flags.session_present
        # paho ignores both limits, and a strict broker hangs up on a client that does.
        # One place in the window is left for the daemon's status.
        self.window = max(1, min(WINDOW, getattr(properties, "ReceiveMaximum", WINDOW) - 1))
        self.max_packet = getattr(properties, "MaximumPacketSize", self.max_packet)
        self._client.obey_keepalive(getattr(properties, "ServerKeepAlive", 0))
        if (expiry := getattr(properties, "SessionExpiryInterval", None)) != _NEVER_EXPIRES:
            self.session_expiry = expiry

    def _on_disconnect(
        self, _: object, __: object, flags: mqtt.DisconnectFlags, reason: ReasonCode, ___: object
    ) -> None:
        if self._accepted:
            said = f" ({reason})" if flags.is_disconnect_packet_from_server else ""
            if unconfirmed := next(iter(self._subscribing.values()), None):
                said += f" while subscribing to {unconfirmed}; check its ACL"
            self.lost = self.lost or f"lost the connection to {self.url}{said}"
        self.lost = self.lost or (
            f"{self.url} hung up before accepting us; check mqtt:// against mqtts://, "
            "cert_file and mqtt_version, and that it allows retained messages"
        )

    def _on_subscribe(
        self, _: object, __: object, mid: int, reasons: list[ReasonCode], ___: object
    ) -> None:
        filter_ = self._subscribing.pop(mid, "")
        if refusal := next((reason for reason in reasons if reason.is_failure), None):
            self.lost = f"{self.url} refused a subscription to {filter_} ({refusal}); check its ACL"

    def _on_delivery(self, delivery: Delivery) -> None:
        if self._is_echo(delivery.topic):
            self.echoes.append(delivery)
            if not delivery.qos:  # or else it needs acknowledging in its turn, as on aedes
                return
        if not self.inbox:
            self.inbox_since = time.monotonic()
        self._inbox_bytes += len(delivery.payload)
        self.inbox.append(delivery)

    def _on_receipt(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)


def _send_without_delay(_: object, __: object, sock: Any) -> None:
    # paho leaves Nagle's algorithm on, which adds 40 ms to a lone cycle.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _password(settings: Settings) -> str | None:
    file = settings.password_file
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n") if file else None
    except (OSError, UnicodeError):
        raise SettingsError(f"cannot read password_file {settings.password_file}") from None


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise SettingsError(
            f"cannot load ca_file, cert_file or key_file: {error}; they must be unencrypted PEM"
        ) from error
    return context
