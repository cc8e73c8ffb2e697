"""The flash group: both servers with a flash tier, in a file in the build folder."""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from figures import NO_WORSE, Failure, Figure, at_least, at_most, at_most_times, times
from lab import BOTH, OURS, Lab, Readings, Workload
from latency import PACED, tail
from server import MB, Server, seconds_until

KB_VALUES = "--value-size 1000"
KB_ITEM = 1020  # bytes of a key and such a value
ALL_ON_FLASH = "ext_item_age=0,ext_recache_rate=0"


def flash_file(lab: Lab) -> Path:
    return lab.folder / "flash-file"


@contextlib.contextmanager
def with_flash(lab: Lab, who: str, flags: str, megabytes: int, ext: str = "") -> Iterator[Server]:
    """Compression is off, so that the figures are the tier's alone."""
    ext = ",".join(filter(None, [ext, f"ext_path={flash_file(lab).name}:{megabytes}m"]))
    try:
        with lab.start(who, f"{flags} -o {ext}" + " --compress off" * (who == OURS)) as server:
            yield server
    finally:
        flash_file(lab).unlink(missing_ok=True)


def await_flashed(server: Server, count: int) -> None:
    if seconds_until(lambda: server.stat("extstore_objects_used") >= count, 60, pause=0.1) == 60:
        raise Failure("the items did not reach flash within a minute")


