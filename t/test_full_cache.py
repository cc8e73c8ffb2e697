"""A full cache stays within -m, takes any size of value, and frees what is dead."""
import random

import pytest

from harness import MB, SANITIZED, Op, store_request, wait_until

NOISE = random.Random(0).randbytes(MB)
OUT_OF_MEMORY = b"SERVER_ERROR out of memory storing object"


def fill(client, size, total, prefix="fill"):
    """Store values of one size, with keys of their own, until they add up to total bytes."""
    count, step = total // (size + 30), max(1, 200_000 // size)
    for first in range(0, count, step):
        client.set_many((f"{prefix}{number}", NOISE[:size])
                        for number in range(first, min(first + step, count)))


def assert_within_limit(daemon, megabytes, beyond=8):
    assert daemon.stats("slabs")["total_malloced"] <= megabytes * MB
    assert SANITIZED or daemon.rss(peak=True) <= (megabytes + beyond) * MB


@pytest.mark.parametrize("megabytes, flags, beyond", [
    (2, [], 12), (8, [], 12), (8, ["--compress=off"], 8), (64, ["--compress=off"], 8)])
def test_every_size_is_stored_within_the_limit(start, megabytes, flags, beyond):
    """The values all begin alike, so they compress, and that takes memory to work in."""
    daemon, rng = start("-m", megabytes, *flags), random.Random(megabytes)
    clients = [daemon.connect() for _ in range(4)]
    for number in range(2000):
        client, value = clients[number % 4], NOISE[:int(900_000 ** rng.random())]
        assert client.set(number, value) == b"STORED"
        assert client.get(number) == value
    assert daemon.stats()["evictions"] > 0
    assert_within_limit(daemon, megabytes, beyond)


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [2, 16])
def test_index_of_tiny_items_counts_against_the_limit(start, megabytes):
    daemon = start("-m", megabytes)
    client = daemon.connect()
    fill(client, 1, megabytes * MB * 5 // 4)
    assert client.stats()["evictions"] > 0
    assert_within_limit(daemon, megabytes)


@pytest.mark.parametrize("old, new, count", [(100, 10_000, 400), (10_000, 100, 20_000)])
def test_memory_follows_a_shift_in_size(start, old, new, count):
    client = start("-m", 8).connect()
    fill(client, old, 10 * MB)
    keys = [b"new%d" % number for number in range(count)]

    def misses_in_one_pass():
        misses = 0
        for first in range(0, count, 200):
            batch = keys[first:first + 200]
            absent = sorted(set(batch) - set(client.get_many(batch)))
            client.set_many((key, NOISE[:new]) for key in absent)
            misses += len(absent)
        return misses

    assert any(misses_in_one_pass() < count / 10 for _ in range(6))


def test_item_in_use_outlives_a_stream_that_is_never_read(start):
    client = start("-m", 8).connect()
    client.set("hot", NOISE[:1000])
    for turn in range(60):
        assert client.get("hot") == NOISE[:1000]
        fill(client, 1000, MB // 2, prefix=f"cold{turn}:")
    assert client.stats()["evictions"] > 0


def test_lowering_the_limit_gives_memory_back(daemon, client):
    fill(client, 5000, 50 * MB)
    assert client.ask("cache_memlimit 8") == b"OK"
    wait_until(lambda: client.stats("slabs")["total_malloced"] <= 8 * MB, "the cache to shrink")
    wait_until(lambda: SANITIZED or daemon.rss() <= 16 * MB, "the process to shrink")
    assert client.set("k", NOISE[:900_000]) == b"STORED"


@pytest.fixture
def jammed(start):
    """A daemon that may not evict and has no room for a large value. It holds k."""
    daemon = start("-m", 4, "-M")
    client, count = daemon.connect(), 0
    client.set("k", "old")
    while (reply := client.set(count, random.Random(count).randbytes(10_000))) == b"STORED":
        count += 1
    assert reply == OUT_OF_MEMORY
    assert len(client.get_many(range(count))) == count > 200
    return daemon


def test_without_evictions_a_full_cache_refuses_and_recovers(jammed):
    client = jammed.connect()
    stats = client.stats()
    assert (stats["store_no_memory"], stats["evictions"]) == (1, 0)
    assert client.ask("delete 0") == client.ask("delete 1") == b"DELETED"
    assert client.set("new", NOISE[:10_000]) == b"STORED"


@pytest.mark.parametrize("line, left", [
    ("set k 0 0 900000", None), ("ms k 900000", None), ("replace k 0 0 900000", b"old")])
def test_set_that_finds_no_memory_removes_the_old_value(jammed, line, left):
    client = jammed.connect()
    assert client.ask(f"{line}\r\n".encode() + NOISE[:900_000]) == OUT_OF_MEMORY
    assert client.get("k") == left


def test_binary_set_that_finds_no_memory_removes_the_old_value(jammed):
    assert jammed.connect().call(Op.SET, "k", bytes(8), NOISE[:900_000]).status == 0x82
    assert jammed.connect().get("k") is None


def test_dead_items_are_freed_without_being_read(start):
    daemon = start(clock=True)
    client = daemon.connect()
    client.send(b"".join(store_request(number, NOISE[:200], ttl=number % 2 * 2, noreply=True)
                         for number in range(40_000)))
    assert client.stats()["curr_items"] == 40_000

    def items_a_moment_later():
        daemon.advance(0.25)
        return client.stats()["curr_items"]

    wait_until(lambda: items_a_moment_later() == 20_000, "the expired items to be freed")
    assert len(client.get_many(range(0, 2000, 2))) == 1000
    assert client.ask("flush_all") == b"OK"
    wait_until(lambda: items_a_moment_later() == 0, "the flushed items to be freed")
    assert client.stats()["bytes"] == 0


@pytest.mark.parametrize("counter, requests", [
    ("get_expired", "ms k 1 T-1 q\r\nv\r\nmg k"),
    ("get_flushed", "ms k 1 q\r\nv\r\nflush_all noreply\r\nmg k")], ids=["expired", "flushed"])
def test_reading_a_dead_item_counts_why_it_missed(client, counter, requests):
    # It is tried again if the item was freed before the read.
    wait_until(lambda: client.ask(requests) == b"EN" and client.stats()[counter] == 1, counter)
