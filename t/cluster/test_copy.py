"""mcctl copy, between every pair of quickslab and the original."""
import base64
import re
import signal
import time
from pathlib import Path

import pytest

from harness import KB, MB, SANITIZED, Op, store_request, wait_until
from cluster.pools import contents, failure, mcctl, needs_mcctl, php_memcached

pytestmark = needs_mcctl

ITEMS = {f"key:{number}": f"value {number}" for number in range(3000)}
DAY = 86400


@pytest.fixture(params=["quickslab-quickslab", "stock-quickslab", "quickslab-stock", "stock-stock"])
def pair(request, starters):
    """A source and a target."""
    return [starters[kind]() for kind in request.param.split("-")]


def names(pair):
    return [server.server for server in pair]


def describe(client, key):
    """An item's (value, flags, TTL), or None."""
    reply = client.ask(b"mg %b b v f t" % base64.b64encode(key)).split()
    if reply == [b"EN"]:
        return None
    return client.read(int(reply[1]) + 2)[:-2], int(reply[2][1:]), int(reply[3][1:])


def wait_for_later_write(source, target):
    """Returns when mcctl has dealt with a write that it heard of after all earlier ones."""
    stamp = str(time.time_ns()).encode()
    source.set("later", stamp)
    wait_until(lambda: target.get("later") == stamp)


def test_values_flags_and_ttls_arrive(pair):
    items = {b"plain": (b"v", 0, 0), b"empty": (b"", 1, 500), b"far": (b"v", 2**32 - 1, 90 * DAY),
             b"a b\r\n\0\xff": (b"END\r\n\0", 7, 0), b"k" * 250: (b"v", 0, 30 * DAY),
             "100%é".encode(): (b"v", 0, 0)}
    items |= {b"large%d" % number: (bytes([number]) * 700 * KB, 0, 0) for number in range(8)}
    source, target = (server.connect() for server in pair)
    for key, (value, flags, ttl) in items.items():
        expiry = int(time.time()) + ttl if ttl > 30 * DAY else ttl
        word, binary = (key, b"") if b" " not in key else (base64.b64encode(key), b" b")
        assert source.ask(b"ms %b %d F%d T%d%b\r\n%b" % (
            word, len(value), flags, expiry, binary, value)) == b"HD"
    mcctl("copy", "--once", *names(pair))

    assert target.get(b"k" * 250) == b"v"
    del items[b"k" * 250]  # Too long for describe().
    for key, (value, flags, ttl) in items.items():
        expected = (value, flags, pytest.approx(ttl, abs=60) if ttl else -1)
        assert describe(target, key) == expected == describe(source, key)


def test_flashed_items_arrive(public_folder, start):
    source, target = start("-o", f"ext_path={public_folder}/flash:16m,ext_item_age=0"), start()
    items = {key.encode(): key.encode() * 100 for key in ITEMS}
    source.connect().set_many(items.items())
    wait_until(lambda: source.stats()["extstore_objects_used"] > len(items) - 100)
    mcctl("copy", "--once", source.server, target.server)
    assert target.connect().get_many(items) == items


def test_every_kind_of_change_reaches_the_copy(pair, launch):
    changes = ["set {} 5 0 1\r\n7", "replace {} 0 0 1\r\n7", "append {} 0 0 1\r\n7", "delete {}",
               "prepend {} 0 0 1\r\n7", "incr {} 5", "decr {} 5", "touch {} 9000", "touch {} -1",
               "ms {} 1 F3\r\n7", "md {}", "ma {}", "mg {} T9000"]
    keys = [b"key%d" % number for number in range(len(changes) + 3)]
    source, target = (server.connect() for server in pair)
    source.set_many((key, "50") for key in keys[:-1])
    copy = launch("copy", *names(pair)).caught_up()
    for key, change in zip(keys, changes):
        assert b"ERROR" not in source.ask(change.format(key.decode()))
    binary = pair[0].connect()
    assert binary.call(Op.DELETE, keys[-3]).status == 0
    assert binary.call(Op.APPEND, keys[-2], value="7").status == 0
    source.set(keys[-1], "new")

    def outline(client):
        return [item and (*item[:2], item[2] > 0) for item in (describe(client, k) for k in keys)]

    wait_until(lambda: outline(target) == outline(source))
    source.ask("flush_all")
    wait_until(lambda: not target.get_many(keys))
    copy.finish()


