"""Warm restart: what -e keeps, what it never brings back, and how it treats its path."""
import os
import random
import re
import shutil
import signal
import stat
import struct
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from harness import (HOST, IS_ROOT, KB, MB, MEMCACHED, ROOT, SANITIZED, free_port, run,
                     store_request, wait_until)

COMMAND = [MEMCACHED, *["-u", "root"] * IS_ROOT, "-l", HOST, "-p", -1]
MAGIC = b"quickslab cache\n"
HOUR = 3600


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache"


def refusal(*flags):
    done = run(*COMMAND, *flags, check=False)
    assert done.returncode == 1
    return done.stderr


def make_items(count, size, prefix="key"):
    return {f"{prefix}:{i}".encode(): random.Random(i).randbytes(size) for i in range(count)}


def found(client, keys):
    keys, values = list(keys), {}
    for first in range(0, len(keys), 200):
        values |= client.get_many(keys[first:first + 200])
    return values


def save(start, path, items, *flags):
    daemon = start("-e", path, *flags)
    daemon.connect().set_many(items.items())
    daemon.stop()


def meta(client, key, flags):
    """The flags of a meta get that leaves no trace, by their letters."""
    status, *words = client.ask(f"mg {key} u {flags}").decode().split()
    assert status == "HD"
    return {word[0]: int(word[1:] or 1) for word in words}


def start_in_the_past(start, path, seconds):
    """A daemon whose file will seem this old. Negative, the clock will seem to have gone back."""
    daemon = start("-e", path, clock=True)
    daemon.step_wall(-seconds)
    return daemon


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, "command"])
def test_every_orderly_stop_saves(start, path, how):
    daemon = start("-e", path, "-A")
    client = daemon.connect()
    client.set("k", "v")
    if how == "command":
        client.send("shutdown graceful\r\n")
        daemon.wait()
    else:
        daemon.stop(how)
    assert os.listdir(path.parent) == [path.name]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert start("-e", path).connect().get("k") == b"v"


