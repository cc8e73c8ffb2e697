"""The commands that walk the cache: the dumps, and flush_prefix."""
import base64
import re
import signal
import socket
import struct
from collections import Counter

import pytest

from harness import KB, Op, wait_until


def numbered(prefix, count, value="v"):
    return [(f"{prefix}{number}", value) for number in range(count)]


def test_metadump_describes_live_items(client):
    client.set("a#b", "value", flags=7, ttl=4_000_000_000)
    client.set("dead", "v", ttl=-1)
    assert client.ask("lru_crawler metadump all") == b"OK"
    assert re.fullmatch(rb"key=a%23b exp=400000000[01] la=\d{10} cas=\d+ fetch=no cls=\d+ size=\d+ "
                        rb"flags=7 \n", client.file.readline())
    assert client.lines() == []


def test_metadump_lists_each_item_once_while_the_table_grows_and_items_move(start):
    daemon = start("-m", 256)
    writer, reader = daemon.connect(), daemon.connect()
    reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KB)
    prefix = "#" * 60  # Long lines, so that the dump cannot run far ahead of its reader.
    old = numbered(prefix, 60_000)
    writer.set_many(old)
    table_bytes = writer.stats()["hash_bytes"]
    assert reader.ask("lru_crawler metadump hash") == b"OK"
    assert writer.stats()["lru_crawler_running"] == 1
    lines = []
    for turn in range(10):
        lines += [reader.line() for _ in range(3000)]
        writer.set_many(numbered(f"new{turn}.", 25_000))
        writer.set_many((key, "v" * 20 * (turn + 1)) for key, _ in old[turn::10])
    assert writer.stats()["hash_bytes"] > table_bytes
    seen = Counter(line.split()[0].decode().replace("%23", "#") for line in lines + reader.lines())
    assert set(seen.values()) == {1}
    assert {f"key={key}" for key, _ in old} <= seen.keys()
    assert any(key.startswith("key=new") for key in seen), "the dump ended before the writes began"


def test_a_key_cannot_break_a_line(daemon, client):
    key = b"a b\r\nEND"
    daemon.connect().call(Op.SET, key, bytes(8), "v")
    group = next(iter(client.stats("items"))).split(":")[1]
    client.send(f"lru_crawler mgdump {group}\r\nstats cachedump {group} 0\r\n")
    assert client.lines(b"EN") == [b"OK", b"mg %b b" % base64.b64encode(key)]
    assert client.lines() == [b"ITEM a%20b%0D%0AEND [1 b; 0 s]"]


def test_cachedump_keeps_to_its_group_and_limit(client):
    client.set_many(numbered("small", 10) + numbered("large", 5, "v" * 500 * KB))
    groups = [name.split(":")[1] for name in client.stats("items") if name.endswith(":number")]
    for group, limit, count in [(groups[0], 0, 10), (groups[0], 3, 3), (groups[1], 0, 5)]:
        client.send(f"stats cachedump {group} {limit}\r\n")
        assert len(client.lines()) == count


def test_flush_prefix_removes_its_keys_and_no_others(client):
    client.set_many(numbered("a:", 30_000) + numbered("b:", 1000))
    client.send("flush_prefix a:\r\nmg a:1\r\n")
    assert [client.line(), client.line()] == [b"DELETED 30000", b"EN"]
    stats = client.stats()
    assert (stats["curr_items"], stats["cmd_flush_prefix"]) == (1000, 1)


def test_flush_prefix_outlives_its_client(daemon, client):
    for request in ["flush_prefix a: noreply\r\n", "version\r\nflush_prefix a:\r\n"]:
        client.set_many(numbered("a:", 50_000))
        with daemon.connect() as hasty:
            hasty.send(request)
        wait_until(lambda: client.stats()["curr_items"] == 0, "the keys to go")


def test_flush_prefix_answers_a_client_that_has_half_closed(client):
    client.set_many(numbered("a:", 50_000))
    client.send("flush_prefix a:\r\n")
    client.sock.shutdown(socket.SHUT_WR)
    assert client.read_to_end() == b"DELETED 50000\r\n"


def abandon(daemon, requests):
    """Has the daemon find each request on a connection that is already reset. The reply to the
    `version` before it then cannot be sent, which ends the connection in mid-command."""
    clients = [daemon.connect() for _ in requests]
    for client in clients:
        assert client.ask("mn") == b"MN"
    daemon.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "T (stopped)" in daemon.proc("status").read_text())
    for client, request in zip(clients, requests):
        client.send(f"version\r\n{request}\r\n")
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
    daemon.process.send_signal(signal.SIGCONT)


def test_abandoned_flushes_are_bounded_and_let_the_worker_serve_others(start):
    daemon = start("-t", 1)
    client = daemon.connect()
    client.set_many(numbered("kept:", 100_000) + numbered("a:", 1000))
    abandon(daemon, ["flush_prefix a:"] * 200)
    wait_until(lambda: client.stats()["curr_connections"] == 1)
    assert 64 <= client.stats()["cmd_flush_prefix"] < 200
    wait_until(lambda: client.stats()["curr_items"] == 100_000, "the keys to go")
    wait_until(lambda: client.ask("flush_prefix a:") == b"DELETED 0", "room for another flush")


def test_abandoned_flushes_end_before_the_cache_is_saved(start, tmp_path):
    flags = ["-e", tmp_path / "cache"]
    daemon = start(*flags)
    client = daemon.connect()
    client.set_many(item for group in range(40) for item in numbered(f"{group}:", 2500))
    abandon(daemon, [f"flush_prefix {group}:" for group in range(1, 40)])
    wait_until(lambda: client.stats()["cmd_flush_prefix"] == 39)
    daemon.stop()
    assert start(*flags).stats()["curr_items"] == 2500


@pytest.mark.parametrize("command", ["lru_crawler metadump all", "lru_crawler mgdump all", "watch"])
def test_streams_are_refused_behind_unsent_replies(client, command):
    client.send(f"mn\r\n{command}\r\nmn\r\n".encode())
    word = command.removeprefix("lru_crawler ").split()[0]
    assert [client.line() for _ in range(3)] == [
        b"MN", f"ERROR cannot pipeline other commands before {word}".encode(), b"MN"]
