"""The rarer forms of -l and -s, and their refusals. The usual ones are in test_command_line.py."""
import re

import pytest

from harness import HOST, IS_ROOT, MEMCACHED, Client, Op, accepts, free_port, run
from test_command_line import listeners, needs_ipv6, refusal


@pytest.mark.parametrize("entries, hosts", [
    (" 127.0.0.1 , 127.0.0.2,", "127.0.0.1 127.0.0.2"),
    ("127.0.0.1,127.0.0.1:{port}", "127.0.0.1"),
    ("proto[auto]:tag_a_:127.0.0.2:{port}", "127.0.0.2"),
    ("proto[negotiating]:tag[a]:127.0.0.2:{port}", "127.0.0.2"),
    ("0.0.0.0", "0.0.0.0"),
    pytest.param("[::1]", "::1", marks=needs_ipv6),
    pytest.param("*", "0.0.0.0 ::", marks=needs_ipv6),
    pytest.param("0.0.0.0,::", "0.0.0.0 ::", marks=needs_ipv6),
])
def test_forms(start, entries, hosts):
    port = free_port()
    daemon = start(listen=entries.format(port=port), port=port)
    assert listeners(daemon) == {(host, port) for host in hosts.split()}


def test_a_name_and_its_address_are_one_listener(start):
    daemon = start(listen=f"localhost,{HOST}", port=free_port())
    assert daemon.ports() == [daemon.port]
    assert daemon.connect().ask("mn") == b"MN"


def test_all_prefixes_at_once(start, certificates):
    daemon = start(*certificates.server_flags, listen=f"btls:proto[binary]:tag[a]:{HOST}")
    assert daemon.connect(certificates.client_context()).call(Op.NOOP).status == 0


@pytest.mark.parametrize("entry, cause", [
    ("127.0.0.1:65536", "a port up to 65535"), ("127.0.0.1:", "HOST:PORT"),
    ("127.0.0.1:x", "HOST:PORT"), (":1", "HOST:PORT"), ("[::1", "HOST:PORT"),
    ("[::1]1", "HOST:PORT"), ("mtls:127.0.0.1", "needs -Z"),
    ("proto[proxy]:127.0.0.1", "not supported"),
])
def test_a_bad_entry_is_refused(entry, cause):
    assert cause in refusal("-l", entry)


def test_an_empty_list_is_refused():
    done = run(MEMCACHED, *["-u", "root"] * IS_ROOT, "-l", ",", check=False)
    assert done.returncode != 0 and "-l names no address" in done.stderr


def test_one_address_cannot_be_both_with_and_without_tls(certificates):
    address = f"{HOST}:{free_port()}"
    assert address in refusal(*certificates.server_flags, "-l", f"notls:{address},{address}")


def test_a_taken_port_is_named(daemon):
    assert re.search(f"{daemon.server}: Address (already )?in use", refusal("-l", daemon.server))


def test_a_live_socket_is_left_to_its_server_which_removes_it(start, tmp_path):
    daemon = start(unix=tmp_path / "s")
    assert re.search("Address (already )?in use", refusal("-s", daemon.unix))
    assert accepts(daemon.unix)
    daemon.stop()
    assert not daemon.unix.exists()


def test_a_killed_servers_socket_is_replaced(start, tmp_path):
    start(unix=tmp_path / "s").kill()
    assert (tmp_path / "s").is_socket()
    with Client(start(unix=tmp_path / "s").address) as client:
        assert client.ask("mn") == b"MN"


@pytest.mark.parametrize("name, cause", [
    ("s" * 108, "too long"), ("missing/s", "No such file"), ("", "not a socket")])
def test_a_bad_path_is_refused(tmp_path, name, cause):
    assert cause in refusal("-s", tmp_path / name)


def test_an_empty_path_is_refused():
    assert "-s" in refusal("-s", "")


@pytest.mark.parametrize("mode", ["8", "rw", "-1"])
def test_a_bad_mode_is_refused(tmp_path, mode):
    assert "-a" in refusal("-s", tmp_path / "s", "-a", mode)
