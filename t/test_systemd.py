"""Readiness and socket activation, as systemd does them."""
import contextlib
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import HOST, IS_ROOT, MEMCACHED, PATIENCE, Client, accepts, free_port, wait_until

pytestmark = pytest.mark.skipif(b"sd_notify" not in MEMCACHED.read_bytes(),
                                reason="built without libsystemd")


@pytest.fixture
def activate():
    processes = []

    def start(sockets, *flags):
        daemon = [MEMCACHED, *["-u", "root"] * IS_ROOT, *flags]
        command = ["systemd-socket-activate", *sockets, *daemon]
        processes.append(subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def test_says_when_it_is_ready_and_when_it_stops(start, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE)
        daemon = start(env={"NOTIFY_SOCKET": tmp_path / "notify"})
        assert manager.recv(100) == b"READY=1"
        assert daemon.connect().ask("mn") == b"MN"
        daemon.stop()
        assert manager.recv(100) == b"STOPPING=1"


def test_passed_sockets_take_the_place_of_the_options(activate, tmp_path):
    tcp, unix, unused = (HOST, free_port()), tmp_path / "socket", free_port()
    process = activate(["-l", f"{HOST}:{tcp[1]}", "-l", unix], "-l", HOST, "-p", unused)
    wait_until(lambda: accepts(unix))
    with Client(tcp) as first, Client(unix) as second:
        assert first.set("k", "v") == b"STORED"
        assert second.get("k") == b"v"
    assert not accepts((HOST, unused))
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 0
    assert unix.exists()  # It is systemd's.


@pytest.mark.native
def test_connection_that_was_waiting_gets_our_socket_options(activate):
    address = (HOST, free_port())
    process = activate(["-l", f"{HOST}:{address[1]}"])

    def connect():
        with contextlib.suppress(ConnectionRefusedError):
            return Client(address)

    with wait_until(connect, "the socket") as client:
        assert client.ask("mn") == b"MN"
        # Keepalive shows as the connection's timer, and is set together with TCP_NODELAY.
        ends = f":{address[1]:04X} 0100007F:{client.sock.getsockname()[1]:04X} "
        table = Path(f"/proc/{process.pid}/net/tcp")
        wait_until(lambda: re.search(rf"{ends}01 \S+ 02:", table.read_text()), "the timer")


def test_passed_udp_socket_is_no_way_around_the_login(activate, tmp_path):
    (users := tmp_path / "users").write_text("user:password\n")
    port = free_port()
    process = activate(["--datagram", "-l", f"{HOST}:{port}"], "-Y", users)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        wait_until(lambda: sender.sendto(b"wake", (HOST, port)) and process.poll() is not None)
    assert process.returncode == 1 and b"no login" in process.stderr.read()


def test_passed_udp_socket_is_served(activate):
    port = free_port()
    activate(["--datagram", "-l", f"{HOST}:{port}"])
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)

        def ask():
            sender.sendto(b"\0\1\0\0\0\1\0\0version\r\n", (HOST, port))
            with contextlib.suppress(BlockingIOError):
                return sender.recv(100)

        assert wait_until(ask, "a reply")[8:].startswith(b"VERSION")
