"""The footprint group: how much memory the server takes, and how soon it frees or moves it."""

import contextlib
import random
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial

from figures import NO_WORSE, Failure, Figure, at_most, times
from hits import replay
from lab import BOTH, OURS, TEN_MILLION, Lab, Workload
from server import MB, Server, seconds_until

CACHE_MB = 128
OVERHEAD_MB = 8  # what the process may take beyond -m
GIVE_UP_SECONDS = 8
IDLE_CONNECTIONS = 15_000


def each_server(lab: Lab, flags: str, measure: Callable[[Server], float]) -> list[float]:
    """One figure from a fresh server of each kind."""
    def fresh(who: str) -> float:
        with lab.start(who, flags) as server:
            return measure(server)

    return [fresh(who) for who in BOTH]


def overfill(lab: Lab, server: Server, key_size: int, low: int, high: int = 0) -> None:
    """Stores more than fits in CACHE_MB, with TTLs and log-uniform sizes. The replayer is used
    because it bears with the few stores that stock refuses while its table grows."""
    rng, copies = random.Random(1), 16
    count = int(1.1 * CACHE_MB * MB / (key_size + low + 8)) // copies
    sizes = (round(low * (max(high, low) / low) ** rng.random()) for _ in range(count))
    sets = "".join(f"{10**7 + key} {key_size} {size} set 3600\n" for key, size in enumerate(sizes))
    replay(lab, server, sets.encode(), f"--copies {copies}")
    if server.stat("evictions") == 0:
        raise Failure("the cache did not fill up")


def density(key_size: int, low: int, high: int, ratio: float, lab: Lab) -> Iterator[Figure]:
    def items_per_mb(server: Server) -> float:
        overfill(lab, server, key_size, low, high)
        server.settle()
        return server.stat("curr_items") / server.resident_mb()

    ours, stock = each_server(lab, f"-m {CACHE_MB}", items_per_mb)
    sizes = str(low) if low == high else f"{low:,} to {high:,}"
    yield Figure(f"items of {key_size} + {sizes} B", "per resident MB", ours, stock, times(ratio))


