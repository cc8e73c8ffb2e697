"""What the black-box tests share: a daemon to start, a raw client, and a few helpers.

MEMCACHED names the binary under test, MEMCACHED_CLOCK its twin with a movable clock, and
STOCK_MEMCACHED the original to compare with. SANITIZED=1 says that memory figures mean nothing.
Tests get their daemons from the fixtures in conftest.py, which also stop them.
"""
import contextlib
import os
import random
import re
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
import time
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
MEMCACHED = Path(os.environ.get("MEMCACHED", ROOT / "memcached")).absolute()
MEMCACHED_CLOCK = Path(
    os.environ.get("MEMCACHED_CLOCK", MEMCACHED.parent / "t/memcached-clock")).absolute()
STOCK_MEMCACHED = Path(os.environ.get("STOCK_MEMCACHED", "/usr/bin/memcached")).absolute()
SANITIZED = os.environ.get("SANITIZED") == "1"
IS_ROOT = os.geteuid() == 0

HOST = "127.0.0.1"
KB, MB = 1 << 10, 1 << 20
# Seconds until a wait counts as a hang. No test measures speed by it.
PATIENCE = int(os.environ.get("PATIENCE", 20))
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")

_port_claims = []


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Poll until condition() gives a true value, and return that value."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def free_port():
    """A loopback port that is free, and that no other test process will be given.

    It lies below the ephemeral range, so no outgoing connection takes it meanwhile. The claim
    is an abstract Unix socket, which lasts as long as this process.
    """
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0quickslab-test-port-{port}")
            socket.create_server((HOST, port)).close()
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    raise RuntimeError("no free port")


