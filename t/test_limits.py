"""Each stated limit, far exceeded, against a daemon whose memory and processor time are capped."""
import contextlib
import struct

import pytest

from harness import MB, SANITIZED, Op, packet

pytestmark = pytest.mark.skipif(SANITIZED, reason="sanitizers need terabytes of address space")

BAD_FORMAT = b"CLIENT_ERROR bad command line format"


@pytest.fixture
def capped(start):
    return start("-m", 16, wrapper=["prlimit", f"--as={256 * MB}", "--cpu=20"])


@pytest.mark.parametrize("head, filler, refusal", [
    (b"delete ", b"k", b"CLIENT_ERROR line too long"),
    (b"mg k", b" v", b"CLIENT_ERROR line too long"),
    (b"get ", b"k", BAD_FORMAT),
    (b"set k 0 0 2000000000\r\n", b"v", b"SERVER_ERROR object too large for cache"),
    (b"set k 0 0 3000000000\r\n", b"v", BAD_FORMAT),
], ids=["line", "tokens", "key", "value", "length"])
def test_text_past_a_limit_is_refused_and_not_kept(capped, head, filler, refusal):
    client = capped.connect()
    client.send(head + filler * 70_000)
    assert client.line() == refusal
    with contextlib.suppress(ConnectionError):
        for _ in range(300):
            client.send(filler * (MB // len(filler)))
    assert capped.stats()["malloc_fails"] == 0
    assert capped.connect().set("k", "v") == b"STORED"


def test_binary_value_past_the_limit_is_refused_before_it_arrives(capped):
    request = bytearray(packet(Op.SET, "k", bytes(8)))
    struct.pack_into(">I", request, 8, 1_000_000_000)
    client = capped.connect()
    client.send(bytes(request))
    assert client.reply().status == 3
    assert capped.stats()["buffer_bytes"] == 0
