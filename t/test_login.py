"""Login by -Y and -S: the gate, the password file, and Cyrus SASL."""
import contextlib
import hmac
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, Client, Op, packet, run, store_request, wait_until
from test_command_line import refusal

UNAUTHENTICATED = b"CLIENT_ERROR unauthenticated"
FAILURE = b"CLIENT_ERROR authentication failure"
REFUSED, CONTINUE = 0x20, 0x21
PLAIN_ADA = packet(Op.SASL_AUTH, "PLAIN", value="\0ada\0secret")


@pytest.fixture
def passwords(tmp_path):
    (path := tmp_path / "passwords").write_text("ada:secret\nbob:other\n")
    return path


@pytest.fixture
def by_file(start, passwords):
    return start("-Y", passwords, "-A")


@pytest.fixture
def sasl_folder(tmp_path):
    (tmp_path / "memcached.conf").write_text(f"sasldb_path: {tmp_path}/sasldb\n")
    run("/usr/sbin/saslpasswd2", "-c", "-p", "-a", "memcached", "-f", tmp_path / "sasldb",
        "-u", socket.gethostname(), "ada", input="secret")
    return tmp_path


@pytest.fixture
def by_cyrus(start, sasl_folder):
    return start("-S", env={"SASL_CONF_PATH": sasl_folder})


class Saslauthd:
    """A stand-in for Cyrus's password daemon, which answers only when it is told to."""

    def __init__(self, folder, sockets):
        (folder / "memcached.conf").write_text(
            f"mech_list: plain\npwcheck_method: saslauthd\nsaslauthd_path: {folder}/mux\n")
        self.env, self.sockets = {"SASL_CONF_PATH": folder}, sockets
        self.listener = sockets.enter_context(
            socket.create_server(str(folder / "mux"), family=socket.AF_UNIX))
        self.listener.settimeout(PATIENCE)

    def accept(self):
        """The connection of the next check, once its question has come."""
        check = self.sockets.enter_context(self.listener.accept()[0])
        assert b"secret" in check.recv(1000)
        return check

    @staticmethod
    def answer(check, verdict=b"OK"):
        check.sendall(struct.pack(">H", len(verdict)) + verdict)


@pytest.fixture
def saslauthd(public_folder):
    with contextlib.ExitStack() as sockets:
        yield Saslauthd(public_folder, sockets)


@pytest.fixture(params=["by_file", "by_cyrus"])
def either(request):
    return request.getfixturevalue(request.param)


def text_login(daemon, token):
    return daemon.connect().set("auth", token)


def plain(client, user="ada", password="secret"):
    return client.call(Op.SASL_AUTH, "PLAIN", value=f"\0{user}\0{password}").status


def test_a_login_opens_text_and_meta_for_its_connection_alone(by_file):
    client = by_file.connect()
    client.send(store_request("auth", "ada secret") + store_request("k", "v") + b"mg k s\r\n")
    assert [client.line() for _ in range(3)] == [b"STORED", b"STORED", b"HD s1"]
    assert client.get("auth") is None
    assert by_file.connect().ask("get k") == UNAUTHENTICATED


def test_wrong_logins_look_alike_and_are_counted(by_file):
    client = by_file.connect()
    wrong = ["ada secre", "ada secrets", "ada other", "eve secret", "ad asecret", "ada ", " ",
             "ada secret\0", "ADA secret", "ada " + "x" * 2000]
    assert {client.set("auth", token) for token in wrong} == {FAILURE}
    assert client.set("auth", "ada") == b"CLIENT_ERROR bad authentication token format"
    assert client.set("auth", "x" * 16385) == b"CLIENT_ERROR auth token too long"
    assert client.set("auth", "bob other") == b"STORED"
    stats = client.stats()
    assert (stats["auth_cmds"], stats["auth_errors"]) == (len(wrong) + 1, len(wrong))


def test_no_text_command_passes_the_gate(by_file):
    insider = by_file.connect()
    insider.set("auth", "ada secret")
    insider.set("k", "1")
    insider.send("help\r\n")
    commands = {line.split()[0] for line in insider.lines()}
    assert {b"get", b"mg", b"ms", b"stats", b"flush_all"} <= commands
    for command in commands - {b"set"}:
        with Client(by_file.address) as client:
            for arguments in b"", b"k", b"1 k", b"k 1", b"k 0 0 1", b"k 0 0 1 1", b"k 1 noreply":
                client.send(b"%b %b\r\n2\r\n" % (command, arguments))
            client.sock.shutdown(socket.SHUT_WR)
            assert set(client.read_to_end().splitlines()) == {UNAUTHENTICATED}, command
    assert insider.get("k") == b"1"


