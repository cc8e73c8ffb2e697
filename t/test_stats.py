"""The reports of `stats`. transcripts/counters.txt checks what each command counts."""
import os
import re
import time

import pytest

from harness import KB, MB, MEMCACHED, ROOT, Op, packet, run, wait_until


def binary_stats(daemon, subject):
    client, found = daemon.connect(), {}
    client.send(packet(Op.STAT, subject))
    while (reply := client.reply()).key:
        found[reply.key.decode()] = reply.value
    assert reply.status == 0
    return found


def test_the_reference_is_current():
    assert run(MEMCACHED.parent / "tools/stats_doc").stdout == (ROOT / "doc/stats.md").read_text()


def test_the_process_describes_itself(start):
    before = int(time.time())
    daemon = start("-t", 3, "-m", 32, "-c", 99, clock=True)
    daemon.advance(1000)
    stats = daemon.stats()
    wanted = {"pid": daemon.pid, "version": "1.6.45", "threads": 3, "limit_maxbytes": 32 * MB,
              "max_connections": 99, "accepting_conns": 1, "curr_connections": 1,
              "connection_structures": 1, "total_connections": 1, "bytes_read": len("stats\r\n")}
    assert {name: stats[name] for name in wanted} == wanted
    assert stats["uptime"] >= 1000 and stats["time"] > 1000 and stats["hash_bytes"] > 0
    assert re.fullmatch(r"\d+\.\d{6}", stats["rusage_user"])
    assert not [name for name in stats if ":" in name]
    assert before <= start().stats()["time"] <= time.time()


@pytest.mark.parametrize("subject", ["", "settings", "items", "slabs", "sizes"])
def test_binary_reports_have_the_same_names(daemon, client, subject):
    client.set("k", "v")
    assert list(binary_stats(daemon, subject)) == list(client.stats(subject)) != []


def test_groups_add_up_to_the_totals(client):
    items = {f"k{number}": "v" * int(1.5 ** number) for number in range(34)}
    client.set_many(items.items())
    client.get_many(items)
    stats, groups = client.stats(), {**client.stats("items"), **client.stats("slabs")}
    for field, total in [("number", "curr_items"), ("mem_requested", "bytes"),
                         ("get_hits", "get_hits"), ("cmd_set", "cmd_set")]:
        assert sum(value for name, value in groups.items()
                   if name.endswith(f":{field}")) == stats[total] > 0
    assert groups["active_slabs"] > 5 and groups["total_malloced"] >= stats["bytes"]


def test_a_full_cache_moves_its_counters(start):
    daemon = start("-m", 4, clock=True)
    client = daemon.connect()
    client.set("huge", "v" * 2 * MB)
    client.set("mistaken", "v", ttl=40 * 24 * 3600)
    client.set_many(((f"small{number}", "v" * 50) for number in range(80_000)), ttl=100)
    client.set_many(((f"large{number}", "v" * 3 * KB) for number in range(3000)), ttl=100)
    daemon.advance(200)
    assert client.ask("lru_crawler crawl all") == b"OK"
    wait_until(lambda: client.stats()["curr_items"] == 0, "the crawler")
    stats = client.stats()
    assert [name for name in """store_too_large ttl_in_1970 evictions evicted_nonzero
        evicted_unfetched expired_unfetched reclaimed crawler_reclaimed crawler_items_checked
        lru_crawler_starts direct_reclaims bytes_written""".split() if not stats[name]] == []


def test_tls_moves_its_counters(start, certificates):
    daemon = start(*certificates.server_flags, "-o", "ssl_session_cache")
    client, garbler = (daemon.connect(certificates.client_context()) for _ in range(2))
    garbler.ask("version")
    os.write(garbler.sock.fileno(), b"not a TLS record\r\n")
    daemon.connect().send("version in the clear\r\n")
    wanted = {"ssl_new_sessions": 2, "ssl_proto_errors": 1, "ssl_handshake_errors": 1}
    wait_until(lambda: client.stats().items() >= wanted.items(), f"the counts {wanted}")


