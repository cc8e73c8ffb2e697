"""The flash tier, as clients and operators see it. t/unit/test_flash.c has the faults that only a
wrapped system call can cause."""
import os
import random
import re
import struct
import threading
import time

import pytest

from harness import KB, MB, MEMCACHED, SANITIZED, Op, packet, run, store_request, wait_until

NOISE = random.Random(16).randbytes(4 * MB)
AT_ONCE = "ext_item_age=0,ext_recache_rate=0"


def value_of(number, size=1000):
    start = number * 7919 % (len(NOISE) - size)
    return NOISE[start:start + size]


def items_of(count, size=1000, prefix="key:"):
    return {f"{prefix}{number}".encode(): value_of(number, size) for number in range(count)}


def read_all(client, keys):
    keys, found = list(keys), {}
    for first in range(0, len(keys), 200):
        found.update(client.get_many(keys[first:first + 200]))
    return found


def await_flashed(client, count):
    wait_until(lambda: client.stats()["extstore_objects_used"] == count, f"{count} flashed items")


@pytest.fixture
def flash_file(public_folder):
    return public_folder / "flash"


@pytest.fixture
def start_flash(flash_file, start):
    """start_flash(*flags, size=, ext=) gives a daemon with a flash tier. ext adds to -o."""
    return lambda *flags, size="64m", ext="", **options: start(
        "-o", f"ext_path={flash_file}:{size},{ext}", *flags, **options)


@pytest.fixture
def eager(start_flash):
    """A client of a daemon that moves every item to flash at once, and leaves it there."""
    return start_flash(ext=AT_ONCE + ",ext_item_size=0").connect()


def flash(client, key, value, **fields):
    """Store an item, and wait until it has left RAM."""
    assert client.set(key, value, **fields) == b"STORED"
    await_empty_ram(client)


def await_empty_ram(client):
    wait_until(lambda: client.stats()["bytes"] == 0, "all items to be on flash")


# Starting


@pytest.mark.parametrize("flags", [
    "--extended=modern,track_sizes,ext_path={file}:1G,ext_wbuf_size=16",
    "-I 2m -o ext_wbuf_size=32,ext_threads=10,ext_max_sleep=10000,slab_automove_freeratio=0.10,"
    "ext_recache_rate=0,ext_path={file}:128m",
    "-o ext_page_size=8,ext_wbuf_size=2,ext_io_depth=2,ext_item_size=512,ext_item_age=9,"
    "ext_low_ttl=60,ext_compact_under=1,ext_drop_under=1,ext_drop_unread,ext_max_frag=0.9,"
    "ext_path={file}:64M:default,ext_path={file}2:0.1GiB:compact",
])
def test_memcacheds_start_up_lines_work(start, flash_file, flags):
    client = start("-m", 8, *flags.format(file=flash_file).split()).connect()
    items = items_of(200, 100 * KB)
    client.set_many(items.items())
    assert read_all(client, items) == items
    assert client.stats()["get_extstore"] > 100


@pytest.mark.parametrize("flags, cause", [
    ("-o ext_path={file}", "FILE:SIZE"),
    ("-o ext_path={file}:64", "FILE:SIZE"),
    ("-o ext_path={file}:0m", "FILE:SIZE"),
    ("-o ext_path={file}:99999999999p", "FILE:SIZE"),
    ("-o ext_path={file}:64m:fast", "role"),
    ("-o ext_path={file}/none/flash:64m", "folder does not exist"),
    ("-o ext_path={file.parent}:64m", "not a regular file"),
    ("-o ext_path={file}:64m,ext_path={file}:64m", "in use"),
    ("-o ext_path={file}:64m -U -1", "UDP"),
    ("-o ext_path={file}:64m,ext_max_frag=most", "fraction"),
])
def test_an_unusable_path_stops_the_start(flash_file, flags, cause):
    done = run(MEMCACHED, "-u", "root", "-l", "127.0.0.1", "-p", "-1",
               *flags.format(file=flash_file).split(), check=False)
    assert done.returncode != 0 and cause in done.stderr


def test_a_file_in_use_is_left_alone(start_flash, flash_file):
    client = start_flash(ext=AT_ONCE).connect()
    flash(client, "k", value_of(1))
    with pytest.raises(AssertionError, match="in use"):
        start_flash(size="8m")
    assert flash_file.stat().st_size == 64 * MB and client.get("k") == value_of(1)