def test_a_stale_item_is_removed_and_still_gets_refreshed(pair, launch):
    source, target = (server.connect() for server in pair)
    source.set("key", "old")
    copy = launch("copy", *names(pair)).caught_up()
    source.ask("md key I")
    wait_until(lambda: target.get("key") is None)
    copy.finish()
    assert b"W" in source.ask("mg key").split()


def test_changes_just_before_the_stop_are_applied(pair, launch):
    source = pair[0].connect()
    source.set_many(ITEMS.items())
    source.set("counter", 1)
    copy = launch("copy", *names(pair)).caught_up()
    source.set_many((key, "new") for key in ITEMS)
    source.ask("incr counter 1")
    copy.finish()
    assert contents(pair[1], [*ITEMS, "counter"]) == {**dict.fromkeys(ITEMS, "new"), "counter": "2"}


def test_what_clients_do_on_the_target_stands(pair, launch):
    keys = ["before", "after", "deleted", "deleted-then-touched"]
    source, target = (server.connect() for server in pair)
    source.set_many((key, "old") for key in keys + ["later"])
    target.set("before", "mine")
    copy = launch("copy", *names(pair)).caught_up()
    target.set("after", "mine")
    assert target.ask("delete deleted") == target.ask("delete deleted-then-touched") == b"DELETED"

    source.set_many((key, "straggler") for key in ("before", "after", "deleted"))
    source.ask("touch deleted-then-touched 100")
    wait_for_later_write(source, target)
    copy.finish()
    assert contents(pair[1], keys) == dict.fromkeys(keys[:2], "mine")


def test_a_delete_at_the_source_removes_what_a_switched_client_wrote(pair, launch):
    keys = ["text", "meta", "binary", "invalidated", "kept"]
    source, target = (server.connect() for server in pair)
    source.set_many((key, "old") for key in keys)
    copy = launch("copy", *names(pair)).caught_up()
    target.set_many((key, "mine") for key in keys + ["only-on-the-target"])
    for command in ("delete text", "md meta", "md invalidated I"):
        source.ask(command)
    assert pair[0].connect().call(Op.DELETE, "binary").status == 0
    wait_until(lambda: not target.get_many(keys[:-1]))
    copy.finish()
    assert contents(pair[1], keys + ["only-on-the-target"]).keys() == {"kept", "only-on-the-target"}


def test_a_signal_in_mid_pass_loses_no_delete(start_either, start, launch):
    pair = [start_either(), start()]
    source, target = (server.connect() for server in pair)
    source.set_many(list(ITEMS.items())[:500])
    copy = launch("copy", "--rate", 2000, *names(pair)).caught_up()
    target.set("key:0", "mine")
    reads = source.stats()["cmd_get"]
    source.ask("flush_all" if "quickslab_version" in source.stats() else "delete key:0")
    wait_until(lambda: source.stats()["cmd_get"] > reads + 10, "the next pass to begin")
    copy.finish()
    assert target.get("key:0") is None


def test_quickslab_reports_deletes_that_leave_no_trace(start, launch):
    pair = [start(), start()]
    source, target = (server.connect() for server in pair)
    keys = ["never-there", "stored-again", "emptied", "expired", "page:1", "kept"]
    source.set_many((key, "old") for key in keys[1:])
    copy = launch("copy", *names(pair)).caught_up()
    target.set_many((key, "mine") for key in keys)
    copy.send(signal.SIGSTOP)
    for command in ("delete never-there", "delete stored-again", "set stored-again 0 0 1\r\nv",
                    "md emptied x", "touch expired -1", "flush_prefix page:"):
        source.ask(command)
    copy.send(signal.SIGCONT)
    copy.finish()
    assert contents(pair[1], keys) == {"kept": "mine"}


