"""paho's client, with a shorter way for the packets that make up nearly all the traffic.

For each message paho makes several system calls, a lock, and objects for properties that we do not
use. It also keeps each publish in order to send it again, which is the outbox's job here. This is
the one place that uses paho's private methods, and the reason why its version is pinned.
"""

import ssl
import time
from collections.abc import Callable
from io import BytesIO
from typing import Any, Literal, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from rulwatch_daemon.inputs.payload import MAX_MESSAGE_BYTES

READ_SIZE = 2**16  # bytes
_FIRST_REFUSAL = 0x80  # of MQTT 5's reason codes
_OK = MQTTErrorCode.MQTT_ERR_SUCCESS


class Delivery(NamedTuple):
    """A message from the broker."""

    topic: str
    payload: bytes
    mid: int = 0  # its packet id, which a redelivery keeps
    qos: int = 0
    dup: bool = False  # whether the broker may have sent it before
    retained: bool = False  # whether it comes because we subscribed, and so may be old


Receipt = tuple[int, str | None]  # the packet id of a publish, and the refusal if any


class Client(mqtt.Client):
    """For one connection and one thread. Nothing is written to the socket before `flush`."""

    def __init__(
        self,
        client_id: str,
        on_delivery: Callable[[Delivery], object],
        on_receipt: Callable[[Receipt], object],
        *,
        is_v5: bool,
        lasting: bool,
    ) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if is_v5 else not lasting,
            protocol=mqtt.MQTTv5 if is_v5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self._on_delivery, self._on_receipt, self._is_v5 = on_delivery, on_receipt, is_v5
        self._unread, self._unread_size = BytesIO(), 0
        self._unsent = bytearray()

    @property
    def has_unread(self) -> bool:
        """Whether bytes have left the socket, so that a poll does not show them, and still wait."""
        if self._unread.tell() < self._unread_size:
            return True
        return isinstance(self._sock, ssl.SSLSocket) and self._sock.pending() > 0

    def want_write(self) -> bool:
        return bool(self._unsent)

    def send(self, topic: str, payload: bytes, qos: int, *, retain: bool) -> int:
        """Publish, and return the packet id."""
        encoded, mid = topic.encode(), self._mid_generate()
        self._raise_for_invalid_topic(encoded)
        self._send_publish(mid, encoded, payload, qos, retain)
        return mid

    def flush(self) -> None:
        """Write as much as the socket takes without waiting."""
        try:
            while self._unsent and self._sock:
                del self._unsent[: self._sock_send(self._unsent)]
                self._last_msg_out = time.monotonic()
        except BlockingIOError:
            pass
        except OSError:
            self._loop_rc_handle(MQTTErrorCode.MQTT_ERR_CONN_LOST)

    def obey_keepalive(self, seconds: int) -> None:
        """paho ignores a broker that asks to hear from us more often, and is then hung up on."""
        self._keepalive = min(self._keepalive, seconds or self._keepalive)

    def excuse_silence(self) -> None:
        """While we do not read, the answer to a ping cannot reach us. Go on pinging regardless."""
        self._ping_t, self._last_bytes_received = 0, time.monotonic()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not (data := self._unread.read(bufsize)):
            received = super()._sock_recv(READ_SIZE)
            self._unread, self._unread_size = BytesIO(received), len(received)
            data = self._unread.read(bufsize)
        return data

    def _packet_queue(
        self, command: int, packet: bytes | bytearray, *_: Any, **__: Any
    ) -> MQTTErrorCode:
        self._unsent += packet
        return _OK

    def _handle_publish(self) -> MQTTErrorCode:
        """The properties are skipped unread.

        paho hangs up on some that MQTT allows, such as text with a byte order mark. The broker then
        delivers that message first on every connection, and nothing else gets through.
        """
        # The topic's length, the topic, above QoS 0 the packet id, the properties, the payload.
        flags, packet = self._in_packet["command"], bytes(self._in_packet["packet"])
        qos, topic_end = flags >> 1 & 3, 2 + int.from_bytes(packet[:2])
        start = id_end = topic_end + (2 if qos else 0)
        if self._is_v5:
            length, width = VariableByteIntegers.decode(packet[start : start + 4])  # type: ignore[no-untyped-call]
            start += width + length
        if start > len(packet) or qos > 1:  # we never subscribe at QoS 2
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        try:
            topic = packet[2:topic_end].decode()
        except UnicodeDecodeError:
            topic = ""
        payload = packet[start : start + MAX_MESSAGE_BYTES + 1]  # enough to reject it by size
        mid = int.from_bytes(packet[topic_end:id_end])
        self._on_delivery(Delivery(topic, payload, mid, qos, bool(flags & 8), bool(flags & 1)))
        return _OK

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        packet = self._in_packet["packet"]  # the packet id, and in MQTT 5 perhaps a reason code
        if len(packet) < 2:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        is_refused = len(packet) > 2 and packet[2] >= _FIRST_REFUSAL
        self._on_receipt((int.from_bytes(packet[:2]), _reason(packet[2]) if is_refused else None))
        return _OK


def _reason(code: int) -> str:
    try:
        return str(ReasonCode(PacketTypes.PUBACK, identifier=code))
    except (KeyError, ValueError):
        return f"reason code {code:#x}"
