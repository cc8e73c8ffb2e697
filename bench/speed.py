"""The speed group: keys served per second of the server's CPU."""

import contextlib
import json
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from figures import AHEAD, Failure, Figure, Target, at_most, at_most_times, times
from lab import (BOTH, FULL, OURS, PREVIOUS, REDIS, SMALL, STOCK, Dataset, Lab, Readings, Workload,
                 import_package)
from server import HOST, MB, Server, find_program, run

RATE = "M keys/CPU s"
KEY_SIZE = 20
GET_100 = "--multi 100 --depth 1"
ONE_AT_A_TIME = "--depth 1 --connections 64"
LARGE_MB = 512  # what the caches of large values hold, far more than a CPU's cache does

MEDIUM = Dataset(1_000_000, "--key-size 40 --value-size 300")
HOT = Dataset(10_000)
KILOBYTE = Dataset(500_000, "--value-size 1000")
COUNTERS = Dataset(fill="--op incr")
TLS = Dataset(shape="--transport tls", flags="-m 1024 -Z -o ssl_chain_cert=tls.pem,ssl_key=tls.key")


def millions(readings: Readings) -> float:
    return readings["keys_per_cpu_second"] / 1e6


@dataclass(frozen=True)
class Floor:
    """A comparison with bench/floor, for text gets."""

    target: Target | None = None
    value_size: int = 32
    megabytes: int = 0
    keys_per_get: int = 1

    def start(self, lab: Lab) -> Server:
        hit = len(f"VALUE {'k' * KEY_SIZE} 0 {self.value_size}\r\n\r\n") + self.value_size
        reply_size = self.keys_per_get * hit + len("END\r\n")
        options = f"--reply-size {reply_size} --memory {self.megabytes}"
        return Server([lab.program("floor"), "--port", "{port}", *options.split()], lab.server_cpu)


@dataclass(frozen=True)
class Throughput:
    label: str
    options: str
    target: Target
    dataset: Dataset = SMALL
    peer: str = STOCK
    floor: Floor | None = None
    gain: float = 0.95  # the target against the previous release

    def __call__(self, lab: Lab) -> Iterator[Figure]:
        options = f"{self.dataset.options} {self.options}"
        protocol = "--protocol redis" if self.peer == REDIS else ""
        subjects = [(lab.filled(OURS, self.dataset), options),
                    (lab.filled(self.peer, self.dataset), f"{options} {protocol}")]
        targets: dict[str, Target | None] = {self.peer: self.target}
        with contextlib.ExitStack() as stack:
            if PREVIOUS in lab.binaries and self.peer == STOCK:
                subjects.append((lab.filled(PREVIOUS, self.dataset), options))
                targets[PREVIOUS] = times(self.gain)
            if self.floor:
                subjects.append((stack.enter_context(self.floor.start(lab)),
                                 f"{options} --compare-every 0"))
                targets["floor"] = self.floor.target
            ours, *peers = lab.medians(subjects, lambda subject: lab.load(*subject))
        busy = ours["server_busy"]
        for (name, target), peer in zip(targets.items(), peers):
            yield Figure(self.label, RATE, millions(ours), millions(peer), target, name,
                         note=f"ours was {busy:.0%} busy" if busy < 0.8 else "")


