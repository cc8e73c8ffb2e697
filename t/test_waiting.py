"""When memory is short, clients wait their turn. Only a stalled one in the way is closed.

These daemons have a clock that stands still, so no client counts as stalled until a test says so.
"""
import contextlib
import functools
import os
import random
import selectors
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (HOST, IS_ROOT, KB, MB, MEMCACHED, PATIENCE, SANITIZED, Client, Op, accepts,
                     free_port, packet, store_request, wait_until)
from test_connections import greeting, is_acknowledged, send_and_wait_until_read

NOISE = random.Random(0).randbytes(8 * MB)
RESET = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)


def value(number, size):
    return NOISE[number:number + size]


class Text:
    stored = b"STORED\r\n"
    store = staticmethod(store_request)

    @staticmethod
    def fetch(key):
        return b"get %b\r\n" % key

    @staticmethod
    def hit(key, data):
        return b"VALUE %b 0 %d\r\n%b\r\nEND\r\n" % (key, len(data), data)


class Meta:
    stored = b"HD\r\n"

    @staticmethod
    def store(key, data):
        return b"ms %b %d\r\n%b\r\n" % (key, len(data), data)

    @staticmethod
    def fetch(key):
        return b"mg %b v\r\n" % key

    @staticmethod
    def hit(key, data):
        return b"VA %d\r\n%b\r\n" % (len(data), data)


class Binary:
    """For a daemon under -C, whose replies have no CAS."""
    stored = b"\x81" + packet(Op.SET)[1:]

    @staticmethod
    def store(key, data):
        return packet(Op.SET, key, bytes(8), data)

    @staticmethod
    def fetch(key):
        return packet(Op.GET, key)

    @staticmethod
    def hit(key, data):
        return b"\x81" + packet(Op.GET, extras=bytes(4), value=data)[1:]


@pytest.fixture
def start(start):
    """Left alone, the kernel may grow a send buffer until it takes a whole large value."""
    return functools.partial(start, clock=True, env={"QUIRK_SEND_BUFFER": 64 * KB})


def narrow_socket(daemon, tls=None):
    """With Ethernet's segments and a small window, so that the kernel buffers little."""
    sock = socket.socket()
    sock.settimeout(PATIENCE)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1448)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * KB)
    sock.connect(daemon.address)
    return tls.wrap_socket(sock, server_hostname="localhost") if tls else sock


@pytest.fixture
def narrow():
    """narrow(daemon, request) gives such a socket, which has sent the request."""
    with contextlib.ExitStack() as sockets:
        def connect(daemon, request=b"", tls=None):
            sock = sockets.enter_context(narrow_socket(daemon, tls))
            sock.sendall(request)
            return sock
        yield connect


def receive(sock, count):
    with sock.makefile("rb") as stream:
        return stream.read(count)


def serve_crowd(exchanges):
    """Each socket writes its request and then reads its reply, a little at a time and in turn."""
    with selectors.DefaultSelector() as selector:
        for sock, request, reply in exchanges:
            sock.setblocking(False)
            selector.register(sock, selectors.EVENT_WRITE, [memoryview(request), memoryview(reply)])
        while selector.get_map():
            ready = selector.select(PATIENCE)
            assert ready, "the crowd is deadlocked"
            for (sock, _, _, rest), _ in ready:
                with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError,
                                         ssl.SSLWantWriteError):
                    take_turn(selector, sock, rest)


def take_turn(selector, sock, rest):
    if rest[0]:
        rest[0] = rest[0][sock.send(rest[0][:32 * KB]):]
        if not rest[0]:
            selector.modify(sock, selectors.EVENT_READ, rest)
        return
    data = sock.recv(32 * KB)
    assert data and data == rest[1][:len(data)].tobytes()
    rest[1] = rest[1][len(data):]
    if not rest[1]:
        selector.unregister(sock)


def wait_until_all_is_returned(client):
    wait_until(lambda: client.stats()["buffer_bytes"] == 0, "the buffers to be freed")


@pytest.mark.parametrize("protocol, secure", [
    (Text, False), (Meta, False), (Binary, False), (Text, True), (Binary, True)])
