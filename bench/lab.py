"""What the workloads share: the programs under test, the two cores, and filled servers."""

import importlib
import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from figures import Failure, Figure
from server import HOST, Server, find_program, memcached_command, run

OURS, STOCK, REDIS, PREVIOUS = "ours", "stock", "Redis", "previous"
BOTH = (OURS, STOCK)

Readings = dict[str, float]
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Dataset:
    """What a server holds before a measurement."""

    keys: int = 2_000_000
    shape: str = ""  # options of bench/load for the sizes and the transport
    flags: str = "-m 1024"
    fill: str = ""  # further options for the fill alone

    @property
    def options(self) -> str:
        return f"--keys {self.keys} {self.shape}"


SMALL = Dataset()
TEN_MILLION = Dataset(10_000_000, flags="-m 2048")
# The fill stores more than the cache holds. Sets then go to fifty times as many keys.
FULL = Dataset(50_000_000, "--value-size 10 --value-max 1000", "-m 128", fill="--keys 1000000")


def import_package(name: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Failure(f"{name} is missing: install {package}") from None


@dataclass
class Lab:
    build: Path
    binaries: dict[str, str]
    server_cpu: int
    all_cpus: list[int]
    seconds: float
    runs: int
    cache_stock: bool
    _dataset: Dataset | None = None
    _filled: dict[str, Server] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.build / "bench"

    def program(self, name: str) -> str:
        return find_program(self.folder / name, "run make bench-programs")

    def start(self, who: str, flags: str, folder: Path | None = None) -> Server:
        if who == REDIS:
            command = [find_program("redis-server", "install redis-server"),
                       "--bind", HOST, "--port", "{port}", "--save", ""]
        else:
            command = memcached_command(self.binaries[who], flags)
        return Server(command, self.server_cpu, folder or self.folder)

    def load(self, server: Server, options: str, *more: str) -> Readings:
        """Runs bench/load. Of two options with one name, the later wins."""
        address = ["--unix", server.socket] if server.socket else ["--port", str(server.port)]
        try:
            output = run([self.program("load"), *address, "--pid", server.process.pid,
                          "--seconds", self.seconds, *options.split(), *more])
        finally:
            server.check_running()
        return dict(json.loads(output))

    def fill(self, server: Server, options: str) -> None:
        self.load(server, f"{options} --fill --seconds 0")

    def filled(self, who: str, dataset: Dataset) -> Server:
        """A server that holds the dataset. It lasts until another dataset is asked for."""
        if dataset != self._dataset:
            self.release()
            self._dataset = dataset
        if who not in self._filled:
            server = self._filled[who] = self.start(who, dataset.flags)
            protocol = "redis" if who == REDIS else "text"
            self.fill(server, f"{dataset.options} {dataset.fill} --protocol {protocol}")
            server.settle()
        return self._filled[who]

    def release(self) -> None:
        while self._filled:
            self._filled.popitem()[1].close()

    def medians(self, subjects: Sequence[Subject], measure: Callable[[Subject], Readings],
                runs: int | None = None) -> list[Readings]:
        """Measures the subjects in turn, over and over, so that drift hits all of them alike."""
        rounds = [[measure(subject) for subject in subjects] for _ in range(runs or self.runs)]
        return [{name: statistics.median(each[name] for each in readings) for name in readings[0]}
                for readings in zip(*rounds)]


Workload = Callable[[Lab], Iterable[Figure]]
