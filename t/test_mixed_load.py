"""Every kind of work at once on one daemon. ThreadSanitizer runs this too."""
import contextlib
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MB, Client, Op, store_request, wait_until
from test_waiting import RESET, narrow_socket

NOISE = random.Random(0).randbytes(MB)
ROUNDS = 300


def sealed(key, body):
    return b"%08x%b" % (zlib.crc32(body, zlib.crc32(key)), body)


def any_item(rng):
    key, size = b"k%d" % rng.randrange(rng.choice([4, 400])), int(900_000 ** rng.random() ** 0.5)
    return key, sealed(key, NOISE[rng.randrange(1000):][:size])


def use_text(client, rng):
    client.set_many([any_item(rng) for _ in range(3)], ttl=rng.choice([0, 1]))
    client.set_many((b"small%d" % rng.randrange(10**6), "v") for _ in range(60))
    for key, value in client.get_many(any_item(rng)[0] for _ in range(8)).items():
        assert value == sealed(key, value[8:])
    client.set("log", NOISE[:3000], verb=rng.choice(["set"] + ["append"] * 20))
    assert not client.ask("ma counter N0").startswith(b"SERVER_ERROR")


def use_binary(client, rng):
    key, value = any_item(rng)
    assert client.call(Op.SET, key, bytes(8), value).status == 0
    reply = client.call(Op.GAT, key, bytes(4))
    assert reply.status == 1 or reply.value == sealed(key, reply.value[8:])
    client.call(Op.DELETE, any_item(rng)[0])


def administer(client, rng):
    assert client.stats(rng.choice(["", "slabs", "conns", "hotkeys", "sizes", "items"])) is not None
    if rng.random() < 0.1:
        assert client.ask("lru_crawler metadump all") == b"OK"
        client.lines()
        assert client.ask("flush_prefix small1").startswith(b"DELETED")
        assert client.ask(f"cache_memlimit {rng.choice([8, 16])}") == b"OK"
    if rng.random() < 0.01:
        assert client.ask("flush_all") == b"OK"


def misbehave(daemon, rng):
    """Leaves replies unread and uploads unfinished, and then resets its connections."""
    with contextlib.ExitStack() as crowd:
        for _ in range(8):
            sock = crowd.enter_context(narrow_socket(daemon))
            sock.setsockopt(*RESET)
            key, value = any_item(rng)
            sock.sendall(rng.choice([b"get %b\r\n" % key * 50, b"watch mutations evictions\r\n",
                                     store_request(key, value)[:30_000]]))


@pytest.mark.tsan
def test_mixed_load(start):
    daemon = start("-m", 16, "--buffer-memory=4m", "-v", "-o", "track_sizes")

    def repeat(work, seed):
        rng = random.Random(seed)
        with Client(daemon.address) as client:
            for _ in range(ROUNDS // 10 if work is misbehave else ROUNDS):
                work(daemon if work is misbehave else client, rng)

    works = [use_text] * 3 + [use_binary] * 2 + [administer, misbehave]
    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(repeat, works, range(len(works))))
    stats = daemon.stats()
    assert stats["evictions"] and stats["get_hits"] and stats["log_watcher_sent"]
    wait_until(lambda: daemon.stats()["buffer_bytes"] == 0, "the buffers to be freed")
