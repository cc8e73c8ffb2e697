"""A server process on loopback, and running the programs that talk to it."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from figures import Failure

HOST = "127.0.0.1"
MB = 1 << 20
PATIENCE = 300  # seconds until a program counts as hung

Command = Sequence[str | Path | float]


def find_program(name: str | Path, remedy: str) -> str:
    found = shutil.which(str(name))
    if not found:
        raise Failure(f"{name} is missing: {remedy}")
    return found


def last_line(text: bytes) -> str:
    return text.decode(errors="replace").strip().rpartition("\n")[2]


def run(command: Command, feed: bytes = b"") -> bytes:
    """Runs a program to its end and returns its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=feed, capture_output=True, timeout=PATIENCE)
    if done.returncode != 0:
        raise Failure(last_line(done.stderr) or f"{words[0]} exited with {done.returncode}")
    return done.stdout


def seconds_until(condition: Callable[[], bool], limit: float, pause: float = 0.02) -> float:
    """How long it takes until the condition holds, or `limit` if that passes first."""
    start = time.monotonic()
    while not condition() and time.monotonic() < start + limit:
        time.sleep(pause)
    return min(time.monotonic() - start, limit)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def memcached_command(binary: str | Path, flags: str, threads: int = 1) -> list[str]:
    address = "" if "{socket}" in flags else f"-l {HOST} -p {{port}}"
    user = "-u root" if os.geteuid() == 0 else ""
    program = find_program(binary, "build it, install the package memcached, or give its path")
    return [program, *f"{address} {user} -t {threads} {flags}".split()]


class Server:
    """Listens once constructed. In the command, {port} and {socket} stand for its address.

    It runs in a folder of its own, unless given one.
    """

    def __init__(self, command: Sequence[str], cpu: int | None = None, folder: Path | None = None):
        self._scratch = tempfile.TemporaryDirectory(prefix="quickslab-")
        self._log = Path(self._scratch.name, "log")
        self.port = free_port()
        self.socket = f"{self._scratch.name}/socket" if "{socket}" in command else None
        address = {"{port}": str(self.port), "{socket}": self.socket or ""}
        words = [os.path.abspath(command[0]), *(address.get(word, word) for word in command[1:])]
        pinning = [] if cpu is None else ["taskset", "-c", str(cpu)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(pinning + words, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, cwd=folder or self._scratch.name)
        self.proc = Path("/proc", str(self.process.pid))
        try:
            self.start_seconds = seconds_until(self._listens, PATIENCE, pause=0.001)
        except BaseException:
            self.close()
            raise

    def _listens(self) -> bool:
        self.check_running()
        try:
            self.connect().close()
        except (ConnectionError, FileNotFoundError):
            return False
        return True

    def _exit_failure(self) -> Failure:
        reason = last_line(self._log.read_bytes())
        return Failure(f"the server exited with {self.process.returncode}: {reason}")

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise self._exit_failure()

    def connect(self) -> socket.socket:
        link = socket.socket(socket.AF_UNIX if self.socket else socket.AF_INET)
        link.settimeout(30)
        try:
            link.connect(self.socket or (HOST, self.port))
        except OSError:
            link.close()
            raise
        return link

    def ask(self, command: str, last: bytes = b"\r\n") -> str:
        """Sends a command and returns its reply, which ends with `last`."""
        reply = b""
        with self.connect() as link:
            link.sendall(command.encode() + b"\r\n")
            while not reply.endswith(last):
                more = link.recv(MB)
                reply += more
                if not more or re.match(rb"\w*ERROR", reply):
                    raise Failure(f"{command} was answered with {reply[:80]!r}")
        return reply.decode()

    def stat(self, name: str) -> int:
        found = re.search(rf"STAT {name} (\d+)", self.ask("stats", b"END\r\n"))
        if not found:
            raise Failure(f"stats has no {name}")
        return int(found[1])

    def resident_mb(self, peak: bool = False) -> float:
        self.check_running()
        status = (self.proc / "status").read_text()
        total, libraries = (int(status.partition(field)[2].split()[0])
                            for field in ("VmHWM:" if peak else "VmRSS:", "RssFile:"))
        return (total - libraries) / 1024

    def cpu_seconds(self) -> float:
        threads = self.proc.glob("task/*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def cpu_share(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def settle(self) -> None:
        """Waits for the background work that a fill leaves behind.

        Stock doubles its table at most once a second, and is slow until it has caught up. So the
        quiet has to last longer than that.
        """
        seconds_until(lambda: all(self.cpu_share(0.1) < 0.1 for _ in range(12)), limit=20, pause=0)

    def stop(self) -> None:
        """An orderly stop, which must succeed."""
        self.process.terminate()
        if self.process.wait() != 0:
            raise self._exit_failure()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