def large_values(name: str, size: int) -> dict[str, Workload]:
    dataset = Dataset(LARGE_MB * MB // size, f"--value-size {size} --depth 1 --connections 8")
    label, suffix = f"of {name} values", name.replace(" ", "").lower()
    floor = Floor(times(0.9), size, LARGE_MB)
    return {f"get-{suffix}": Throughput(f"gets {label}", "", AHEAD, dataset, floor=floor),
            f"set-{suffix}": Throughput(f"sets {label}", "--op set", AHEAD, dataset),
            f"connect-set-{suffix}": Throughput(f"sets {label}, a connection each",
                                                "--op set --reconnect", AHEAD, dataset)}


def tls(lab: Lab) -> Iterator[Figure]:
    run([find_program("openssl", "install openssl"), "req", "-x509", "-newkey", "rsa:2048",
         "-nodes", "-subj", "/CN=localhost",
         "-out", lab.folder / "tls.pem", "-keyout", lab.folder / "tls.key"])
    return Throughput("TLS, pipelined gets", "", times(3), TLS)(lab)


def dump(server: Server, items: int) -> Readings:
    with server.connect() as link:
        piece = b"BUSY"
        while piece.startswith(b"BUSY"):  # with a crawl of the server's own
            server.settle()
            before = server.cpu_seconds()
            link.sendall(b"lru_crawler metadump all\r\n")
            piece = link.recv(MB)
        if b"ERROR" in piece[:20]:
            raise Failure(f"metadump was answered with {piece[:80]!r}")
        lines, tail = piece.count(b"\n"), piece
        while not tail.endswith(b"END\r\n") and (piece := link.recv(MB)):
            lines, tail = lines + piece.count(b"\n"), tail[-5:] + piece[-5:]
    if lines < 0.99 * items:
        raise Failure(f"metadump listed {lines - 1} of {items} items")
    return {"keys_per_cpu_second": lines / (server.cpu_seconds() - before)}


def metadump(lab: Lab) -> Iterator[Figure]:
    dataset = Dataset(5_000_000)
    ours, stock = lab.medians([lab.filled(who, dataset) for who in BOTH],
                              lambda server: dump(server, dataset.keys))
    yield Figure("metadump of 5M items", RATE, millions(ours), millions(stock), AHEAD)


def growth(lab: Lab) -> Iterator[Figure]:
    lab.release()
    with lab.start(OURS, "-m 4096") as large, lab.start(OURS, "-m 4096") as small:
        subjects = [(large, "--keys 20000000"), (small, "--keys 2000000")]
        for server, keys in subjects:
            lab.fill(server, keys)
            server.settle()
        for label, options in ("get of 100 keys", GET_100), ("pipelined sets", "--op set"):
            many, few = lab.medians(subjects, lambda each: lab.load(*each, *options.split()))
            yield Figure(f"{label}, 20M keys", "CPU ns/key", 1000 / millions(many),
                         1000 / millions(few), at_most_times(1.5), "2M keys")


def random_batches() -> list[list[str]]:
    """Batches of 100 keys of the SMALL dataset, spelled as put_key() in data.h does."""
    letters = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
    return [[f"{key:08x}".translate(letters).rjust(KEY_SIZE, "k")
             for key in random.sample(range(SMALL.keys), 100)] for _ in range(2000)]


def php(lab: Lab, server: Server, call: str, feed: bytes = b"") -> float:
    """How many keys a second bench/client.php asked for."""
    return float(run([find_program("php", "install php-cli and php-memcached"),
                      Path(__file__).with_name("client.php"), server.port, call, lab.seconds],
                     feed))


def php_get_multi(lab: Lab, server: Server, batches: list[list[str]]) -> float:
    return php(lab, server, "getMulti", json.dumps(batches).encode())


def python_get_many(lab: Lab, server: Server, batches: list[list[str]]) -> float:
    client = import_package("pymemcache", "python3-pymemcache").Client((HOST, server.port))
    calls, start = 0, time.monotonic()
    with contextlib.closing(client):
        while (elapsed := time.monotonic() - start) < lab.seconds:
            keys = batches[calls % len(batches)]
            if len(client.get_many(keys)) != len(keys):
                raise Failure("get_many missed a key")
            calls += 1
    return calls * len(batches[0]) / elapsed


def real_client(label: str, client: Callable[[Lab, Server, list[list[str]]], float],
                lab: Lab) -> Iterator[Figure]:
    batches = random_batches()
    ours, stock = lab.medians([lab.filled(who, SMALL) for who in BOTH],
                              lambda server: {"rate": client(lab, server, batches) / 1e6})
    yield Figure(label, "M keys/s", ours["rate"], stock["rate"], note="as the client sees it")


def php_binary_miss(lab: Lab) -> Iterator[Figure]:
    ours, stock = lab.medians([lab.filled(who, SMALL) for who in BOTH],
                              lambda server: {"ms": 1000 / php(lab, server, "binary-miss")})
    yield Figure("a binary miss from php-memcached", "ms", ours["ms"], stock["ms"], at_most(1))


def pipelined(operation: str, dataset: Dataset = SMALL) -> Throughput:
    return Throughput(f"{operation}, pipelined", f"--op {operation}", times(4), dataset)


# Neighbours with the same dataset share one fill.
WORKLOADS: dict[str, Workload] = {
    "get-100-hot": Throughput("get of 100 among 10,000 keys", GET_100, times(3.2), HOT, gain=1.35),
    "get-20-1kb": Throughput("get of 20 values of 1 KB", "--multi 20 --depth 1", times(3.2),
                             KILOBYTE, gain=1.1),
    "get-100": Throughput("get of 100 keys", GET_100, times(7.5), floor=Floor(keys_per_get=100),
                          gain=1.2),
    "get-10": Throughput("get of 10 keys", "--multi 10 --depth 1", times(2.6),
                         floor=Floor(keys_per_get=10), gain=1),
    "gets": Throughput("gets, 32 in a pipeline", "", times(6.8), floor=Floor(), gain=1.05),
    "sets": Throughput("sets, 32 in a pipeline", "--op set", times(6.8), gain=1.05),
    **{name: Throughput(f"{name}, 9 gets to 1 set", f"--protocol {name} --set-percent 10", times(6),
                        gain=1.05) for name in ("meta", "binary")},
    "single": Throughput("one request at a time", ONE_AT_A_TIME, times(1.2),
                         floor=Floor(times(0.85)), gain=1),
    "connect": Throughput("connect, get, close", "--depth 1 --reconnect", AHEAD),
    "redis-gets": Throughput("gets, 32 in a pipeline", "", times(3), peer=REDIS),
    "redis-sets": Throughput("sets, 32 in a pipeline", "--op set", times(3), peer=REDIS),
    "php-get-multi": partial(real_client, "php-memcached getMulti of 100", php_get_multi),
    "python-get-many": partial(real_client, "pymemcache get_many of 100", python_get_many),
    "php-binary-miss": php_binary_miss,
    **{name: pipelined(name) for name in ("miss", "cas", "delete", "append", "touch")},
    "incr": pipelined("incr", COUNTERS),
    "mixed": Throughput("9 gets to 1 set, 300 B values", "--set-percent 10", times(5.6), MEDIUM,
                        gain=1.05),
    "evicting-sets": Throughput("sets into a full cache, mixed sizes", "--op set", times(4), FULL,
                                gain=1.25),
    **large_values("10 KB", 10_000),
    **large_values("80 KB", 80_000),
    **large_values("1 MB", 1_000_000),
    "tls": tls,
    "unix": Throughput("Unix socket, one request at a time", ONE_AT_A_TIME, AHEAD,
                       replace(SMALL, flags="-m 1024 -s {socket}")),
    "udp": Throughput("UDP, one request at a time", f"{ONE_AT_A_TIME} --transport udp", AHEAD,
                      replace(SMALL, flags="-m 1024 -U {port}")),
    "metadump": metadump,
    "growth": growth,
}
