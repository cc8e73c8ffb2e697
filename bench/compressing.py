"""The compression group: what compression gains on real records, and what it costs."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import hits
import latency
import records
import traces
from figures import AHEAD, NO_WORSE, Failure, Figure, at_most, at_most_times, times
from hits import MISSED
from lab import BOTH, OURS, STOCK, Lab, Readings, Workload
from server import Server

OUR_MB = 16
STOCK_MB = {"json": 56, "php": 64, "html": 128}
CPU_TARGETS = {"json": at_most_times(1.25), "php": at_most_times(1.25)}
BEYOND_LIMIT = at_most(12)  # MB of resident memory
LARGE_COPIES = 64
REQUESTS_PER_TURN = 100_000
CROWD = 8  # clients that keep a worker busy
OFF = "--compress=off"
WITHOUT = "ours with compression off"
PER_CPU = "requests / CPU s"


def values_option(lab: Lab, name: str) -> str:
    path = lab.folder / "cache" / f"{name}.values"
    if not path.exists() or path.stat().st_mtime < Path(records.__file__).stat().st_mtime:
        values = records.encode(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(values)
    return f"--values {path}"


def trace_of(keys: list[int] | range) -> bytes:
    """The records bring their own lengths."""
    return "".join(f"{key} 30 0\n" for key in keys).encode()


@cache
def zipf_trace(requests: int, skew: float = 0.9) -> bytes:
    return trace_of(traces.zipf_ranks(random.Random(1), 300_000, requests, skew))


def play(lab: Lab, servers: Sequence[Server], trace: bytes, options: str,
         copies: int = 1) -> list[Readings]:
    """The servers take turns at each part of the trace, so that drift hits all of them alike."""
    lines, step = trace.splitlines(True), max(REQUESTS_PER_TURN // copies, 1)
    totals = [dict.fromkeys(("cpu", "requests", "misses"), 0.0) for _ in servers]
    for start in range(0, len(lines), step):
        for server, total in zip(servers, totals):
            before = server.cpu_seconds()
            readings = hits.replay(lab, server, b"".join(lines[start:start + step]),
                                   f"{options} --copies {copies}")
            total["cpu"] += server.cpu_seconds() - before
            total["requests"] += readings["requests"]
            total["misses"] += readings["requests"] * readings["miss_ratio"]
    return [{"missed": 100 * total["misses"] / total["requests"], "cpu": total["cpu"],
             "per_cpu": total["requests"] / total["cpu"], "peak_mb": server.resident_mb(peak=True)}
            for server, total in zip(servers, totals)]


@contextlib.contextmanager
def started(lab: Lab, *commands: tuple[str, str]) -> Iterator[list[Server]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(lab.start(who, flags)) for who, flags in commands]


def require_compression(server: Server) -> None:
    if server.stat("compressed_items") == 0:
        raise Failure("nothing was compressed")


def less_memory(lab: Lab, label: str, name: str, trace: bytes, copies: int = 1,
                scale: int = 1) -> Iterator[Figure]:
    our_mb, stock_mb = OUR_MB * scale, STOCK_MB[name] * scale
    with started(lab, (OURS, f"-m {our_mb}"), (STOCK, f"-m {stock_mb}")) as servers:
        ours, stock = play(lab, servers, trace, values_option(lab, name), copies)
    label = f"{label}, {our_mb} MB against {stock_mb}"
    yield Figure(label, MISSED, ours["missed"], stock["missed"], NO_WORSE)
    yield Figure(f"{label}: CPU", "s", ours["cpu"], stock["cpu"], CPU_TARGETS.get(name))
    yield Figure(f"{label}: peak beyond -m", "MB", ours["peak_mb"] - our_mb, None, BEYOND_LIMIT)


def on_zipf(name: str, lab: Lab) -> Iterator[Figure]:
    return less_memory(lab, name, name, zipf_trace(400_000 if name == "html" else 1_000_000))


def on_file(path: Path, copies: int, lab: Lab) -> Iterator[Figure]:
    for name in STOCK_MB:
        yield from less_memory(lab, f"{name}, {hits.trace_name(path)} × {copies}", name,
                               hits.read_trace(path), copies)


def large(lab: Lab) -> Iterator[Figure]:
    return less_memory(lab, "json", "json", zipf_trace(300_000), LARGE_COPIES, LARGE_COPIES)


def on_and_off(lab: Lab, name: str) -> list[Readings]:
    with started(lab, (OURS, f"-m {OUR_MB}"), (OURS, f"-m {OUR_MB} {OFF}")) as servers:
        return play(lab, servers, zipf_trace(1_000_000), values_option(lab, name))


def mixture(lab: Lab) -> Iterator[Figure]:
    on, off = on_and_off(lab, "mixture")
    yield Figure("JSON, PHP, HTML and noise together", MISSED, on["missed"], off["missed"],
                 peer_name=WITHOUT)


def incompressible(lab: Lab) -> Iterator[Figure]:
    on, off = on_and_off(lab, "noise")
    yield Figure("noise", MISSED, on["missed"], off["missed"], at_most_times(1.005), WITHOUT)
    yield Figure("noise: speed", PER_CPU, on["per_cpu"], off["per_cpu"], times(0.95), WITHOUT)


def flood(lab: Lab) -> Iterator[Figure]:
    def store(flag: str) -> Readings:
        with lab.start(OURS, f"-m 64 {flag}") as server:
            return lab.load(server, f"{values_option(lab, 'json')} --op set --once --keys 1000000")

    on, off = (each["keys_per_cpu_second"] for each in lab.medians(["", OFF], store))
    yield Figure("a flood of JSON that nobody reads", PER_CPU, on, off, times(0.95), WITHOUT)


def compressed_hits(lab: Lab) -> Iterator[Figure]:
    """Every key is present, and none is hot. Stock has the memory that it needs for that."""
    options, keys = values_option(lab, "json"), 45_000
    trace = trace_of(random.Random(1).choices(range(keys), k=10 * keys))
    with started(lab, (OURS, f"-m {OUR_MB}"), (STOCK, f"-m {STOCK_MB['json']}")) as servers:
        play(lab, servers, trace, options)
        require_compression(servers[0])
        ours, stock = play(lab, servers, 3 * trace, options)
    yield Figure("hits on compressed JSON, 64 keys a get", PER_CPU, ours["per_cpu"],
                 stock["per_cpu"], note=f"{ours['missed']:.1f}% missed")


def skewed_figure(label: str, ours: Readings, name: str, peer: Readings) -> Figure:
    return Figure(f"JSON at skew 1.1 in a full cache, {label}", PER_CPU, ours["per_cpu"],
                  peer["per_cpu"], AHEAD if name == STOCK else None, name,
                  note=f"{ours['missed']:.1f}% against {peer['missed']:.1f}% missed")


def skewed(lab: Lab) -> Iterator[Figure]:
    """The second half of the trace is measured, so the cache is full throughout."""
    options, lines = values_option(lab, "json"), zipf_trace(1_200_000, 1.1).splitlines(True)
    warm_up, timed = b"".join(lines[:len(lines) // 2]), b"".join(lines[len(lines) // 2:])
    flags = f"-m {OUR_MB}"
    with started(lab, (OURS, flags), (STOCK, flags), (OURS, f"{flags} {OFF}")) as servers:
        play(lab, servers, warm_up, options)
        ours, *peers = play(lab, servers, timed, options)
    for name, peer in zip((STOCK, WITHOUT), peers):
        yield skewed_figure("one client", ours, name, peer)


def saturated(lab: Lab) -> Iterator[Figure]:
    """One client fills the cache with compressed items. Then a crowd leaves the worker no pause."""
    options, lines = values_option(lab, "json"), zipf_trace(4_000_000, 1.1).splitlines(True)
    shares = [b"".join(lines[client::CROWD]) for client in range(CROWD)]

    def crowd(who: str) -> Readings:
        with lab.start(who, f"-m {OUR_MB}") as server, ThreadPoolExecutor(CROWD) as clients:
            play(lab, [server], zipf_trace(600_000, 1.1), options)
            before = server.cpu_seconds()
            runs = list(clients.map(lambda share: hits.replay(lab, server, share, options), shares))
            return {"per_cpu": len(lines) / (server.cpu_seconds() - before),
                    "missed": 100 * sum(run["miss_ratio"] for run in runs) / CROWD}

    ours, stock = lab.medians(BOTH, crowd, runs=3)
    yield skewed_figure("flat out", ours, STOCK, stock)


def tail(lab: Lab) -> Iterator[Figure]:
    options = values_option(lab, "json")
    options += " --keys 150000 --set-percent 30 --allow-misses --depth 1"

    label, flags = "in a full cache that compresses", f"-m {OUR_MB}"
    with lab.start(OURS, flags) as ours, lab.start(STOCK, flags) as stock:
        for server in ours, stock:
            lab.load(server, f"{options} --fill --seconds 1.5")
        require_compression(ours)
        yield latency.tail(label, *lab.medians(
            [ours, stock], lambda server: lab.load(server, f"{options} {latency.PACED}")))
        yield latency.quiet_tail(label, lab, [ours, stock], options)


def workloads(files: list[tuple[Path, int]]) -> dict[str, Workload]:
    """The group's workloads, given trace files and the copies to play of each."""
    return {
        **{f"records-{name}": partial(on_zipf, name) for name in STOCK_MB},
        **{f"records-{hits.trace_name(path)}-x{copies}": partial(on_file, path, copies)
           for path, copies in files},
        "records-1024": large,
        "records-mixture": mixture,
        "incompressible": incompressible,
        "unread-flood": flood,
        "compressed-hits": compressed_hits,
        "records-skewed": skewed,
        "records-saturated": saturated,
        "tail-compressing": tail,
    }
