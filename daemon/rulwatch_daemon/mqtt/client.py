"""paho's client, with a shorter way for the packets that make up nearly all the traffic.

For each message paho makes several system calls, a lock, and objects for properties that we do not
use. It also keeps each publish in order to send it again, which is the outbox's job here. This is
the one place that uses paho's private methods, and the reason why its version is pinned.
"""

import ssl
import time
from collections.abc import Callable, Iterable
from struct import Struct
from typing import Any, Literal, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.exception import MalformedPacket
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from rulwatch_daemon.inputs.payload import MAX_MESSAGE_BYTES

READ_SIZE = 2**16  # bytes
_FIRST_REFUSAL = 0x80  # of MQTT 5's reason codes
_OK = MQTTErrorCode.MQTT_ERR_SUCCESS
_PUBLISH, _PUBACK = 0x30, 0x40  # the first byte of such a packet, without its flags
_SHORT_PACKET = Struct("!BBH")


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
        self._received, self._read_to = b"", 0
        self._unsent = bytearray()

    @property
    def has_unread(self) -> bool:
        """Whether bytes have left the socket, so that a poll does not show them, and still wait."""
        if self._read_to < len(self._received):
            return True
        if self._in_packet["have_remaining"] and not self._in_packet["to_process"]:
            return True  # paho pauses after 100 pieces of a packet, even if that was all of it
        return isinstance(self._sock, ssl.SSLSocket) and self._sock.pending() > 0

    def want_write(self) -> bool:
        return bool(self._unsent)

    def read(self, most: int) -> None:
        """Handle up to `most` packets. Those that lie whole in the buffer need none of paho."""
        # paho reads the socket, and takes the first packet, which an earlier read may have begun.
        if self.loop_read() or self._in_packet["command"] or not self._sock:
            return
        data, at, failure = self._received, self._read_to, _OK
        for _ in range(most - 1):
            if failure or at + 3 > len(data) or data[at] & 0xF0 not in (_PUBLISH, _PUBACK):
                break
            # A length has seven bits in each byte. One that needs over two is left to paho.
            first, low, high = data[at : at + 3]
            start = at + 2 if low < 128 else at + 3
            end = start + (low if low < 128 else low - 128 + 128 * high)
            if end > len(data) or (low >= 128 and high >= 128):
                break
            body, at = data[start:end], end
            failure = self._receipt(body) if first >= _PUBACK else self._delivery(first, body)
        self._read_to = at
        self._loop_rc_handle(failure)

    def send(self, topic: str, payload: bytes, qos: int, *, retain: bool) -> int:
        """Publish, and return the packet id."""
        encoded, mid = topic.encode(), self._mid_generate()
        self._raise_for_invalid_topic(encoded)
        body = b"%b%b%b%b%b" % (
            len(encoded).to_bytes(2),
            encoded,
            mid.to_bytes(2) if qos else b"",
            b"\0" if self._is_v5 else b"",  # no properties
            payload,
        )
        self._unsent.append(_PUBLISH | qos << 1 | retain)
        self._pack_remaining_length(self._unsent, len(body)).extend(body)
        return mid

    def acknowledge(self, deliveries: Iterable[Delivery]) -> None:
        pack = _SHORT_PACKET.pack
        self._unsent += b"".join([pack(_PUBACK, 2, one.mid) for one in deliveries if one.qos])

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
        if self._read_to == len(self._received):
            self._received, self._read_to = super()._sock_recv(READ_SIZE), 0
        data = self._received[self._read_to : self._read_to + bufsize]
        self._read_to += len(data)
        return data

    def _packet_queue(
        self, command: int, packet: bytes | bytearray, *_: Any, **__: Any
    ) -> MQTTErrorCode:
        self._unsent += packet
        return _OK

    def _handle_publish(self) -> MQTTErrorCode:
        return self._delivery(self._in_packet["command"], bytes(self._in_packet["packet"]))

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        return self._receipt(bytes(self._in_packet["packet"]))

    def _delivery(self, flags: int, packet: bytes) -> MQTTErrorCode:
        """The properties are skipped unread.

        paho hangs up on some that MQTT allows, such as text with a byte order mark. The broker then
        delivers that message first on every connection, and nothing else gets through.
        """
        # The topic's length, the topic, above QoS 0 the packet id, the properties, the payload.
        qos, topic_end = flags >> 1 & 3, 2 + int.from_bytes(packet[:2])
        start = id_end = topic_end + (2 if qos else 0)
        if self._is_v5:
            start += 1 if packet.startswith(b"\0", start) else _properties_size(packet, start)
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

    def _receipt(self, packet: bytes) -> MQTTErrorCode:
        # The packet id, and in MQTT 5 perhaps a reason code.
        if len(packet) < 2:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        is_refused = len(packet) > 2 and packet[2] >= _FIRST_REFUSAL
        self._on_receipt((int.from_bytes(packet[:2]), _reason(packet[2]) if is_refused else None))
        return _OK


def _properties_size(packet: bytes, start: int) -> int:
    try:
        return sum(VariableByteIntegers.decode(packet[start : start + 4]))  # type: ignore[no-untyped-call]
    except MalformedPacket:
        return len(packet) + 1


def _reason(code: int) -> str:
    try:
        return str(ReasonCode(PacketTypes.PUBACK, identifier=code))
    except (KeyError, ValueError):
        return f"reason code {code:#x}"