def test_crowd_of_readers_and_writers_is_served(start, narrow, certificates, protocol, secure):
    tls, size = secure and certificates.client_context(), 600_000
    daemon = start("-m", 64, "-C", "--buffer-memory=4m", *certificates.server_flags * secure)
    admin = daemon.connect(tls)
    admin.set_many((b"r%d" % number, value(number, size)) for number in range(30))
    exchanges = []
    for number in range(30):
        read, written = b"r%d" % number, b"w%d" % number
        hit = protocol.hit(read, value(number, size))
        exchanges += [
            (narrow(daemon, tls=tls), protocol.fetch(read), hit),
            (narrow(daemon, tls=tls), protocol.store(written, value(number + 99, size)),
             protocol.stored)]
    serve_crowd(exchanges)
    stats = admin.stats()
    assert stats["buffer_waits"] > 0 and stats["buffer_kicks"] == 0
    assert (stats["get_hits"], stats["cmd_set"]) == (30, 60), "a repeated request counts once"
    assert all(admin.get(f"w{number}") == value(number + 99, size) for number in range(30))
    wait_until_all_is_returned(admin)
    assert SANITIZED or daemon.rss(peak=True) < 60 * size + 4 * MB + 12 * MB


def test_crowd_with_long_multigets_of_small_values_is_served(start, narrow):
    daemon, keys = start("--buffer-memory=4m"), [b"k%d" % n for n in range(300)]
    admin = daemon.connect()
    admin.set_many((key, value(number, 2000)) for number, key in enumerate(keys))
    reply = b"".join(Text.hit(key, value(n, 2000))[:-5] for n, key in enumerate(keys)) + b"END\r\n"
    serve_crowd([(narrow(daemon), Text.fetch(b" ".join(keys)), reply) for _ in range(60)])
    assert admin.stats()["buffer_kicks"] == 0
    wait_until_all_is_returned(admin)


@pytest.mark.parametrize("memory", [16, 64])
def test_values_near_the_item_limit_pass_in_turn(start, narrow, memory):
    daemon, size = start("-m", memory, "-I", "6m"), 6 * MB - KB
    serve_crowd([(narrow(daemon), store_request("k", value(0, size)), Text.stored)
                 for _ in range(6)])
    serve_crowd([(narrow(daemon), Text.fetch(b"k"), Text.hit(b"k", value(0, size)))
                 for _ in range(6)])
    assert daemon.stats()["buffer_kicks"] == 0


def test_readers_share_a_value_that_outlives_its_key(start, narrow):
    daemon = start("-m", 16)
    admin, reply = daemon.connect(), Text.hit(b"k", value(0, 900_000))
    admin.set("k", value(0, 900_000))
    readers = [narrow(daemon, Text.fetch(b"k")) for _ in range(100)]
    wait_until(lambda: admin.stats()["get_hits"] == len(readers), "all to be under way")
    assert admin.stats()["buffer_bytes"] < 100 * KB
    admin.set("k", value(1, 900_000))
    assert admin.ask("flush_all") == b"OK"
    admin.set_many((number, value(number, 100_000)) for number in range(400))
    assert all(receive(reader, len(reply)) == reply for reader in readers)


def crowd_out(daemon, narrow):
    """Starts more readers of distinct values than the budget serves at once."""
    admin = daemon.connect()
    admin.set_many((number, value(number, 900_000)) for number in range(30))
    readers = [narrow(daemon, Text.fetch(b"%d" % number)) for number in range(30)]
    wait_until(lambda: "conn_buffer_wait" in admin.stats("conns").values(), "some to wait")
    return admin, readers


def let_checks_pass(daemon):
    """Returns once the daemon's timers have run for longer than lies between two stall checks."""
    with Client(daemon.address) as refused:
        refused.send(b"x" * 3000)
        refused.read_to_end()
        before = daemon.stats()["curr_connections"]
        wait_until(lambda: daemon.stats()["curr_connections"] < before, "its lingering to end")


def test_reader_that_pauses_for_a_second_and_a_half_is_healthy(start, narrow):
    daemon = start("-m", 32, "--buffer-memory=4m")
    admin, readers = crowd_out(daemon, narrow)
    daemon.advance(1.9)
    let_checks_pass(daemon)
    serve_crowd([(reader, b"mn\r\n", Text.hit(b"%d" % number, value(number, 900_000)) + b"MN\r\n")
                 for number, reader in enumerate(readers)])
    assert admin.stats()["buffer_kicks"] == 0


def test_slow_readers_of_cached_values_keep_nobody_waiting(start, narrow):
    daemon = start("-m", 128, "--buffer-memory=4m")
    admin = daemon.connect()
    admin.set_many((number, value(number, 900_000)) for number in range(60))
    readers = [narrow(daemon, Text.fetch(b"%d" % number)) for number in range(60)]
    wait_until(lambda: admin.stats()["get_hits"] == len(readers), "all to be under way")
    daemon.advance(3600)
    let_checks_pass(daemon)
    assert admin.stats()["buffer_waits"] == admin.stats()["buffer_kicks"] == 0


