"""Compression, as clients and operators meet it. t/unit/test_compression.c tests what it learns."""
import itertools
import json
import random
import re
import struct
import urllib.request
from functools import cache

import pytest

from harness import HOST, KB, MB, Daemon, Op, free_port, store_request, wait_until

SMALL = ["-m", 4, "-t", 2]
KEYS = 14_000  # Their values are twice the memory.
WORDS = ["".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=9))
         for seed in range(120)]


@cache
def record(number):
    """About 600 bytes of JSON, which shrink well only with a dictionary."""
    rng = random.Random(number)
    return json.dumps({WORDS[field]: rng.randrange(10**6) if field % 3 == 0 else
                       WORDS[24 + 4 * field + rng.randrange(4)] for field in range(24)}).encode()


def key_of(number):
    return b"user:%d" % number


def read(client, numbers):
    """The numbers whose keys are there. Every value must be right."""
    there = []
    for first in range(0, len(numbers), 200):
        batch = numbers[first:first + 200]
        values = client.get_many(map(key_of, batch))
        there += [number for number in batch if key_of(number) in values]
        assert all(values.get(key_of(number), record(number)) == record(number) for number in batch)
    return there


def fetch(client, numbers):
    """Read as an application does, storing what is missing. Returns how many were."""
    missing = 0
    for first in range(0, len(numbers), 200):
        batch = numbers[first:first + 200]
        absent = set(batch).difference(read(client, batch))
        client.set_many((key_of(number), record(number)) for number in absent)
        missing += len(absent)
    return missing


def fill(client):
    """Fetch until all the keys fit, which they can only when compressed."""
    rng = random.Random(1)
    wait_until(lambda: fetch(client, rng.sample(range(KEYS), KEYS)) == 0, "every key to fit",
               timeout=60)


@pytest.fixture(scope="module", autouse=True)
def needs_zstd():
    with Daemon() as daemon:
        if daemon.stats("settings")["compress"] == "off":
            pytest.skip("compression is not supported by this build")


@pytest.fixture(scope="module")
def full():
    port = free_port()
    with Daemon(*SMALL, "-I", "16k", "-o", "track_sizes", "--metrics", f"{HOST}:{port}") as daemon:
        daemon.metrics = f"http://{HOST}:{port}/metrics"
        fill(daemon.connect())
        yield daemon


@pytest.fixture
def client(full):
    return full.connect()


NEW_NUMBERS = itertools.count(KEYS)


def store_compressed(client, make_value=record, **fields):
    """Store new keys until one is held compressed, and return it and its value."""
    for number in itertools.islice(NEW_NUMBERS, 20_000):
        key, value = key_of(number), make_value(number)
        client.set(key, value, **fields)
        before = client.stats()
        assert client.ask(b"mg %b v" % key).startswith(b"VA") and client.read(len(value) + 2)
        after = client.stats()
        if after["decompressions"] > before["decompressions"] and (
                after["decompressed_items"] == before["decompressed_items"]):
            return key, value
        fetch(client, [next(NEW_NUMBERS) for _ in range(50)] * 2)
    raise AssertionError("nothing is compressed")


def test_stats_and_metrics_show_the_gain_and_the_cost(full):
    stats = full.stats()
    assert stats["compressed_items"] > KEYS / 2 and stats["dictionaries"] >= 1
    assert stats["compressed_bytes_saved"] > 4 * MB
    assert stats["bytes"] + stats["hash_bytes"] + stats["dictionary_bytes"] <= 4 * MB
    with urllib.request.urlopen(full.metrics) as reply:
        metrics = dict(re.findall(r"^memcached_(\w+) (\S+)$", reply.read().decode(), re.MULTILINE))
    for name in "compressed_items", "compressed_bytes_saved", "dictionary_bytes":
        assert int(metrics[name]) > 0
    for name in "compress_seconds", "decompress_seconds", "train_seconds":
        assert 0 < float(stats[name]) <= float(metrics[f"{name}_total"]) < 1000


def test_every_protocol_reads_what_was_stored(full, client):
    key, value = store_compressed(client, flags=77)
    assert client.ask(b"mg %b s f" % key) == b"HD s%d f77" % len(value)
    assert client.ask(b"gat 100 %b" % key) == b"VALUE %b 77 %d" % (key, len(value))
    assert client.lines() == [value]
    binary = full.connect()
    assert binary.call(Op.GET, key).value == value
    assert binary.call(Op.GAT, key, struct.pack(">I", 100)).value == value


def test_sizes_that_a_client_can_ask_for_are_the_plain_ones(client):
    key, value = store_compressed(client)
    twin = key.replace(b"user", b"twin")
    client.set(twin, random.Random(1).randbytes(len(value)))

    def sizes(line):
        return re.findall(rb"(?:size|cls)=\d+", line)

    assert sizes(client.ask(b"me " + key)) == sizes(client.ask(b"me " + twin)) != []
    client.send("lru_crawler metadump all\r\n")
    dump = {line.split()[0].replace(b"%3A", b":"): sizes(line) for line in client.lines()}
    assert dump[b"key=" + key] == dump[b"key=" + twin]
    assert min(int(size) for size in client.stats("sizes") if size.isdigit()) > len(value) / 2


