"""A copy or rebalance outlasts the restart of a source or a target."""
import signal

import pytest

from harness import free_port, wait_until
from cluster.pools import Pool, contents, listing, needs_mcctl

pytestmark = needs_mcctl

ITEMS = {f"key:{number}": f"value {number}" for number in range(2000)}


@pytest.fixture
def restartable(start, tmp_path):
    """restartable() gives a daemon whose start_again() brings it back with its items."""
    def start_at(port=None):
        port = port or free_port()
        daemon = start("-e", tmp_path / f"{port}.cache", port=port)
        daemon.start_again = lambda: start_at(port)
        return daemon
    return start_at


def copy_items(launch, source, target, *words):
    source.connect().set_many(ITEMS.items())
    return launch("copy", source.server, target.server, "--wait", 60, *words)


def test_a_warm_restart_of_the_source(restartable, start_either, launch):
    source, target = restartable(), start_either()
    copy = copy_items(launch, source, target).caught_up()
    source.stop(signal.SIGUSR1)
    copy.wait_for("Waiting up to 60 s").send(signal.SIGSTOP)
    client = source.start_again().connect()
    client.ask("delete key:0")
    client.set("key:1", "missed")
    copy.send(signal.SIGCONT)
    copy.wait_for(f"{source.server} has restarted with its items").caught_up(times=2)
    client.set("key:2", "followed")
    copy.finish()
    expected = ITEMS | {"key:1": "missed", "key:2": "followed"}
    del expected["key:0"]
    assert contents(target, ITEMS) == expected


def test_a_source_that_restarts_empty_does_not_empty_the_target(start_either, start, launch):
    source, target = start_either(port=free_port()), start()
    copy = copy_items(launch, source, target).caught_up()
    source.kill()
    client = start_either(port=source.port).connect()
    copy.wait_for("has restarted empty").caught_up(times=2)
    assert contents(target, ITEMS) == ITEMS

    client.set("key:1", "new")
    client.ask("delete key:0")
    copy.finish()
    assert contents(target, ["key:0", "key:1"]) == {"key:1": "new"}


def test_copies_go_if_deletes_were_missed_after_an_empty_restart(start, launch):
    source, target = start(port=free_port()), start()
    copy = copy_items(launch, source, target).caught_up()
    copy.send(signal.SIGSTOP)
    source.kill()
    start(port=source.port).connect().ask("delete key:0")
    copy.send(signal.SIGCONT)
    copy.wait_for("may have deleted unknown keys").caught_up(times=2).finish()
    assert contents(target, ["key:0"]) == {}


def test_copies_go_if_a_flush_was_still_to_be_repaired(start, launch):
    source, target = start(port=free_port()), start()
    copy = copy_items(launch, source, target, "--rate", 2000).caught_up()
    source.connect().ask("flush_all")
    copy.wait_for("was flushed")
    source.kill()
    start(port=source.port)
    copy.wait_for("has restarted empty").finish()
    assert contents(target, ITEMS) == {}


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["--once"]], ids=["live", "once"])
def test_a_target_that_restarts_in_mid_copy_is_refilled(start, start_either, launch, words):
    source, target = start(), start_either(port=free_port())
    copy = copy_items(launch, source, target, "--rate", 2000, *words)
    wait_until(lambda: target.stats()["curr_items"] > 0)
    target.kill()
    target = start_either(port=target.port)
    if not words:
        copy.caught_up().send(signal.SIGTERM)
    assert copy.wait() == 0 and f"{target.server} has restarted empty" in copy.output
    assert contents(target, ITEMS) == ITEMS


def test_a_standby_that_restarts_empty_is_refilled(start, start_either, launch):
    source, target = start(), start_either(port=free_port())
    copy = copy_items(launch, source, target).caught_up()
    target.kill()
    target = start_either(port=target.port)
    copy.caught_up(times=2).finish()
    assert contents(target, ITEMS) == ITEMS


def test_deletes_outlast_the_restart_of_a_target_that_is_in_use(start, restartable, launch):
    source, target = start(), restartable()
    copy = copy_items(launch, source, target).caught_up()
    switched, unswitched = target.connect(), source.connect()
    switched.set("key:0", "mine")
    switched.ask("delete key:1")
    unswitched.set("key:2", "new")
    wait_until(lambda: switched.get("key:2") == b"new")
    target.stop(signal.SIGUSR1)
    unswitched.ask("delete key:0")
    unswitched.set("key:2", "newer")
    target = target.start_again()
    copy.caught_up(times=2).finish()
    assert contents(target, ["key:0", "key:1", "key:2"]) == {"key:2": "newer"}


def test_a_rebalance_outlasts_a_restart_while_it_removes_originals(restartable, launch):
    servers = [restartable() for _ in range(3)]
    Pool(servers[:2], "modula", ITEMS).fill(ITEMS)
    rebalance = launch("rebalance", "--once", "--from", listing(servers[:2]), "--to",
                       listing(servers), "--placement", "modula", "--rate", 3000, "--wait", 60)
    rebalance.wait_for("Removing moved items").send(signal.SIGSTOP)
    servers[1].stop(signal.SIGUSR1)
    servers[1] = servers[1].start_again()
    rebalance.send(signal.SIGCONT)
    assert rebalance.wait() == 0
    assert Pool(servers, "modula", ITEMS).read() == ITEMS
    assert sum(server.stats()["curr_items"] for server in servers) == len(ITEMS)


def test_signals_end_the_wait(start, launch):
    source, target = start(), start()
    copy = copy_items(launch, source, target).caught_up()
    source.kill()
    copy.wait_for("Waiting")
    copy.send(signal.SIGINT)
    copy.send(signal.SIGTERM)
    assert copy.wait() == 1 and "interrupted" in copy.output
    assert contents(target, ITEMS) == ITEMS