@pytest.mark.parametrize("command", ["md key x", "md key I"])
def test_a_value_that_was_emptied_or_invalidated_never_comes_back(start, launch, command):
    pair = [start(), start()]
    source, target = (server.connect() for server in pair)
    source.set("key", "old")
    copy = launch("copy", *names(pair)).caught_up()
    assert target.ask(command) == b"HD"
    source.ask("touch key 0")
    copy.finish()
    mcctl("copy", "--once", *names(pair))
    reply = target.ask("mg key s").split()
    assert b"s0" in reply or b"X" in reply


def test_a_touch_on_the_target_stands(start_either, start, launch):
    pair = [start_either(), start()]
    source, target = (server.connect() for server in pair)
    source.set("session", "v", ttl=1000)
    copy = launch("copy", *names(pair)).caught_up()
    assert target.ask("touch session 9000") == b"TOUCHED"
    wait_for_later_write(source, target)
    source.ask("touch session 2000")
    copy.finish()
    assert describe(target, b"session")[2] > 8000


def test_cas_works_on_a_copy(pair):
    pair[0].connect().set("key", "old")
    mcctl("copy", "--once", *names(pair))
    assert php_memcached(pair[1].server, "modula", """
        $token = $cache->get('key', null, Memcached::GET_EXTENDED)['cas'];
        echo json_encode([$cache->cas($token, 'key', 'first'), $cache->cas($token, 'key', 'late')]);
        """) == "[true,false]"
    mcctl("copy", "--once", *names(pair))
    assert contents(pair[1], ["key"]) == {"key": "first"}


def test_a_delete_reaches_the_copy_of_an_evicted_item(start, launch):
    pair = [start(), start()]
    source, target = (server.connect() for server in pair)
    large = dict.fromkeys(ITEMS, "x" * 4 * KB)
    source.set_many(large.items())
    copy = launch("copy", *names(pair)).caught_up()
    assert source.ask("cache_memlimit 8") == b"OK"
    evicted = wait_until(lambda: large.keys() - contents(pair[0], large).keys(), "evictions")
    for key in evicted:
        source.ask(f"delete {key}")
    copy.finish()
    assert not target.get_many(evicted)


def test_a_standby_keeps_up_with_a_burst_of_new_keys(start, launch):
    pair = [start(), start()]
    copy = launch("copy", *names(pair)).caught_up()
    burst = b"".join(store_request(number, "v", noreply=True) for number in range(60000))
    assert pair[0].connect().ask(burst + b"mn") == b"MN"
    copy.finish()
    assert "dropped" not in copy.output
    assert pair[1].stats()["curr_items"] == 60000


def test_missed_changes_are_repaired(start_either, launch):
    pair = [start_either(), start_either()]
    source = pair[0].connect()
    source.set_many(ITEMS.items())
    copy = launch("copy", *names(pair)).caught_up()
    copy.send(signal.SIGSTOP)

    def overflows():
        source.set_many([("f" * 250, "")] * 20000)
        stats = source.stats()
        return stats["log_watcher_skipped"] + stats.get("log_worker_dropped", 0) > 0

    wait_until(overflows, "the server to drop lines")
    expected = dict.fromkeys([*list(ITEMS)[100:], "added"], "new")
    source.set_many(expected.items())
    for key in list(ITEMS)[:100]:
        source.ask(f"delete {key}")
    copy.send(signal.SIGCONT)
    copy.wait_for("repairing").caught_up(times=2)
    assert contents(pair[1], [*ITEMS, "added"]) == expected


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["INT", "KILL"])
def test_a_second_run_finishes_an_interrupted_one(pair, launch, how):
    source, target = (server.connect() for server in pair)
    source.set_many(ITEMS.items())
    copy = launch("copy", "--rate", 50, *names(pair))
    wait_until(lambda: len(contents(pair[1], ITEMS)) >= 6)
    copied = list(contents(pair[1], ITEMS))
    wait_until(lambda: len(contents(pair[1], ITEMS)) > len(copied))  # Those are now on record.
    copy.send(how)
    assert copy.wait() != 0
    assert len(contents(pair[1], ITEMS)) < len(ITEMS)

    changed, deleted, taken = copied[:3]
    source.set(changed, "new")
    source.ask(f"delete {deleted}")
    target.set(taken, "mine")
    mcctl("copy", "--once", *names(pair))
    assert contents(pair[1], ITEMS) == {**contents(pair[0], ITEMS), taken: "mine"}


