"""The command-line tools that people point at a memcached."""
import re

import pytest

from harness import HOST, run

MEMCACHED_TOOL = "/usr/share/memcached/scripts/memcached-tool"
ITEMS = {f"user:{number}/%#": "v" * (number * 11) for number in range(300)}


@pytest.fixture
def filled(daemon, client):
    client.set_many(ITEMS.items(), flags=3, ttl=1000)
    return daemon


def netcat(daemon, typed):
    return run("nc", "-N", HOST, daemon.port, input=typed).stdout.splitlines()


def test_memccapable_passes_whole(daemon):
    report = run("memccapable", "-h", HOST, "-p", daemon.port, "-t", 20).stdout
    assert report.count("[pass]") == 54, report


def test_netcat_gets_every_answer(daemon):
    assert netcat(daemon, "SET greeting 0 0 5\nhello\nget greeting\n") == [
        "STORED", "VALUE greeting 0 5", "hello", "END"]


def test_help_lists_the_commands(daemon):
    words = set(re.findall(r"\w+", " ".join(netcat(daemon, "help\n"))))
    assert words >= set("""set add replace append prepend cas get gets gat gats touch delete incr
        decr flush_all version verbosity quit stats mg ms md ma mn me""".split())


@pytest.mark.parametrize("flags", [[], ["--binary"]], ids=["text", "binary"])
def test_memcstat(filled, flags):
    report = run("memcstat", f"--servers={filled.server}", *flags).stdout
    assert f"pid: {filled.pid}\n" in report
    assert f"curr_items: {len(ITEMS)}\n" in report


def test_memcdump_lists_every_key(filled):
    assert sorted(run("memcdump", f"--servers={filled.server}").stdout.split()) == sorted(ITEMS)


def test_memcping(daemon):
    assert run("memcping", f"--servers={daemon.server}", check=False).returncode == 0


def test_memcexist_leaves_nothing_behind(daemon, client):
    client.set("present", "v")
    statuses = [run("memcexist", f"--servers={daemon.server}", key, check=False).returncode
                for key in ("present", "absent", "absent")]
    assert statuses == [0, 1, 1]
    assert client.get_many(["present", "absent"]) == {b"present": b"v"}


def test_memcached_tool_display_counts_every_item(filled):
    heading, *rows = run(MEMCACHED_TOOL, filled.server, "display").stdout.splitlines()
    column = heading.split().index("Count")
    assert sum(int(row.split()[column]) for row in rows) == len(ITEMS)


def test_memcached_tool_stats(filled):
    report = run(MEMCACHED_TOOL, filled.server, "stats").stdout
    assert re.search(rf"^ *curr_items +{len(ITEMS)}$", report, re.MULTILINE)


def test_memcached_tool_dump_fills_another_server(filled, start):
    dump = run(MEMCACHED_TOOL, filled.server, "dump").stdout
    copy = start().connect()
    copy.send(dump.replace("\n", "\r\n"))  # run() has read CRLF as LF.
    assert {copy.line() for _ in ITEMS} == {b"STORED"}
    assert copy.get_many(ITEMS) == {key.encode(): value.encode() for key, value in ITEMS.items()}
    assert re.fullmatch(rb"HD f3 t(9\d\d|100\d)", copy.ask(f"mg {min(ITEMS)} f t"))
