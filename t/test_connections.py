"""No client can hurt another: stalled peers, huge requests, crowds, resets and noise."""
import contextlib
import fcntl
import random
import resource
import socket
import struct
import termios
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import KB, MB, SANITIZED, Client, Op, open_socket, packet, store_request, wait_until

BIG = random.Random(0).randbytes(900_000)
TOO_MANY = b"ERROR Too many open connections"


def assert_others_are_served(daemon):
    for size in [100, 10_000, 100_000, 900_000] * 3:
        with Client(daemon.address) as client:
            assert client.set("bystander", BIG[:size]) == b"STORED"
            assert client.get("bystander") == BIG[:size]


def assert_memory_is_bounded(daemon):
    stats = daemon.stats()
    budget = daemon.stats("settings")["buffer_memory"]
    assert stats["buffer_bytes"] <= budget
    assert SANITIZED or daemon.rss(peak=True) <= stats["limit_maxbytes"] + budget + 8 * MB


def wait_for_connections(client, count):
    wait_until(lambda: client.stats()["curr_connections"] == count, f"{count} connections")


def send_and_wait_until_read(daemon, client, data):
    before = daemon.stats()["bytes_read"]
    client.send(data)
    wait_until(lambda: daemon.stats()["bytes_read"] >= before + len(data), "the daemon to read")


def converse(daemon, request):
    """Send, hang up the sending side, and return all that the daemon says meanwhile."""
    def send():
        with contextlib.suppress(OSError):  # The daemon may hang up first.
            client.send(request)
            client.sock.shutdown(socket.SHUT_WR)
    with Client(daemon.address) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(send)
        return client.read_to_end()


def greeting(client):
    """MN from a daemon that serves this client, or else its reason not to."""
    with contextlib.suppress(ConnectionError):
        client.send("mn\r\n")
    return client.line()


def is_acknowledged(sock, observer):
    """Once the daemon's one worker has had its turns. If not, a client with Nagle's algorithm
    holds its next request back for 40 ms."""
    for _ in range(5):
        assert greeting(observer) == b"MN"
    return fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)) == bytes(4)


def serve_others_as_time_passes(daemon):
    """The daemon's clock moves only here, so a bystander that is slow never counts as stalled."""
    for size in [100, 10_000, 100_000, 900_000] * 2:
        with Client(daemon.address) as client, ThreadPoolExecutor(1) as pool:
            served = pool.submit(lambda: (client.set("other", BIG[:size]), client.get("other")))
            while not wait([served], 0.3).done:
                if is_waiting_for_buffer(daemon, client):
                    daemon.advance(1)
            assert served.result() == (b"STORED", BIG[:size])


def is_waiting_for_buffer(daemon, client):
    conns, address = daemon.stats("conns"), "tcp:%s:%d" % client.sock.getsockname()
    return any(conns[name.replace("addr", "state")] == "conn_buffer_wait"
               for name in conns if conns[name] == address)


def test_half_a_request_is_kept_apart_from_other_clients(start):
    """Connections share the state that serves a request, and each holds it only while it must."""
    daemon = start("-t", 1)
    halves = [("get a", " b\r\n", b"END"), ("set k 0 0 2\r\nx", "y\r\n", b"STORED"),
              ("set k 0 0 2000000\r\n", "x" * 2_000_000 + "\r\nmn\r\n", b"MN")]
    clients, other = [daemon.connect() for _ in halves], daemon.connect()
    for client, (first, _, _) in zip(clients, halves):
        client.send(first)
        assert greeting(other) == greeting(daemon.connect()) == b"MN"
    assert clients[-1].line().startswith(b"SERVER_ERROR")
    assert greeting(other) == b"MN"
    for client, (_, second, reply) in zip(clients, halves):
        client.send(second)
        assert client.line() == reply


def test_clients_that_never_read_hurt_nobody(start):
    daemon = start("--buffer-memory=8m", clock=True)
    client = daemon.connect()
    for number in range(100):
        assert client.set(f"k{number}", BIG[:600_000]) == b"STORED"
    for number in range(200):
        daemon.connect().send(f"get k{number % 100}\r\n" * 500)
    wait_until(lambda: client.stats()["buffer_waits"], "the budget to be spent")
    serve_others_as_time_passes(daemon)
    assert_memory_is_bounded(daemon)


