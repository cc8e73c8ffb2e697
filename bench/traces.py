"""Generated traces for bench/replay. As a program, writes the named one to standard output."""

import argparse
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial

MB = 1 << 20
CACHE_MB = 32  # the cache size that the workloads are scaled to
TTL_MIX_RATE = 150_000  # requests a second

Trace = Iterator[str]
Sizes = Callable[[random.Random], int]


def small_values(rng: random.Random) -> int:
    return rng.randint(8, 64)


def pareto_values(rng: random.Random) -> int:
    """Nearly half are tiny; the rest have a median of 170 bytes and a long tail."""
    if rng.random() < 0.44:
        return rng.randint(1, 14)
    return min(15 + int(616 * (rng.paretovariate(2.87) - 1)), 100_000)


def wide_values(rng: random.Random) -> int:
    """From 10 bytes to 10 KB, with as many in each power of ten."""
    return int(10 ** rng.uniform(1, 4))


def zipf_ranks(rng: random.Random, keys: int, requests: int, skew: float = 0.9) -> list[int]:
    weights = itertools.accumulate(rank ** -skew for rank in range(1, keys + 1))
    return rng.choices(range(keys), cum_weights=list(weights), k=requests)


def zipf(sizes: Sizes, keys: int, requests: int, rng: random.Random) -> Trace:
    """Independent requests. A key's size does not depend on its popularity."""
    lines = [f"{key} {rng.randint(16, 40)} {sizes(rng)}\n" for key in range(keys)]
    return (lines[rank] for rank in zipf_ranks(rng, keys, requests))


def read_once(rng: random.Random) -> Trace:
    """Each key is written, then read once after half a cache of other writes."""
    lag = CACHE_MB * MB // 2 // (30 + 300)
    sizes = [rng.randint(100, 500) for _ in range(12 * lag)]
    for key, size in enumerate(sizes):
        yield f"{key} 30 {size} set\n"
        if key >= lag:
            yield f"{key - lag} 30 {sizes[key - lag]} get\n"


def popular_set_changes(rng: random.Random) -> Trace:
    """Five times over, a new set of keys that fills 60% of the cache replaces the last."""
    keys = int(CACHE_MB * MB * 0.6) // (30 + 300)
    for phase in range(5):
        lines = [f"{phase * keys + key} 30 {rng.randint(100, 500)}\n" for key in range(keys)]
        yield from rng.choices(lines, k=6 * keys)


def sessions_and_flood(rng: random.Random) -> Trace:
    """Busy 4 KB sessions take 40% of the cache. Tiny keys are used twice, soon, and never again."""
    sessions = int(CACHE_MB * MB * 0.4) // 4096
    for key in range(sessions, sessions + 1_200_000):
        yield f"{key} 20 8\n"
        yield f"{max(sessions, key - 1000)} 20 8\n"
        if key % 10 == 0:
            yield f"{rng.randrange(sessions)} 40 4096\n"


def ttl_mix(rng: random.Random) -> Trace:
    """Keys that live an hour, among new ones that live 2 seconds and are read once, at once."""
    lasting, seconds, lines_per_step = 80_000, 15, 6
    for step in range(TTL_MIX_RATE * seconds // lines_per_step):
        for _ in range(lines_per_step - 2):
            yield f"{rng.randrange(lasting)} 30 200 fetch 3600\n"
        yield f"{lasting + step} 30 200 set 2\n"
        yield f"{lasting + max(0, step - 100)} 30 200 get\n"


GENERATORS: dict[str, Callable[[random.Random], Trace]] = {
    "zipf-small": partial(zipf, small_values, 2_000_000, 3_000_000),
    "zipf-pareto": partial(zipf, pareto_values, 1_000_000, 2_000_000),
    "zipf-wide": partial(zipf, wide_values, 200_000, 1_000_000),
    "read-once": read_once,
    "popular-set-changes": popular_set_changes,
    "sessions-and-flood": sessions_and_flood,
    "ttl-mix": ttl_mix,
}


def generate(name: str, seed: int = 1) -> Trace:
    return GENERATORS[name](random.Random(seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=GENERATORS)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    sys.stdout.writelines(generate(arguments.name, arguments.seed))


if __name__ == "__main__":
    main()