def test_time_without_accepting_is_counted(start):
    daemon = start("-c", 2, "-o", "no_maxconns_fast", clock=True)
    client, *crowd = (daemon.connect() for _ in range(3))
    wait_until(lambda: client.stats()["accepting_conns"] == 0, "accepting to pause")
    daemon.advance(5)
    for visitor in crowd:
        visitor.close()
    wait_until(lambda: client.stats()["time_in_listen_disabled_us"] == 5_000_000)


def test_sizes_follow_the_items(start, client):
    assert client.stats("sizes") == {"sizes_status": "disabled"}
    client = start("-o", "track_sizes", "-I", "4m").connect()
    client.set_many([("a", "v" * 1000), ("b", "v" * 1000), ("c", "v"), ("d", "v" * 2 * MB)])
    assert client.ask("delete c") == b"DELETED"
    (small, small_count), large = client.stats("sizes").items()
    assert int(small) in (1024, 1056, 1088) and small_count == 2 and large == (str(3 * MB), 1)


def test_conns_lists_listeners_and_then_clients(daemon, client):
    uploader = daemon.connect()
    uploader.send("set k 0 0 10\r\nv")
    wait_until(lambda: "conn_nread" in client.stats("conns").values())
    conns = client.stats("conns")
    assert [(conns[name.replace("state", "addr")], state) for name, state in conns.items()
            if name.endswith(":state")] == [
        (f"tcp:{daemon.server}", "conn_listening"),
        ("tcp:%s:%d" % client.sock.getsockname(), "conn_parse_cmd"),
        ("tcp:%s:%d" % uploader.sock.getsockname(), "conn_nread")]


def test_what_tools_divide_by_is_never_zero(start):
    client = start(clock=True).connect()
    client.set("k", os.urandom(100_000))
    client.ask("delete k")
    slabs = client.stats("slabs")
    divisors = [slabs[name] for name in slabs if name.endswith(("total_chunks", "per_page"))]
    assert divisors and all(divisors) and client.stats()["uptime"] == 1


def test_detail_finds_prefixes_where_the_delimiter_marks_none(start):
    client = start("-D", ":").connect()
    client.get_many([":1:views.decorators.cache.cache_page..GET.5d41", ":1:user:7", ":1:user:8",
                     ":2:front", "memc.sess.key.abc", "memc.sess.key.9f0", "img.42.png", "plain",
                     "enwiki:page.7"])
    client.send("stats detail dump\r\n")
    assert dict(line.decode().split()[1:4:2] for line in client.lines()) == {
        ":1:views.decorators.cache.": "1", ":1:user": "2", ":2": "1", "memc.sess.key.": "2",
        "img.": "1", "enwiki": "1"}
    client.get_many(f":{number}:k" for number in range(5000))
    client.get("late:k")
    client.send("stats detail dump\r\n")
    assert client.lines()[-2].startswith(b"PREFIX late get 1")


def test_detail_escapes_and_bounds_its_prefixes(start):
    daemon = start("-D", "/")
    daemon.connect().call(Op.GET, b"a\r\nb/c")
    client = daemon.connect()
    client.get_many(f"p{number}/k" for number in range(5000))
    assert client.ask("stats detail dump") == b"PREFIX a%0D%0Ab get 1 hit 0 set 0 del 0"
    assert len(client.lines()) + client.stats()["detail_skipped"] == 5000
    assert binary_stats(daemon, "detail dump")["detailed"].count(b"PREFIX") == 4096


def test_hot_keys_stand_out_among_cold_ones_and_fade(start):
    daemon = start(clock=True)
    client = daemon.connect()
    client.set_many([("hot#", "v"), ("heavy", "v" * 10 * KB)])
    for batch in range(100):
        client.send(b"".join(b"mg c%d.%d q\r\n" % (batch, number) for number in range(20_000))
                    + b"mg hot#\r\n" * 200 + b"mg heavy\r\n" * 40 + b"mn\r\n")
        client.lines(b"MN")
    daemon.advance(1)
    hot = client.stats("hotkeys")
    key, rate = hot["requests:1"].split()
    assert key == "hot#" and 10_000 < int(rate) < 30_000  # 20,000 in the clock's one second.
    assert hot["bytes:1"].split()[0] == "heavy"
    daemon.advance(600)
    assert client.stats("hotkeys") == {}
