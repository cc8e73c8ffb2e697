"""Runs mixed traffic for a long time. Fails on a wrong value, or if the server keeps growing."""

import argparse
import random
import signal
import socket
import statistics
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from figures import Failure
from server import Server, memcached_command

CLIENTS = 8
KEYS_PER_CLIENT = 4000
CACHE_MB = 32
FLASH_MB = 48  # less than the clients keep alive, so that pages are compacted and evicted
GROWTH_MB = 2  # what resident memory may gain after the warm-up
EXPIRY_SLACK = 2  # seconds; a server may keep time in whole seconds
BINARY_HEADER = struct.Struct(">BBHBxHI12x")


def make_source() -> bytes:
    """Values are pieces of this: a megabyte of noise, and one of text that compresses well."""
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(4, 16)).hex().encode() for _ in range(200)]
    return rng.randbytes(1 << 20) + b" ".join(rng.choices(words, k=50_000))


SOURCE = make_source()


class TextLink:
    """A connection. Subclasses speak the other protocols."""

    def __init__(self, server: Server):
        self.socket = server.connect()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def ask(self, request: bytes, *allowed: bytes) -> list[bytes]:
        """The words of the reply's first line, which starts with one of the allowed ones."""
        self.socket.sendall(request + b"\r\n")
        words = self.replies.readline().split()
        if not words or words[0] not in allowed:
            raise Failure(f"{request[:60]!r} was answered with {b' '.join(words)[:80]!r}")
        return words

    def block(self, size: bytes, ending: bytes) -> bytes:
        value = self.replies.read(int(size))
        if (found := self.replies.read(len(ending))) != ending:
            raise Failure(f"a value ended with {found!r}")
        return value

    def get(self, key: bytes) -> bytes | None:
        words = self.ask(b"get " + key, b"VALUE", b"END")
        return self.block(words[3], b"\r\nEND\r\n") if words[0] == b"VALUE" else None

    def set(self, key: bytes, value: bytes, ttl: int) -> None:
        self.ask(b"set %b 0 %d %d\r\n%b" % (key, ttl, len(value), value), b"STORED")

    def append(self, key: bytes, value: bytes) -> bool:
        request = b"append %b 0 0 %d\r\n%b" % (key, len(value), value)
        return self.ask(request, b"STORED", b"NOT_STORED") == [b"STORED"]

    def delete(self, key: bytes) -> None:
        self.ask(b"delete " + key, b"DELETED", b"NOT_FOUND")


class MetaLink(TextLink):
    def get(self, key: bytes) -> bytes | None:
        words = self.ask(b"mg %b v" % key, b"VA", b"EN")
        return self.block(words[1], b"\r\n") if words[0] == b"VA" else None

    def set(self, key: bytes, value: bytes, ttl: int) -> None:
        self.ask(b"ms %b %d T%d\r\n%b" % (key, len(value), ttl, value), b"HD")

    def append(self, key: bytes, value: bytes) -> bool:
        return self.ask(b"ms %b %d MA\r\n%b" % (key, len(value), value), b"HD", b"NS") == [b"HD"]

    def delete(self, key: bytes) -> None:
        self.ask(b"md " + key, b"HD", b"NF")


class BinaryLink(TextLink):
    GET, SET, DELETE, APPEND = 0x00, 0x01, 0x04, 0x0e
    NOT_FOUND, NOT_STORED = 1, 5

    def call(self, opcode: int, key: bytes, extras: bytes = b"", value: bytes = b"",
             refusal: int | None = None) -> bytes | None:
        """The reply's value, or None if its status is the one refusal allowed."""
        body = extras + key + value
        self.socket.sendall(
            BINARY_HEADER.pack(0x80, opcode, len(key), len(extras), 0, len(body)) + body)
        header = self.replies.read(BINARY_HEADER.size)
        if len(header) < BINARY_HEADER.size:
            raise Failure("the server closed a connection")
        magic, echo, key_size, extras_size, status, size = BINARY_HEADER.unpack(header)
        if (magic, echo) != (0x81, opcode) or status not in (0, refusal):
            raise Failure(f"opcode {opcode} on {key!r} was answered with {header.hex()}")
        body = self.replies.read(size)
        return None if status else body[extras_size + key_size:]

    def get(self, key: bytes) -> bytes | None:
        return self.call(self.GET, key, refusal=self.NOT_FOUND)

    def set(self, key: bytes, value: bytes, ttl: int) -> None:
        self.call(self.SET, key, struct.pack(">II", 0, ttl), value)

    def append(self, key: bytes, value: bytes) -> bool:
        return self.call(self.APPEND, key, value=value, refusal=self.NOT_STORED) is not None

    def delete(self, key: bytes) -> None:
        self.call(self.DELETE, key, refusal=self.NOT_FOUND)


@dataclass
class Written:
    pieces: list[slice]  # of SOURCE
    gone_by: float

    @property
    def value(self) -> bytes:
        return b"".join(SOURCE[piece] for piece in self.pieces)


