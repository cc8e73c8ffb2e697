"""The commands for scripts: ping, stats, get, set, delete and flush."""
import base64
import contextlib
import random
import re
import socket
import subprocess

import pytest

from harness import HOST, MB, PATIENCE, SANITIZED, free_port, run, wait_until
from cluster.pools import (MCCTL, Background, all_keys, contents, failure, listing, mcctl,
                           needs_mcctl, php_memcached, report)

pytestmark = needs_mcctl

POOL_COMMANDS = [["ping"], ["stats"], ["keys"], ["usage"], ["sizing"], ["flush", "--prefix=p"]]
KEY_COMMANDS = [["set", "key", "v"], ["get", "key"], ["delete", "key"]]


@pytest.fixture
def servers(start, start_stock, monkeypatch):
    """A mixed pool, which mcctl finds through the environment."""
    pool = [start(), start_stock()]
    monkeypatch.setenv("MCCTL_SERVERS", listing(pool))
    monkeypatch.setenv("MCCTL_PLACEMENT", "ketama")
    return pool


def test_ping(servers):
    assert re.fullmatch("".join(rf"{server.server} ok [\d.]+ ms\n" for server in servers),
                        mcctl("ping").stdout)
    assert [entry["version"] for entry in report("ping")["servers"]] == [
        server.stats()["version"] for server in servers]
    servers[1].kill()
    done = mcctl("ping", check=False)
    assert done.returncode == 1 and done.stdout.endswith(f"{servers[1].server} down\n")


def test_stats_are_listed_and_summed(servers):
    for count, server in zip((3, 4), servers):
        server.connect().set_many((number, "v") for number in range(count))
    lines = mcctl("stats").stdout.splitlines()
    assert {f"{servers[0].server} curr_items 3", f"{servers[1].server} pid {servers[1].pid}",
            "total curr_items 7"} <= set(lines)

    stats = report("stats")
    each = [entry["stats"] for entry in stats["servers"]]
    assert each[0]["version"] == "1.6.45" and each[1]["curr_items"] == 4
    assert stats["total"]["rusage_user"] == pytest.approx(sum(s["rusage_user"] for s in each))
    assert not {"pid", "uptime", "time", "version", "latency_p99_us"} & stats["total"].keys()

    items = report("stats", "items")["total"]
    assert sum(value for name, value in items.items() if name.endswith(":number")) == 7
    assert report("stats", "settings")["total"] == {
        "maxbytes": 128 * MB, "maxconns": sum(s["max_connections"] for s in each), "num_threads": 8}
    assert f"{servers[1].server}: cannot give `stats nonsense`" in failure("stats", "nonsense")


@pytest.mark.parametrize("value", [
    b"", b"END\r\n\0\xff\n", random.Random(0).randbytes(900_000)], ids=len)
def test_values_pass_through_unchanged(servers, value):
    for key in ["with space\n", *(f"key:{number}" for number in range(4))]:
        subprocess.run([MCCTL, "set", key], input=value, check=True)
        assert subprocess.check_output([MCCTL, "get", key]) == value
    assert base64.b64decode(report("get", key)["servers"][0]["value_base64"]) == value


def test_keys_go_where_the_client_looks(servers):
    for number in range(12):
        mcctl("set", f"app:{number}", number, "--flags", 1, "--key-prefix", "app:")  # An integer.
    assert mcctl("delete", "app:0", "--key-prefix", "app:").stdout.endswith(" deleted\n")
    assert php_memcached(listing(servers), "ketama", """
        $cache->setOption(Memcached::OPT_PREFIX_KEY, 'app:');
        echo json_encode(array_map($cache->get(...), range(0, 11)));
        """) == "[false,1,2,3,4,5,6,7,8,9,10,11]"


@pytest.mark.parametrize("ttl", [100, 90 * 86400])
def test_ttl_and_flags(servers, ttl):
    mcctl("set", "key", "v", "--ttl", ttl, "--flags", 2**32 - 1)
    [item] = report("get", "key")["servers"]
    assert (item["ttl"], item["flags"]) == (pytest.approx(ttl, abs=60), 2**32 - 1)