@contextlib.contextmanager
def meanwhile(step: Callable[[], object], pause: float = 0) -> Iterator[None]:
    """Repeats a step in another thread."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(pause):
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


@contextlib.contextmanager
def uncached(lab: Lab) -> Iterator[None]:
    """Keeps the file out of the page cache, which stock would read from."""
    with flash_file(lab).open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with meanwhile(lambda: os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED), 0.05):
            yield


def capacity(lab: Lab) -> Iterator[Figure]:
    def hold(who: str, megabytes: int, keys: int) -> Readings:
        shape = f"--keys {keys} --key-size 100 --value-size 520"
        with with_flash(lab, who, f"-m {megabytes}", 2048, "ext_recache_rate=0") as server:
            lab.fill(server, shape)
            held = {"items": server.stat("curr_items"),
                    "excess": server.resident_mb(peak=True) - megabytes}
            if who != OURS:
                return held
            gets = lab.load(server, f"{shape} --multi 16 --depth 1")
            flashed = server.stat("extstore_objects_used")
            return {**held, "each": server.stat("extstore_index_bytes") / flashed,
                    "ns": 1e9 / gets["keys_per_cpu_second"]}

    ours, stock = (hold(who, 64, 2_300_000) for who in BOTH)
    tenth = hold(OURS, 8, 230_000)
    yield Figure("items of 620 B held by -m 64", "items", ours["items"], stock["items"],
                 at_least(2_300_000))
    yield Figure("peak memory beyond -m 64", "MB", ours["excess"], stock["excess"], at_most(12))
    yield Figure("RAM for each flashed item, 100-byte keys", "B", ours["each"], None, at_most(20))
    for label, unit, name in (("RAM for each item", "B", "each"), ("CPU for each get", "ns", "ns")):
        yield Figure(f"{label}, at ten times the items", unit, ours[name], tenth[name],
                     at_most_times(1.2), peer_name="a tenth")


def burst(lab: Lab) -> Iterator[Figure]:
    keys = 1024 * MB // KB_ITEM

    def lose(who: str) -> float:
        with with_flash(lab, who, "-m 256", 2048) as server:
            lab.load(server, f"--keys {keys} {KB_VALUES} --op set --once")
            return 100 * (1 - server.stat("curr_items") / keys)

    ours, stock = map(lose, BOTH)
    yield Figure("lost of 1 GB written flat out into -m 256", "%", ours, stock, at_most(0))


def reads(lab: Lab) -> Iterator[Figure]:
    keys = 300_000
    large, small = f"--keys {keys} {KB_VALUES}", "--keys 10000 --prefix ram:"
    single, batched = f"{large} --connections 64 --depth 1", f"{large} --multi 16 --depth 1"

    def measure(who: str) -> list[Readings]:
        with with_flash(lab, who, "-m 512", 1024, ALL_ON_FLASH) as server:
            lab.fill(server, large)
            lab.fill(server, small)
            await_flashed(server, keys)
            server.settle()
            with uncached(lab):
                results = lab.medians([single, batched, f"{large} {PACED} --rate 5000"],
                                      lambda options: lab.load(server, options))
                with meanwhile(lambda: lab.load(server, batched)):
                    return [*results, lab.load(server, f"{small} {PACED} --rate 5000")]

    one, many, paced, in_ram = zip(*map(measure, BOTH))
    for label, (ours, stock) in (("one at a time", one), ("16 in a get", many)):
        yield Figure(f"1 KB from the device, {label}", "keys/CPU s", ours["keys_per_cpu_second"],
                     stock["keys_per_cpu_second"], times(3))
    yield Figure("median of a flashed hit", "µs", paced[0]["p50_us"], paced[1]["p50_us"], NO_WORSE)
    yield tail("of a flashed hit", *paced)
    yield tail("of hits in RAM, while flash is saturated", *in_ram)


def tail_while_writing(lab: Lab) -> Iterator[Figure]:
    def measure(who: str) -> Readings:
        with with_flash(lab, who, "-m 64", 1024) as server:
            lab.fill(server, f"--keys 100000 {KB_VALUES}")
            return lab.load(server, f"--keys 50000000 {KB_VALUES} {PACED} --op set --depth 2 "
                                    f"--seconds {3 * lab.seconds}")

    yield tail("of sets, while writing 40 MB/s to flash", *map(measure, BOTH))


def amplification(lab: Lab) -> Iterator[Figure]:
    megabytes = 256
    keys = megabytes * MB * 70 // 100 // KB_ITEM
    shape = f"--keys {keys} {KB_VALUES}"

    def overwrite(server: Server, times_over: int) -> float:
        stored = 0.0
        while stored < times_over * keys:
            stored += lab.load(server, f"{shape} --op set --rate 2000 --seconds 1")["keys"]
        return stored * KB_ITEM

    def measure(who: str) -> tuple[float, float]:
        # Stock needs RAM for its headers. We get little, so that RAM absorbs few overwrites.
        flags, ext = ("-m 8", "") if who == OURS else ("-m 64", "ext_page_size=4,ext_item_age=0")
        with with_flash(lab, who, flags, megabytes, ext) as server:
            lab.fill(server, shape)
            overwrite(server, 1)
            before = server.stat("extstore_bytes_written")
            stored = overwrite(server, 2)
            return ((server.stat("extstore_bytes_written") - before) / stored,
                    100 * server.stat("curr_items") / keys)

    (ours, our_share), (stock, stock_share) = map(measure, BOTH)
    yield Figure("bytes written per byte stored, file 70% live", "B", ours, stock, at_most(2),
                 note=f"keys kept: {our_share:.1f}% against {stock_share:.1f}%")


def loki(lab: Lab) -> Iterator[Figure]:
    """Stock builds a get's whole reply inside -m, and refuses one that does not fit. So the servers
    are compared on single gets, and only ours is asked for all values at once."""
    clients, count, memory, buffers = 16, 200, 64, 32
    value = random.Random(0).randbytes(3 * MB // 2)
    keys = [b"chunk:%d" % number for number in range(count)]

    def read_all(server: Server, per_get: int) -> int:
        served = 0
        with server.connect() as link, link.makefile("rb") as replies:
            for first in range(0, count, per_get):
                link.sendall(b"get %b\r\n" % b" ".join(keys[first:first + per_get]))
                while (line := replies.readline()).startswith(b"VALUE"):
                    served += replies.read(len(value) + 2) == value + b"\r\n"
                if line != b"END\r\n":
                    raise Failure(f"a get was answered with {line[:80]!r}")
        return served

    def measure(who: str, per_get: int) -> tuple[float, float]:
        ext = "ext_wbuf_size=32,ext_threads=10,ext_max_sleep=10000,ext_recache_rate=0"
        with with_flash(lab, who, f"-m {memory} -I 2m", 1024, ext) as server:
            with server.connect() as link:
                for key in keys:
                    link.sendall(b"set %b 0 0 %d\r\n%b\r\n" % (key, len(value), value))
                    link.recv(100)
                    time.sleep(0.03)  # What a burst loses is the subject of flash-burst.
            with ThreadPoolExecutor(clients) as pool:
                served = sum(pool.map(read_all, [server] * clients, [per_get] * clients))
            return 100 * served / (clients * count), server.resident_mb(peak=True) - memory

    (ours, our_peak), (stock, stock_peak) = (measure(who, 1) for who in BOTH)
    yield Figure(f"served of {count} values of 1.5 MB, {clients} clients", "%", ours, stock,
                 at_least(100))
    yield Figure(f"peak memory beyond -m {memory} meanwhile", "MB", our_peak, stock_peak,
                 at_most(buffers))
    ours, our_peak = measure(OURS, count)
    yield Figure("served when each asks for all in one get", "%", ours, None, at_least(100),
                 note="stock refuses a reply that is larger than -m")
    yield Figure(f"peak memory beyond -m {memory} for those gets", "MB", our_peak, None,
                 at_most(buffers))


WORKLOADS: dict[str, Workload] = {
    "flash-capacity": capacity,
    "flash-burst": burst,
    "flash-reads": reads,
    "flash-tail-writing": tail_while_writing,
    "flash-amplification": amplification,
    "flash-loki": loki,
}
