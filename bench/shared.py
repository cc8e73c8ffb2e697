"""The shared group: what the means of running one cache for several teams cost."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from figures import Figure, times
from lab import OURS, Dataset, Lab, Readings, Workload
from speed import GET_100, ONE_AT_A_TIME, RATE, millions

DATA = Dataset(1_000_000, "--prefix team7:")
TEAMS = 20
LOADS = {"get of 100 keys": GET_100, "pipelined sets": "--op set", "single gets": ONE_AT_A_TIME}


def measure(lab: Lab, loads: list[str], subject: tuple[str, str]) -> Readings:
    """Two processes can differ by more than the cost in question, so each run starts its own."""
    flags, options = subject
    with lab.start(OURS, f"{DATA.flags} {flags}") as server:
        lab.fill(server, f"{DATA.options} {options}")
        return {name: millions(lab.load(server, f"{DATA.options} {options} {LOADS[name]}"))
                for name in loads}


def timing(lab: Lab) -> Iterator[Figure]:
    timed, untimed = lab.medians([("", ""), ("-o no_command_timing", "")],
                                 partial(measure, lab, list(LOADS)), runs=2 * lab.runs + 1)
    for name in LOADS:
        yield Figure(f"{name}, with latency measured", RATE, timed[name], untimed[name],
                     times(0.98), "no_command_timing")


def grants(lab: Lab) -> Iterator[Figure]:
    loads = list(LOADS)[:2]
    with tempfile.TemporaryDirectory() as folder:
        passwords = Path(folder, "passwords")
        passwords.write_text("".join(f"team{team}:secret\n" for team in range(TEAMS)))
        flags = f"-Y {passwords}" + "".join(
            f" --grant team{team}=write:team{team}: --grant team{team}=read:shared:"
            for team in range(TEAMS))
        granted, unlimited = lab.medians([(flags, "--login team7:secret"), ("", "")],
                                         partial(measure, lab, loads))
    for name in loads:
        yield Figure(f"{name}, logged in with grants", RATE, granted[name], unlimited[name], None,
                     "no login")


WORKLOADS: dict[str, Workload] = {"timing": timing, "grants": grants}