def test_a_miss_differs_from_a_failure(servers):
    done = mcctl("get", "absent", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert report("get", "absent", status=2)["servers"][0]["found"] is False
    assert mcctl("delete", "absent").stdout.endswith(" not found\n")
    assert "too large" in failure("set", "key", input="x" * 2 * MB)


def test_set_and_delete_reach_the_replicas(servers):
    mcctl("set", "key", "v", "--replicas", 1)
    assert all_keys(servers) == [{"key"}, {"key"}]
    mcctl("delete", "key", "--replicas", 1)
    assert all_keys(servers) == [set(), set()]


def test_get_leaves_the_refresh_of_a_stale_item_to_a_client(daemon, client):
    client.set("key", "old")
    client.ask("md key I")
    assert report("get", "key", "--servers", daemon.server)["servers"][0]["stale"]
    assert b"W" in client.ask("mg key").split()


def test_a_terminal_gets_a_value_escaped(daemon, client, terminal):
    client.set("key", b"a\x1b[2Jb")
    terminal.run("get", "key", "--servers", daemon.server)
    wait_until(lambda: terminal.shows(r"a\\x1b\[2Jb\nstatus 0"))


def test_flush_removes_a_prefix_everywhere(servers):
    doomed = [f"page:{number}" for number in range(2500)]
    for server in servers:
        server.connect().set_many((key, "v") for key in [*doomed, "page", "user:page:1"])
    assert mcctl("flush", "--prefix", "page:", "--dry-run").stdout.splitlines() == [
        *(f"{server.server} would delete 2500" for server in servers), "total would delete 5000"]
    assert all(len(contents(server, doomed)) == 2500 for server in servers)
    assert "leave out the *" in mcctl("flush", "--prefix", "page:*", "--dry-run").stderr
    assert report("flush", "--prefix", "page:")["total"] == 5000
    assert all_keys(servers) == [{"page", "user:page:1"}] * 2


def test_a_prefix_is_never_taken_for_a_command(daemon, client):
    client.set("kept", "v")
    mcctl("set", "k\r\nflush_all x", "v", "--servers", daemon.server)
    assert report("flush", "--prefix", "k\r\nflush_all", "--servers", daemon.server)["total"] == 1
    assert all_keys([daemon]) == [{"kept"}]


def test_a_refused_flush_is_a_failure(start):
    server = start("-F")
    assert f"{server.server}: cannot flush" in failure(
        "flush", "--prefix", "p", "--servers", server.server)


@pytest.mark.parametrize("words", POOL_COMMANDS, ids=lambda words: words[0])
def test_a_dead_server_is_named_and_the_others_still_answer(daemon, words):
    dead = f"{HOST}:{free_port()}"
    done = mcctl(*words, "--servers", f"{dead},{daemon.server}", check=False)
    assert done.returncode == 1 and f"mcctl: {dead}: cannot connect" in done.stderr
    entries = report(*words, "--servers", f"{dead},{daemon.server}", status=1)["servers"]
    assert [(entry["server"], entry["ok"]) for entry in entries] == [
        (dead, False), (daemon.server, True)]


@pytest.mark.parametrize("words", POOL_COMMANDS, ids=lambda words: words[0])
def test_servers_are_asked_in_parallel(words):
    """Every server hears from mcctl while none has answered, long before the timeout."""
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(5)]
        names = ",".join(f"{HOST}:{listener.getsockname()[1]}" for listener in silent)
        stack.enter_context(contextlib.closing(
            Background(*words, "--servers", names, "--timeout", 10 * PATIENCE)))
        for listener in silent:
            listener.settimeout(PATIENCE)
            assert stack.enter_context(listener.accept()[0]).recv(100) == b"version\r\n"


