"""One connection to the broker, driven by its caller's thread.

A link is never reconnected. Message ids mean something only on the connection that gave them, so
each connection gets a client of its own, and an acknowledgement cannot reach the wrong message.
"""

import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from rulwatch_daemon.errors import BrokerError, SettingsError
from rulwatch_daemon.inputs.payload import MAX_MESSAGE_BYTES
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


class Delivery(NamedTuple):
    """A message from the broker."""

    topic: str
    payload: bytes
    mid: int = 0  # its packet id, which a redelivery keeps
    qos: int = 0
    dup: bool = False  # whether the broker may have sent it before
    retained: bool = False  # whether it comes because we subscribed, and so may be old


class _Client(mqtt.Client):
    """A client that skips the properties of incoming messages, of which we use none.

    paho hangs up on some that MQTT allows and brokers pass on, such as text with a byte order mark.
    The broker then delivers that message first on every connection, and nothing else gets through.
    """

    def _handle_publish(self) -> MQTTErrorCode:
        if self.protocol == mqtt.MQTTv5:
            packet, has_id = self._in_packet["packet"], self._in_packet["command"] & 0b110
            # They follow the topic, which follows its own length, and above QoS 0 the packet id.
            start = 2 + int.from_bytes(packet[:2]) + (2 if has_id else 0)
            length, width = VariableByteIntegers.decode(packet[start : start + 4])  # type: ignore[no-untyped-call]
            packet[start : start + width + length] = b"\0"
        return super()._handle_publish()

    def obey_keepalive(self, seconds: int) -> None:
        """paho ignores a broker that asks to hear from us more often, and is then hung up on."""
        self._keepalive = min(self._keepalive, seconds or self._keepalive)


class Link:
    """Connected once it is made. A `lasting` session outlives the connection."""

    def __init__(
        self,
        settings: Settings,
        client_id: str,
        will: tuple[str, str] | None = None,
        *,
        lasting: bool = False,
    ) -> None:
        self.url, self.client_id = str(settings.broker), client_id
        self.inbox: list[Delivery] = []
        self.inbox_since = 0.0  # monotonic time at which its first message was read
        self.receipts: list[tuple[int, str | None]] = []  # message id, and the refusal if any
        self.lost: str | None = None  # why the connection ended
        self.session_present = False
        self.session_expiry: int | None = None  # in seconds, if the broker says that it has a limit
        self.window, self.max_packet = WINDOW, 2**28
        self.is_v5 = settings.mqtt_version == "5"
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
        """Send at QoS 1, and return the message id that its receipt will carry."""
        return self._client.publish(topic, payload, qos=1, retain=retain).mid

    def publish_once(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Send at QoS 0, as Sparkplug demands of commands."""
        self._client.publish(topic, payload, qos=0, retain=retain)

    def take(self) -> list[Delivery]:
        deliveries, self.inbox, self._inbox_bytes = self.inbox, [], 0
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            self._client.ack(delivery.mid, delivery.qos)

    def pump(self, timeout: float) -> None:
        """Wait up to `timeout` for traffic, then read all that is there, or until full."""
        client, poller = self._client, select.poll()
        while not (self.lost or self.full) and isinstance(sock := client.socket(), socket.socket):
            if client.want_write():
                client.loop_write()
                if self.lost:
                    return
            # Bytes that TLS has already decrypted do not show in a poll.
            if not (isinstance(sock, ssl.SSLSocket) and sock.pending()):
                poller.register(sock, select.POLLIN | select.POLLOUT * client.want_write())
                if not any(events & ~select.POLLOUT for _, events in poller.poll(timeout * 1000)):
                    break
            client.loop_read()
            timeout = 0
        client.loop_misc()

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
        if sock := self._client.socket():
            sock.close()
        self.lost = self.lost or "closed"

    def _make_client(
        self, settings: Settings, will: tuple[str, str] | None, *, lasting: bool
    ) -> _Client:
        client = _Client(
            CallbackAPIVersion.VERSION2,
            self.client_id,
            clean_session=None if self.is_v5 else not lasting,
            protocol=mqtt.MQTTv5 if self.is_v5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        # paho scans its own window on every receipt, which halves its speed. The caller keeps ours.
        client.max_inflight_messages = 0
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
        client.on_message = self._on_message
        client.on_publish = self._on_publish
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

    def _on_message(self, _: object, __: object, message: mqtt.MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = ""
        if not self.inbox:
            self.inbox_since = time.monotonic()
        payload = bytes(message.payload[: MAX_MESSAGE_BYTES + 1])  # enough to reject it by size
        self._inbox_bytes += len(payload)
        flags = message.mid, message.qos, message.dup, message.retain
        self.inbox.append(Delivery(topic, payload, *flags))

    def _on_publish(self, _: object, __: object, mid: int, reason: ReasonCode, ___: object) -> None:
        self.receipts.append((mid, str(reason) if reason.is_failure else None))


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
