"""mcctl top, on a terminal and as JSON."""
import random
import socket

import pytest

from harness import HOST, MEMCACHED, free_port, run, wait_until
from cluster.pools import listing, needs_mcctl, report

pytestmark = needs_mcctl


def test_top_shows_traffic_hot_keys_and_a_lost_server(start, start_stock, terminal):
    servers = [start(), start_stock()]
    client = servers[0].connect()
    client.set("hot:\x1bkey", "v")
    terminal.run("top", "--servers", listing(servers))

    def shows_under_load(pattern):
        for _ in range(50):
            client.get_many(["hot:\x1bkey"] * 30 + ["absent"] * 10)
        return terminal.shows(pattern)

    for pattern in (r"hit ratio +75\.0% +\S*▆", r"requests/s +[1-9].*█", r"\d\S*  hot:%1Bkey",
                    r"latency +p50 \d\S*s, p99 [1-9]\S*s, p99.9 [1-9]"):
        wait_until(lambda: shows_under_load(pattern), pattern)
    servers[1].kill()
    wait_until(lambda: terminal.shows(f"{servers[1].server} +down"))
    terminal.tmux("send-keys", "q")
    wait_until(lambda: terminal.shows("status 0"))


def test_a_server_that_is_down_at_the_start_is_shown_until_it_comes(start, daemon, terminal):
    port = free_port()
    with socket.create_server((HOST, 0)) as silent:
        terminal.run("top", "--timeout", 0.5, "--servers",
                     f"{daemon.server},{HOST}:{port},{HOST}:{silent.getsockname()[1]}")
        wait_until(lambda: terminal.shows(f"{port} +down: cannot connect.*\n.*down: no answer"))
        start(port=port)
        wait_until(lambda: terminal.shows(rf"{port} +0 "))


def test_memory_counts_the_index_and_stock_lacks_only_what_it_cannot_say(start, start_stock):
    servers = [start(), start_stock()]
    for server in servers:
        server.connect().set_many((number, "") for number in range(20000))
    pool = report("top", "--once", "--servers", listing(servers))
    ours, stock = pool["servers"]
    stats = servers[0].stats()
    assert ours["memory_bytes"] >= stats["bytes"] + stats["hash_bytes"] / 2
    assert stock["memory_bytes"] == servers[1].stats()["bytes"]
    assert pool["memory_bytes"] == ours["memory_bytes"] + stock["memory_bytes"]
    assert stock["latency_p99_us"] is stock["compressed_items"] is pool["flash_bytes"] is None
    assert pool["latency_p99_us"] == ours["latency_p99_us"] is not None


def read_through(client, make_value):
    """Reads some of 10,000 keys, and stores those that miss."""
    keys = {b"%d" % number for number in random.sample(range(10000), 1000)}
    client.set_many((key, make_value(key)) for key in keys - client.get_many(keys).keys())


def test_top_shows_compression(start, terminal):
    server = start("-m", 8)
    if server.stats("settings")["compress"] != "on":
        pytest.skip("built without compression")
    client = server.connect()
    terminal.run("top", "--servers", server.server)

    def shows_under_load():
        read_through(client, lambda key: b"<li class=row>item %b</li>" % key * 60)
        return terminal.shows(r"compression +[1-9]\S* items, [1-9]\S*B saved; [\d.]+s spent")

    wait_until(shows_under_load, "compression to show")
    assert report("top", "--once", "--servers", server.server)["compression_seconds"] > 0


def test_top_shows_the_flash_tier(start, terminal, public_folder):
    if "ext_path" not in run(MEMCACHED, "--help").stdout:
        pytest.skip("built without flash")
    server = start("-o", f"ext_path={public_folder}/flash:64m,ext_item_age=0,ext_recache_rate=0")
    client = server.connect()
    client.set_many((number, random.randbytes(2000)) for number in range(500))
    terminal.run("top", "--servers", server.server)

    def shows_under_load():
        client.get_many(range(20))
        return terminal.shows(r"flash +500 items, [1-9]\S*B of 6\d\.\dMB; [1-9]\S* reads/s")

    wait_until(shows_under_load, "the flash tier to show")
    assert report("usage", "--servers", server.server)["items"] == 500
