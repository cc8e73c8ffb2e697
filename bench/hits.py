"""The hits group: what the eviction policy misses, on traces."""

import hashlib
import json
import lzma
import os
import re
import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import traces
from figures import LOWER, NO_WORSE, Figure, Target, at_most
from lab import BOTH, OURS, STOCK, Lab, Readings, Workload
from server import Server, run
from traces import CACHE_MB

MISSED = "% missed"
CURVE_MB = (16, 24, 32, 64, 128)  # below these, stock takes more memory than -m says
WITHIN_TWO_POINTS = Target("≤ peer + 2", lambda ours, peer: ours <= peer + 2)
LESS_MB = 20  # what we are given when stock has CACHE_MB
BANDS = ("under 256 B", "256 B to 1 KB", "1 to 4 KB", "4 to 16 KB", "from 16 KB")
BAND_REQUESTS_MIN = 2000


def replay(lab: Lab, server: Server, trace: bytes, options: str = "") -> Readings:
    try:
        output = run([lab.program("replay"), "--port", server.port, *options.split()], trace)
    finally:
        server.check_running()
    return dict(json.loads(output))


def cached(lab: Lab, inputs: list[bytes], make: Callable[[], bytes]) -> bytes:
    """What make() gave for the same inputs, kept in the build folder."""
    path = lab.folder / "cache" / hashlib.sha256(b"\0".join(inputs)).hexdigest()
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial_file = path.with_suffix(f".{os.getpid()}")
        partial_file.write_bytes(make())
        partial_file.rename(path)
    return path.read_bytes()


def generated(lab: Lab, name: str) -> bytes:
    return cached(lab, [Path(traces.__file__).read_bytes(), name.encode()],
                  lambda: "".join(traces.generate(name)).encode())


def misses(lab: Lab, who: str, megabytes: int, trace: bytes, options: str = "") -> Readings:
    """The percentages of requests and of bytes that a cold cache misses."""
    def measure() -> bytes:
        with lab.start(who, f"-m {megabytes}") as server:
            return json.dumps(replay(lab, server, trace, options)).encode()

    stock = shutil.which(lab.binaries[STOCK])
    if who == STOCK and stock and lab.cache_stock:
        inputs = [Path(stock).read_bytes(), trace, f"{megabytes} {options}".encode()]
        readings = json.loads(cached(lab, inputs, measure))
    else:
        readings = json.loads(measure())
    return {"requests": 100 * readings["miss_ratio"], "bytes": 100 * readings["byte_miss_ratio"]}


@dataclass
class Trace:
    """A look-aside trace. Several workloads need the same runs of it, so it keeps their results."""

    name: str
    read: Callable[[Lab], bytes]
    copies: int = 1
    runs: dict[int, Readings] = field(default_factory=dict)

    def ours(self, lab: Lab, megabytes: int) -> Readings:
        """What bench/replay read, and under estimate_MB the miss ratios of `stats sizing`."""
        if megabytes not in self.runs:
            with lab.start(OURS, f"-m {megabytes}") as server:
                readings = replay(lab, server, self.read(lab),
                                  f"--copies {self.copies} --lru {megabytes}")
                sizing = server.ask("stats sizing", last=b"END\r\n")
            # The server's gets are not quite the trace's requests, so only differences are used.
            hits = dict(re.findall(r"STAT (\d+):get_hits (\d+)", sizing))
            for size, count in hits.items():
                gained = (int(count) - int(hits[str(megabytes)])) / readings["requests"]
                readings[f"estimate_{size}"] = readings["miss_ratio"] - gained
            self.runs[megabytes] = readings
        return self.runs[megabytes]


def less_memory(trace: Trace, lab: Lab) -> Iterator[Figure]:
    ours = trace.ours(lab, LESS_MB)
    stock = misses(lab, STOCK, CACHE_MB, trace.read(lab), f"--copies {trace.copies}")
    yield Figure(f"{trace.name}, {LESS_MB} MB against {CACHE_MB}", MISSED, 100 * ours["miss_ratio"],
                 stock["requests"], NO_WORSE,
                 note=f"bytes {100 * ours['byte_miss_ratio']:.1f}% against {stock['bytes']:.1f}%")


