"""What differs between machines: the C library, the size of a page, file systems, locked memory.

Whole builds for musl and aarch64 are stages of scripts/test.
"""
import errno
import random
import re

import pytest

from harness import KB, MB, MEMCACHED, ROOT, SANITIZED, STOCK_MEMCACHED, run, wait_until

CAP_IPC_LOCK = 14
NOISE = random.Random(0).randbytes(10 * KB)

measures_memory = pytest.mark.skipif(SANITIZED, reason="measures memory")


def status(daemon, field):
    return re.search(rf"{field}:\s*(\w+)", daemon.proc("status").read_text())[1]


def start_with_pages(start, page_size, *flags):
    return start(*flags, clock=True, env={"QUIRK_PAGE_SIZE": page_size})


def fill(daemon, megabytes):
    count = megabytes * MB // len(NOISE)
    daemon.connect().set_many((number, NOISE) for number in range(count))


@pytest.mark.skipif(SANITIZED, reason="is not a binary that anyone ships")
@pytest.mark.parametrize("name", ["memcached", "mcctl"])
def test_binary_needs_no_glibc_after_2_34(name):
    binary = MEMCACHED.with_name(name)
    if not binary.exists() or b"GLIBC_" not in binary.read_bytes():
        pytest.skip("was not built against glibc")
    symbols = run("readelf", "--dyn-syms", "--wide", binary).stdout
    needed = re.findall(r"(\w+)@GLIBC_2\.(\d+)", symbols)
    assert needed
    assert [symbol for symbol, minor in needed if int(minor) > 34] == []


@pytest.mark.parametrize("megabytes", [2, 8])
def test_small_cache_holds_as_much_with_large_kernel_pages(start, megabytes):
    def bytes_held(page_size):
        daemon, rng = start_with_pages(start, page_size, "-m", megabytes), random.Random(1)
        daemon.connect().set_many((number, NOISE[:int(len(NOISE) ** rng.random())])
                                  for number in range(2000 * megabytes))
        return daemon.stats()["bytes"]

    assert bytes_held(64 * KB) > 0.85 * bytes_held(4 * KB)


@measures_memory
@pytest.mark.parametrize("page_size", [16 * KB, 64 * KB])
def test_lower_limit_frees_kernel_pages_that_slab_pages_share(start, page_size):
    daemon = start_with_pages(start, page_size, "-m", 4)
    client, empty = daemon.connect(), daemon.rss()
    assert client.ask("cache_memlimit 32") == b"OK"
    fill(daemon, 30)
    assert daemon.rss() > empty + 28 * MB
    assert client.ask("cache_memlimit 8") == b"OK"
    wait_until(lambda: daemon.rss() < empty + 16 * MB, "the memory to go back")
    assert set(client.get_many(range(3000)).values()) == {NOISE}


def test_warm_restart_works_where_folders_cannot_be_synced(start, tmp_path):
    def start_there():
        return start("-e", tmp_path / "cache", clock=True, env={"QUIRK_FOLDER_SYNC": errno.EINVAL})

    first = start_there()
    first.connect().set("k", "v")
    first.stop()
    assert start_there().connect().get("k") == b"v"


def test_folder_that_fails_to_sync_does_not_cost_the_saved_cache(start, tmp_path):
    flags = ["-e", tmp_path / "cache"]
    first = start(*flags)
    first.connect().set("k", "v")
    first.stop()
    with pytest.raises(AssertionError, match="-e: cannot remove"):
        start(*flags, clock=True, env={"QUIRK_FOLDER_SYNC": errno.EIO})
    assert start(*flags).connect().get("k") == b"v"


@measures_memory
def test_locked_memory_goes_back_when_the_limit_falls(start):
    daemon = start("-m", 32, "-k", wrapper=["prlimit", f"--memlock={64 * KB}"])
    if not int(status(daemon, "CapEff"), 16) >> CAP_IPC_LOCK & 1:
        pytest.skip("may not lock memory")
    client, empty, locked = daemon.connect(), daemon.rss(), int(status(daemon, "VmLck"))
    assert locked * KB > 32 * MB
    fill(daemon, 30)
    assert client.ask("cache_memlimit 8") == b"OK"
    wait_until(lambda: daemon.rss() < empty + 12 * MB, "the memory to go back")
    wait_until(lambda: int(status(daemon, "VmLck")) >= locked, "the range to be locked again")


@measures_memory
def test_under_a_limit_on_locked_memory_it_says_so_and_serves(start, unprivileged):
    unprivileged["wrapper"] += ["prlimit", f"--memlock={64 * KB}"]
    daemon = start("-k", **unprivileged)
    fill(daemon, 10)
    assert "-k: memory is not locked" in daemon.stderr


def test_manual_names_each_flag_to_remove_before_going_back():
    advice = (ROOT / "doc/installing.md").read_text().partition("## Going back")[2]
    # Stock reads its flags in order, and stops at -V.
    refused = [flag for flag in re.findall(r"^ +(--[\w-]+)=", run(MEMCACHED, "-h").stdout, re.M)
               if "unrecognized" in run(STOCK_MEMCACHED, flag, 1, "-V", check=False).stderr]
    assert "--metrics" in refused
    assert [flag for flag in refused if f"`{flag}`" not in advice] == []
