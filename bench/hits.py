"""The hits group: what the eviction policy misses, on traces."""

import hashlib
import json
import lzma
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import traces
from figures import LOWER, NO_WORSE, Figure, Target
from lab import BOTH, OURS, STOCK, Lab, Readings, Workload
from server import Server, run
from traces import CACHE_MB

MISSED = "% missed"
CURVE_MB = (16, 24, 32, 64, 128)  # below these, stock takes more memory than -m says
WITHIN_TWO_POINTS = Target("≤ stock + 2", lambda ours, stock: ours <= stock + 2)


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


def half_memory(lab: Lab, name: str, trace: bytes, copies: int = 1) -> Iterator[Figure]:
    ours = misses(lab, OURS, CACHE_MB // 2, trace, f"--copies {copies}")
    stock = misses(lab, STOCK, CACHE_MB, trace, f"--copies {copies}")
    yield Figure(f"{name}, {CACHE_MB // 2} MB against {CACHE_MB}", MISSED, ours["requests"],
                 stock["requests"], NO_WORSE,
                 note=f"bytes {ours['bytes']:.1f}% against {stock['bytes']:.1f}%")


def read_trace(path: Path) -> bytes:
    return lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()


def from_file(path: Path, copies: int, lab: Lab) -> Iterator[Figure]:
    trace = read_trace(path)
    return half_memory(lab, f"{trace_name(path)} × {copies}", trace, copies)


def zipf(name: str, lab: Lab) -> Iterator[Figure]:
    return half_memory(lab, name, generated(lab, name))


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


def workloads(files: list[tuple[Path, int]]) -> dict[str, Workload]:
    """The group's workloads, given trace files and the copies to play of each."""
    return {
        **{f"trace-{trace_name(path)}-x{copies}": partial(from_file, path, copies)
           for path, copies in files},
        **{name: partial(zipf, name) for name in ("zipf-small", "zipf-pareto", "zipf-wide")},
        **{name: partial(suits_lru, name)
           for name in ("read-once", "popular-set-changes", "sessions-and-flood")},
        "ttl-mix": ttl_mix,
        "curve": curve,
    }