@pytest.mark.parametrize("flags", ["", "-m 2048 -t 1", "-m 24 -t 7 -I 2m -M"])
def test_values_of_every_size_outlive_other_settings(start, path, flags):
    items = {b"k" * 250: b"longest key"}
    for size in 0, 1, 100, 3000, 5000, 9000, 70_000, 300_000, 1_000_000:
        items |= make_items(min(2000, MB // (size + 1)), size, size)
    save(start, path, items)
    client = start("-e", path, *flags.split()).connect()
    assert client.stats()["curr_items"] == len(items)
    assert found(client, items) == items


def test_fields_and_marks_are_kept(start, path):
    daemon = start("-e", path)
    client = daemon.connect()
    for key in "plain", "fetched", "stale":
        client.set(key, "v", flags=2**32 - 1)
    client.get("fetched")
    client.ask("md stale I")
    assert "W" in meta(client, "stale", "c")
    assert client.ask(f"ms own 1 E{2**64 - 1}\r\nv") == b"HD"
    assert client.ask("ms AAEC 1 b\r\nv") == b"HD"
    questions = [f"mg {key} u c f h t k" for key in ("plain", "fetched", "stale", "own", "AAEC b")]
    before = list(map(client.ask, questions))
    daemon.stop()
    assert list(map(start("-e", path).connect().ask, questions)) == before


def test_cas_values_stay_unique_and_rising(start, path):
    seen = [0]
    for threads in 4, 3, 5:
        daemon = start("-e", path, "-t", threads)
        given = []
        for client in [daemon.connect() for _ in range(threads)]:
            for key in range(40):
                given.append(int(client.ask(f"ms {key} 1 c\r\nv").split(b" c")[1]))
        client.ask("flush_all")  # The CAS values of items that are gone count too.
        daemon.stop()
        assert len(set(given)) == len(given) and min(given) > max(seen)
        seen = given


def test_dead_items_stay_dead(start, path):
    daemon = start("-e", path, "-o", "no_lru_crawler", clock=True)
    client = daemon.connect()
    client.set("flushed", "v")
    client.ask("flush_all")
    client.set("expired", "v", ttl=100)
    client.set_many([("deleted", "v"), ("changed", "old"), ("changed", "new" * 50)])
    client.ask("delete deleted")
    daemon.advance(101)  # The next daemon's wall clock is from before all this.
    daemon.stop()
    client = start("-e", path).connect()
    assert found(client, ["flushed", "expired", "deleted", "changed"]) == {b"changed": b"new" * 50}


def test_time_spent_down_counts(start, path):
    daemon = start_in_the_past(start, path, HOUR)
    daemon.connect().set_many([("short", "v")], ttl=HOUR // 2)
    daemon.connect().set_many([("long", "v")], ttl=3 * HOUR)
    daemon.advance(600)
    daemon.stop()
    client = start("-e", path).connect()
    assert client.get("short") is None
    fields = meta(client, "long", "t l")
    assert fields["t"] == pytest.approx(2 * HOUR, abs=60)
    assert fields["l"] == pytest.approx(HOUR, abs=60)


def test_a_clock_that_went_back_neither_lengthens_nor_shortens_a_life(start, path):
    daemon = start_in_the_past(start, path, -HOUR)
    daemon.connect().set("k", "v", ttl=100)
    daemon.stop()
    daemon = start("-e", path, clock=True)
    assert "clock is" in daemon.stderr
    daemon.advance(100)
    assert daemon.connect().get("k") == b"v"
    daemon.advance(0.5)
    assert daemon.connect().get("k") is None


@pytest.mark.parametrize("down, survives", [(0, True), (2 * HOUR, False)])
def test_pending_flush_still_happens(start, path, down, survives):
    daemon = start_in_the_past(start, path, down)
    client = daemon.connect()
    client.ask(f"flush_all {HOUR}")
    client.set("k", "v")
    daemon.stop()
    daemon = start("-e", path, clock=True)
    client = daemon.connect()
    assert (client.get("k") == b"v") == survives
    client.set("later", "v")
    daemon.advance(HOUR + 2)
    assert client.get("k") is None
    assert (client.get("later") is None) == survives


def test_every_acknowledged_write_is_saved(start, path):
    daemon = start("-e", path)
    acknowledged = []

    def write(client, name):
        try:
            for i in range(10**9):
                client.send(store_request(f"{name}:{i}", "v"))
                if client.file.readline() != b"STORED\r\n":
                    return
                acknowledged.append(f"{name}:{i}")
        except ConnectionError:
            pass

    writers = [threading.Thread(target=write, args=(daemon.connect(), name)) for name in "abc"]
    for writer in writers:
        writer.start()
    wait_until(lambda: len(acknowledged) > 500)
    daemon.process.terminate()
    for writer in writers:
        writer.join()
    daemon.wait()
    assert len(found(start("-e", path).connect(), acknowledged)) == len(acknowledged)


@pytest.mark.parametrize("flags", [[], ["-M"]])
def test_smaller_cache_keeps_the_most_valuable(start, path, flags):
    items = make_items(40_000, 400)
    valuable = list(items)[::10]
    daemon = start("-e", path, "-m", 32)
    client = daemon.connect()
    client.set_many(items.items())
    for _ in range(3):
        found(client, valuable)
    daemon.stop()
    client = start("-e", path, "-m", 4, *flags).connect()
    assert 6000 < client.stats()["curr_items"] < 10_000
    assert len(found(client, valuable)) > 0.98 * len(valuable)
    assert client.stats("settings")["evictions"] == ("off" if flags else "on")


def test_items_over_a_smaller_limit_are_dropped(start, path):
    small = make_items(3, 100 * KB)
    save(start, path, make_items(3, 900 * KB, "big") | small)
    daemon = start("-e", path, "-I", "512k")
    assert found(daemon.connect(), small) == small
    assert daemon.stats()["curr_items"] == 3 and "3 over -I" in daemon.stderr


def test_a_crash_starts_cold(start, path):
    save(start, path, {"k": "old"})
    daemon = start("-e", path)
    assert not path.exists()
    daemon.connect().set("k", "new")
    daemon.kill()
    assert start("-e", path).connect().get("k") is None


def test_cut_or_damaged_file_gives_no_wrong_value(start, path):
    items = make_items(3000, 300)
    save(start, path, items)
    whole = path.read_bytes()
    block = 12 + 256 * KB
    variants = [whole[:size] for size in (0, 7, 24, 30, 24 + block, 600_000, len(whole) - 1)]
    variants += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1:]
                 for at in (17, 24, 27, 30, 40, 600_000, len(whole) - 1)]
    variants.append(whole[:24 + block] + whole[24 + 2 * block:])
    counts = set()
    for variant in variants:
        path.write_bytes(variant)
        daemon = start("-e", path)
        values = found(daemon.connect(), items)
        daemon.stop()
        assert re.search("cut short|damaged", daemon.stderr)
        assert values.items() < items.items()
        counts.add(len(values))
    assert min(counts) == 0 and max(counts) > 2000


@pytest.mark.parametrize("name", ["cache", "cache.draft"])
@pytest.mark.parametrize("content, cause", [
    (b"precious", "not a cache"), (bytes(MB), "original memcached"),
    (MAGIC + struct.pack("<Ii", 3, ~3) + b"more", "newer version")], ids=["text", "stock", "newer"])
def test_a_file_that_is_not_ours_is_left_alone(path, name, content, cause):
    (other := path.with_name(name)).write_bytes(content)
    assert cause in refusal("-e", path)
    assert other.read_bytes() == content and os.listdir(path.parent) == [name]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("elsewhere", path)])
