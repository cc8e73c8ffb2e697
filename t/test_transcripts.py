r"""Plays each file of transcripts/ against a fresh daemon whose clock moves only when told to.

    # comment
    > text              send text and CRLF          >> text    send text alone
    < text              expect text and CRLF        << text    expect text alone
    >x hex              send bytes                  <x hex     expect bytes
    ! options -I 2k -C  the daemon's flags; must come first
    ! advance 3s        let time pass (ms, s or d)
    ! step-wall -3600s  step the wall clock alone
    ! stats a=1 b=2     check fields of `stats`
    ! closed            expect that the server has hung up
    ! connect           go on with a new connection

In text:
    \r \n \\ \{ \xNN    escapes
    {250*k}             k, 250 times
    {name}              a decimal number: the first expectation captures it, later uses repeat it
    {now+N} {now-N}     the daemon's Unix time, shifted by N seconds
    {_} {...}           in an expectation: any number; any text up to the end of the line
Hex is groups of digits, "quoted text", ?? for any byte, {name} and {_} as 8 bytes and {now+N} as
4, all big-endian.

Adjacent sends form one pipeline. A reply that no line expects fails the test.
"""
import contextlib
import fcntl
import random
import re
import select
import shlex
import socket
import termios
import time
from pathlib import Path

import pytest

from harness import MB, PATIENCE, open_socket

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))
ESCAPES = {"r": "\r", "n": "\n", "\\": "\\", "{": "{"}
SECONDS = {"ms": 0.001, "s": 1, "d": 86400}


def unescape(text):
    def replace(match):
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else ESCAPES[match[1]]
    return re.sub(r"\\(x\w\w|.)", replace, text).encode("latin-1")


def text_parts(text):
    """Yield bytes for each literal stretch, and a str for each {placeholder}."""
    for literal, braced in re.findall(r"((?:\\.|[^\\{])+)|\{([^}]*)\}", text):
        if repeat := re.fullmatch(r"(\d+)\*(.*)", braced):
            yield unescape(repeat[2]) * int(repeat[1])
        else:
            yield braced or unescape(literal)


def hex_parts(text):
    """As text_parts; a byte that may be anything is the placeholder "??"."""
    for quoted, braced, byte in re.findall(r'"([^"]*)"|\{([^}]*)\}|(\S\S?)', text):
        if quoted:
            yield from text_parts(quoted)
        else:
            yield braced or (byte if byte == "??" else bytes.fromhex(byte))


def duration(text):
    amount, unit = re.fullmatch(r"([-+]?\d+)(ms|s|d)", text).groups()
    return int(amount) * SECONDS[unit]


def no_cuts(size):
    return []


