"""Flags and -o options: each does what it says, is accepted, or is refused with the reason."""
import os
import re
import resource
import shlex
import socket
import stat

import pytest

from harness import (HOST, IS_ROOT, KB, MB, MEMCACHED, ROOT, Client, Op, accepts, free_port, packet,
                     run, wait_until)


def has_sasl():
    return "not supported" not in run(MEMCACHED, "-S", "--check", check=False).stderr


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")


def refusal(*flags):
    """The message with which the daemon refuses to start."""
    done = run(MEMCACHED, *["-u", "root"] * IS_ROOT, "-l", HOST, "-p", -1, *flags,
               check=False, timeout=20)
    assert done.returncode > 0
    return done.stderr


def listeners(daemon):
    """The (address, port) of each TCP socket on which the kernel says that the daemon listens."""
    own = {os.readlink(descriptor) for descriptor in daemon.proc("fd").iterdir()}
    found = set()
    for table, family in ("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6):
        path = daemon.proc("net") / table
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else []):
            if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                address, port = row[1].split(":")
                words = [socket.ntohl(int(word, 16)) for word in re.findall(".{8}", address)]
                packed = b"".join(word.to_bytes(4, "big") for word in words)
                found.add((socket.inet_ntop(family, packed), int(port, 16)))
    return found


def assert_serves(client):
    assert client.set("k", "v") == b"STORED"
    assert client.get("k") == b"v"


@pytest.mark.parametrize("flag", ["-V", "--version"])
def test_version_shows_the_protocol_level_and_our_own(daemon, flag):
    shown = run(MEMCACHED, flag).stdout
    assert shown.startswith("memcached 1.6.45")
    assert daemon.stats()["quickslab_version"] in shown


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_lists_only_features_that_exist(flag):
    shown = run(MEMCACHED, flag).stdout
    for word in "--port", "--memory-limit", "unix-socket", "enable-ssl", "idle_timeout":
        assert word in shown
    assert ("enable-sasl" in shown) == has_sasl()
    assert "ext_path" in shown and "proxy_config" not in shown


def test_the_page_of_options_is_current():
    page = run(MEMCACHED.parent / "tools/options-doc", "markdown").stdout
    assert (ROOT / "doc/options.md").read_text() == page, "run `make options-doc`"


@pytest.mark.parametrize("flag", ["-i", "--license"])
def test_license(flag):
    assert re.search("BSD|Redistribution", run(MEMCACHED, flag).stdout)


