"""Large values that are read straight into the cache, and the limits on them."""
import contextlib
import random

import pytest

from harness import MB, Op, packet, store_request, wait_until
from test_connections import (assert_others_are_served, greeting, is_acknowledged,
                              send_and_wait_until_read)

VALUE = random.Random(0).randbytes(700_000)


def trusted_client(daemon, protocol="text"):
    """One that has completed a large store, so that its next may begin before it has arrived."""
    client = daemon.connect()
    if protocol == "text":
        assert client.set("first", VALUE[:200_000]) == b"STORED"
    else:
        assert client.call(Op.SET, "first", bytes(8), VALUE[:200_000]).status == 0
    return client


def direct_uploads(daemon):
    return daemon.stats()["direct_uploads"]


@contextlib.contextmanager
def read_straight_into_the_cache(daemon, count=1):
    before = direct_uploads(daemon)
    yield
    assert direct_uploads(daemon) == before + count


def chunks_in_use(daemon):
    return sum(count for name, count in daemon.stats("slabs").items()
               if name.endswith(":used_chunks"))


@pytest.mark.parametrize("memory", [8, 64, 1024])
def test_values_of_many_sizes_arrive_whole_in_a_pipeline(start, memory):
    client, rng = start("-m", memory).connect(), random.Random(memory)
    for _ in range(10):
        values = {b"k%d" % number: VALUE[number:][:int(len(VALUE) ** rng.uniform(0.75, 1))]
                  for number in range(5)}
        client.set_many(values.items(), flags=rng.choice([0, 7]), ttl=rng.choice([0, 4 * 10**9]))
        assert client.get_many(values) == values
    assert client.stats()["direct_uploads"] > 0


@pytest.mark.parametrize("stalls", [False, True])
@pytest.mark.parametrize("cut", [100, 9000, 300_000, -70_000, -3, -2, -1])
def test_upload_may_pause_anywhere(daemon, cut, stalls):
    client, request = trusted_client(daemon), store_request("k", VALUE, flags=5)
    before = chunks_in_use(daemon)
    with read_straight_into_the_cache(daemon):
        send_and_wait_until_read(daemon, client, request[:cut])
    if stalls:
        wait_until(lambda: chunks_in_use(daemon) == before, "the item to be freed")
    client.send(request[cut:] + b"mn\r\n")
    assert [client.line(), client.line()] == [b"STORED", b"MN"]
    assert client.ask("mg k f s") == b"HD f5 s700000"
    assert client.get("k") == VALUE


@pytest.mark.parametrize("line, reply, stored", [
    ("add k 0 0 700000", b"NOT_STORED", b"old"),
    ("replace k 0 0 700000", b"STORED", VALUE),
    ("cas k 0 0 700000 999999", b"EXISTS", b"old"),
    ("append k 0 0 700000", b"STORED", b"old" + VALUE),
    ("prepend k 0 0 700000", b"STORED", VALUE + b"old"),
    ("ms aw== 700000 b k c E77", b"HD kaw== b c77", VALUE),
], ids=lambda field: field.split()[0] if isinstance(field, str) else "")
def test_every_kind_of_store_keeps_its_rules(daemon, line, reply, stored):
    client = trusted_client(daemon)
    client.set("k", "old")
    with read_straight_into_the_cache(daemon, count="pend" not in line):
        client.send(line.encode() + b"\r\n" + VALUE + b"\r\n")
        assert client.line() == reply
    assert client.get("k") == stored


@pytest.mark.parametrize("line_end, value_end, reply", [
    (b"\r\n", b"xy", b"CLIENT_ERROR bad data chunk"),
    (b"\n", b"\n", b"STORED"),
    (b"\n", b"\r\n", b"STORED"),
])
def test_end_of_the_value_is_checked(daemon, line_end, value_end, reply):
    client = trusted_client(daemon)
    with read_straight_into_the_cache(daemon):
        client.send(b"set k 0 0 700000" + line_end + VALUE + value_end)
        assert client.line() == reply
    assert client.get("k") == (VALUE if reply == b"STORED" else None)


def test_binary_upload(daemon, client):
    uploader = trusted_client(daemon, "binary")
    request = packet(Op.SET, "k", bytes([0, 0, 0, 9]) + bytes(4), VALUE, opaque=42)
    with read_straight_into_the_cache(daemon, 2):
        uploader.send(request * 2)
        assert [uploader.reply()[:3] for _ in range(2)] == [(Op.SET, 0, 42)] * 2
    assert client.ask("mg k f") == b"HD f9"
    assert client.get("k") == VALUE


def test_upload_under_tls(start, certificates):
    client = start(*certificates.server_flags).connect(certificates.client_context())
    for _ in range(3):
        assert client.set("k", VALUE) == b"STORED"
        assert client.get("k") == VALUE
    assert client.stats()["direct_uploads"] > 0