def test_watchers_see_the_plain_length(full, client):
    key, value = store_compressed(client)
    watcher = full.connect()
    assert watcher.ask("watch fetchers") == b"OK"
    client.get(key)
    assert b"size=%d" % len(value) in watcher.line()


def test_append_prepend_and_cas_work_on_the_plain_value(full, client):
    key, value = store_compressed(client)
    assert client.set(key, "]", verb="append") == b"STORED"
    assert client.get(key) == value + b"]"
    key, value = store_compressed(client)
    assert full.connect().call(Op.PREPEND, key, value=b"[").status == 0
    assert client.get(key) == b"[" + value
    key, value = store_compressed(client)
    cas = int(client.ask(b"mg %b c" % key).split(b" c")[1])
    assert client.ask(b"cas %b 0 0 1 %d\r\nx" % (key, cas + 1)) == b"EXISTS"
    assert client.ask(b"cas %b 0 0 1 %d\r\nx" % (key, cas)) == b"STORED"
    assert client.get(key) == b"x"


def test_incr_of_a_compressed_record_is_refused_as_of_any_other(client):
    key, value = store_compressed(client)
    assert b"non-numeric" in client.ask(b"incr %b 1" % key)
    assert client.get(key) == value


def test_the_item_limit_counts_the_plain_length(client):
    key, value = store_compressed(client, lambda number: record(number) * 20)
    assert client.set(key, value, verb="append") == b"NOT_STORED"
    assert client.get(key) == value
    assert b"too large" in client.set(key, value * 2)


def test_a_new_value_is_compressed_as_soon_as_its_reply_is_sent(client):
    def five_are_compressed():
        fetch(client, list(itertools.islice(NEW_NUMBERS, 200)) * 2)
        numbers = list(itertools.islice(NEW_NUMBERS, 5))
        for number in numbers:
            client.set(key_of(number), record(number))
        before = client.stats()["decompressions"]
        assert read(client, numbers) == numbers
        return client.stats()["decompressions"] - before >= 5

    wait_until(five_are_compressed, "five new values to be compressed")


def test_it_can_be_turned_off(start):
    client = start(*SMALL, "--compress=off").connect()
    rng = random.Random(1)
    misses = [fetch(client, rng.sample(range(KEYS), KEYS)) for _ in range(2)]
    stats = client.stats()
    assert misses[-1] > KEYS / 3 and stats["compressions"] == stats["dictionaries"] == 0


def test_dictionaries_go_at_flush_all(start):
    client = start(*SMALL).connect()
    fill(client)
    client.ask("flush_all")
    wait_until(lambda: client.stats()["dictionary_bytes"] == 0)
    assert client.stats()["compressed_items"] == client.stats()["compressed_bytes_saved"] == 0


def test_a_full_cache_outlives_restarts(start, tmp_path):
    flags = ["-e", tmp_path / "cache"]
    daemon = start(*SMALL, *flags)
    fill(daemon.connect())
    daemon.stop()
    saved = (tmp_path / "cache").read_bytes()
    assert len(saved) < 4 * MB

    for others in SMALL, ["-m", 32, "--compress=off"]:
        (tmp_path / "cache").write_bytes(saved)
        daemon = start(*others, *flags)
        stats = daemon.stats()
        assert stats["curr_items"] == KEYS
        assert (stats["compressed_items"] > 0) == (stats["dictionaries"] > 0) == (others is SMALL)
        assert len(read(daemon.connect(), range(KEYS))) > 0.98 * KEYS  # Hot items take more room.
        daemon.stop()


def test_a_damaged_file_gives_misses(start, tmp_path):
    path = tmp_path / "cache"
    daemon = start(*SMALL, "-e", path)
    fill(daemon.connect())
    daemon.stop()
    whole = path.read_bytes()
    in_dictionary = whole.index(b"\x37\xa4\x30\xec") + 2 * KB
    for at, kept in (in_dictionary, range(1)), (len(whole) // 2, range(1, KEYS)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1:])
        daemon = start(*SMALL, "-e", path)
        assert len(read(daemon.connect(), range(KEYS))) in kept
        daemon.stop()
        assert "is damaged" in daemon.stderr


def test_a_pipeline_of_large_compressed_values_arrives_whole(start):
    client = start("-m", 8).connect()
    values = {b"page:%d" % page: b"".join(map(record, range(page, page + 3000, 19)))
              for page in range(160)}

    def all_fit():
        missing = [key for key in values if not client.get(key)]
        client.send(b"".join(store_request(key, values[key], noreply=True) for key in missing))
        return not missing

    wait_until(all_fit, "every page to fit", timeout=60)
    assert sum(map(len, values.values())) > 12 * MB
    assert client.get_many(values) == values
