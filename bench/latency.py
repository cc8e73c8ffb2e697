"""The latency group: the slowest round trips at a fixed request rate."""

import statistics
from collections.abc import Iterator, Sequence

from figures import NO_WORSE, Figure, at_most
from lab import BOTH, FULL, OURS, SMALL, TEN_MILLION, Dataset, Lab, Readings, Workload
from server import Server

PACED = "--rate 20000 --depth 1 --compare-every 1"
WINDOWS, WINDOW_SECONDS = 31, 0.15
UPKEEP_STEP = at_most(1000)  # microseconds that background work may hold a request up


def tail(label: str, ours: Readings, stock: Readings) -> Figure:
    return Figure(f"p99.9 {label}", "µs", ours["p999_us"], stock["p999_us"], NO_WORSE,
                  note=f"maximum {ours['max_us']:,.0f} against {stock['max_us']:,.0f}")


def quiet_tail(label: str, lab: Lab, servers: Sequence[Server], options: str) -> Figure:
    """Other programs take the server's core for milliseconds, which decides the p99.9 of any long
    run. Many short runs escape that, and their lower quartile shows the server's own pauses."""
    rounds = [[lab.load(server, f"{PACED} {options} --seconds {WINDOW_SECONDS}")["p999_us"]
               for server in servers] for _ in range(WINDOWS)]
    ours, stock = (statistics.quantiles(each)[0] for each in zip(*rounds))
    return Figure(f"p99.9 {label}, in quiet moments", "µs", ours, stock, NO_WORSE)


def paced(lab: Lab, dataset: Dataset, options: str, *more: str) -> list[Readings]:
    return lab.medians([lab.filled(who, dataset) for who in BOTH],
                       lambda server: lab.load(server, f"{dataset.options} {PACED} {options}",
                                               *more))


def steady(lab: Lab) -> Iterator[Figure]:
    yield tail("at rest", *paced(lab, SMALL, f"--set-percent 10 --seconds {2 * lab.seconds}"))
    yield quiet_tail("at rest", lab, [lab.filled(who, SMALL) for who in BOTH],
                     f"{SMALL.options} --set-percent 10")


def during_dump(lab: Lab) -> Iterator[Figure]:
    yield tail("during a dump",
               *paced(lab, SMALL, "--seconds 0.01", "--during", "lru_crawler metadump all"))


def during_flush(lab: Lab) -> Iterator[Figure]:
    def flush(who: str) -> Readings:
        try:
            return lab.load(lab.filled(who, SMALL),
                            f"{PACED} --allow-misses --during flush_all --seconds 3")
        finally:
            lab.release()

    yield tail("in the 3 s from flush_all", *lab.medians(BOTH, flush))


def while_growing(lab: Lab) -> Iterator[Figure]:
    def grow(who: str) -> Readings:
        with lab.start(who, "-m 4096") as server:
            return lab.load(server, f"{PACED} --op set --once --keys 20000000 --depth 20")

    lab.release()
    yield tail("while growing to 20M keys", *lab.medians(BOTH, grow, runs=1))


def while_evicting(lab: Lab) -> Iterator[Figure]:
    ours, stock = paced(lab, FULL, f"--op set --depth 5 --seconds {2 * lab.seconds}")
    yield tail("while evicting mixed sizes", ours, stock)
    yield quiet_tail("while evicting mixed sizes", lab, [lab.filled(who, FULL) for who in BOTH],
                     f"{FULL.options} --op set --depth 5")
    yield Figure("maximum while evicting", "µs", ours["max_us"], stock["max_us"], UPKEEP_STEP)


def during_flush_prefix(lab: Lab) -> Iterator[Figure]:
    def flush(who: str) -> Readings:
        server = lab.filled(who, TEN_MILLION)
        lab.fill(server, "--keys 1000000 --prefix gone:")
        server.settle()
        return lab.load(server, f"{TEN_MILLION.options} {PACED} --seconds 0.01",
                        "--during", "flush_prefix gone:")

    [ours] = lab.medians([OURS], flush)
    yield Figure("maximum during flush_prefix, 10M items", "µs", ours["max_us"], None, UPKEEP_STEP,
                 note=f"p99.9 {ours['p999_us']:,.0f}; it took {ours['command_seconds']:.2f} s")


WORKLOADS: dict[str, Workload] = {
    "tail-steady": steady,
    "tail-dump": during_dump,
    "tail-flush": during_flush,
    "tail-growth": while_growing,
    "tail-evicting": while_evicting,
    "tail-flush-prefix": during_flush_prefix,
}