def resident(lab: Lab) -> Iterator[Figure]:
    """Fills the cache with each size in turn, so that the table and the pages must both move."""
    failed = 0.0
    for megabytes in 2, 16, 128, 1024:
        with lab.start(OURS, f"-m {megabytes}") as server:
            for phase, size in enumerate((100, 5000, 400_000, 10, 700)):
                copies = max(1, megabytes // 16)
                count = max(20, megabytes * MB // (size + 40) // copies)
                sets = "".join(f"{phase * 10**6 + key} 20 {size + key * 37 % size} set\n"
                               for key in range(count))
                failed += replay(lab, server, sets.encode(), f"--copies {copies}")["failed_stores"]
            yield Figure(f"peak resident memory at -m {megabytes}", "MB",
                         server.resident_mb(peak=True), None, at_most(megabytes + OVERHEAD_MB))
    yield Figure("stores that failed meanwhile", "stores", failed, None, at_most(0))


def memlimit(lab: Lab) -> Iterator[Figure]:
    lowered = CACHE_MB // 8

    def resident_after(server: Server) -> float:
        overfill(lab, server, 20, 200)
        server.ask(f"cache_memlimit {lowered}")
        seconds_until(lambda: server.resident_mb() <= lowered + OVERHEAD_MB, limit=3)
        return server.resident_mb()

    ours, stock = each_server(lab, f"-m {CACHE_MB}", resident_after)
    yield Figure(f"resident within 3 s of cache_memlimit {lowered}", "MB", ours, stock,
                 at_most(lowered + OVERHEAD_MB))


def start_time(lab: Lab) -> Iterator[Figure]:
    def first_reply(server: Server) -> float:
        start = time.monotonic()
        server.ask("set key 0 0 1\r\nx")
        return 1000 * (server.start_seconds + time.monotonic() - start)

    ours, stock = each_server(lab, "-m 65536", first_reply)
    yield Figure("start to first reply at -m 65536", "ms", ours, stock, at_most(100))


def within_3_seconds(label: str, seconds: list[float]) -> Figure:
    note = f"{GIVE_UP_SECONDS} s means that the wait was given up"
    return Figure(label, "s", seconds[0], seconds[1], at_most(3),
                  note=note if GIVE_UP_SECONDS in seconds else "")


def size_shift(old_size: int, new_size: int, lab: Lab) -> Iterator[Figure]:
    copies = 10
    keys = CACHE_MB * MB // 2 // (new_size + 100) // copies  # half the cache, for either server

    def mostly_hits(server: Server) -> bool:
        gets = "".join(f"{random.randrange(keys)} 20 {new_size}\n" for _ in range(keys // 4))
        return replay(lab, server, gets.encode(), f"--copies {copies}")["miss_ratio"] < 0.1

    def adapt(server: Server) -> float:
        overfill(lab, server, 20, old_size)
        return seconds_until(lambda: mostly_hits(server), GIVE_UP_SECONDS, pause=0)

    yield within_3_seconds(f"90% hits after {old_size:,} B values give way to {new_size:,} B",
                           each_server(lab, f"-m {CACHE_MB}", adapt))


def reclaim(lab: Lab) -> Iterator[Figure]:
    items, ttl = "--keys 1000000", 3

    def until_empty(server: Server) -> float:
        return seconds_until(lambda: server.stat("curr_items") + server.stat("bytes") == 0,
                             GIVE_UP_SECONDS)

    def expire(server: Server) -> float:
        lab.fill(server, f"{items} --ttl {ttl}")
        time.sleep(ttl)
        return until_empty(server)

    def flush(server: Server) -> float:
        lab.fill(server, items)
        start = time.monotonic()  # a server may do the freeing before it answers
        server.ask("flush_all")
        return min(time.monotonic() - start + until_empty(server), GIVE_UP_SECONDS)

    for kind, measure in ("expired", expire), ("flushed", flush):
        yield within_3_seconds(f"1M {kind} items freed, unread",
                               each_server(lab, f"-m {CACHE_MB}", measure))


def idle_cpu(lab: Lab) -> Iterator[Figure]:
    with lab.start(OURS, TEN_MILLION.flags) as server:
        lab.fill(server, f"{TEN_MILLION.options} --ttl 3600")
        server.settle()
        share = server.cpu_share(5 * lab.seconds)
    yield Figure("idle with 10M items", "% of a core", 100 * share, None, at_most(1))


def idle_connections(lab: Lab) -> Iterator[Figure]:
    needed, (_, most) = IDLE_CONNECTIONS + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < needed:
        raise Failure(f"the limit on open files is {most}: raise it with ulimit -n {needed}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def bytes_each(server: Server) -> float:
        server.ask("get key")
        before = server.resident_mb()
        with contextlib.ExitStack() as links:
            for _ in range(IDLE_CONNECTIONS):
                link = links.enter_context(server.connect())
                link.sendall(b"get key\r\n")
                if (reply := link.recv(100)) != b"END\r\n":
                    raise Failure(f"a get was answered with {reply!r}")
            after = server.resident_mb()
        return (after - before) * MB / IDLE_CONNECTIONS

    ours, stock = each_server(lab, f"-c {IDLE_CONNECTIONS + 500}", bytes_each)
    yield Figure(f"{IDLE_CONNECTIONS:,} idle connections", "B each", ours, stock, NO_WORSE)


WORKLOADS: dict[str, Workload] = {
    "density-tiny": partial(density, 10, 8, 8, 2),
    "density-small": partial(density, 20, 37, 37, 1.5),
    "density-medium": partial(density, 36, 224, 224, 1.2),
    "density-large": partial(density, 30, 1024, 10240, 1.05),
    "resident": resident,
    "memlimit": memlimit,
    "start": start_time,
    "shift-up": partial(size_shift, 100, 10_000),
    "shift-down": partial(size_shift, 10_000, 100),
    "reclaim": reclaim,
    "idle-cpu": idle_cpu,
    "idle-connections": idle_connections,
}