def test_a_leftover_file_is_taken_over_and_made_private(start_flash, flash_file):
    flash_file.write_bytes(NOISE)
    flash_file.chmod(0o666)
    client = start_flash(ext=AT_ONCE).connect()
    flash(client, "k", value_of(1))
    assert client.get("k") == value_of(1) and client.stats()["curr_items"] == 1
    assert flash_file.stat().st_mode & 0o777 == 0o600
    with flash_file.open("rb") as file:
        assert file.read(20) == b"quickslab flash\n" + struct.pack("<I", 1)


def test_memcacheds_file_is_taken_over_once_it_has_stopped(start_flash, start_stock, flash_file):
    stock = start_stock("-o", f"ext_page_size=8,ext_path={flash_file}:64m")
    with pytest.raises(AssertionError, match="in use"):
        start_flash()
    stock.kill()
    client = start_flash(ext=AT_ONCE).connect()
    flash(client, "k", value_of(1))
    assert client.get("k") == value_of(1)


def test_without_a_path_nothing_of_it_runs(daemon):
    assert not [name for name in daemon.stats() if "extstore" in name]
    assert not [task for task in daemon.proc("task").iterdir()
                if "flash" in (task / "comm").read_text()]


def test_the_extstore_command_changes_settings(start_flash):
    client = start_flash().connect()
    changes = {"item_size": 100, "item_age": 0, "low_ttl": 5, "recache_rate": 1, "max_frag": "0.50",
               "compact_under": 2, "drop_under": 1, "max_sleep": 10}
    for name, value in changes.items():
        assert client.ask(f"extstore {name} {value}") == b"OK"
    client.send("extstore drop_unread 1 noreply\r\n")
    assert client.ask("extstore free_memchunks 1 2") == b"OK"
    for wrong in ("item_size x", "item_size -1", "path 1", "wbuf_size 8", "item_age 1 2"):
        assert client.ask(f"extstore {wrong}") == b"ERROR"
    settings = client.stats("settings")
    assert {name: settings[f"ext_{name}"] for name in changes} == changes
    assert settings["ext_drop_unread"] == "yes" and settings["ext_wbuf_size"] == 4 * MB
    assert settings["slab_automove_freeratio"] == "0.01"
    client.set_many([("small", b"x"), ("large", value_of(1, 100))])
    await_flashed(client, 1)


# A flashed item is an item


def test_reads_keep_flags_cas_and_ttl(eager):
    assert eager.ask("ms k 5 F7 T100 E42\r\nhello") == b"HD"
    await_empty_ram(eager)
    assert re.fullmatch(rb"HD f7 c42 s5 h0 t(100|9\d)", eager.ask("mg k f c s h t"))
    assert eager.ask("mg k h") == b"HD h1"
    assert eager.ask("gets k") == b"VALUE k 7 5 42" and eager.lines() == [b"hello"]
    assert eager.stats()["bytes"] == 0


def test_the_binary_protocol_reaches_flash(start_flash):
    daemon = start_flash(ext=AT_ONCE)
    text, binary = daemon.connect(), daemon.connect()
    items = items_of(40)
    text.set_many(items.items(), flags=7)
    await_empty_ram(text)
    binary.send(b"".join(packet(Op.GETKQ, key) for key in (b"none", *items)) + packet(Op.NOOP))
    assert {reply.key: reply.value for reply in (binary.reply() for _ in items)} == items
    assert binary.reply().opcode == Op.NOOP
    assert binary.call(Op.APPEND, "key:1", value="!").status == 0
    assert binary.call(Op.GET, "key:1")[-3:] == (b"\0\0\0\7", b"", value_of(1) + b"!")


def test_commands_on_a_flashed_item_answer_as_in_ram(eager, client):
    requests = [
        "add k 0 0 1\r\nx", "replace k 3 0 1\r\n7", "append k 0 0 1\r\n0", "prepend k 0 0 1\r\n1",
        "incr k 5", "decr k 1", "ma k v D3", "ms k 1 C999\r\nx", "ms k 2 E5\r\n12",
        "ms k 2 C5 E6\r\n13", "md k C5", "md k I E7", "mg k c s", "mg k c", "ms k 1 I C2 E8\r\n9",
        "touch k 2147483647", "mg k N30 s", "md k x", "mg k s f", "incr k 1", "delete k",
        "delete k", "mg k N30 s", "mg k s", "ms a2V5 1 b\r\nx", "mg a2V5 b k s", "touch key -1",
        "mg key", f"set k 0 0 {2 * MB}\r\n{'x' * 2 * MB}", "mg k",
    ]
    replies = []
    for each in (client, eager):
        assert each.set("k", "5") == b"STORED"
        replies.append([])
        for request in requests:
            if each is eager:
                await_empty_ram(eager)
            line = each.ask(request)
            replies[-1].append((request[:30], line, line.startswith(b"VA") and each.line()))
    assert replies[0] == replies[1]
    assert eager.stats()["extstore_objects_written"] > 10