def test_stalled_uploads_hurt_nobody(start):
    daemon = start(clock=True)
    client = daemon.connect()
    client.set("kept", "v")
    for number in range(200):
        sock = daemon.connect().sock
        sock.setblocking(False)
        sock.send(store_request(f"k{number}", BIG)[:-10_000])
    wait_until(lambda: client.stats()["buffer_waits"], "the budget to be spent")
    serve_others_as_time_passes(daemon)
    assert_memory_is_bounded(daemon)
    assert client.get_many(["kept", "k0", "k199"]) == {b"kept": b"v"}


@pytest.mark.parametrize("request_, stored", [
    (store_request("k", BIG), b"STORED"),
    (packet(Op.SET, "k", bytes(8), BIG), b"\x81\x01" + bytes(6)),
], ids=["text", "binary"])
def test_upload_holds_memory_for_what_arrived_not_for_what_it_declared(daemon, request_, stored):
    uploaders = [daemon.connect() for _ in range(100)]
    for uploader in uploaders:
        send_and_wait_until_read(daemon, uploader, request_[:2000])
    stats = daemon.stats()
    assert 0 < stats["buffer_bytes"] <= len(uploaders) * 64 * KB
    assert stats["buffer_kicks"] == stats["evictions"] == stats["bytes"] == 0
    for uploader in uploaders:
        uploader.send(request_[2000:])
        assert uploader.read(len(stored)) == stored


def test_huge_declared_length_allocates_nothing(daemon, client):
    client.send(b"set k 0 0 2000000000\r\n")
    for _ in range(50):
        send_and_wait_until_read(daemon, client, BIG)
    assert daemon.stats()["buffer_bytes"] < MB
    assert SANITIZED or daemon.rss(peak=True) < 16 * MB


def test_reply_stays_whole_while_its_item_is_replaced_and_evicted(start):
    daemon = start("-m", 8)
    reader, writer = daemon.connect(), daemon.connect()
    writer.set("k", BIG)
    reader.send("mg k v\r\n" * 30)
    assert reader.line() == b"VA 900000"
    writer.set("k", BIG[::-1])
    writer.set_many((number, bytes(100_000)) for number in range(200))
    assert reader.read(900_002)[:-2] == BIG
    for _ in range(29):
        assert reader.line() == b"EN" or reader.read(900_002)[:-2] in (BIG, BIG[::-1])


def test_multiget_of_20_mb_streams_in_bounded_memory(daemon, client):
    keys = [b"%0124d" % number for number in range(200)]
    client.set_many((key, "v") for key in keys[::2])
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(converse, daemon, b"get" + b" %b" % b" ".join(keys) * 800 + b"\r\n")
        assert_others_are_served(daemon)
    hits = b"".join(b"VALUE %b 0 1\r\nv\r\n" % key for key in keys[::2])
    assert reply.result().split(hits) == [b""] * 800 + [b"END\r\n"]
    assert SANITIZED or daemon.rss(peak=True) < 24 * MB


def test_multiget_may_repeat_one_key_very_often(daemon, client):
    client.set("k", "v")
    assert converse(daemon, b"get" + b" k" * 100_000 + b"\r\n").count(b"VALUE") == 100_000


@pytest.mark.parametrize("start_of_line", [b"", b"get ", b"mg k ", b"set k 0 0 1 "])
def test_endless_token_is_not_buffered(daemon, start_of_line):
    assert b"VALUE" not in converse(daemon, start_of_line + b"x" * (40 * MB))
    assert daemon.stats()["buffer_kicks"] == 0
    assert SANITIZED or daemon.rss(peak=True) < 16 * MB


def test_half_close_loses_no_answer(daemon):
    reply = converse(daemon, store_request("k", BIG) + b"mg k v\r\n" * 20)
    assert reply.split(BIG) == [b"STORED\r\nVA 900000\r\n", *[b"\r\nVA 900000\r\n"] * 19, b"\r\n"]


def test_request_that_draws_no_reply_is_acknowledged_at_once(start):
    daemon = start("-t", 1)
    client, observer = daemon.connect(), daemon.connect()
    for turn in range(1, 11):
        for _ in range(20):  # A steady exchange makes the kernel delay its acknowledgements.
            client.call(Op.NOOP)
        client.send(packet(Op.GETKQ, "missing"))
        wait_until(lambda: observer.stats()["get_misses"] == turn)
        assert is_acknowledged(client.sock, observer)


