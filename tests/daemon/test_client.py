"""The packets that the client reads and writes by itself, against bytes from the specification."""

import random
import select
import socket
from itertools import pairwise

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


def drain(client: Client, most: int) -> None:
    """Read for as long as `Link.pump` would."""
    while (sock := client.socket()) and (client.has_unread or select.select([sock], [], [], 0)[0]):
        client.read(most)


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


def test_any_cut_of_any_bytes_is_read_as_paho_alone_would_read_them():
    """With `most` at 1, paho finds where every packet ends. Some streams are garbled."""

    def hear(stream: bytes, cuts: list[int], most: int, is_v5: bool) -> tuple[list, bool]:
        heard, (ours, broker) = [], socket.socketpair()
        client = Client("test", heard.append, heard.append, is_v5=is_v5, lasting=False)
        client._sock = ours
        with ours, broker:
            ours.setblocking(False)
            for start, end in pairwise([0, *cuts, len(stream)]):
                if client.socket():
                    broker.sendall(stream[start:end])
                    drain(client, most)
            return heard, bool(client.socket())

    dice, endings = random.Random(1), set()
    for _ in range(12):
        is_v5, packets = dice.random() < 0.5, []
        for mid in range(1, 5):
            one = Delivery("a/b", dice.randbytes(dice.choice([0, 119, 120, 121])), mid, 1)
            packets += [publish(one, b"" if is_v5 else None), packet(0x40, mid.to_bytes(2))]
        packets += map(bytes.fromhex, ["d000", dice.choice(["d000", "e000", "3001 00", "f000"])])
        stream = b"".join(dice.sample(packets, len(packets)))
        expected = hear(stream, [], 1, is_v5)
        endings.add(expected[1])
        for cut in range(len(stream)):
            assert hear(stream, [cut], dice.choice([2, 3, 1000]), is_v5) == expected
    assert endings == {True, False}


@pytest.mark.parametrize("length", [127, 128, 2**14 - 1, 2**14, READ_SIZE + 1])
def test_a_packet_is_read_at_each_width_of_its_length(wire, length):
    client, heard, broker = wire(False)
    short, long = Delivery("a", b"b"), Delivery("a", bytes(length - 3))
    broker.sendall(b"".join(publish(one, None) for one in (short, long, short)))
    drain(client, 1000)
    assert heard == [short, long, short]


def test_a_packet_that_comes_in_a_hundred_pieces_waits_for_no_later_one(wire, monkeypatch):
    """paho pauses after so many, even if the packet is then whole. TLS gives a record at a time."""
    monkeypatch.setattr("rulwatch_daemon.mqtt.client.READ_SIZE", 1)
    client, heard, broker = wire(False)
    broker.sendall(publish(one := Delivery("a", bytes(97)), None))
    drain(client, 1000)
    assert heard == [one]