def test_readers_that_never_read_give_a_full_cache_its_memory_back(start, narrow):
    daemon = start("-m", 16)
    admin = daemon.connect()
    admin.set_many((number, value(number, 900_000)) for number in range(8))
    for number in range(8):
        narrow(daemon, Text.fetch(b"%d" % number))
    wait_until(lambda: admin.stats()["get_hits"] == 8, "all to be under way")

    def keep_storing():
        daemon.advance(3)
        admin.set_many((f"new{number}", value(number, 100_000)) for number in range(200))
        return admin.stats()["buffer_kicks"] >= 6
    wait_until(keep_storing, "the readers to be closed")


def test_shared_value_is_not_copied_behind_one_that_is(start, narrow):
    daemon = start("-m", 16, "--buffer-memory=4m")
    admin = daemon.connect()
    admin.set_many([("small", value(0, 10_000)), *((n, value(n, 930_000)) for n in range(9))])
    for number in range(9):  # They take all that the cache lends.
        narrow(daemon, Text.fetch(b"%d" % number))
    wait_until(lambda: admin.stats()["get_hits"] == 9, "all to be under way")
    for _ in range(50):
        narrow(daemon, Text.fetch(b"small 0") * 20)
    wait_until(lambda: admin.stats()["curr_connections"] == 1 + 9 + 50, "all to be accepted")
    let_checks_pass(daemon)
    assert admin.stats()["buffer_bytes"] <= 4 * MB


def test_stalled_client_is_closed_only_once_others_wait(start):
    daemon, request = start("--buffer-memory=4m"), store_request("k", value(0, 900_000))
    idle, typist, steady, *stalled = (daemon.connect() for _ in range(8))
    assert greeting(idle) == b"MN"
    typist.send("set typed 0 0 2\r\nh")
    for client in steady, *stalled[:2]:
        send_and_wait_until_read(daemon, client, request[:800_000])
    daemon.advance(3600)
    let_checks_pass(daemon)
    assert idle.stats()["buffer_kicks"] == 0

    send_and_wait_until_read(daemon, steady, request[800_000:800_001])
    with ThreadPoolExecutor(3) as pool:
        sending = [pool.submit(client.send, request[:800_000]) for client in stalled[2:]]
        assert stalled[0].read_to_end() == b"" or stalled[1].read_to_end() == b""
        for client, sent in zip(stalled[2:], sending):
            sent.result()
            client.send(request[800_000:])
    steady.send(request[800_001:])
    typist.send("i\r\n")
    assert [client.line() for client in (steady, typist, *stalled[2:])] == [b"STORED"] * 5
    assert 1 <= idle.stats()["buffer_kicks"] <= 2


def test_small_requests_pass_while_large_ones_wait(start, narrow):
    daemon = start("-m", 32, "--buffer-memory=4m", "-t", 1)
    admin, _ = crowd_out(daemon, narrow)
    assert admin.set("small", value(0, 15_000)) == b"STORED"
    assert admin.get("small") == value(0, 15_000)
    assert admin.stats()["buffer_bytes"] <= 4 * MB


def test_waiting_clients_that_are_reset_leave_nothing(start, narrow):
    daemon = start("-m", 32, "--buffer-memory=4m")
    admin, readers = crowd_out(daemon, narrow)
    assert admin.ask("flush_all") == b"OK"
    for reader in reversed(readers):
        reader.setsockopt(*RESET)
        reader.close()
    wait_until(lambda: admin.stats()["curr_connections"] == 1, "all to have gone")
    wait_until_all_is_returned(admin)
    daemon.advance(2)
    wait_until(lambda: not any(count for name, count in admin.stats("slabs").items()
                               if name.endswith(":used_chunks")), "the pinned values to be freed")


def test_shutdown_during_waits_is_clean(start, narrow):
    """The sanitized run fails on a leak."""
    daemon = start("-m", 32, "--buffer-memory=4m")
    crowd_out(daemon, narrow)
    narrow(daemon, store_request("k", value(0, 900_000))[:30_000])
    daemon.stop()