def test_expiry_and_touch(start_flash):
    daemon = start_flash(ext=AT_ONCE, clock=True)
    client = daemon.connect()
    far = int(time.time()) + 10 * 365 * 86400
    for key, ttl in (("short", 10), ("touched", 10), ("unread", 10), ("far", far), ("never", 0)):
        flash(client, key, value_of(1), ttl=ttl)
    assert client.ask("touch touched 100") == b"TOUCHED"
    assert client.stats()["bytes"] == 0
    daemon.advance(11)
    assert client.get_many(["short", "touched"]).keys() == {b"touched"}
    await_flashed(client, 3)
    daemon.advance(9 * 365 * 86400)
    assert client.get_many(["touched", "far", "never"]).keys() == {b"far", b"never"}
    daemon.advance(2 * 365 * 86400)
    assert client.get_many(["far", "never"]).keys() == {b"never"}


def test_flush_all_empties_flash_and_spares_what_follows(eager):
    eager.set_many(items_of(500).items())
    await_empty_ram(eager)
    assert eager.ask("flush_all") == b"OK"
    flash(eager, "key:1", "new")
    assert read_all(eager, items_of(500)) == {b"key:1": b"new"}
    await_flashed(eager, 1)


def test_dumps_and_flush_prefix_see_both_tiers(start_flash):
    client = start_flash("-m", 4).connect()
    items = {**items_of(5000, prefix="a:"), **items_of(3000, 3000, prefix="b:")}
    client.set_many(items.items())
    assert client.ask("lru_crawler metadump all") == b"OK"
    lines = client.lines()
    assert sorted(line.split()[0][4:].replace(b"%3A", b":") for line in lines) == sorted(items)
    flashed = [line for line in lines if re.search(rb" ext_page=\d+ ext_offset=\d+", line)]
    assert 4000 < len(flashed) < len(lines)
    alike = [line for line in lines if re.match(rb"key=a%3A\d{4}", line)]
    assert len({re.search(rb"size=\d+", line)[0] for line in alike}) == 1
    assert client.ask("flush_prefix a:") == b"DELETED 5000"
    assert read_all(client, items) == items_of(3000, 3000, prefix="b:")


def test_watchers_see_flashed_items(start_flash):
    daemon = start_flash(ext=AT_ONCE)
    client, watcher = daemon.connect(), daemon.connect()
    assert watcher.ask("watch evictions fetchers deletions") == b"OK"
    flash(client, "k", value_of(1))
    assert client.get("k") and client.ask("delete k") == b"DELETED"
    lines = [watcher.line().decode() for _ in range(5)]
    expected = ["item_get key=k status=not_found", "extwrite key=k",
                "item_get key=k status=found .* size=1000", "item_get key=k status=found",
                "deleted key=k .* size=1000"]
    assert all(re.search(f"type={pattern}", line) for pattern, line in zip(expected, lines)), lines


def test_compressed_values_stay_so_on_flash_and_through_a_restart(start_flash, public_folder):
    flags = ("-m", 8, "-e", public_folder / "saved")
    daemon = start_flash(*flags)
    client = daemon.connect()
    if client.stats("settings")["compress"] == "off":
        pytest.skip("built without compression")
    items = {}

    def store_more():
        batch = {b"user:%d" % n: b'{"id": %d, "status": "active", "plan": "standard"} ' % n * 20
                 for n in range(len(items), len(items) + 10000)}
        client.set_many(batch.items())
        items.update(batch)
        read_all(client, list(batch)[:2000])  # Only kinds of value that are read get compressed.
        stats = client.stats()
        return 0 < stats["extstore_bytes_used"] < 500 * stats["extstore_objects_used"]

    wait_until(store_more, "compressed values on flash")
    sample = dict(list(items.items())[::23])
    assert read_all(client, sample) == sample
    daemon.stop()
    client = start_flash(*flags).connect()
    assert read_all(client, sample) == sample
    for key, value in list(sample.items())[::20]:
        assert client.set(key, "!", verb="append") == b"STORED" and client.get(key) == value + b"!"


# What goes where