def test_stalled_upload_gives_the_cache_its_memory_back(daemon):
    uploaders, request = [trusted_client(daemon) for _ in range(20)], store_request("k", VALUE)
    before = chunks_in_use(daemon)
    for uploader in uploaders:
        send_and_wait_until_read(daemon, uploader, request[:100_000])
    wait_until(lambda: chunks_in_use(daemon) == before, "the items to be freed")
    assert direct_uploads(daemon) >= 5
    assert 20 * 99_000 <= daemon.stats()["buffer_bytes"] <= 20 * 201_000
    for uploader in uploaders:
        uploader.send(request[100_000:])
        assert uploader.line() == b"STORED"
        assert uploader.get("k") == VALUE


def test_upload_that_is_cut_off_leaves_nothing(daemon, client):
    trusted_client(daemon)
    before, connections = chunks_in_use(daemon), client.stats()["curr_connections"]
    for _ in range(50):
        with trusted_client(daemon) as uploader:
            uploader.send(store_request("k", VALUE)[:400_000])
    wait_until(lambda: client.stats()["curr_connections"] <= connections, "all to have gone")
    wait_until(lambda: chunks_in_use(daemon) == before, "the items to be freed")
    assert client.get("k") is None and direct_uploads(daemon) > 0


def test_newcomers_that_stall_evict_nothing_from_a_full_cache(start):
    daemon = start("-m", 32)
    client = daemon.connect()
    client.set_many((number, bytes(10_000)) for number in range(4000))
    assert greeting(client) == b"MN"  # by when its worker has made room ahead
    before = daemon.stats()["evictions"]
    for _ in range(20):
        send_and_wait_until_read(daemon, daemon.connect(), store_request("k", VALUE)[:100_000])
    assert daemon.stats()["evictions"] == before


def test_newcomer_is_trusted_as_the_last_uploader_was(start):
    daemon, request = start("-t", 1), store_request("k", VALUE)
    trusted_client(daemon)
    before = chunks_in_use(daemon)
    with read_straight_into_the_cache(daemon):
        send_and_wait_until_read(daemon, staller := daemon.connect(), request[:20_000])
    wait_until(lambda: chunks_in_use(daemon) == before, "it to have stalled")
    with read_straight_into_the_cache(daemon, 0):
        send_and_wait_until_read(daemon, daemon.connect(), request[:20_000])
    staller.send(request[20_000:])
    assert staller.line() == b"STORED"


def test_uploads_under_way_take_at_most_a_sixteenth_of_the_cache(start):
    daemon = start("-m", 32)
    uploaders, client = [trusted_client(daemon) for _ in range(100)], daemon.connect()
    client.set_many((number, bytes(10_000)) for number in range(4000))
    before = daemon.stats()["bytes"]
    for uploader in uploaders:
        uploader.send(store_request("k", VALUE)[:20_000])
    wait_until(lambda: daemon.stats()["buffer_bytes"] >= 100 * 20_000, "all to have stalled")
    assert daemon.stats()["bytes"] >= before - 3 * MB and direct_uploads(daemon) > 0
    assert greeting(client) == b"MN"
    assert_others_are_served(daemon)


def test_watcher_has_no_upload(daemon, client):
    watcher = trusted_client(daemon)
    assert watcher.ask("watch mutations\r\nset k 0 0 70000") == b"OK"
    send_and_wait_until_read(daemon, watcher, VALUE[:70_000] + b"\r\n")
    assert client.set("other", "v") == b"STORED"
    assert b"key=other" in watcher.line()
    assert client.get("k") is None


def test_lower_limit_makes_room_for_uploads_under_way(start):
    daemon = start("-m", 1024, "-t", 1)
    uploaders, client = [trusted_client(daemon) for _ in range(30)], daemon.connect()
    client.set_many((number, "v") for number in range(1000))
    for uploader in uploaders:
        uploader.send(store_request("k", VALUE)[:20_000])
    assert greeting(client) == b"MN"
    assert client.ask("cache_memlimit 8") == b"OK"
    assert client.set("k", VALUE) == b"STORED"
    assert len(client.get_many(range(1000))) == 1000 and direct_uploads(daemon) > 0
    wait_until(lambda: client.stats("slabs")["total_malloced"] <= 8 * MB, "the limit to hold")


def test_without_evictions_an_upload_takes_no_memory_early(start):
    daemon = start("-M")
    uploader = trusted_client(daemon)
    before = daemon.stats("slabs")["total_malloced"]
    send_and_wait_until_read(daemon, uploader, store_request("k", VALUE)[:20_000])
    assert daemon.stats("slabs")["total_malloced"] == before


@pytest.mark.parametrize("sent", [100, 8192, 20_000])
def test_start_of_an_upload_is_acknowledged_at_once(start, sent):
    """A client with a small send buffer can send no more until then."""
    daemon = start("-t", 1)
    observer = daemon.connect()
    for _ in range(5):
        client = trusted_client(daemon)
        for _ in range(20):  # A steady exchange makes the kernel delay its acknowledgements.
            assert client.set("first", VALUE[:100_000]) == b"STORED"
        client.send(store_request("k", VALUE)[:sent])
        assert is_acknowledged(client.sock, observer)
