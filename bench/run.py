"""Measures quickslab beside stock memcached, and holds each figure to its target."""

import argparse
import fnmatch
import lzma
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import compressing
import features
import flash
import footprint
import hits
import latency
import shared
import speed
from figures import Failure
from lab import OURS, PREVIOUS, STOCK, Lab, Workload
from report import Record, Report, draw_charts
from server import run

Groups = dict[str, dict[str, Workload]]

ALIASES = {"memory": ["hits", "footprint"]}
ROW_FAILURES = (Failure, OSError, ValueError, lzma.LZMAError, subprocess.TimeoutExpired)


def trace_file(text: str) -> tuple[Path, int]:
    found = re.fullmatch(r"(.+):([1-9]\d*)", text)
    path, copies = (Path(found[1]), int(found[2])) if found else (Path(text), 1)
    if not path.is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return path, copies


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="workloads, groups or patterns such as 'trace-*'; all by default")
    add("--list", action="store_true", help="print the names of groups and workloads")
    add("--build", type=Path, default=Path(), help="the build folder")
    add("--ours", help="the binary under test; memcached in the build folder by default")
    add("--stock", default="memcached", help="the binary to compare with")
    add("--previous", help="an earlier quickslab, for the speed rows to compare with too")
    add("--trace", type=trace_file, action="append", default=[], metavar="FILE[:COPIES]")
    add("--seconds", type=float, default=1, help="the length of a timed run")
    add("--runs", type=int, default=3, help="how many runs a median is taken of")
    add("--cache-stock", action="store_true", help="reuse stock's miss ratios of earlier runs")
    add("--png", action="store_true", help="draw the charts as PNG rather than SVG")
    return parser


def select(groups: Groups, patterns: list[str]) -> list[tuple[str, str]]:
    """The group and name of each workload that a pattern matches, in the order of the tables."""
    everything = [(group, name) for group in groups for name in groups[group]]
    chosen = set()
    for word in patterns or ["*"]:
        for pattern in ALIASES.get(word, [word]):
            matches = {names for names in everything if fnmatch.filter(names, pattern)}
            if not matches:
                sys.exit(f"no workload or group is named {word}; see --list")
            chosen |= matches
    return [names for names in everything if names in chosen]


def version(binary: str) -> str:
    try:
        return run([binary, "-V"]).decode().strip()
    except (Failure, OSError):
        return f"{binary} does not run"


def describe(lab: Lab) -> Record:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {**{who: version(binary) for who, binary in lab.binaries.items()},
            "machine": f"{model[1] if model else platform.machine()}, {len(lab.all_cpus)} cores, "
                       f"Linux {platform.release()}",
            "runs": f"{lab.runs} of {lab.seconds:g} s"}


def measure(lab: Lab, groups: Groups, chosen: list[tuple[str, str]], report: Report) -> None:
    for place, (group, name) in enumerate(chosen):
        if place > 0 and chosen[place - 1][0] != group:
            lab.release()
        try:
            for figure in groups[group][name](lab):
                report.add_figure(group, name, figure)
        except ROW_FAILURES as failure:
            report.add_failure(group, name, str(failure))
            lab.release()  # the servers may be in any state


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    groups = {"speed": speed.WORKLOADS, "latency": latency.WORKLOADS,
              "hits": hits.workloads(options.trace), "footprint": footprint.WORKLOADS,
              "features": features.WORKLOADS, "shared": shared.WORKLOADS,
              "flash": flash.WORKLOADS,
              "compression": compressing.workloads(options.trace)}
    if options.list:
        print("\n".join(f"{group}: {' '.join(names)}" for group, names in groups.items()))
        return 0
    if options.seconds <= 0 or options.runs < 1:
        parser.error("--seconds and --runs must be above 0")
    chosen = select(groups, options.only)

    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cpus[-1]})  # the clients inherit it
    build = options.build.absolute()
    binaries = {OURS: options.ours or str(build / "memcached"), STOCK: options.stock}
    if options.previous:
        binaries[PREVIOUS] = options.previous
    lab = Lab(build, binaries, cpus[0], cpus, options.seconds, options.runs, options.cache_stock)
    if not lab.folder.is_dir():
        parser.error(f"{build} is not a build folder")
    report = Report(lab.folder / "results.json", describe(lab))
    try:
        measure(lab, groups, chosen, report)
    finally:
        lab.release()

    print("\n" + ", ".join(f"{report.count(each)} {each}" for each in ("met", "short", "failed")))
    try:
        print("Saved", report.path, *draw_charts(report.path, ".png" if options.png else ".svg"))
    except Failure as failure:
        print(f"Saved {report.path} without charts, as {failure}")
    return 1 if report.count("failed") else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