def test_a_burst_loses_nothing_and_a_miss_reads_nothing(start_flash):
    client = start_flash("-m", 8, size="128m").connect()
    items = {**items_of(2000, 50, prefix="small:"), **items_of(60000)}
    client.send(b"".join(store_request(*item, noreply=True) for item in items.items()))
    assert read_all(client, items_of(1000, prefix="absent:")) == {}
    stats = client.stats()
    assert stats["extstore_objects_read"] == stats["evictions"] == 0
    assert stats["curr_items"] == len(items) and stats["extstore_objects_used"] > 50000
    assert read_all(client, items) == items
    pages = client.stats("extstore")
    assert sum(value for name, value in pages.items() if name.endswith(":bytes")) == (
        client.stats()["extstore_bytes_used"])


@pytest.mark.parametrize("rate, hits_on_flash", [(0, 6), (1, 2), (2000, 3)])
def test_a_hot_item_returns_to_ram(start_flash, rate, hits_on_flash):
    client = start_flash(ext=f"ext_item_age=0,ext_recache_rate={rate}").connect()
    flash(client, "k", value_of(1))
    assert client.ask("extstore item_age 1000") == b"OK"
    assert [client.get("k") for _ in range(6)] == [value_of(1)] * 6
    stats = client.stats()
    assert (stats["get_extstore"], stats["recache_from_extstore"]) == (hits_on_flash, rate > 0)


def test_an_idle_item_moves_at_ext_item_age(start_flash):
    daemon = start_flash(ext="ext_item_age=100", clock=True)
    client = daemon.connect()
    client.set_many([("idle", value_of(1)), ("used", value_of(2))])
    daemon.advance(60)
    assert client.get("used")
    daemon.advance(60)
    await_flashed(client, 1)
    assert client.get("used") and client.stats()["get_extstore"] == 0


def test_overwrites_are_compacted_and_watchers_told(start_flash):
    daemon = start_flash("-m", 4, size="32m")
    client, watcher = daemon.connect(), daemon.connect()
    assert watcher.ask("watch sysevents") == b"OK"
    dice, items = random.Random(1), items_of(1200, 10 * KB)
    client.set_many(items.items())
    while client.stats()["extstore_compact_rescues"] == 0:
        client.set_many(dice.sample(list(items.items()), 300))
    assert re.search(rb"type=compact_start id=\d+$", watcher.line())
    assert re.search(rb"type=compact_end id=\d+$", watcher.line())
    assert read_all(client, items) == items


def test_with_evictions_off_flash_fills_and_then_stores_fail(start_flash):
    client = start_flash("-m", 4, "-M", size="16m").connect()
    stored = {}
    for key, value in items_of(1000, 30 * KB).items():
        if (reply := client.set(key, value)) != b"STORED":
            break
        stored[key] = value
    assert b"out of memory" in reply and len(stored) > 400
    assert read_all(client, stored) == stored


