"""The packets that the client reads and writes by itself, against bytes from the specification."""

import random
import socket

import pytest

from rulwatch_daemon.mqtt.client import READ_SIZE, Client, Delivery


@pytest.fixture
def wire():
    """`wire(is_v5)` gives a client, the list of what it hears, and the broker's end."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def make(is_v5: bool):
        heard = []
        client = Client("test", heard.append, heard.append, is_v5=is_v5, lasting=False)
        client._sock = ours
        return client, heard, theirs

    with ours, theirs:
        yield make


def packet(first: int, body: bytes) -> bytes:
    length, digits = len(body), bytearray()
    while length > 127:
        length, digits = length >> 7, digits + bytes([length & 127 | 128])
    return bytes([first, *digits, length]) + body


def publish(one: Delivery, properties: bytes | None) -> bytes:
    topic = one.topic.encode()
    body = len(topic).to_bytes(2) + topic + (one.mid.to_bytes(2) if one.qos else b"")
    body += b"" if properties is None else packet(0, properties)[1:]
    return packet(0x30 | one.dup << 3 | one.qos << 1 | one.retained, body + one.payload)


@pytest.mark.parametrize("is_v5", [True, False])
def test_messages_and_receipts_are_read_however_the_stream_is_cut(wire, is_v5):
    (client, heard, broker), dice = wire(is_v5), random.Random(0)
    expected, stream = [], b""
    for _ in range(200):
        qos, size = dice.randrange(2), dice.choice([0, 1, 100, 200, 200, READ_SIZE // 3])
        mid, flags = dice.randrange(1, 2**16), (dice.random() < 0.5 for _ in range(2))
        one = Delivery(
            "é/" + "x" * dice.randrange(300), dice.randbytes(size), mid * qos, qos, *flags
        )
        stream += publish(one, dice.randbytes(dice.choice([0, 5, 200])) if is_v5 else None)
        code, refusal = dice.choice([(b"", None), (b"\x10", None), (b"\x87\0", "Not authorized")])
        stream += packet(0x40, mid.to_bytes(2) + code * is_v5)
        expected += [one, (mid, refusal if is_v5 else None)]
    while stream:
        size = dice.choice([1, 2, 3, 50, 20_000])
        broker.sendall(stream[:size])
        stream = stream[size:]
        client.read(most := dice.choice([1, 2, 1000]))
        while client.has_unread:
            before = len(heard)
            client.read(most)
            assert len(heard) <= before + most
    assert heard == expected
    assert client.socket()


@pytest.mark.parametrize(
    "bad", ["3001 00", "3204 0001 61 00", "3004 0001 61 05", "3003 0001 61", "4001 00"]
)
@pytest.mark.parametrize("before", [0, 2])
def test_a_packet_that_is_cut_short_ends_the_connection(wire, bad, before):
    client, heard, broker = wire(True)
    broker.sendall(bytes.fromhex("4002 0007" * before + bad + "4002 0008"))
    client.read(9)
    assert (heard, client.socket()) == ([(7, None)] * before, None)


def test_what_the_socket_has_no_room_for_is_written_later_and_in_order(wire):
    client, _, broker = wire(True)
    expected = received = b""
    for number in range(20):
        payload = bytes([number]) * 100_000
        mid = client.send("a/b", payload, 1, retain=True)
        client.acknowledge([Delivery("c", b"", number + 1, qos=1), Delivery("c", b"")])
        expected += publish(Delivery("a/b", payload, mid, 1, retained=True), b"")
        expected += packet(0x40, (number + 1).to_bytes(2))
    client.flush()
    assert client.want_write()
    while len(received) < len(expected):
        received += broker.recv(2**20)
        client.flush()
    assert received == expected
