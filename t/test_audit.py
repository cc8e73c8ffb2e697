"""The audit lines: who did what to the whole server, at a limited rate."""
import os
import re
import socket

from harness import HOST, Op, wait_until
from test_login import passwords, plain  # noqa: F401


def audit_lines(daemon):
    return re.findall(r"^memcached: audit: (.*)$", daemon.stderr, re.MULTILINE)


def origin(sock):
    return f"client={HOST}:{sock.getsockname()[1]}"


def test_each_act_is_logged_with_its_client_and_user(start, passwords):  # noqa: F811
    daemon = start("-Y", passwords, "-A")
    ada, bob = daemon.connect(), daemon.connect()
    from_ada, from_bob = origin(ada.sock), origin(bob.sock)
    ada.set("auth", "eve\x1b[2J\n hunter2")
    ada.set("auth", "ada secret")
    for command in "flush_all 5", "flush_prefix a\x07", "cache_memlimit 32", "verbosity 0":
        ada.ask(command)
    assert [plain(bob, "bob", "hunter2"), plain(bob, "bob", "other")] == [0x20, 0]
    bob.call(Op.FLUSH)
    ada.send("shutdown\r\n")
    daemon.wait()
    assert audit_lines(daemon)[:8] == [
        f"login failed {from_ada} user=eve%1B[2J%0A",
        f"flush_all delay=5 {from_ada} user=ada",
        f"flush_prefix prefix=a%07 {from_ada} user=ada",
        f"cache_memlimit megabytes=32 was=64 {from_ada} user=ada",
        f"verbosity level=0 {from_ada} user=ada",
        f"login failed {from_bob} user=bob",
        f"flush_all delay=0 {from_bob} user=bob",
        f"shutdown {from_ada} user=ada"]
    assert "hunter2" not in daemon.stderr


def test_clients_without_a_connection_or_an_address(start, tmp_path):
    local, remote = start(unix=tmp_path / "socket"), start("-U", -1)
    local.connect().ask("flush_all")
    assert wait_until(lambda: audit_lines(local)) == ["flush_all delay=0 client=unix"]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(b"\0\0\0\0\0\1\0\0flush_all\r\n", (HOST, remote.ports("UDP INET")[0]))
        assert wait_until(lambda: audit_lines(remote)) == [f"flush_all delay=0 {origin(udp)}"]


def test_a_flood_is_cut_short_and_hides_nothing_else(start, passwords):  # noqa: F811
    daemon = start("-Y", passwords, clock=True)
    client = daemon.connect()
    for _ in range(100):
        client.set("auth", "ada wrong")
    client.set("auth", "ada secret")
    client.ask("flush_all")
    daemon.advance(11)
    wait_until(lambda: "left out" in daemon.stderr)
    *failures, flush, summary = audit_lines(daemon)
    assert len(failures) == 10 and flush.startswith("flush_all")
    assert summary == "90 more lines about failed logins were left out"


def test_f_keeps_a_client_from_emptying_the_cache_by_its_limit(start):
    daemon = start("-F")
    client = daemon.connect()
    client.set_many((number, os.urandom(100_000)) for number in range(120))
    assert client.ask("cache_memlimit 8").startswith(b"MEMLIMIT_ADJUST_FAILED")
    assert client.ask("cache_memlimit 32") == b"OK"
    assert (client.stats()["limit_maxbytes"], client.stats()["curr_items"]) == (32 << 20, 120)
    client.ask("flush_all")
    client.ask("flush_prefix k")
    assert [line.removesuffix(" " + origin(client.sock)) for line in audit_lines(daemon)] == [
        "denied cache_memlimit megabytes=8", "cache_memlimit megabytes=32 was=64",
        "denied flush_all", "denied flush_prefix key=k"]
