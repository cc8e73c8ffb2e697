"""The latency group: the slowest round trips at a fixed request rate."""

from collections.abc import Iterator

from figures import NO_WORSE, Figure, at_most
from lab import BOTH, FULL, OURS, SMALL, TEN_MILLION, Dataset, Lab, Readings, Workload

PACED = "--rate 20000 --depth 1 --compare-every 1"
UPKEEP_STEP = at_most(1000)  # microseconds that background work may hold a request up


def tail(label: str, ours: Readings, stock: Readings) -> Figure:
    return Figure(f"p99.9 {label}", "µs", ours["p999_us"], stock["p999_us"], NO_WORSE,
                  note=f"maximum {ours['max_us']:,.0f} against {stock['max_us']:,.0f}")


def paced(lab: Lab, dataset: Dataset, options: str, *more: str) -> list[Readings]:
    return lab.medians([lab.filled(who, dataset) for who in BOTH],
                       lambda server: lab.load(server, f"{dataset.options} {PACED} {options}",
                                               *more))


def steady(lab: Lab) -> Iterator[Figure]:
    yield tail("at rest", *paced(lab, SMALL, f"--set-percent 10 --seconds {2 * lab.seconds}"))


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