def every_byte(size):
    """In a long send: every byte near either end, and a hundred places between."""
    if size <= 3000:
        return range(1, size)
    return [*range(1, 300), *range(300, size - 300, size // 100), *range(size - 300, size)]


def random_cuts(size):
    """Pieces that hold whole requests followed by part of the next."""
    return sorted(random.Random(size).sample(range(1, size), min(size // 12, 50)))


class Wire:
    """A connection that can deliver a send in pieces, and match replies as they come."""

    def __init__(self, address):
        self.sock = open_socket(address)
        self.unread = bytearray()

    def receive(self):
        """Wait for more bytes. False once the server has hung up."""
        try:
            data = self.sock.recv(MB)
        except ConnectionResetError:
            return False
        self.unread += data
        return bool(data)

    def send(self, data, cuts):
        # A server may hang up halfway through; the expectations decide whether it should have.
        with contextlib.suppress(ConnectionError):
            for start, end in zip([0, *cuts], [*cuts, len(data)]):
                if start:
                    self.wait_until_taken()
                self.sock.sendall(data[start:end])

    def wait_until_taken(self):
        """On a Unix socket, the send queue empties only when the peer has read it."""
        deadline = time.monotonic() + PATIENCE
        while any(fcntl.ioctl(self.sock, termios.TIOCOUTQ, bytes(4))):
            assert time.monotonic() < deadline, "the server stopped reading"
            if select.select([self.sock], [], [], 0.00002)[0] and not self.receive():
                return

    def take(self, count):
        while len(self.unread) < count:
            assert self.receive(), f"the server hung up after {bytes(self.unread[:200])}"
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def take_run(self, pattern):
        """Take the bytes that match, once a byte that does not has arrived."""
        while (length := re.match(pattern, self.unread).end()) == len(self.unread):
            assert self.receive(), f"the server hung up after {bytes(self.unread[:200])}"
        return self.take(length)

    def expect(self, wanted):
        while len(self.unread) < len(wanted) and wanted.startswith(self.unread) and self.receive():
            pass
        if not self.unread.startswith(wanted):
            raise AssertionError(f"wanted {wanted[:200]}, got {bytes(self.unread[:200])}")
        self.take(len(wanted))

    def expect_end(self):
        while not self.unread and self.receive():
            pass
        assert not self.unread, f"unexpected reply: {bytes(self.unread[:200])}"

    def finish(self):
        """Hang up, and check that no reply is left over."""
        with self.sock:
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_WR)
            self.expect_end()


class Player:
    """Runs the lines of one transcript."""

    def __init__(self, daemon, cuts):
        self.daemon, self.cuts = daemon, cuts
        self.wire = Wire(daemon.address)
        self.pipeline = b""
        self.numbers = {}

    def play(self, line):
        mark, _, text = line.partition(" ")
        is_hex = mark.endswith("x")
        if mark == "!":
            self.flush()
            self.obey(*text.split())
            return
        parts = hex_parts(text) if is_hex else text_parts(text + r"\r\n" * (len(mark) == 1))
        if mark in (">", ">>", ">x"):
            self.pipeline += b"".join(self.encode(part, is_hex) for part in parts)
            return
        assert mark in ("<", "<<", "<x"), "unknown kind of line"
        self.flush()
        for part in parts:
            self.match(part, is_hex)

    def flush(self):
        if self.pipeline:
            self.wire.send(self.pipeline, self.cuts(len(self.pipeline)))
            self.pipeline = b""

    def encode(self, part, is_hex):
        if isinstance(part, bytes):
            return part
        if shift := re.fullmatch(r"now([-+]\d+)", part):
            number, width = self.daemon.stats()["time"] + int(shift[1]), 4
        else:
            number, width = self.numbers[part], 8
        return number.to_bytes(width, "big") if is_hex else b"%d" % number

    def match(self, part, is_hex):
        if part == "??":
            self.wire.take(1)
        elif part == "...":
            self.wire.take_run(rb"[^\r\n]*")
        elif isinstance(part, bytes) or not part.isidentifier():
            self.wire.expect(self.encode(part, is_hex))
        else:
            number = self.take_number(is_hex)
            if part != "_":
                assert self.numbers.setdefault(part, number) == number

    def take_number(self, is_hex):
        if is_hex:
            return int.from_bytes(self.wire.take(8), "big")
        digits = self.wire.take_run(rb"\d*")
        assert digits, f"wanted a number, got {bytes(self.wire.unread[:200])}"
        return int(digits)

    def obey(self, directive, *words):
        if directive == "advance":
            self.daemon.advance(duration(*words))
        elif directive == "step-wall":
            self.daemon.step_wall(duration(*words))
        elif directive == "stats":
            wanted, stats = dict(word.split("=") for word in words), self.daemon.stats()
            assert {name: str(stats.get(name)) for name in wanted} == wanted
        elif directive == "closed":
            self.wire.expect_end()
        else:
            assert directive == "connect", "unknown directive"
            self.wire.finish()
            self.wire = Wire(self.daemon.address)


@pytest.mark.parametrize("cuts", [no_cuts, every_byte, random_cuts])
@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_transcript(start, tmp_path, path, cuts):
    lines = [(number, line) for number, line in enumerate(path.read_text().splitlines(), 1)
             if line.strip() and not line.startswith("#")]
    flags = shlex.split(lines.pop(0)[1])[2:] if lines[0][1].startswith("! options ") else []
    unix = None if cuts is no_cuts else tmp_path / "s"
    player = Player(start(*flags, clock=True, unix=unix), cuts)
    for number, line in [*lines, ("end", "! connect")]:
        try:
            player.play(line)
        except (AssertionError, OSError) as error:
            place = f"{path.name}:{number}: {line[:100]}"
            raise pytest.fail.Exception(f"{place}\n{error}", pytrace=False) from None
    player.wire.finish()