def test_what_is_no_file_is_refused(path, make):
    make(path)
    assert str(path) in refusal("-e", path)
    assert os.listdir(path.parent) == [path.name]


def test_a_file_that_appears_meanwhile_is_left_alone(start, path):
    daemon = start("-e", path)
    path.write_text("precious")
    with pytest.raises(AssertionError, match="exited with 1"):
        daemon.stop()
    assert path.read_text() == "precious"


def test_saves_though_a_cleaner_removed_the_draft(start, path):
    daemon = start("-e", path)
    daemon.connect().set("k", "v")
    path.with_suffix(".draft").unlink()
    daemon.stop()
    assert start("-e", path).connect().get("k") == b"v"


def test_unwritable_path_is_refused_at_start(public_folder):
    (folder := public_folder / "closed").mkdir(0o555)
    assert "Permission denied" in refusal("-u", "nobody", "-e", folder / "cache")
    assert "No such file" in refusal("-e", public_folder / "missing" / "cache")


def test_failure_to_write_is_reported(start, path):
    daemon = start("-e", path, wrapper=["prlimit", f"--fsize={MB}"])
    daemon.connect().set_many(make_items(30, 100 * KB).items())
    with pytest.raises(AssertionError, match="exited with 1"):
        daemon.stop()
    assert "cannot save" in daemon.stderr and os.listdir(path.parent) == []


def test_two_daemons_cannot_share_a_path(start, path):
    daemon = start("-e", path)
    daemon.connect().set("k", "v")
    assert "in use" in refusal("-e", path)
    daemon.stop()
    assert start("-e", path).connect().get("k") == b"v"


def test_a_failed_start_keeps_the_cache(start, daemon, path):
    save(start, path, {"k": "v"})
    assert "in use" in refusal("-e", path, "-p", daemon.port)
    late = run(*COMMAND, "-e", path, check=False, env={"MEMCACHED_PORT_FILENAME": path / "x/y"})
    assert late.returncode == 1 and "loaded 1 items" in late.stderr
    assert start("-e", path).connect().get("k") == b"v"


def test_a_stop_while_loading_keeps_the_cache(start, path):
    save(start, path, make_items(50_000, 10))
    command = [*COMMAND, "-p", free_port(), "-e", path]
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            wait_until(lambda: not path.exists())
        finally:
            process.terminate()
    assert process.returncode == 0
    assert start("-e", path).stats()["curr_items"] == 50_000


def test_another_name_for_the_file_stays_whole(start, path):
    save(start, path, make_items(50, 100 * KB))
    os.link(path, copy := path.with_name("copy"))
    content = copy.read_bytes()
    start("-e", path)
    assert copy.read_bytes() == content


def memory_with_files(pid, folder):
    """What a process and its files in a folder take. Memory is read first on the way in, and last
    on the way out, so the smaller of the two readings never counts a byte twice."""
    def resident():
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def files():
        return sum(fd.stat().st_blocks * 512 for fd in Path(f"/proc/{pid}/fd").iterdir()
                   if os.readlink(fd).startswith(folder))

    try:
        return min(resident() + files(), files() + resident())
    except OSError:
        return 0


@pytest.mark.skipif(SANITIZED, reason="sanitizers take memory of their own")
@pytest.mark.parametrize("size", [2000, 50_000])
def test_tmpfs_does_not_need_twice_the_memory(start, size):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        flags = ["-m", 64, "-e", f"{folder}/cache"]
        daemon = start(*flags)
        daemon.connect().set_many((i, bytes(size)) for i in range(55 * MB // size))
        peak = before = daemon.rss()
        daemon.process.terminate()
        while daemon.process.poll() is None:
            peak = max(peak, memory_with_files(daemon.pid, folder))
        daemon.wait()
        ports = Path(folder, "ports")
        with subprocess.Popen(list(map(str, COMMAND + flags)),
                              env={"MEMCACHED_PORT_FILENAME": ports}) as process:
            while process.poll() is None and not ports.exists():
                peak = max(peak, memory_with_files(process.pid, folder))
            process.kill()
        assert ports.exists() and peak < 1.4 * before


def test_version_1_still_loads(start, path):
    shutil.copy(ROOT / "t/data/restart-v1", path)
    client = start("-e", path).connect()
    assert found(client, ["plain", "empty", "large", "expired"]) == {
        b"plain": b"hello", b"empty": b"", b"large": b"0123456789" * 1000}
    assert meta(client, "flagged", "f c h") == {"f": 0xdeadbeef, "c": 2**63 + 5, "h": 1}
    assert meta(client, "until-2100", "t")["t"] == pytest.approx(4102444800 - time.time(), abs=60)
    assert {"X", "Z"} <= meta(client, "stale", "c").keys()
    assert client.ask("mg AAEC b k") == b"HD kAAEC b"
