"""-o drop_privileges: what the filter forbids, and that every feature works within it."""
import json
import os
import random
import signal
import socket

import pytest

from harness import HOST, KB, MEMCACHED, PATIENCE, Client, Op, free_port, run, wait_until
from test_flash import items_of, read_all
from test_login import plain, sasl_folder  # noqa: F401
from test_metrics import fetch
from test_process import AS_SELF
from test_reload import common_name, reload, tls_lines

pytestmark = [pytest.mark.native, pytest.mark.skipif(
    "drop_privileges" not in run(MEMCACHED, "-h").stdout, reason="built without libseccomp")]

# The leak checker works through ptrace, which the filter forbids.
NO_LEAK_CHECK = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}


@pytest.fixture
def confined(start):
    def start_confined(*flags, env=None, **options):
        return start("-o", "drop_privileges", *flags, env=NO_LEAK_CHECK | (env or {}), **options)
    return start_confined


def filters_of_threads(daemon):
    daemon.connect().ask("mn")
    return {row for task in daemon.proc("task").iterdir()
            for row in (task / "status").read_text().splitlines()
            if row.startswith("Seccomp_filters:")}


def record(chance):
    fields = "first_visit last_visit favourite_category newsletter_edition basket_total".split()
    return json.dumps({f"customer_{name}": chance.randrange(1000) for name in fields}).encode()


def test_every_thread_gets_the_filter(start, confined):
    [without] = filters_of_threads(start("-o", "drop_privileges,no_drop_privileges"))
    assert filters_of_threads(confined()) == {f"Seccomp_filters:\t{int(without.split()[1]) + 1}"}


def test_tls_reload_and_warm_restart(confined, certificates, tmp_path):
    (config := tmp_path / "conf").write_text(
        tls_lines(certificates.server_cert, certificates.server_key))
    flags = ["--config", config, "-e", tmp_path / "cache", "-P", tmp_path / "pid", "-A"]
    daemon = confined(*flags)
    client, value = daemon.connect(certificates.client_context()), os.urandom(500 * KB)
    assert client.set("k", value) == b"STORED"
    config.write_text(tls_lines(*certificates.issue("reloaded")) + "-m 10%\n-c 1500\n")
    assert "with new values" in reload(daemon)
    assert common_name(daemon, certificates) == "reloaded"
    assert client.ask("refresh_certs") == b"OK"
    client.send("shutdown\r\n")
    daemon.wait()
    assert not (tmp_path / "pid").exists()
    assert confined(*flags).connect(certificates.client_context()).get("k") == value


def test_sasl(confined, sasl_folder):  # noqa: F811
    client = confined("-S", env={"SASL_CONF_PATH": sasl_folder}).connect()
    assert plain(client, password="wrong") != 0 and plain(client) == 0
    assert client.call(Op.NOOP).status == 0


def test_a_changed_password_file_is_followed(confined, tmp_path):
    (passwords := tmp_path / "passwords").write_text("ada:secret\n")
    client = confined("-Y", passwords).connect()
    assert plain(client) == 0
    (fresh := tmp_path / "fresh").write_text("ada:changed\n")
    fresh.rename(passwords)
    wait_until(lambda: plain(client, password="changed") == 0, "the new password")


def test_dictionaries_are_trained_and_used(confined):
    client, chance = confined("-m", 8).connect(), random.Random(1)
    if client.stats("settings")["compress"] == "off":
        pytest.skip("built without libzstd")
    written = {}

    def has_compressed_with_a_dictionary():
        batch = {b"user:%d" % (len(written) + i): record(chance) for i in range(2000)}
        written.update(batch)
        client.set_many(batch.items())
        found = client.get_many(chance.sample(list(written), 1000))
        assert found.items() <= written.items()
        stats = client.stats()
        return stats["dictionaries"] > 0 and stats["decompressions"] > 0

    wait_until(has_compressed_with_a_dictionary, "compression")


def test_the_flash_tier_with_a_reload_and_a_warm_restart(confined, tmp_path):
    (config := tmp_path / "conf").write_text(f"-m 8 -o ext_path={tmp_path}/flash:64m\n")
    flags, items = ["--config", config, "-e", tmp_path / "cache"], items_of(12_000)
    daemon = confined(*flags)
    client = daemon.connect()
    client.set_many(items.items())
    config.write_text(config.read_text() + "-m 10\n")
    assert "with new values" in reload(daemon)
    assert read_all(client, items) == items
    stats = client.stats()
    assert stats["get_extstore"] > 0 and stats["extstore_io_errors"] == 0
    daemon.stop()
    assert read_all(confined(*flags).connect(), items) == items


def test_udp_and_metrics(confined):
    health = free_port()
    daemon = confined("-U", -1, "--metrics", f"{HOST}:{health}")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.settimeout(PATIENCE)
        sender.sendto(b"\0\1\0\0\0\1\0\0version\r\n", (HOST, daemon.ports("UDP INET")[0]))
        assert sender.recv(100)[8:].startswith(b"VERSION")
    assert "memcached_up 1" in fetch(health, "/metrics")[1]


def test_detaching_a_unix_socket_and_systemd(tmp_path):
    path, pid_file = tmp_path / "socket", tmp_path / "pid"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE)
        run(MEMCACHED, *AS_SELF, "-d", "-s", path, "-P", pid_file, "-o", "drop_privileges",
            env={"NOTIFY_SOCKET": tmp_path / "notify", **NO_LEAK_CHECK})
        try:
            with Client(path) as client:
                assert client.ask("mn") == b"MN"
            if b"sd_notify" in MEMCACHED.read_bytes():
                assert manager.recv(100) == b"READY=1"
        finally:
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
        wait_until(lambda: not path.exists() and not pid_file.exists(), "the daemon to clean up")
