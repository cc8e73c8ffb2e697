"""TLS: its options, client certificates, refresh_certs, and peers that stall or misbehave."""
import contextlib
import random
import shutil
import socket
import ssl

import pytest

from harness import HOST, KB, MB, Client, Op, free_port, open_socket, run, store_request, wait_until
from test_command_line import refusal
from test_connections import is_acknowledged


@pytest.fixture
def serve(start, certificates):
    """serve(*flags, **options) gives a daemon that speaks TLS and knows the CA."""
    return lambda *flags, **options: start(
        *certificates.server_flags, "-o", f"ssl_ca_cert={certificates.ca}", *flags, **options)


@pytest.fixture
def context(certificates):
    return certificates.client_context()


def is_served(address, context):
    try:
        with Client(address, context) as client:
            client.send("mn\r\n")
            return client.file.readline() == b"MN\r\n"
    except (ssl.SSLError, ConnectionError):
        return False


class ManualClient:
    """A TLS client whose encrypted bytes the test sends itself."""

    def __init__(self, sock, context):
        self.sock, self.incoming, self.outgoing = sock, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname="localhost")
        self.complete(self.tls.do_handshake)
        self.sock.sendall(self.outgoing.read())

    def complete(self, operation):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return operation()
            self.sock.sendall(self.outgoing.read())
            assert (data := self.sock.recv(MB)), "the server hung up"
            self.incoming.write(data)

    def record(self, data):
        self.tls.write(data)
        return self.outgoing.read()

    def expect(self, wanted):
        data = b""
        while len(data) < len(wanted):
            data += self.complete(self.tls.read)
        assert data == wanted


def resume(address, context, session):
    """Whether the session was resumed, and the one to offer next."""
    with context.wrap_socket(open_socket(address), server_hostname="localhost",
                             session=session) as sock:
        sock.sendall(b"mn\r\n")
        if sock.recv(10) != b"MN\r\n":
            raise ConnectionError
        return sock.session_reused, sock.session


@pytest.mark.parametrize("flags", [[], ["-o", "ssl_kernel_tls"]])
def test_values_of_every_size_arrive_intact_past_a_full_socket(serve, context, flags):
    client = serve(*flags).connect(context)
    sizes = [0, 1, 100, 16 * KB - 20, 16 * KB, 16 * KB + 1, 70 * KB, 900 * KB]
    values = {b"k%d" % size: random.Random(size).randbytes(size) for size in sizes}
    client.set_many(values.items())
    client.send(b"get %b\r\n" % b" ".join(values) * 20)
    wanted = b"".join(b"VALUE %b 0 %d\r\n%b\r\n" % (key, len(value), value)
                      for key, value in values.items()) + b"END\r\n"
    assert all(client.read(len(wanted)) == wanted for _ in range(20))


def test_binary_protocol(serve, context):
    assert serve().connect(context).call(Op.NOOP).status == 0


def test_more_records_at_once_than_one_read_takes(serve, context):
    with open_socket(serve().address) as sock:
        client = ManualClient(sock, context)
        request = store_request("k", b"v" * 999, noreply=True)
        sock.sendall(b"".join([*(client.record(request) for _ in range(900)),
                               client.record(b"mn\r\n")]))
        client.expect(b"MN\r\n")


def test_stalled_handshakes_and_records_wait_without_taking_turns(serve, context):
    daemon = serve("-t", 1)
    with open_socket(daemon.address) as hello, open_socket(daemon.address) as sock:
        hello.sendall(b"\x16\x03\x01\x02\x00\x01")
        client = ManualClient(sock, context)
        whole, split = client.record(b"mn\r\n"), client.record(b"get k\r\n")
        sock.sendall(whole + split[:10])
        client.expect(b"MN\r\n")
        other = daemon.connect(context)
        assert {other.stats()["conn_yields"] for _ in range(20)} == {0}
        sock.sendall(split[10:])
        client.expect(b"END\r\n")


def test_handshake_and_half_a_record_are_acknowledged_at_once(serve, context):
    daemon = serve("-t", 1)
    observer = daemon.connect(context)
    for _ in range(10):
        with open_socket(daemon.address) as sock:
            client = ManualClient(sock, context)
            assert is_acknowledged(sock, observer)
            for _ in range(20):
                sock.sendall(client.record(b"mn\r\n"))
                client.expect(b"MN\r\n")
            sock.sendall(client.record(b"mn\r\n")[:10])
            assert is_acknowledged(sock, observer)


def test_idle_timeout_ends_a_stalled_handshake(serve):
    client = serve("-o", "idle_timeout=1").connect()
    client.send(b"\x16\x03\x01")
    assert client.read_to_end() == b""


def test_a_goodbye_behind_the_last_request_closes_the_connection(serve, context):
    with open_socket(serve().address) as sock:
        client = ManualClient(sock, context)
        client.tls.write(b"mn\r\n")
        with pytest.raises(ssl.SSLWantReadError):
            client.tls.unwrap()
        sock.sendall(client.outgoing.read())
        wait_until(lambda: sock.recv(KB) == b"", "the server to hang up")