def test_a_run_after_the_switch_adds_nothing(pair):
    source, target = (server.connect() for server in pair)
    source.set_many([("changed", "old"), ("deleted", "old")])
    mcctl("copy", "--once", *names(pair))
    source.set("changed", "new")
    target.ask("delete deleted")
    mcctl("copy", "--once", "--switched", *names(pair))
    assert contents(pair[1], ["changed", "deleted"]) == {"changed": "new"}


def test_two_sources_can_fill_one_target(start_either):
    first, second, target = (start_either() for _ in range(3))
    for name, source in (("first", first), ("second", second)):
        source.connect().set(name, "v")
        mcctl("copy", "--once", source.server, target.server)
    assert contents(target, ["first", "second"]) == {"first": "v", "second": "v"}


def test_a_value_that_outgrows_the_target_leaves_no_old_copy(start_either):
    pair = [start_either("-I", "2m"), start_either()]
    source = pair[0].connect()
    source.set("key", "small")
    mcctl("copy", "--once", *names(pair))
    source.set_many([("key", "x" * (MB + 1)), ("other", "v")])
    assert "could not be made" in failure("copy", "--once", *names(pair))
    assert contents(pair[1], ["key", "other"]) == {"other": "v"}


def test_quickslab_reports_flushes(start, launch):
    pair = [start(), start()]
    source, target = (server.connect() for server in pair)
    source.set_many([("a:1", "v"), ("b:1", "v")])
    copy = launch("copy", *names(pair)).caught_up()
    source.ask("flush_prefix a:")
    wait_until(lambda: target.get("a:1") is None)
    source.ask("flush_all 1000")
    copy.finish()
    assert 0 < describe(target, b"b:1")[2] <= 1000


def test_only_the_original_draws_a_warning(start, start_stock, launch):
    stock = start_stock()
    output = launch("copy", stock.server, start().server).caught_up().output
    assert re.match(rf"mcctl: warning: {stock.server} cannot report .*delete, incr", output)
    assert "warning" not in launch("copy", start().server, start().server).caught_up().output


def test_a_slow_copy_does_not_hold_up_the_source(start_either, launch):
    """1.6.18 keeps an item locked for as long as the list of its keys is unread."""
    source = start_either()
    source.connect().set_many((f"{number:0200}", "") for number in range(100000))
    launch("copy", "--once", "--rate", 1, source.server, (target := start_either()).server)
    wait_until(lambda: target.stats()["curr_items"] > 0)
    wait_until(lambda: source.stats()["lru_crawler_running"] == 0, "the whole list to be read")


@pytest.mark.skipif(SANITIZED, reason="sanitizers hold on to memory")
def test_memory_does_not_grow_with_the_cache(start, launch):
    pair = [start("-m", 256), start("-m", 256)]
    source = pair[0].connect()
    source.set_many((f"small:{number}", "v") for number in range(300000))
    source.set_many((f"large:{number}", "x" * 500 * KB) for number in range(200))
    copy = launch("copy", *names(pair)).caught_up()
    assert pair[1].stats()["curr_items"] == 300200
    status = Path(f"/proc/{copy.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KB < 24 * MB
