"""The features group: what stock has no counterpart of."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Failure, Figure, at_least, times
from lab import OURS, SMALL, Lab, Readings, Workload
from server import HOST, Server, find_program, run
from speed import GET_100, RATE, millions

THREAD_TARGETS = {"gets": times(1.8), "evicting-sets": times(1.8), "hot-key": times(1.8)}


def check_holds_all(lab: Lab, server: Server) -> None:
    if (items := server.stat("curr_items")) != SMALL.keys:
        raise Failure(f"{items} of {SMALL.keys} items arrived")
    lab.load(server, f"{SMALL.options} {GET_100} --compare-every 1 --seconds 0.1")


def restart(lab: Lab) -> Iterator[Figure]:
    def save_and_load(who: str) -> Readings:
        flags = f"{SMALL.flags} -e saved"
        with tempfile.TemporaryDirectory(dir=lab.folder) as folder:
            with lab.start(who, flags, Path(folder)) as server:
                lab.fill(server, SMALL.options)
                start = time.monotonic()
                server.stop()
                saving = time.monotonic() - start
            with lab.start(who, flags, Path(folder)) as server:
                start = time.monotonic()
                server.stat("pid")  # it listens at once, and answers when it has loaded
                loading = server.start_seconds + time.monotonic() - start
                check_holds_all(lab, server)
                return {"save": saving, "load": loading}

    for step, seconds in lab.medians([OURS], save_and_load)[0].items():
        yield Figure(f"warm restart, {step}", "M items/s", SMALL.keys / seconds / 1e6, None,
                     at_least(2))


def copy(lab: Lab) -> Iterator[Figure]:
    mcctl = find_program(lab.build / "mcctl", "install libmemcached-dev and libncurses-dev, "
                         "then configure again")

    def copy_once(source: Server) -> Readings:
        with lab.start(OURS, SMALL.flags) as target:
            start = time.monotonic()
            run([mcctl, "copy", "--once", f"{HOST}:{source.port}", f"{HOST}:{target.port}"])
            seconds = time.monotonic() - start
            check_holds_all(lab, target)
        return {"rate": SMALL.keys / seconds / 1e6}

    [ours] = lab.medians([lab.filled(OURS, SMALL)], copy_once)
    yield Figure("mcctl copy --once", "M items/s", ours["rate"], None, at_least(0.5))


def sampling(lab: Lab) -> Iterator[Figure]:
    """Two processes can differ by more than the cost in question, so each run starts its own."""
    def measure(flag: str) -> Readings:
        with lab.start(OURS, f"{SMALL.flags} {flag}") as server:
            lab.fill(server, SMALL.options)
            server.settle()
            return lab.load(server, f"{SMALL.options} {GET_100}")

    sampled, plain = lab.medians(["", "-X"], measure, runs=2 * lab.runs + 1)
    yield Figure("get of 100 keys with hot-key sampling", RATE, millions(sampled), millions(plain),
                 times(0.98), "-X")


def threads(lab: Lab) -> Iterator[Figure]:
    def measure(program: str) -> Readings:
        output = run(["taskset", "-c", ",".join(map(str, lab.all_cpus)), program])
        return {f"{name} {count}": float(rate) / 1e6
                for name, *rates in map(str.split, output.decode().splitlines())
                for count, rate in enumerate(rates, 1)}

    [rates] = lab.medians([lab.program("threads")], measure)
    for name in dict.fromkeys(key.split()[0] for key in rates):
        yield Figure(f"{name} on two threads, in process", "M ops/s", rates[f"{name} 2"],
                     rates[f"{name} 1"], THREAD_TARGETS.get(name), "one thread")


WORKLOADS: dict[str, Workload] = {
    "restart": restart,
    "copy": copy,
    "sampling": sampling,
    "threads": threads,
}
