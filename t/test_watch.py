"""The streams of `watch`."""
import re

import pytest

from harness import KB, wait_until


def watch(daemon, streams):
    watcher = daemon.connect()
    assert watcher.ask(f"watch {streams}") == b"OK"
    return watcher


def event(watcher):
    return re.fullmatch(r"ts=\d+\.\d{6} gid=\d+ type=(.*)\n", watcher.file.readline().decode())[1]


@pytest.mark.parametrize("streams, patterns", [
    ("", [r"item_get key=k%23 status=not_found clsid=0 cfd=\d+ size=0",
          r"item_get key=k%23 status=found clsid=\d+ cfd=\d+ size=2"]),
    ("mutations", [r"item_store key=k%23 status=stored cmd=set ttl=100 clsid=\d+ cfd=\d+ size=2",
                   r"item_store key=k%23 status=not_stored cmd=add ttl=0 clsid=1 cfd=\d+ size=1"]),
    ("deletions", [r"deleted key=k%23 cmd=md clsid=\d+ size=2"]),
    ("changes", ["changed key=k%23"] * 2 + [
        "changed key=absent cmd=delete", "changed key=k%23 cmd=delete",
        "flushed_prefix prefix=p%3A", "flushed delay=0"]),
])
def test_streams(daemon, client, streams, patterns):
    watcher = watch(daemon, streams)
    client.send("set k# 0 100 2\r\nhi\r\nadd k# 0 0 1\r\nv\r\ndelete absent\r\nmd k#\r\n"
                "flush_prefix p:\r\nflush_all\r\n")
    for pattern in patterns:
        assert re.fullmatch(pattern, event(watcher))


def test_evictions(start):
    daemon = start("-m", 2)
    watcher = watch(daemon, "evictions")
    daemon.connect().set_many((number, "v" * KB) for number in range(3000))
    assert re.fullmatch(r"eviction key=\d+ fetch=no ttl=-1 la=\d+ clsid=\d+ size=1024",
                        event(watcher))


def test_connections(daemon):
    watcher = watch(daemon, "connevents")
    with daemon.connect() as visitor:
        peer = "rip=%s rport=%d transport=tcp" % visitor.sock.getsockname()
    assert re.fullmatch(rf"conn_new {peer} cfd=\d+", event(watcher))
    assert re.fullmatch(rf"conn_close {peer} reason=normal cfd=\d+", event(watcher))


def test_a_slow_watcher_is_told_what_it_lost(start):
    daemon = start("-o", "watcher_logbuf_size=1", "-t", 1)
    watcher, client = watch(daemon, "fetchers"), daemon.connect()
    client.get_many(range(1000))
    received = skipped = 0
    while received + skipped < 1000:
        if lost := re.fullmatch(rb"skipped=(\d+)", watcher.line()):
            skipped += int(lost[1])
        else:
            received += 1
    stats = client.stats()
    assert (stats["log_watcher_sent"], stats["log_watcher_skipped"]) == (received, skipped)
    assert skipped > 0 and received + skipped == 1000


def test_watchers_of_changes_share_a_larger_backlog(start):
    daemon = start("-o", "watcher_logbuf_size=1")
    client = daemon.connect()
    burst = [("#" * 250, "")] * 4000  # 3 MB of lines

    def loses_lines():
        before = client.stats()["log_watcher_skipped"]
        client.set_many(burst)
        return client.stats()["log_watcher_skipped"] > before

    for _ in range(2):  # A watcher that leaves gives its share back.
        with watch(daemon, "changes"):
            assert not loses_lines()
            wait_until(loses_lines, "the backlog to fill")
        wait_until(lambda: client.stats()["log_watchers"] == 0)


def test_watchers_are_counted_and_limited(daemon, client):
    watchers = [watch(daemon, "mutations deletions") for _ in range(32)]
    assert client.ask("watch").startswith(b"WATCHER_TOO_MANY")
    watchers[0].close()
    wait_until(lambda: client.stats()["log_watchers"] == 31)
    assert client.ask("watch") == b"OK"