def test_no_binary_opcode_passes_the_gate(either):
    for opcode in set(range(256)) - {Op.VERSION, Op.SASL_LIST, Op.SASL_AUTH, Op.SASL_STEP}:
        with Client(either.address) as client:
            assert client.call(opcode).status == REFUSED, opcode
            assert client.read_to_end() == b""


def test_binary_login(either):
    client = either.connect()
    assert client.call(Op.VERSION).status == 0
    assert b"PLAIN" in client.call(Op.SASL_LIST).value.split()
    assert client.call(Op.SASL_STEP, "PLAIN", value="\0ada\0secret").status == REFUSED
    assert client.call(Op.SASL_AUTH, "NONSENSE", value="\0ada\0secret").status == REFUSED
    assert client.call(Op.SASL_AUTH, "ANONYMOUS", value="ada").status == REFUSED
    assert client.call(Op.SASL_AUTH, "PLAIN", value="ada").status == REFUSED
    assert [plain(client, password="wrong"), plain(client, "eve")] == [REFUSED] * 2
    assert plain(client) == 0
    assert client.call(Op.GET, "k").status == 1
    client.send(packet(Op.STAT))
    stats = dict(reply[-2:] for reply in iter(client.reply, (Op.STAT, 0, 0, 0, b"", b"", b"")))
    assert (stats[b"auth_cmds"], stats[b"auth_errors"]) == (b"7", b"6")


def test_a_failed_login_ends_an_earlier_one(either):
    client = either.connect()
    assert plain(client) == 0
    client.send(packet(Op.SASL_AUTH, "PLAIN", value="\0ada\0wrong") + packet(Op.GET, "k"))
    assert [client.reply().status for _ in range(2)] == [REFUSED] * 2


def test_logins_on_all_workers_at_once(either):
    def log_in(password):
        with Client(either.address) as client:
            return plain(client, password=password)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(log_in, ["secret", "wrong"] * 30)) == [0, REFUSED] * 30


def test_a_mechanism_with_a_challenge(by_cyrus):
    client, unfinished = by_cyrus.connect(), by_cyrus.connect()
    challenge = client.call(Op.SASL_AUTH, "CRAM-MD5")
    assert challenge.status == unfinished.call(Op.SASL_AUTH, "CRAM-MD5").status == CONTINUE
    proof = "ada " + hmac.new(b"secret", challenge.value, "md5").hexdigest()
    assert client.call(Op.SASL_STEP, "CRAM-MD5", value=proof).value == b"Authenticated"
    assert [client.call(Op.NOOP).status, unfinished.call(Op.NOOP).status] == [0, REFUSED]


def test_slow_checks_run_at_once_and_stall_no_worker(start, saslauthd):
    daemon = start("-S", "-t", 1, env=saslauthd.env)
    clients, checks = [daemon.connect() for _ in range(9)], []
    for client in clients:
        client.send(PLAIN_ADA + packet(Op.GET, "k"))
        checks.append(saslauthd.accept())
    assert daemon.connect().call(Op.VERSION).status == 0
    clients.pop().close()
    saslauthd.answer(checks.pop())
    for number in reversed(range(8)):
        saslauthd.answer(checks[number], b"NO" if number % 2 else b"OK")
        assert [clients[number].reply().status for _ in range(2)] == (
            [REFUSED, REFUSED] if number % 2 else [0, 1])


def test_checks_beyond_the_threads_wait_their_turn(start, saslauthd):
    daemon = start("-S", env=saslauthd.env)
    clients = [daemon.connect() for _ in range(70)]
    for client in clients:
        client.send(PLAIN_ADA)
    for check in [saslauthd.accept() for _ in range(64)]:
        saslauthd.answer(check)
    for _ in range(6):
        saslauthd.answer(saslauthd.accept())
    assert {client.reply().status for client in clients} == {0}


def test_a_check_that_never_ends_does_not_hold_up_a_stop(start, saslauthd):
    daemon = start("-S", env=saslauthd.env)
    daemon.connect().send(PLAIN_ADA)
    saslauthd.accept()
    daemon.stop()


@pytest.mark.parametrize("name", ["sasldb", "missing", "passwords"])
def test_cyrus_checks_whom_the_sasl_password_file_does_not_list(start, sasl_folder, name):
    (sasl_folder / "passwords").write_text("bob:other\n")
    client = start("-S", env={"SASL_CONF_PATH": sasl_folder,
                              "MEMCACHED_SASL_PWDB": sasl_folder / name}).connect()
    assert [plain(client, password="wrong"), plain(client)] == [REFUSED, 0]