def test_default_settings(daemon):
    wanted = {"maxbytes": 64 * MB, "maxconns": 1024, "num_threads": 4, "item_size_max": MB,
              "udpport": 0, "tcp_backlog": 1024, "evictions": "on", "cas_enabled": "yes",
              "binding_protocol": "auto-negotiate", "domain_socket": "NULL", "umask": 700,
              "shutdown_command": "no", "flush_enabled": "yes", "dump_enabled": "yes",
              "auth_enabled_ascii": "no", "stat_key_prefix": ":",
              "auth_enabled_sasl": "no" if has_sasl() else None,
              "detail_enabled": "no", "verbosity": 0, "idle_timeout": 0, "maxconns_fast": "yes",
              "lru_crawler": "yes", "track_sizes": "no", "client_flags_size": 4}
    settings = daemon.stats("settings")
    assert {name: settings.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("spellings, name, value", [
    (["-m 128", "-m128", "--memory-limit=128", "-m 8 -m 128", "'-m 128'"], "maxbytes", 128 * MB),
    (["-m 2", "-m 2m", "-m 2048k"], "maxbytes", 2 * MB),
    (["-m 5120", "-m 5g", "-m 5G"], "maxbytes", 5120 * MB),
    (["-M", "--disable-evictions"], "evictions", "off"),
    (["-I 5m", "-I 5120k", "-I 5242880", "--max-item-size=5M", "'-I 5m'"], "item_size_max", 5 * MB),
    (["-I 1024"], "item_size_max", KB),
    (["-c 200", "--conn-limit=200"], "maxconns", 200),
    (["-t 3", "--threads 3"], "num_threads", 3),
    (["-b 77", "--listen-backlog=77"], "tcp_backlog", 77),
    (["-B ascii", "--protocol=ascii"], "binding_protocol", "ascii"),
    (["-B auto"], "binding_protocol", "auto-negotiate"),
    (["-C", "--disable-cas"], "cas_enabled", "no"),
    (["-A", "--enable-shutdown"], "shutdown_command", "yes"),
    (["-F", "--disable-flush-all"], "flush_enabled", "no"),
    (["-X", "--disable-dumping", "-CXF"], "dump_enabled", "no"),
    (["-D /"], "stat_key_prefix", "/"),
    (["-D :"], "detail_enabled", "yes"),
    (["-v", "--verbose"], "verbosity", 1),
    (["-vv", "-v -v"], "verbosity", 2),
    (["-vvv"], "verbosity", 3),
    (["-o idle_timeout=30", "--extended=modern,idle_timeout=30"], "idle_timeout", 30),
    (["-o no_maxconns_fast", "-o no_modern"], "maxconns_fast", "no"),
    (["-o no_modern,maxconns_fast", "-o modern"], "maxconns_fast", "yes"),
    (["-o no_lru_crawler", "-o no_modern"], "lru_crawler", "no"),
    (["-o no_modern -o lru_crawler"], "lru_crawler", "yes"),
    (["-o track_sizes"], "track_sizes", "yes"),
], ids=lambda value: value[0] if isinstance(value, list) else None)
def test_flag_shows_in_the_settings(start, spellings, name, value):
    for flags in spellings:
        assert start(*shlex.split(flags)).stats("settings")[name] == value, flags


@pytest.mark.parametrize("flags", [
    "-f 1.5 -n 72 -R 50 -N 1 -U 0 -W -r",
    "--slab-growth-factor=1.5 --slab-min-size=72 --max-reqs-per-event=50 --napi-ids=1",
    "--udp-port=0 --disable-watch --enable-coredumps",
    "-L", "--enable-largepages", "-m 2 -k", "-m 2 --lock-memory",
    "-o hashpower=20,hash_algorithm=murmur3,no_hashexpand",
    "-o slab_reassign,slab_automove,slab_automove=2,slab_automove_ratio=0.5",
    "-o slab_automove_window=10,slab_automove_freeratio=0.1,slab_chunk_max=512",
    "-o no_slab_reassign,no_slab_automove,slab_sizes=100-200-400,no_chunked_items",
    "-o lru_maintainer,hot_lru_pct=10,warm_lru_pct=30,hot_max_factor=0.3,warm_max_factor=1.5",
    "-o temporary_ttl=30,tail_repair_time=60,lru_crawler_sleep=200,lru_crawler_tocrawl=10",
    "-o no_lru_maintainer,read_buf_mem_limit=10,resp_obj_mem_limit=10,worker_logbuf_size=128",
    "-o inline_ascii_resp,no_inline_ascii_resp,sock_cookie_id=0,watcher_logbuf_size=512",
    "-o no_drop_privileges,ssl_wbuf_size=16",
])
def test_flags_are_accepted(start, flags):
    assert_serves(start(*flags.split()).connect())


@pytest.mark.parametrize("flags", [
    pytest.param("-m 64 -p {port} -u nobody -l 127.0.0.1 -P {folder}/pid", id="debian"),
    pytest.param("-p {port} -u nobody -m 64 -c 1024 -l 127.0.0.1,::1", id="rhel", marks=needs_ipv6),
    pytest.param("-p {port} -u nobody -m 64 -c 1024 -l 127.0.0.2,localhost", id="openstack"),
    pytest.param("-u nobody -p {port} -v -l 127.0.0.1 -m 128 -c 500 -t 2 -I 2m", id="bitnami"),
    pytest.param("-u nobody -p {port} -v -l 127.0.0.1 -e{folder}/state", id="bitnami-persistent"),
    pytest.param("'-m 128' -o modern '-I 5m' '-c 16384' -v '-u 11211' -p {port} -l 127.0.0.1",
                 id="mimir"),
    pytest.param("'-m 128' --extended=modern,track_sizes '-I 5m' '-c 16384' -v '-u 11211' "
                 "-p {port} -l 127.0.0.1", id="loki"),
])
def test_command_lines_from_the_field(public_folder, unprivileged, start, flags):
    if "16384" in flags and resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 17000:
        pytest.skip("the hard limit on open files is too low")
    port = free_port()
    words = shlex.split(flags.format(port=port, folder=public_folder))
    start(*words, port=None, listen=None, **unprivileged if "11211" in flags else {"user": None})
    with Client((HOST, port)) as client:
        assert_serves(client)


@pytest.mark.parametrize("flags, cause", [
    ("--bogus", "bogus"), ("-j", "j"), ("-m", "m"),
    ("-o bogus", "bogus"), ("-o modern,bogus=1", "bogus"),
    ("-o idle_timeout", "idle_timeout"), ("-o idle_timeout=soon", "idle_timeout"),
    ("-p 65536", "65536"), ("-p http", "http"),
    ("-m 0", "-m|memory"), ("-m -5", "-m|memory"), ("-m 2x", "2x"), ("-m lots", "lots"),
    ("-m 99999999999999999999", "99999999999999999999"),
    ("-t 0", "-t|threads"), ("-c 0", "-c|conn"),
    ("-I 1023", "-I|item"), ("-m 4096 -I 1025m", "-I|item"), ("-m 8 -I 5m", "-I|item"),
    ("-B morse", "morse"), ("-a 999", "999"), ("--buffer-memory=lots", "lots"),
    ("-l no..such..host", "no..such..host"), ("-l 127.0.0.1:65536", "65536"),
    ("-S -B ascii", "SASL|-S"), ("-Y /no/such/file", "/no/such/file"),
])
def test_bad_option_is_refused_with_its_cause(flags, cause):
    assert re.search(cause, refusal(*flags.split()))


@pytest.mark.parametrize("option", ["proxy_config=routelib", "proxy_arg=x"])
def test_the_proxy_is_refused(option):
    message = refusal(f"--extended=modern,{option}")
    assert "not supported" in message and option.partition("=")[0] in message


def test_port_in_use_is_refused(daemon):
    message = refusal("-p", daemon.port)
    assert "in use" in message and str(daemon.port) in message


def test_listens_on_loopback_only_by_default_and_says_how_to_open_up(start):
    daemon = start(listen=None, port=free_port())
    assert {HOST} <= {address for address, _ in listeners(daemon)} <= {HOST, "::1"}
    wait_until(lambda: re.search(r"-l\b|--listen", daemon.stderr), "the start-up line")


@pytest.mark.parametrize("flags, wanted", [
    ("--port={a} --listen=127.0.0.2", "127.0.0.2 {a}"),
    ("-p {a} -l 127.0.0.1,127.0.0.2", "127.0.0.1 {a}, 127.0.0.2 {a}"),
    ("-p {a} -l 127.0.0.1 -l 127.0.0.1:{b}", "127.0.0.1 {a}, 127.0.0.1 {b}"),
    ("-p {a} -l tag[web]:127.0.0.1:{b}", "127.0.0.1 {b}"),
    ("-U {a} -l 127.0.0.1", "127.0.0.1 {a}"),
    pytest.param("-p {a} -l ::1 -l [::1]:{b}", "::1 {a}, ::1 {b}", marks=needs_ipv6),
])
def test_listen_addresses(start, flags, wanted):
    ports = {"a": free_port(), "b": free_port()}
    daemon = start(*flags.format(**ports).split(), listen=None, port=None)
    addresses = {(host, int(port))
                 for host, port in map(str.split, wanted.format(**ports).split(","))}
    assert listeners(daemon) == addresses
    for address in addresses:
        with Client(address) as client:
            assert_serves(client)


def test_each_listener_may_have_its_own_protocol(start):
    text, binary = (HOST, free_port()), (HOST, free_port())
    start(listen=f"proto[ascii]:{HOST}:{text[1]},proto[binary]:{HOST}:{binary[1]}")
    with Client(text) as client:
        assert client.ask(b"\x80\x0b\x01\x01") == b"ERROR"
    with Client(binary) as client:
        client.send(packet(Op.NOOP).replace(b"\x80", b"m"))
        assert client.read_to_end() == b""
    with Client(binary) as client:
        assert client.call(Op.NOOP).status == 0


@pytest.mark.parametrize("flags, mode", [
    ("", 0o700), ("-a 766", 0o766), ("--unix-mask=660", 0o660)])
def test_unix_socket_replaces_tcp_and_a_stale_socket_file(start, tmp_path, flags, mode):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    daemon = start(*flags.split(), unix=path)
    assert_serves(daemon.connect())
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert listeners(daemon) == set()


def test_unix_socket_does_not_replace_an_ordinary_file(tmp_path):
    (path := tmp_path / "notes").write_text("precious")
    assert str(path) in refusal("-s", path)
    assert path.read_text() == "precious"


def test_port_zero_turns_tcp_off(start):
    daemon = start(port=0)
    assert daemon.ports() == [] and listeners(daemon) == set()


def test_restarts_at_once_on_the_same_port(start):
    port = free_port()
    for _ in range(2):
        daemon = start(port=port)
        assert_serves(daemon.connect())
        daemon.stop()
        assert not accepts((HOST, port))


def test_raising_the_item_size_admits_larger_values(start):
    client, value = start("-I", "8m").connect(), os.urandom(7 * MB)
    assert client.set("k", value) == b"STORED"
    assert client.get("k") == value