def test_half_of_a_first_request_is_acknowledged_at_once(start):
    daemon = start("-t", 1)
    observer = daemon.connect()
    for _ in range(10):
        client = daemon.connect()
        send_and_wait_until_read(daemon, client, b"set k 0 0 1\r\n")
        assert is_acknowledged(client.sock, observer)


def test_resets_leave_no_connection_and_no_partial_value(daemon, client):
    client.set("big", BIG)
    before, rng = client.stats()["curr_connections"], random.Random(1)
    for request in [store_request("cut", BIG[:200_000]), b"get big\r\n" * 20,
                    packet(Op.SET, "cut", bytes(8), BIG[:200_000])] * 100:
        with open_socket(daemon.address) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.sendall(request[:int((len(request) - 3) ** rng.random())])
    wait_for_connections(client, before)
    assert client.get_many(["big", "cut"]) == {b"big": BIG}
    wait_until(lambda: client.stats()["buffer_bytes"] < MB, "the buffers to be freed")


def test_noise_neither_kills_nor_hangs_it(daemon):
    rng = random.Random(2)
    text = store_request("k", "12") + b"gets k k\r\nincr k 1\r\nms k 1 MA c\r\n3\r\nmg k v T9\r\n"
    binary = packet(Op.SET, "k", bytes(8), "1") + packet(Op.INCR, "k", bytes(20))
    for _ in range(150):
        sizes = (rng.choice([0, 1, 8, rng.getrandbits(bits)]) for bits in (16, 8, 32))
        header = struct.pack(">BBHB3xI12x", 0x80, rng.randrange(0x25), *sizes)
        damaged = (bytes(rng.randrange(256) if rng.random() < 0.03 else byte for byte in script * 3)
                   for script in (text, binary))
        for junk in rng.randbytes(rng.randrange(3000)), header + rng.randbytes(300), *damaged:
            converse(daemon, junk)
    assert_others_are_served(daemon)


@pytest.mark.slow
@pytest.mark.skipif(SANITIZED, reason="measures memory")
def test_idle_connections_cost_under_half_a_kb_each(start):
    count, hard_limit = 15_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard_limit < count + 1000:
        pytest.skip("the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    daemon = start("-c", count + 500)
    assert_others_are_served(daemon)
    before, address = daemon.rss(), daemon.address
    with contextlib.ExitStack() as crowd:
        for _ in range(count):
            sock = crowd.enter_context(open_socket(address))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.sendall(b"mn\r\n")
            assert sock.recv(4) == b"MN\r\n"
        assert daemon.rss() - before < count * KB / 2


def overfill(daemon, client):
    """Connect until some clients are refused, and check that service recovers when all leave."""
    before, crowd = client.stats()["curr_connections"], [daemon.connect() for _ in range(150)]
    greetings = [greeting(member) for member in crowd]
    assert set(greetings) == {b"MN", TOO_MANY}
    assert crowd[greetings.index(TOO_MANY)].read_to_end() == b""
    assert client.stats()["rejected_connections"] == greetings.count(TOO_MANY)
    for member in crowd:
        member.close()
    wait_for_connections(client, before)
    assert_others_are_served(daemon)
    return greetings.count(b"MN")


def test_clients_past_the_connection_limit_are_told_so(start):
    daemon = start("-c", 100)
    assert 50 <= overfill(daemon, daemon.connect()) < 100


def test_clients_are_told_when_descriptors_run_out(daemon, client):
    assert greeting(client) == b"MN"
    hard_limit = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (100, hard_limit))
    assert overfill(daemon, client) < 100


def test_without_maxconns_fast_clients_past_the_limit_wait_their_turn(start):
    daemon = start("-c", 100, "-o", "no_maxconns_fast")
    client, *crowd = [daemon.connect() for _ in range(150)]
    wait_until(lambda: client.stats()["listen_disabled_num"], "accepting to pause")
    for member in crowd:
        assert greeting(member) == b"MN"
        member.close()


def test_idle_timeout_closes_only_idle_clients(start):
    daemon = start("-o", "idle_timeout=2")
    busy, idle = daemon.connect(), daemon.connect()
    assert greeting(busy) == greeting(idle) == b"MN"
    wait_until(lambda: busy.stats()["idle_kicks"] == 1, "the idle client to be closed")
    assert idle.read_to_end() == b""
    assert greeting(busy) == b"MN"