def test_counters(serve, context):
    daemon = serve()
    daemon.connect().close()  # A probe is no error.
    plain = daemon.connect()
    plain.send("version\r\n")
    assert b"VERSION" not in plain.read_to_end()
    with open_socket(daemon.address) as sock:
        record = ManualClient(sock, context).record(b"mn\r\n")
        sock.sendall(record[:-1] + bytes([record[-1] ^ 1]))
        wait_until(lambda: sock.recv(KB) == b"", "the server to hang up")
    stats = daemon.connect(context).stats()
    assert [stats[f"ssl_{name}"] for name in ("handshake_errors", "proto_errors", "new_sessions")
            ] == [1, 1, 2]


@pytest.mark.parametrize("prefix, mode, admitted", [
    ("", 0, "none signed foreign"), ("", 1, "none signed"), ("", 2, "signed"), ("", 3, "signed"),
    ("btls:", 2, "none signed foreign"), ("mtls:", 0, "signed"), ("notls:", 2, "plain")])
def test_who_is_admitted(serve, certificates, tmp_path, prefix, mode, admitted):
    daemon = serve("-o", f"ssl_verify_mode={mode}", listen=prefix + HOST)
    strangers = type(certificates)(tmp_path)
    foreign = certificates.client_context()
    foreign.load_cert_chain(strangers.client_cert, strangers.client_key)
    clients = {"none": certificates.client_context(), "signed": certificates.client_context(True),
               "foreign": foreign}
    if prefix == "notls:":
        clients = {"plain": None}
    assert [name for name in clients if is_served(daemon.address, clients[name])
            ] == admitted.split()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("option", ["ssl_session_cache", "no_ssl_session_cache"])
def test_sessions_resume_only_if_allowed_and_never_past_a_certificate_check(
        serve, context, version, option):
    basic, mutual = (HOST, free_port()), (HOST, free_port())
    serve("-o", option, listen=f"btls:{HOST}:{basic[1]},mtls:{HOST}:{mutual[1]}")
    context.maximum_version = version
    _, session = resume(basic, context, None)
    resumed, session = resume(basic, context, session)
    assert resumed == (option == "ssl_session_cache")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        resume(mutual, context, session)


def test_min_version_and_ciphers(serve, context):
    cipher = "ECDHE-ECDSA-CHACHA20-POLY1305"
    strict = serve("-o", "ssl_min_version=tlsv1.3")
    assert is_served(strict.address, context)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert not is_served(strict.address, context)
    assert serve("-o", f"ssl_ciphers={cipher}").connect(context).sock.cipher()[0] == cipher


def test_key_as_der_or_in_the_chain_file(start, certificates, context, tmp_path):
    der, both = tmp_path / "key.der", tmp_path / "both.pem"
    run("openssl", "pkey", "-in", certificates.server_key, "-outform", "DER", "-out", der)
    both.write_text(certificates.server_cert.read_text() + certificates.server_key.read_text())
    for options in (f"ssl_chain_cert={certificates.server_cert},ssl_key={der},ssl_keyformat=2",
                    f"ssl_chain_cert={both}"):
        assert is_served(start("-Z", "-o", options).address, context)


@pytest.mark.parametrize("flags, cause", [
    ("-o ssl_chain_cert=/no/such/file", "ssl_chain_cert=/no/such/file: No such file"),
    ("-o ssl_key={client_key}", "ssl_key=.*mismatch"),
    ("-o ssl_ca_cert=/no/such/file", "ssl_ca_cert=/no/such/file"),
    ("-o ssl_ciphers=nonsense", "ssl_ciphers=nonsense"),
    ("-o ssl_verify_mode=2", "needs -o ssl_ca_cert"),
    ("-o ssl_verify_mode=2,ssl_ca_cert={ca} -U -1", "UDP has no TLS"),
])
def test_refusals_name_their_cause(certificates, flags, cause):
    message = refusal(*certificates.server_flags, *flags.format(**vars(certificates)).split())
    assert all(part in message for part in cause.split(".*")), message


def test_a_missing_certificate_or_a_locked_key_is_refused(certificates, tmp_path):
    assert "ssl_chain_cert" in refusal("-Z")
    run("openssl", "pkey", "-in", certificates.server_key, "-aes128", "-passout", "pass:secret",
        "-out", tmp_path / "key")
    assert "passphrase" in refusal(*certificates.server_flags, "-o", f"ssl_key={tmp_path}/key")


def test_refresh_certs_takes_a_whole_new_pair_or_nothing(start, certificates, context, tmp_path):
    def name_served():
        return daemon.connect(context).sock.getpeercert()["subject"][0][0][1]

    cert = shutil.copy(certificates.server_cert, tmp_path)
    key = shutil.copy(certificates.server_key, tmp_path)
    daemon = start("-Z", "-o", f"ssl_chain_cert={cert},ssl_key={key}")
    client = daemon.connect(context)
    new_cert, new_key = certificates.issue("renewed")
    shutil.copy(new_cert, cert)
    assert b"ssl_key" in client.ask("refresh_certs")
    assert name_served() == "server"
    shutil.copy(new_key, key)
    assert client.ask("refresh_certs") == b"OK"
    assert name_served() == "renewed"
    assert client.ask("mn") == b"MN"


def test_a_client_that_resets_amid_a_reply_costs_only_its_connection(serve, context):
    daemon = serve("-t", 1)
    client, other = daemon.connect(context), daemon.connect(context)
    client.set("k", b"v" * 900 * KB)
    client.send("get k\r\n" * 50)
    client.line()
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    client.close()
    wait_until(lambda: other.stats()["curr_connections"] == 1, "the connection to close")