def test_tls_and_a_login_work_on_every_command(start, certificates, tmp_path):
    (tmp_path / "users").write_text("ops:secret\n")
    server = start(*certificates.server_flags, "-Y", tmp_path / "users")
    connection = ["--servers", server.server, "--tls-ca", certificates.ca]
    for words in POOL_COMMANDS + KEY_COMMANDS:
        mcctl(*words, *connection, env={"MCCTL_AUTH": "ops:secret"})
    mcctl("ping", *connection, "--auth-file", tmp_path / "users", env={"MCCTL_AUTH": "ops:wrong"})
    assert "refused the login" in failure("ping", *connection, env={"MCCTL_AUTH": "ops:wrong"})
    assert "needs a login" in failure("ping", *connection)


SLOW_TLS_READS = """
#include <dlfcn.h>
#include <unistd.h>
int SSL_read_ex(void *tls, void *room, size_t size, size_t *count) {
    int (*real)(void *, void *, size_t, size_t *) = dlsym(RTLD_NEXT, "SSL_read_ex");
    usleep(50000);
    return real(tls, room, size, count);
}
"""


@pytest.mark.skipif(SANITIZED, reason="the sanitizer must be the first library")
def test_a_request_is_sent_when_a_read_has_finished_the_handshake(start, certificates, tmp_path):
    library = tmp_path / "slow_reads.so"
    run("gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-xc", "-", "-o", library, input=SLOW_TLS_READS)
    server = start(*certificates.server_flags)
    connection = ["--servers", server.server, "--tls-ca", certificates.ca]
    mcctl("set", "key", "v", *connection, env={"LD_PRELOAD": library})
    assert mcctl("get", "key", *connection).stdout.strip() == "v"


def test_sasl(start_either, tmp_path, monkeypatch):
    (tmp_path / "memcached.conf").write_text(f"mech_list: plain\nsasldb_path: {tmp_path}/db\n")
    run("/usr/sbin/saslpasswd2", "-f", tmp_path / "db", "-a", "memcached", "-c", "-p", "ops",
        input="secret")
    server = start_either("-S", env={"SASL_CONF_PATH": tmp_path})
    monkeypatch.setenv("MCCTL_SERVERS", server.server)
    monkeypatch.setenv("MCCTL_AUTH", "ops:secret")
    value = "END\n" * 100_000

    assert report("ping", "--sasl")["servers"][0]["version"].startswith("1.6.")
    mcctl("set", "a key", "--flags", 7, "--ttl", 90 * 86400, "--sasl", input=value)
    assert mcctl("get", "a key", "--sasl").stdout == value
    assert report("get", "a key", "--sasl")["servers"][0]["flags"] == 7
    assert report("stats", "--sasl")["total"]["curr_items"] == 1
    assert report("top", "--once", "--sasl")["items"] == 1
    assert [report("delete", "a key", "--sasl")["servers"][0]["found"] for _ in "12"] == [
        True, False]
    assert mcctl("get", "a key", "--sasl", check=False).returncode == 2
    assert "Too large" in failure("set", "key", "--sasl", input="x" * 2 * MB)
    assert "cannot give" in failure("stats", "nonsense", "--sasl")
    for words in (["keys"], ["usage"], ["flush", "--prefix", "a"], ["copy", "a:1", "b:1"]):
        assert "binary protocol, which cannot list keys" in failure(*words, "--sasl")
    assert "needs --sasl" in failure("ping", "--timeout", 0.3)
    assert "refused the login" in failure("ping", "--sasl", env={"MCCTL_AUTH": "ops:wrong"})


def test_a_user_with_a_grant_works_within_its_prefix(start, tmp_path, monkeypatch):
    (tmp_path / "users").write_text("shop:secret\n")
    server = start("-Y", tmp_path / "users", "--grant", "shop=write:shop:")
    monkeypatch.setenv("MCCTL_SERVERS", server.server)
    monkeypatch.setenv("MCCTL_AUTH", "shop:secret")
    mcctl("set", "shop:1", "v")
    assert report("usage")["items"] == report("flush", "--prefix", "shop:")["total"] == 1
    for words in [*KEY_COMMANDS, ["flush", "--prefix", "key"]]:
        assert "access denied" in failure(*words)