def pin_half_of_the_cache(start, narrow):
    """Gives a daemon, a reader that holds its memory, and a writer that waits for that."""
    daemon, size = start("-m", 8, "-I", "4m"), 4 * MB - KB
    admin, writer = daemon.connect(), daemon.connect()
    admin.set("k", value(0, size))
    reader = narrow(daemon, Text.fetch(b"k"))
    wait_until(lambda: admin.stats()["get_hits"] == 1, "the reply to begin")
    writer.send(store_request("k", value(1, size)) + b"mn\r\n")
    wait_until(lambda: admin.stats()["memory_waits"] == 1, "the store to wait")
    return daemon, reader, writer


def test_store_waits_for_memory_that_a_reader_holds(start, narrow):
    daemon, reader, writer = pin_half_of_the_cache(start, narrow)
    bystander, reply = daemon.connect(), Text.hit(b"k", value(0, 4 * MB - KB))
    bystander.set("small", "v")
    let_checks_pass(daemon)
    assert bystander.get("small") == b"v", "the waiting store evicts nothing"
    assert receive(reader, len(reply)) == reply
    assert [writer.line(), writer.line()] == [b"STORED", b"MN"]
    assert writer.get("k") == value(1, 4 * MB - KB)
    assert daemon.stats()["buffer_kicks"] == 0


def test_reader_that_keeps_a_store_waiting_is_closed_when_it_stalls(start, narrow):
    daemon, _, writer = pin_half_of_the_cache(start, narrow)
    wait_until(lambda: daemon.advance(1) or daemon.stats()["buffer_kicks"], "the reader to go")
    assert [writer.line(), writer.line()] == [b"STORED", b"MN"]
    assert "command=set reason=memory key=k " in str(writer.stats("slowlog"))


@pytest.mark.parametrize("clients", [1, 3])
def test_client_may_write_a_huge_get_line_before_it_reads(start, narrow, clients):
    daemon, key = start(), b"k" * 249
    daemon.connect().set(key, value(0, 300))
    reply = Text.hit(key, value(0, 300))[:-5] * 48_000 + b"END\r\n"
    serve_crowd([(narrow(daemon), b"get" + (b" " + key) * 48_000 + b"\r\n", reply)
                 for _ in range(clients)])


def test_client_that_reads_nothing_of_a_line_beyond_the_limit_is_told_by_the_log(start, narrow):
    daemon = start("--buffer-memory=4m")
    daemon.connect().set("k", value(0, 300))
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(narrow, daemon, b"get" + b" k" * 20 * MB + b"\r\n")
        wait_until(lambda: daemon.advance(1) or sending.done(), "the client to be closed")
        assert isinstance(sending.exception(), ConnectionError)
    assert "a line longer than half of --buffer-memory" in daemon.stderr
    assert SANITIZED or daemon.rss(peak=True) < 16 * MB


def test_flush_prefix_ends_although_its_clients_socket_is_full(start, narrow):
    daemon = start("-t", 1)
    admin = daemon.connect()
    admin.set("big", value(0, 240_000))
    admin.set_many((f"p:{number}", "v") for number in range(20_000))
    narrow(daemon, b"get big\r\nflush_prefix p:\r\n")
    wait_until(lambda: admin.stats()["curr_items"] == 1, "the flush to end")
    assert "conn_mwrite" in admin.stats("conns").values(), "the socket took the whole reply"


def test_silent_flush_prefix_is_acknowledged_at_once(start):
    daemon = start("-t", 1)
    client, observer = daemon.connect(), daemon.connect()
    for turn in range(1, 6):
        for _ in range(30):  # A steady exchange makes the kernel delay its acknowledgements.
            greeting(client)
        client.send("flush_prefix absent noreply\r\n")
        wait_until(lambda: observer.stats()["cmd_flush_prefix"] == turn)
        assert is_acknowledged(client.sock, observer)


def test_log_that_nobody_reads_holds_up_nobody():
    address = HOST, free_port()
    command = [MEMCACHED, "-vv", "-t", "1", "-l", HOST, "-p", str(address[1])]
    source, sink = os.pipe()
    with (open(source, "rb") as log,
          subprocess.Popen(command + ["-u", "root"] * IS_ROOT, stderr=sink) as process):
        os.close(sink)
        try:
            wait_until(lambda: accepts(address), "the daemon to listen")
            with Client(address) as client:
                client.send((b"mg %b q\r\n" % (b"k" * 200)) * 20_000)
                assert greeting(client) == b"MN"
                assert any(b"lines, as the log was not read in time" in line for line in log)
                client.send((b"mg %b q\r\n" % (b"k" * 200)) * 2000)
                assert greeting(client) == b"MN"
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
