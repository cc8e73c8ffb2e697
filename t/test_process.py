"""The daemon as a process: signals, detaching, users and resource limits."""
import os
import pwd
import resource
import signal
from pathlib import Path

import pytest

from harness import HOST, IS_ROOT, MEMCACHED, Client, accepts, free_port, run, wait_until

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can switch users")
AS_SELF = ["-u", "root"] * IS_ROOT


def status_field(pid, name):
    rows = dict(row.split(":", 1) for row in Path(f"/proc/{pid}/status").read_text().splitlines())
    return set(map(int, rows[name].split()))


def limits(daemon, name):
    """The soft and the hard limit, as text."""
    return daemon.proc("limits").read_text().partition(name)[2].split()[:2]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_stops_it_cleanly_whatever_clients_are_doing(daemon, client, how):
    client.set("big", bytes(900_000))
    for request in ["", "get a b", "set k 0 0 900000\r\nabc", "get big\r\n" * 50] * 4:
        daemon.connect().send(request)
    wait_until(lambda: client.stats()["get_hits"] >= 4)
    daemon.stop(how)
    assert daemon.process.returncode == 0


def test_hangup_does_not_stop_it(daemon, client):
    client.set("k", "v")
    daemon.process.send_signal(signal.SIGHUP)
    assert client.get("k") == b"v"
    assert daemon.connect().get("k") == b"v"


@pytest.mark.parametrize("command", ["shutdown", "shutdown graceful"])
def test_shutdown_command(start, command):
    daemon = start("-A")
    client = daemon.connect()
    assert client.ask("shutdown sideways") == b"CLIENT_ERROR invalid shutdown mode"
    client.send(command + "\r\n")
    daemon.wait()


@pytest.mark.parametrize("detach, pidfile", [("-d", "-P"), ("--daemon", "--pidfile")])
def test_detaches_and_writes_its_final_pid(tmp_path, detach, pidfile):
    address, path = (HOST, free_port()), tmp_path / "pid"
    run(MEMCACHED, *AS_SELF, "-l", HOST, "-p", address[1], detach, pidfile, path)
    pid = int(wait_until(lambda: path.exists() and path.read_text(), "the pid file"))
    try:
        wait_until(lambda: accepts(address), "the daemon to listen")
        with Client(address) as client:
            assert client.stats()["pid"] == pid
        assert os.getsid(pid) != os.getsid(0)
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not accepts(address) and not path.exists(), "the daemon to clean up")


def test_detaching_does_not_hide_a_failure_to_start(daemon):
    done = run(MEMCACHED, *AS_SELF, "-d", "-l", HOST, "-p", daemon.port, check=False)
    assert done.returncode > 0 and "in use" in done.stderr


@needs_root
@pytest.mark.parametrize("flag", ["-u", "--user"])
def test_root_becomes_the_given_user(start, flag):
    daemon, nobody = start(flag, "nobody", user=None), pwd.getpwnam("nobody")
    assert daemon.connect().ask("mn") == b"MN"
    assert status_field(daemon.pid, "Uid") == {nobody.pw_uid}
    assert status_field(daemon.pid, "Gid") == {nobody.pw_gid}
    assert 0 not in status_field(daemon.pid, "Groups")


@needs_root
@pytest.mark.parametrize("given, expected", [(None, "nobody"), ("daemon", "daemon")])
def test_user_comes_from_the_environment_unless_it_is_given(start, given, expected):
    daemon = start(user=given, env={"MEMCACHED_USER": "nobody"})
    assert status_field(daemon.pid, "Uid") == {pwd.getpwnam(expected).pw_uid}


@needs_root
def test_tls_key_is_read_before_root_is_given_up(start, certificates):
    daemon = start(*certificates.server_flags, user="nobody")
    assert daemon.connect(certificates.client_context()).ask("mn") == b"MN"


@needs_root
@pytest.mark.parametrize("flags, cause", [([], "-u"), (["-u", "no-such-user"], "no-such-user")])
def test_root_must_name_a_real_user(flags, cause):
    done = run(MEMCACHED, "-l", HOST, "-p", -1, *flags, check=False)
    assert done.returncode > 0 and cause in done.stderr


def test_file_limit_is_raised_to_fit_the_connections(start):
    daemon = start("-c", 900, wrapper=["prlimit", "--nofile=100:"])
    assert int(limits(daemon, "open files")[0]) >= 900


def test_file_limit_that_cannot_be_raised_is_explained(unprivileged):
    done = run("prlimit", "--nofile=100:100", *unprivileged["wrapper"], unprivileged["binary"],
               "-l", HOST, "-p", -1, "-c", 900, check=False)
    assert done.returncode > 0 and "limit" in done.stderr and "-c" in done.stderr


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_CORE)[1] == 0, reason="cores are forbidden")
def test_core_dumps_can_be_enabled(start):
    soft, hard = limits(start("-r", wrapper=["prlimit", "--core=0:"]), "core file size")
    assert soft == hard != "0"


def test_pid_file_is_not_written_through_a_link(start, tmp_path):
    (other := tmp_path / "notes").write_text("precious")
    (tmp_path / "pid.lck").symlink_to(other)
    daemon = start("-P", tmp_path / "pid")
    assert int((tmp_path / "pid").read_text()) == daemon.pid and other.read_text() == "precious"
