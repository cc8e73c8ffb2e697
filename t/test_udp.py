"""UDP: frames, long replies, refusals, and the address that replies come from."""
import contextlib
import random
import re
import socket
import struct

import pytest

from harness import BINARY_HEADER, HOST, KB, PATIENCE, Op, free_port, packet, store_request
from test_command_line import needs_ipv6, refusal

FRAME = struct.Struct(">HHHH")


class UdpClient(socket.socket):
    """Being connected, it sees only replies from the address that it wrote to."""

    def __init__(self, address, source=None):
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(family, socket.SOCK_DGRAM)
        self.settimeout(PATIENCE)
        if source:
            self.bind(source)
        self.connect(address)

    def post(self, payload, request_id=1, sequence=0, count=1):
        self.send(FRAME.pack(request_id, sequence, count, 0) + payload)

    def reply(self, request_id=1):
        datagrams = [self.recv(64 * KB)]
        count = FRAME.unpack_from(datagrams[0])[2]
        datagrams += [self.recv(64 * KB) for _ in range(count - 1)]
        assert sorted(map(FRAME.unpack_from, datagrams)) == [
            (request_id, sequence, count, 0) for sequence in range(count)]
        assert max(map(len, datagrams)) <= 1400
        return b"".join(datagram[FRAME.size:] for datagram in sorted(datagrams))

    def ask(self, payload, request_id=1):
        self.post(payload, request_id)
        return self.reply(request_id)


@pytest.fixture
def daemon(start):
    return start("-U", free_port(), port=None)


@pytest.fixture
def udp(daemon):
    with UdpClient(daemon.address) as udp:
        yield udp


def test_text_meta_and_binary_share_the_cache_with_tcp(udp, client):
    assert udp.ask(store_request("k", "v") + b"mg k v\r\n", 0xfffe) == b"STORED\r\nVA 1\r\nv\r\n"
    assert udp.ask(packet(Op.GET, "k"))[BINARY_HEADER.size:] == b"\0\0\0\0v"
    assert client.get("k") == b"v"


@pytest.mark.parametrize("size", [1368, 1369, 1370, 60 * KB])
def test_replies_span_datagrams(udp, size):
    value = random.Random(size).randbytes(size)
    assert udp.ask(store_request("k", value)) == b"STORED\r\n"
    assert udp.ask(b"get k\r\n") == b"VALUE k 0 %d\r\n%b\r\nEND\r\n" % (size, value)


def test_a_burst_is_answered_in_order(udp):
    for number in range(100):
        udp.post(b"mg k O%d\r\n" % number, number)
    assert [udp.reply(number) for number in range(100)] == [b"EN O%d\r\n" % n for n in range(100)]


def test_every_client_is_served_whichever_worker_it_falls_to(daemon):
    for _ in range(40):
        with UdpClient(daemon.address) as udp:
            assert udp.ask(b"mn\r\n") == b"MN\r\n"


def test_a_reply_over_the_limit_is_an_error(udp, client):
    client.set("k", b"v" * 900 * KB)
    assert udp.ask(b"get k k k\r\n") == b"SERVER_ERROR reply too large for UDP\r\n"
    assert udp.ask(packet(Op.GET, "k", opaque=7) * 3) == BINARY_HEADER.pack(
        0x81, 0, 0, 0, 3, 0, 7, 0)


def test_a_request_must_fit_one_datagram(udp):
    assert udp.ask(b"mn\r\nset k 0 0 5\r\nab") == (
        b"MN\r\nCLIENT_ERROR request is cut short by its datagram\r\n")
    assert udp.ask(packet(Op.GET, "key", opaque=7)[:-1]) == BINARY_HEADER.pack(
        0x81, 0, 0, 0, 4, 0, 7, 0)
    udp.post(store_request("k", "v"), count=2)
    assert udp.reply() == b"SERVER_ERROR multi-packet request not supported\r\n"
    assert udp.ask(b"get k\r\n") == b"END\r\n"


def test_what_needs_no_answer_gets_none(udp):
    for size in 0, 7, 8:
        udp.send(FRAME.pack(1, 0, 1, 0)[:size])
    udp.post(b"mn\r\n", sequence=1, count=2)
    udp.post(store_request("k", "v", noreply=True))
    udp.post(b"quit\r\n")
    assert udp.ask(b"mg k s\r\n", 2) == b"HD s1\r\n"


@pytest.mark.parametrize("command", [b"watch", b"lru_crawler metadump all"])
def test_commands_that_stream_are_refused(udp, command):
    assert b"ERROR" in udp.ask(command + b"\r\n")


def test_another_server_is_not_answered(start):
    port = free_port()
    daemon = start("-t", 1, "-U", port, port=None)
    with UdpClient(daemon.address, ("127.0.0.2", port)) as server, UdpClient(daemon.address) as udp:
        server.post(store_request("k", "v"))
        assert udp.ask(b"get k\r\n") == b"END\r\n"


def test_bytes_are_counted(start):
    daemon = start("-t", 1, "-U", free_port(), port=None)
    with UdpClient(daemon.address) as udp:
        udp.ask(b"mn\r\n")
    stats = daemon.stats()
    assert (stats["bytes_read"], stats["bytes_written"]) == (12 + len("stats\r\n"), 12)


@pytest.mark.parametrize("wildcard, host, source", [
    ("0.0.0.0", "127.0.0.2", HOST), pytest.param("::", "::1", "::1", marks=needs_ipv6)])
def test_a_wildcard_answers_from_the_address_that_was_asked(start, wildcard, host, source):
    port = free_port()
    start("-U", port, port=0, listen=wildcard)
    for _ in range(20):
        with UdpClient((host, port), (source, 0)) as udp:
            assert udp.ask(b"mn\r\n") == b"MN\r\n"


def test_a_second_server_cannot_share_the_port(daemon):
    assert re.search(f"udp:{daemon.server}: Address (already )?in use", refusal("-U", daemon.port))


def test_off_by_default(start):
    daemon = start(port=free_port())
    with contextlib.closing(socket.socket(type=socket.SOCK_DGRAM)) as sock:
        sock.bind(daemon.address)
    assert daemon.ports("UDP INET") == []
