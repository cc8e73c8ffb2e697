"""What a container asks of the daemon: its memory limit, its environment, being process 1, and
health checks that always answer."""
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from harness import (HOST, KB, MB, MEMCACHED, MEMCACHED_CLOCK, PATIENCE, SANITIZED, Client, accepts,
                     environment, free_port, run, wait_until)
from test_command_line import assert_serves, listeners
from test_metrics import fetch
from test_process import AS_SELF

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
needs_namespaces = pytest.mark.skipif(
    run("unshare", "--mount", "--pid", "--fork", "true", check=False).returncode != 0,
    reason="this user cannot make namespaces")


def in_control_group(folder, membership, files):
    """A wrapper under which the daemon sees these files as the control groups, and itself there."""
    for name, text in {**files, "membership": membership}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return ["unshare", "--mount", "sh", "-ec", f"mount --bind {folder} /sys/fs/cgroup; "
            f'mount --bind {folder}/membership /proc/$$/cgroup; exec "$@"', "sh"]


@needs_namespaces
@pytest.mark.parametrize("membership, files, limit", [
    ("0::/", {"memory.max": 400 * MB}, 400 * MB),
    ("0::/pod/app", {"pod/memory.max": 200 * MB, "pod/app/memory.max": "max"}, 200 * MB),
    ("5:cpu:/\n4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 100 * MB}, 100 * MB),
    ("4:memory:/", {"memory/memory.limit_in_bytes": 9223372036854771712}, MACHINE),
    ("0::/", {}, MACHINE),
], ids=["v2", "v2 parent", "v1", "v1 unlimited", "none"])
def test_memory_may_be_a_share_of_the_limit(start, tmp_path, membership, files, limit):
    daemon = start("-m", "75%", wrapper=in_control_group(tmp_path, membership, files))
    assert daemon.stats()["limit_maxbytes"] == limit * 3 // 4 // MB * MB
    assert "warning" not in daemon.stderr


@needs_namespaces
def test_memory_beyond_the_containers_draws_a_warning(start, tmp_path):
    daemon = start("-m", 256, wrapper=in_control_group(tmp_path, "0::/", {"memory.max": 256 * MB}))
    assert "256 MB cannot fit in the 256 MB" in daemon.stderr


def test_memory_beyond_the_machines_draws_a_warning(start):
    daemon = start("-m", MACHINE // MB + 1)
    assert "cannot fit" in daemon.stderr
    assert_serves(daemon.connect())


@pytest.mark.native
@pytest.mark.skipif(SANITIZED, reason="sanitizers need far more address space")
@pytest.mark.parametrize("limit", ["--data", "--as"])
def test_under_a_resource_limit_the_cache_leaves_room_for_connections(start, limit):
    daemon = start("-m", 512, wrapper=["prlimit", "--stack=8388608", f"{limit}={200 * MB}"])
    assert "512 MB cannot fit within the limit of 200 MB" in daemon.stderr
    client, chance = daemon.connect(), random.Random(1)
    value = chance.randbytes(900 * KB)
    client.set_many((f"k{i}", value) for i in range(250))
    others = [daemon.connect() for _ in range(8)]
    for other in others:
        other.send(b"set large 0 0 %d\r\n%b" % (len(value), value))
    assert {other.ask("") for other in others} == {b"STORED"}
    assert {other.get("large") for other in others} == {value}


@pytest.mark.native
@pytest.mark.parametrize("variable, flags, host", [
    ("127.0.0.2", [], "127.0.0.2"), ("127.0.0.2", ["-l", "127.0.0.3"], "127.0.0.3"),
    ("", [], HOST)])
def test_the_environment_gives_the_address_unless_an_option_does(start, variable, flags, host):
    daemon = start(*flags, listen=None, port=free_port(), env={"MEMCACHED_LISTEN": variable})
    assert {address for address, _ in listeners(daemon)} - {"::1"} == {host}


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


@needs_namespaces
@pytest.mark.native
@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_as_process_1_on_a_read_only_root(tmp_path, flags):
    address = (HOST, free_port())
    setup = 'mount -o remount,bind,ro /; mount -o bind,ro /tmp /tmp; exec "$@"'
    command = ["unshare", "--mount-proc", "--pid", "--kill-child", "sh", "-ec", setup, "sh",
               MEMCACHED, *AS_SELF, "-l", HOST, "-p", address[1], "-P", tmp_path / "pid", *flags]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE) as container:
        try:
            wait_until(lambda: accepts(address), "the daemon to listen")
            with Client(address) as client:
                assert_serves(client)
                assert client.stats()["pid"] == 1
            [daemon] = children_of(container.pid)
            run("nsenter", "--target", daemon, "--pid", "sh", "-c", "sleep 0.1 &")
            wait_until(lambda: not children_of(daemon), "the orphan to be reaped")
            os.kill(int(daemon), signal.SIGTERM)
            assert container.wait(PATIENCE) == 0
            assert b"Read-only file system" in container.stderr.read()
        finally:
            container.kill()


def test_metrics_may_be_given_a_port_alone():
    assert run(MEMCACHED, "--check", "--metrics", ":9150").returncode == 0


@pytest.mark.parametrize("stopped_early", [False, True])
def test_health_is_not_ready_while_the_cache_is_loaded_or_saved(start, tmp_path, stopped_early):
    """The quirk holds both up in the fsync() of the folder, for as long as the gate exists."""
    path, gate, health, port = tmp_path / "cache", tmp_path / "gate", free_port(), free_port()
    first = start("-e", path)
    first.connect().set("k", "v")
    first.stop()
    gate.touch()
    command = [MEMCACHED_CLOCK, *AS_SELF, "-l", HOST, "-p", port, "-e", path,
               "--metrics", f"{HOST}:{health}"]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE,
                          env=environment({"QUIRK_FOLDER_GATE": gate})) as daemon:
        try:
            wait_until(lambda: accepts((HOST, health)), "the health check")
            assert fetch(health, "/healthz") == fetch(health, "/metrics") == (503, "not ready\n")
            assert not accepts((HOST, port))
            if stopped_early:
                daemon.terminate()
            else:
                gate.unlink()
                wait_until(lambda: fetch(health, "/healthz") == (200, "ok\n"), "readiness")
                with Client((HOST, port)) as client:
                    assert client.get("k") == b"v"
                gate.touch()
                daemon.terminate()
                wait_until(lambda: not accepts((HOST, port)), "the port to close")
            assert fetch(health, "/healthz") == (503, "not ready\n")
            gate.unlink()
            assert daemon.wait(PATIENCE) == 0
        finally:
            daemon.kill()
    assert start("-e", path).connect().get("k") == b"v"