def bands(all_traces: list[Trace], lab: Lab) -> Iterator[Figure]:
    """Each size of value, beside a plain LRU that has the same memory."""
    for trace in all_traces:
        readings = trace.ours(lab, CACHE_MB)
        for number, band in enumerate(BANDS):
            if (requests := readings[f"requests_{number}"]) >= BAND_REQUESTS_MIN:
                ours, lru = (100 * readings[f"{name}_{number}"] / requests
                             for name in ("misses", "lru_misses"))
                yield Figure(f"{trace.name}, {band}", MISSED, ours, lru, WITHIN_TWO_POINTS, "LRU")


def sizing(all_traces: list[Trace], lab: Lab) -> Iterator[Figure]:
    """What `stats sizing` says of half and twice the memory, beside real runs with that much."""
    errors = []
    for trace in all_traces:
        for megabytes in CACHE_MB // 2, CACHE_MB * 2:
            estimate = 100 * trace.ours(lab, CACHE_MB)[f"estimate_{megabytes}"]
            real = 100 * trace.ours(lab, megabytes)["miss_ratio"]
            errors.append(abs(estimate - real))
            yield Figure(f"{trace.name}, {megabytes} MB as estimated at {CACHE_MB}", MISSED,
                         estimate, real, peer_name="real run")
    yield Figure("mean error", "points", statistics.mean(errors), target=at_most(2))
    yield Figure("worst error", "points", max(errors), target=at_most(4))


def suits_lru(name: str, lab: Lab) -> Iterator[Figure]:
    ours, stock = (misses(lab, who, CACHE_MB, generated(lab, name)) for who in BOTH)
    for kind in "requests", "bytes":
        yield Figure(f"{name}, {kind}", MISSED, ours[kind], stock[kind], WITHIN_TWO_POINTS)


def ttl_mix(lab: Lab) -> Iterator[Figure]:
    trace, options = generated(lab, "ttl-mix"), f"--rate {traces.TTL_MIX_RATE}"
    ours, stock = (misses(lab, who, CACHE_MB, trace, options)["requests"] for who in BOTH)
    yield Figure("2-second and 1-hour TTLs", MISSED, ours, stock, LOWER)


def curve(lab: Lab) -> Iterator[Figure]:
    trace = generated(lab, "zipf-pareto")
    for megabytes in CURVE_MB:
        ours, stock = (misses(lab, who, megabytes, trace)["requests"] for who in BOTH)
        yield Figure(f"zipf-pareto, {megabytes} MB", MISSED, ours, stock, megabytes=megabytes)


def trace_name(path: Path) -> str:
    return path.name.removesuffix(".xz").removesuffix(".txt")


def read_trace(path: Path) -> bytes:
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()


def read_file(path: Path, _: Lab) -> bytes:
    return read_trace(path)


def workloads(files: list[tuple[Path, int]]) -> dict[str, Workload]:
    """The group's workloads, given trace files and the copies to play of each."""
    named = {
        **{f"trace-{trace_name(path)}-x{copies}":
           Trace(f"{trace_name(path)} × {copies}", partial(read_file, path), copies)
           for path, copies in files},
        **{name: Trace(name, partial(generated, name=name))
           for name in ("zipf-small", "zipf-pareto", "zipf-wide")},
    }
    return {
        **{name: partial(less_memory, trace) for name, trace in named.items()},
        "bands": partial(bands, list(named.values())),
        "sizing": partial(sizing, list(named.values())),
        **{name: partial(suits_lru, name)
           for name in ("read-once", "popular-set-changes", "sessions-and-flood")},
        "ttl-mix": ttl_mix,
        "curve": curve,
    }