def open_socket(address):
    """Connect to (host, port), or to the path of a Unix socket."""
    if isinstance(address, tuple):
        sock = socket.create_connection(address, PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    with contextlib.ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        sock.settimeout(PATIENCE)
        sock.connect(str(address))
        on_failure.pop_all()
        return sock


def accepts(address):
    """Whether something listens at the address."""
    try:
        open_socket(address).close()
    except (ConnectionError, FileNotFoundError):
        return False
    return True


def run(*command, check=True, env=None, timeout=3 * PATIENCE, **options):
    """Run a program to its end and capture its output as text. env adds to the environment."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="replace", env=environment(env), timeout=timeout, **options)
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    assert not check or done.returncode == 0, (
        f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def environment(additions):
    return {**os.environ, **{name: str(value) for name, value in (additions or {}).items()}}


def php_command(code, ini=None):
    """The command line that runs PHP code (without an opening tag) under the given settings."""
    settings = {"display_errors": "stderr", "error_reporting": -1, **(ini or {})}
    return ["php", *(f'-d{name}="{value}"' for name, value in settings.items()), "-r", code]


def run_php(code, ini=None, env=None):
    """Run PHP code and return what it printed. A warning fails the test."""
    done = run(*php_command(code, ini), env=env)
    assert not done.stderr, done.stderr
    return done.stdout


def as_bytes(text):
    return text if isinstance(text, bytes) else str(text).encode()


def store_request(key, value, verb="set", flags=0, ttl=0, noreply=False):
    """The bytes of one text storage command."""
    value = as_bytes(value)
    return b"%b %b %d %d %d%b\r\n%b\r\n" % (as_bytes(verb), as_bytes(key), flags, ttl, len(value),
                                            b" noreply" * noreply, value)


class Op(IntEnum):
    """Opcodes of the binary protocol."""
    (GET, SET, ADD, REPLACE, DELETE, INCR, DECR, QUIT, FLUSH, GETQ, NOOP, VERSION, GETK, GETKQ,
     APPEND, PREPEND, STAT, SETQ, ADDQ, REPLACEQ, DELETEQ, INCRQ, DECRQ, QUITQ, FLUSHQ, APPENDQ,
     PREPENDQ) = range(0x1b)
    TOUCH, GAT, GATQ = range(0x1c, 0x1f)
    SASL_LIST, SASL_AUTH, SASL_STEP, GATK, GATKQ = range(0x20, 0x25)


BINARY_HEADER = struct.Struct(">BBHBxHIIQ")


def packet(opcode, key=b"", extras=b"", value=b"", cas=0, opaque=0):
    """The bytes of one binary request."""
    key = as_bytes(key)
    body = extras + key + as_bytes(value)
    return BINARY_HEADER.pack(0x80, opcode, len(key), len(extras), 0, len(body), opaque, cas) + body


class Reply(NamedTuple):
    """One binary reply."""
    opcode: int
    status: int
    opaque: int
    cas: int
    extras: bytes
    key: bytes
    value: bytes


class Client:
    """One raw connection. It takes str or bytes, and returns bytes."""

    def __init__(self, address, tls=None):
        """tls is an ssl.SSLContext, for a connection that starts with a handshake."""
        self.sock = open_socket(address)
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname="localhost")
        self.file = self.sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.file.close()
        self.sock.close()

    def send(self, data):
        self.sock.sendall(as_bytes(data))

    def read(self, count):
        data = self.file.read(count)
        assert len(data) == count, f"closed after {len(data)} of {count} bytes: {data[:200]!r}"
        return data

    def line(self):
        """The next line, without its CRLF or LF."""
        line = self.file.readline()
        assert line.endswith(b"\n"), f"closed before the end of a line: {line[:200]!r}"
        return line[:-1].removesuffix(b"\r")

    def lines(self, last=b"END"):
        """The lines before the given one."""
        found = []
        while (line := self.line()) != last:
            assert not re.match(rb"(CLIENT_|SERVER_)?ERROR", line), line
            found.append(line)
        return found

    def read_to_end(self):
        """All that comes until the server closes or resets the connection."""
        data = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while piece := self.file.read1(MB):
                data += piece
        return bytes(data)

    def ask(self, command):
        """Send a line, adding CRLF, and return the first line of the reply."""
        self.send(as_bytes(command) + b"\r\n")
        return self.line()

    def set(self, key, value, **fields):
        """Store a value, with the fields of store_request(), and return the reply line."""
        self.send(store_request(key, value, **fields))
        return self.line()

    def set_many(self, items, **fields):
        """Store (key, value) pairs in a pipeline; every one must succeed."""
        requests = [store_request(key, value, **fields) for key, value in items]
        for start in range(0, len(requests), 2000):  # The replies must fit the socket's buffer.
            batch = requests[start:start + 2000]
            self.send(b"".join(batch))
            assert {self.line() for _ in batch} == {b"STORED"}

    def get_many(self, keys):
        """A dict of the keys that were found."""
        self.send(b"get %b\r\n" % b" ".join(map(as_bytes, keys)))
        found = {}
        while (line := self.line()) != b"END":
            assert line.startswith(b"VALUE "), line
            _, key, _, size = line.split(b" ")
            found[key] = self.read(int(size))
            assert self.read(2) == b"\r\n"
        return found

    def get(self, key):
        """The value, or None."""
        return self.get_many([key]).get(as_bytes(key))

    def stats(self, report=""):
        """A `stats` report as a dict from str to int, or to str where the value is no integer."""
        self.send(f"stats {report}".strip() + "\r\n")
        rows = (line.decode().split(" ", 2) for line in self.lines())
        return {name: int(value) if re.fullmatch(r"-?\d+", value) else value
                for _, name, value in rows}

    def reply(self):
        """The next binary reply."""
        magic, opcode, key_size, extras_size, status, size, opaque, cas = BINARY_HEADER.unpack(
            self.read(BINARY_HEADER.size))
        assert magic == 0x81
        body, value_start = self.read(size), extras_size + key_size
        return Reply(opcode, status, opaque, cas,
                     body[:extras_size], body[extras_size:value_start], body[value_start:])

    def call(self, opcode, *fields, **named_fields):
        """Send one binary request, with the fields of packet(), and return its reply."""
        self.send(packet(opcode, *fields, **named_fields))
        return self.reply()


class Daemon:
    """A server process that is listening by the time the constructor returns.

    By default it gets `-l 127.0.0.1 -p -1` (any free port), and `-u root` under root, before the
    given flags. port=N fixes the port; port=None, listen=None and user=None leave those flags
    out. unix=PATH serves that socket instead. clock=True starts the twin with a movable clock.
    wrapper is a command that executes the daemon, such as prlimit.
    """

    def __init__(self, *flags, binary=None, port=-1, listen=HOST, user="root", unix=None,
                 clock=False, env=None, wrapper=()):
        self._folder = tempfile.TemporaryDirectory(prefix="quickslab-")
        os.chmod(self._folder.name, 0o777)  # The daemon may write here as another user.
        self._log = Path(self._folder.name, "stderr")
        self._port_file = Path(self._folder.name, "ports")
        self._clients = []
        self._has_ended = False
        self.unix = unix

        defaults = {"-s": unix} if unix else {"-l": listen, "-p": port}
        defaults["-u"] = user if IS_ROOT else None
        command = [*wrapper, binary or (MEMCACHED_CLOCK if clock else MEMCACHED)]
        command += [word for pair in defaults.items() if pair[1] is not None for word in pair]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (*command, *flags)], bufsize=0, stderr=log,
                stdin=subprocess.PIPE if clock else subprocess.DEVNULL,
                stdout=subprocess.PIPE if clock else log,
                env=environment({"MEMCACHED_PORT_FILENAME": self._port_file, **(env or {})}))
        self.pid = self.process.pid
        try:
            wait_until(self._is_listening, "the daemon to listen")
        except BaseException:
            self.kill()
            raise

    def _is_listening(self):
        assert self.process.poll() is None, (
            f"the daemon exited with {self.process.returncode}:\n{self.stderr}")
        return accepts(self.unix) if self.unix else self._port_file.exists()

    def ports(self, kind="TCP INET"):
        """The ports of one kind ("TCP INET", "UDP INET6", ...) that the daemon announced."""
        return [int(port) for port in re.findall(rf"{kind}: (\d+)\n", self._port_file.read_text())]

    @property
    def port(self):
        return self.ports()[0]

    @property
    def address(self):
        return self.unix or (HOST, self.port)

    @property
    def server(self):
        """The address as host:port."""
        return f"{HOST}:{self.port}"

    @property
    def stderr(self):
        """The log. A thread writes it, so this waits until that has nothing left to do."""
        wait_until(lambda: not self._is_logging(), "the log to be written")
        return self._log.read_text(errors="replace")

    def _is_logging(self):
        with contextlib.suppress(OSError):  # A thread, or the daemon, has ended.
            for thread in self.proc("task").iterdir():
                if re.search(r"\(mc-log\) [RD]", (thread / "stat").read_text()):
                    return True
        return False

    def connect(self, tls=None):
        """A new client, which is closed with the daemon at the latest."""
        self._clients.append(Client(self.address, tls))
        return self._clients[-1]

    def stats(self, report=""):
        """Client.stats(), over a connection of its own."""
        with Client(self.address) as client:
            return client.stats(report)

    def proc(self, name):
        """The path of an entry in the daemon's /proc folder."""
        return Path("/proc", str(self.pid), name)

    def rss(self, peak=False):
        """Anonymous resident memory in bytes: now, or the most so far. That leaves out the
        shared libraries, whose pages stay once they have been read."""
        status = self.proc("status").read_text()
        fields = dict(re.findall(r"(\w+):\s*(\d+) kB", status))
        return (int(fields["VmHWM" if peak else "VmRSS"]) - int(fields["RssFile"])) * KB

    def advance(self, seconds):
        """Let time pass. Needs clock=True."""
        self._move_clock("advance", seconds)

    def step_wall(self, seconds):
        """Step the wall clock alone. Needs clock=True."""
        self._move_clock("step-wall", seconds)

    def _move_clock(self, verb, seconds):
        self.process.stdin.write(f"{verb} {round(seconds * 1000)}\n".encode())
        assert self.process.stdout.readline() == b"ok\n", self.stderr

    def stop(self, how=signal.SIGTERM):
        """Signal the daemon and wait() for it. Does nothing after stop(), wait() or kill()."""
        if not self._has_ended:
            self.process.send_signal(how)
            self.wait()

    def wait(self):
        """Wait for the exit, which must have status 0 and leave no sanitizer report."""
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.kill()
        assert status == 0, f"the daemon exited with {status}:\n{self.stderr}"
        assert not SANITIZER_REPORT.search(self.stderr), self.stderr

    def kill(self):
        """End the daemon at once, and check nothing."""
        self._has_ended = True
        with self.process:
            self.process.kill()
        for client in self._clients:
            client.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._folder:
            try:
                self.stop()
            finally:
                print(self.stderr[-4000:], end="")  # pytest shows it if the test fails.


class Certificates:
    """A CA (.ca) and, signed by it, .server_cert/.server_key and .client_cert/.client_key."""

    def __init__(self, folder):
        self.folder = folder
        self.ca, self.ca_key = self._make("ca")
        self.server_cert, self.server_key = self.issue("server")
        self.client_cert, self.client_key = self.issue("client")

    def _make(self, name, *options):
        cert, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
            "-nodes", "-days", 2, "-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options)
        return cert, key

    def issue(self, name):
        """The paths of a new certificate for localhost, with that common name, and of its key."""
        return self._make(name, "-CA", self.ca, "-CAkey", self.ca_key,
                          "-addext", "basicConstraints=CA:FALSE",
                          "-addext", f"subjectAltName=DNS:localhost,IP:{HOST},IP:::1")

    @property
    def server_flags(self):
        """The flags that make a daemon serve TLS."""
        return ["-Z", "-o", f"ssl_chain_cert={self.server_cert},ssl_key={self.server_key}"]

    def client_context(self, with_certificate=False):
        """An ssl.SSLContext that trusts the CA."""
        context = ssl.create_default_context(cafile=self.ca)
        if with_certificate:
            context.load_cert_chain(self.client_cert, self.client_key)
        return context