@pytest.mark.tsan
def test_many_clients_get_hundreds_of_large_values_within_the_budget(start_flash):
    daemon = start_flash("-m", 16, "-I", "2m", "--buffer-memory", 16, size="256m",
                         ext="ext_recache_rate=0")
    items = items_of(60, 1500 * KB)
    daemon.connect().set_many(items.items())
    request = b"get %b\r\n" % b" ".join(items)
    for _ in range(4):  # These never read.
        daemon.connect().send(request)
    served = []

    def read(client):
        client.send(request)
        for key, value in items.items():
            assert client.line().split()[1] == key and client.read(len(value) + 2)[:-2] == value
        served.append(client.line())

    threads = [threading.Thread(target=read, args=[daemon.connect()]) for _ in range(10)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert served == [b"END"] * len(threads)
    assert SANITIZED or daemon.rss(peak=True) < (16 + 16 + 12) * MB


@pytest.mark.tsan
def test_clients_may_leave_while_they_wait(start_flash):
    daemon = start_flash("-m", 4)
    items = items_of(400, 50 * KB)
    client = daemon.connect()
    client.set_many(items.items())
    for request in (b"get %b\r\n" % b" ".join(items), b"flush_prefix key:1\r\n",
                    b"".join(store_request(f"new{n}", value_of(n, 50 * KB)) for n in range(20))):
        for _ in range(10):
            with daemon.connect() as leaver:
                leaver.send(request)
    kept = {key: value for key, value in items.items() if not key.startswith(b"key:1")}
    wait_until(lambda: read_all(client, items) == kept, "the flush to end")
    wait_until(lambda: client.stats()["buffer_bytes"] == 0, "the buffers to be freed")


# Restarts


@pytest.mark.parametrize("memory_after", [4, 8, 1024])
def test_flash_outlasts_an_orderly_restart(start_flash, public_folder, memory_after):
    saved = ("-e", public_folder / "saved")
    daemon = start_flash("-m", 8, *saved)
    client = daemon.connect()
    items = items_of(20000)
    client.set_many(items.items(), ttl=1000, flags=3)
    assert client.ask("delete key:0") == b"DELETED" and client.ask("touch key:1 0") == b"TOUCHED"
    del items[b"key:0"]
    before = client.ask("mg key:2 c f")
    daemon.stop()
    client = start_flash("-m", memory_after, *saved).connect()
    assert client.stats()["curr_items"] == len(items)
    assert client.ask("mg key:2 c f") == before and client.ask("mg key:1 t") == b"HD t-1"
    assert 900 < int(client.ask("mg key:3 t")[4:]) <= 1001
    client.set_many(items_of(10000, prefix="later:").items())
    assert read_all(client, [b"key:0", *items]) == items


@pytest.mark.parametrize("change", ["no flash", "another size", "a run without -e"])
def test_a_saved_index_is_used_only_with_its_own_file(start_flash, start, public_folder, change):
    saved = ("-e", public_folder / "saved")
    daemon = start_flash(*saved, ext=AT_ONCE)
    client = daemon.connect()
    client.set_many([("small", "in RAM"), ("large", value_of(1))])
    await_flashed(client, 1)
    daemon.stop()
    if change == "a run without -e":
        start_flash().stop()
    daemon = (start(*saved) if change == "no flash" else
              start_flash(*saved, size="32m" if change == "another size" else "64m"))
    assert daemon.stats()["curr_items"] == 1 and "left out 1 items on flash" in daemon.stderr
    assert daemon.connect().get_many(["small", "large"]) == {b"small": b"in RAM"}


def test_no_old_value_comes_back_after_a_kill(start_flash, public_folder):
    dice = random.Random(9)
    keys = list(items_of(8000))
    current = {}
    for turn in range(1, 7):
        daemon = start_flash("-m", 4, "-e", public_folder / "saved", size="16m")
        client = daemon.connect()
        found = read_all(client, keys)
        assert all(current.get(key) == value for key, value in found.items())
        assert (len(found) > 4000) == (turn % 2 == 0)
        current = {key: value_of(turn * 8000 + n) for n, key in enumerate(keys)}
        client.set_many(current.items())
        if turn % 2:
            daemon.stop()
        else:  # at some moment in a burst
            client.send(b"".join(store_request(f"x{n}", value_of(n), noreply=True)
                                 for n in range(dice.randrange(5000))))
            daemon.kill()


# Bad disks


def damage_by_truncating(path):
    os.truncate(path, 2 * MB)


def damage_by_flipping_bits(path):
    with path.open("r+b") as file:
        for offset in range(5000, 8 * MB, 3001):
            byte = os.pread(file.fileno(), 1, offset)[0]
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
        os.fsync(file.fileno())


@pytest.mark.parametrize("damage, cause", [(damage_by_truncating, "cut short|wrong checksum"),
                                           (damage_by_flipping_bits, "wrong checksum")])
def test_a_damaged_file_gives_misses(start_flash, flash_file, damage, cause):
    daemon = start_flash("-m", 4, ext="ext_recache_rate=0")
    client = daemon.connect()
    items = items_of(15000)
    client.set_many(items.items())
    wait_until(lambda: client.stats()["extstore_io_queue"] == 0, "the writes to end")
    damage(flash_file)
    found = read_all(client, items)
    assert found.items() <= items.items() and 3000 < len(found) < 14000
    stats = client.stats()
    assert stats["miss_from_extstore"] == stats["get_misses"] == len(items) - len(found)
    assert stats["curr_items"] == len(found)
    assert len(re.findall(f"cannot read .*({cause})", daemon.stderr)) == 1
    lost = {key: items[key] for key in items.keys() - found.keys()}
    client.set_many(lost.items(), verb="add")
    assert read_all(client, lost) == lost


def test_a_hung_write_stops_neither_the_save_nor_the_exit(start_flash, flash_file, public_folder):
    saved, gate = ("-e", public_folder / "saved"), public_folder / "gate"
    daemon = start_flash(*saved, ext=AT_ONCE, clock=True, env={"QUIRK_WRITE_GATE": gate})
    client = daemon.connect()
    flash(client, "written", value_of(1))

    def is_written():
        daemon.advance(1)
        with flash_file.open("rb") as file:
            return value_of(1) in file.read(8 * KB)

    wait_until(is_written, "the first write")
    gate.touch()
    flash(client, "unwritten", value_of(2))
    client.set("small", "in RAM")
    daemon.stop()
    assert daemon.stderr.count("the flash drive has not answered") == 1
    found = start_flash(*saved).connect().get_many(["written", "unwritten", "small"])
    assert found == {b"written": value_of(1), b"small": b"in RAM"}