class Client:
    """Alone in writing its keys, so it knows the only value that each may have."""

    def __init__(self, server: Server, number: int):
        self.server = server
        self.random = random.Random(number)
        self.keys = [b"%d:%d:" % (number, key) + b"k" * self.random.randrange(60)
                     for key in range(KEYS_PER_CLIENT)]
        self.written: dict[bytes, Written] = {}
        self.requests = self.hits = 0

    def random_piece(self, largest: int) -> slice:
        size = int(largest ** self.random.random())
        start = self.random.randrange(len(SOURCE) - size)
        return slice(start, start + size)

    def check(self, link: TextLink, key: bytes) -> None:
        asked = time.monotonic()
        value, written = link.get(key), self.written.get(key)
        if value is None:
            self.written.pop(key, None)  # evicted or expired; it must not come back
        elif written is None or asked > written.gone_by:
            raise Failure(f"{key!r} was read after it was deleted, evicted or expired")
        elif value != written.value:
            raise Failure(f"{key!r} has a wrong value of {len(value)} bytes: {value[:40]!r}")
        else:
            self.hits += 1

    def request(self, link: TextLink) -> None:
        key, dice = self.random.choice(self.keys), self.random.random()
        if dice < 0.5:
            self.check(link, key)
        elif dice < 0.9:
            piece = self.random_piece(900_000 if dice < 0.51 else 20_000)
            ttl = self.random.choice((0, 0, 1, 5, 60, 3600))
            link.set(key, SOURCE[piece], ttl)
            gone_by = time.monotonic() + ttl + EXPIRY_SLACK if ttl else float("inf")
            self.written[key] = Written([piece], gone_by)
        elif dice < 0.95:
            piece = self.random_piece(500)
            if link.append(key, SOURCE[piece]):
                if key not in self.written:
                    raise Failure(f"an append found {key!r} after it was deleted or evicted")
                self.written[key].pieces.append(piece)
        else:
            link.delete(key)
            self.written.pop(key, None)
        self.requests += 1

    def run(self, stop: threading.Event, pause: float) -> None:
        """One short connection after another. Some hang up in the middle of a value."""
        try:
            while not stop.is_set():
                link = self.random.choice((TextLink, MetaLink, BinaryLink))(self.server)
                for _ in range(self.random.randrange(200)):
                    self.request(link)
                    if stop.wait(pause):
                        break
                if not isinstance(link, BinaryLink) and self.random.random() < 0.2:
                    link.socket.sendall(b"set abandoned 0 0 5000\r\n" + SOURCE[:2000])
                link.close()
        finally:
            stop.set()


def descriptors(server: Server) -> int:
    return len(list((server.proc / "fd").iterdir()))


def watch(server: Server, clients: list[Client], seconds: float,
          stop: threading.Event) -> list[float]:
    """Returns resident memory at 60 even steps, and prints a line for every fourth."""
    samples: list[float] = []
    while len(samples) < 60 and not stop.wait(seconds / 60):
        samples.append(server.resident_mb())
        if len(samples) % 4 == 0:
            print(f"{len(samples) * seconds / 60:6.0f} s {samples[-1]:7.1f} MB "
                  f"{descriptors(server):4} descriptors "
                  f"{sum(client.requests for client in clients):12,} requests", flush=True)
    return samples


def soak(server: Server, seconds: float, rate: int, flash: bool) -> None:
    server.ask("version")
    server.settle()
    at_rest = descriptors(server)
    clients, stop = [Client(server, number) for number in range(CLIENTS)], threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        runs = [pool.submit(client.run, stop, CLIENTS / rate if rate else 0) for client in clients]
        try:
            samples = watch(server, clients, seconds, stop)
        finally:
            stop.set()
    server.check_running()
    for finished in runs:
        finished.result()

    time.sleep(1)  # for the server to see the last connections close
    if (left := descriptors(server)) > at_rest:
        raise Failure(f"descriptors grew from {at_rest} to {left}")
    hits = sum(client.hits for client in clients)
    proofs = ("get_extstore", "extstore_page_reclaims") if flash else ("evictions",)
    if hits == 0 or any(server.stat(name) == 0 for name in proofs):
        raise Failure("too little traffic to fill the cache: raise the time or the rate")
    compresses = "STAT compress on" in server.ask("stats settings", b"END\r\n")
    if compresses and 0 in map(server.stat, ("compressed_items", "decompressed_items")):
        raise Failure("no items were compressed and made plain again")
    warm, late = max(samples[:30]), statistics.median(samples[-10:])
    if late > warm + GROWTH_MB:
        raise Failure(f"resident memory grew from {warm:.1f} to {late:.1f} MB after the warm-up")
    server.stop()
    print(f"Passed: {hits:,} values were right; {warm:.1f} MB when warm, {late:.1f} MB at the end")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--rate", type=int, default=0, help="most requests a second; 0 is no limit")
    parser.add_argument("--flash", action="store_true", help="give the server a flash tier")
    options = parser.parse_args()
    if options.seconds <= 0 or options.rate < 0:
        parser.error("--seconds must be above 0, and --rate may not be negative")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped
    flags = f"-m {CACHE_MB}" + f" -o ext_path=flash:{FLASH_MB}m" * options.flash
    try:
        with Server(memcached_command(options.binary, flags, threads=4)) as server:
            soak(server, options.seconds, options.rate, options.flash)
    except (Failure, OSError) as failure:
        sys.exit(f"The soak failed: {failure}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


if __name__ == "__main__":
    main()
