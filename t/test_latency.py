"""The histogram of durations, the percentiles in `stats`, and the slow log.

Time passes only where a test moves the clock, so durations are exact."""
import re

import pytest

from harness import HOST, MB, Op, free_port, run
from test_flash import AT_ONCE, await_empty_ram, flash_file, items_of, start_flash  # noqa: F401
from test_login import PLAIN_ADA, saslauthd  # noqa: F401
from test_metrics import fetch


def histogram(port, part="count"):
    page = fetch(port, "/metrics")[1]
    pattern = rf'^memcached_command_duration_seconds_{part}{{command="(\w+)"}} (\S+)$'
    return {kind: float(value) for kind, value in re.findall(pattern, page, re.MULTILINE)}


def slow_log(client):
    return [dict(field.split("=", 1) for field in line.split())
            for line in client.stats("slowlog").values()]


@pytest.fixture
def port():
    return free_port()


def test_a_quiet_server_times_every_command_by_its_kind(start, port):
    daemon = start(f"--metrics={HOST}:{port}", clock=True)
    client, binary = daemon.connect(), daemon.connect()
    client.set("k", "1")
    client.get_many(["k"] * 100)
    for command in "mg k", "incr k 1", "ma k", "decr k 1", "touch k 0", "md k", "version":
        client.ask(command)
    binary.call(Op.GET, "k")
    assert histogram(port) == {"get": 3, "set": 1, "incr": 3, "touch": 1, "delete": 1, "other": 1}
    assert client.stats("latency")["get:count"] == 3
    assert client.stats()["latency_p99_us"] == 1
    assert slow_log(client) == []
    client.ask("stats reset")
    assert histogram(port)["get"] == client.stats()["latency_p99_us"] == 0


def test_samples_stand_for_the_commands_of_a_busy_server(start, port):
    client = start(f"--metrics={HOST}:{port}", clock=True).connect()
    for _ in range(12_000):
        client.ask("mg k")
    assert histogram(port)["get"] == pytest.approx(12_000, rel=0.4)


def test_a_get_that_waits_for_its_client_is_slow(start, port):
    daemon = start(f"--metrics={HOST}:{port}", clock=True)
    client, other = daemon.connect(), daemon.connect()
    client.set("k\x07", bytes(MB // 2))
    client.send("get" + " k\x07" * 60 + "\r\n")
    client.line()
    daemon.advance(2)
    client.lines()
    [entry] = slow_log(other)
    assert entry.pop("time").isdigit()
    assert entry == {"duration_us": "2000000", "command": "get", "reason": "client", "key": "k%07",
                     "client": f"{HOST}:{client.sock.getsockname()[1]}"}
    assert histogram(port, "sum")["get"] == 2
    page = fetch(port, "/metrics")[1]
    run("promtool", "check", "metrics", input=page)
    assert '{command="get",le="1"} 0\n' in page and '{command="get",le="2.5"} 1\n' in page
    stats = other.stats()
    assert [stats[name] for name in ("latency_p50_us", "latency_p99_us", "slow_commands")] == [
        1, 2_000_000, 1]
    daemon.advance(100)
    assert other.stats()["latency_p99_us"] == 0 and histogram(port)["get"] == 1


def test_a_wait_is_always_timed_and_named(start, saslauthd):  # noqa: F811
    daemon = start("-S", "-t", 1, clock=True, env=saslauthd.env)
    client = daemon.connect()
    for _ in range(500):  # These use up what is timed without sampling.
        client.call(Op.VERSION)
    client.send(PLAIN_ADA)
    check = saslauthd.accept()
    daemon.connect().call(Op.VERSION)  # Now the worker has noted the time.
    daemon.advance(0.5)
    saslauthd.answer(check)
    assert client.reply().status == 0
    assert re.search(rb"duration_us=500000 command=login reason=login client=\S+ user=ada$",
                     client.call(Op.STAT, "slowlog").value)


@pytest.mark.native
def test_a_read_from_flash_is_named(start_flash):  # noqa: F811
    client = start_flash("--slow-time", 0, ext=AT_ONCE).connect()
    items = items_of(40, MB // 2)  # More than the write buffers hold.
    client.set_many(items.items())
    await_empty_ram(client)
    assert all(client.get(key) for key in items)
    assert "flash" in {entry["reason"] for entry in slow_log(client)}


def test_the_slow_log_keeps_the_newest(start):
    daemon = start("--slow-time", 0, clock=True)
    client = daemon.connect()
    for number in range(150):
        daemon.advance(0.001)
        client.ask(f"mg k{number}")
    assert [entry["key"] for entry in slow_log(client)] == [f"k{n}" for n in range(149, 21, -1)]
    client.ask("flush_prefix k")
    assert slow_log(client)[0].items() >= {"command": "flush_prefix", "reason": "walk"}.items()


def test_x_hides_the_slow_log(start):
    assert start("-X").connect().ask("stats slowlog") == b"CLIENT_ERROR stats slowlog not allowed"


def test_timing_can_be_switched_off(start):
    client = start("--slow-time", 0, "-o", "no_command_timing").connect()
    client.ask("mg k")
    client.ask("flush_prefix k")
    assert client.stats("latency")["get:count"] == 0 and slow_log(client) == []