def test_sasl_conf_path_may_name_the_file(start, sasl_folder):
    assert plain(start("-S", env={"SASL_CONF_PATH": sasl_folder / "memcached.conf"}).connect()) == 0


def test_sasl_from_a_password_file(start, passwords):
    passwords.write_text(f"ada@{socket.gethostname()}:secret\n"
                         "bob:other:::::::\neve@elsewhere:third")
    client = start("-S", env={"MEMCACHED_SASL_PWDB": passwords}).connect()
    assert [plain(client), plain(client, "bob", "other"), plain(client, "eve", "third")] == [
        0, 0, REFUSED]


@pytest.mark.parametrize("text", [
    "ada:a b:c\nbob:é", "ada:a b:c\r\nbob:é\r\n", "\ufeffada:a b:c\nbob:é\n",
    "\n\nada:a b:c\n \t\n\r\nbob:é\n\n", "  ada : a b:c \t\n#eve:old\nbob:\té\n",
    "ada:older\nada:a b:c\n\ufeffbob:é\n"])
def test_the_file_as_people_save_it(start, passwords, text):
    passwords.write_bytes(text.encode())
    daemon = start("-Y", passwords)
    assert [text_login(daemon, token) for token in ("ada a b:c", "bob é", "#eve old")] == [
        b"STORED", b"STORED", FAILURE]


@pytest.mark.parametrize("text, cause", [
    (b"a:b\n\nhunter2\n", "line 3"), (b"a:b\r\n:hunter2", "line 2"), (b"hunter2:\n", "line 1"),
    (b"a:" + b"hunter2" * 200, "line 1"), ("a:hunter2".encode("utf-16"), "UTF-8"),
    (b"a:hunter2\rb:c\r", "line ends"), (b"\n# nobody\n", "no user:password")])
def test_a_bad_line_is_named_but_not_shown(passwords, text, cause):
    passwords.write_bytes(text)
    message = refusal("-Y", passwords)
    assert str(passwords) in message and cause in message and "hunter2" not in message


def test_sighup_takes_a_whole_new_file_or_nothing(by_file, passwords):
    def reload(text, message):
        passwords.write_text(text)
        by_file.process.send_signal(signal.SIGHUP)
        wait_until(lambda: message in by_file.stderr, message)
        return [text_login(by_file, token) for token in ("ada secret", "eve new")]

    client = by_file.connect()
    client.set("auth", "ada secret")
    assert reload("eve:new\nbroken\n", "line 2") == [b"STORED", FAILURE]
    assert reload("eve:new\n", "read again") == [FAILURE, b"STORED"]
    assert client.ask("mn") == b"MN"


def rewrite(path, text):
    path.write_text(text)


def rename_into_place(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


def switch_a_link(path, text):
    """As Kubernetes updates a secret."""
    path.with_name("target").write_text(text)
    path.with_name("link").symlink_to("target")
    path.with_name("link").rename(path)


def let_it_look(daemon, message):
    wait_until(lambda: daemon.advance(0.5) or message in daemon.stderr, message)


@pytest.mark.parametrize("change, sasl", [
    (rewrite, False), (rename_into_place, False), (switch_a_link, False), (rewrite, True)])
def test_a_changed_file_takes_effect_by_itself(start, passwords, change, sasl):
    flags = ["-S"] if sasl else ["-Y", passwords]
    daemon = start(*flags, clock=True, env={"MEMCACHED_SASL_PWDB": passwords})
    change(passwords, "ada:SECRET\nbob:other\n")  # The size stays, and maybe the time.
    let_it_look(daemon, "read again")
    client = daemon.connect()
    assert [plain(client), plain(client, password="SECRET")] == [REFUSED, 0]


def test_a_broken_missing_or_unfinished_file_changes_nothing(start, passwords):
    def check_old_passwords_stand(cause):
        let_it_look(daemon, f"{cause}; the old passwords stand")
        assert [text_login(daemon, token) for token in ("ada secret", "eve n")] == [
            b"STORED", FAILURE]

    daemon = start("-Y", passwords, clock=True)
    with passwords.open("w") as unfinished:
        print("eve:n", end="", file=unfinished, flush=True)
        check_old_passwords_stand("still being written")
        print("ew\nbob", end="", file=unfinished)
    check_old_passwords_stand("line 2: expected user:password")
    passwords.unlink()
    check_old_passwords_stand("No such file or directory")
    passwords.write_text("eve:new")
    let_it_look(daemon, "read again")
    assert text_login(daemon, "eve new") == b"STORED"
    assert daemon.stderr.count("line 2") == 1
