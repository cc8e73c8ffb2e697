"""mcctl rebalance, on an idle pool and under a writer."""
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from cluster.pools import Pool, contents, listing, mcctl, needs_mcctl

pytestmark = needs_mcctl

ITEMS = {f"key:{number}": "1000" for number in range(5000)}

each_placement = pytest.mark.parametrize("placement", ["modula", "ketama"])


def grow(start, placement):
    """A full pool of three servers, and the pool of four that it is to become."""
    servers = [start() for _ in range(4)]
    old, new = Pool(servers[:3], placement, ITEMS), Pool(servers, placement, ITEMS)
    old.fill(ITEMS)
    return old, new


def command(old, new, placement):
    return ["rebalance", "--from", listing(old.servers), "--to", listing(new.servers),
            "--placement", placement]


def moving_keys(old, new):
    return [key for key in ITEMS if old.homes[key] != new.homes[key]]


def assert_no_copy_left_behind(pool):
    for server in pool.servers:
        assert contents(server, ITEMS).keys() <= set(pool.keys_on(server.server))


class Writer:
    """Changes random keys on a thread of its own, and keeps in `truth` what they should hold."""

    def __init__(self, pool, truth, verbs):
        self.pool, self.truth, self.verbs = pool, truth, verbs
        self.count = 0
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self):
        self._work = self._thread.submit(self._write)
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.shutdown()
        self._work.result()

    def wait_for(self, writes):
        goal = self.count + writes
        wait_until(lambda: self.count >= goal or self._work.done(), "the writer")

    def _write(self):
        chance, keys = random.Random(len(self.truth)), list(ITEMS)
        while not self._stop.wait(0.0002):
            key, verb = chance.choice(keys), chance.choice(self.verbs)
            client = self.pool.client(key)
            self.count += 1
            if verb == "set":
                self.truth[key] = str(chance.randrange(10**6))
                assert client.set(key, self.truth[key]) == b"STORED"
            elif verb == "delete":
                client.ask(f"delete {key}")
                self.truth.pop(key, None)
            elif verb == "incr" and client.ask(f"incr {key} 1") != b"NOT_FOUND":
                self.truth[key] = str(int(self.truth[key]) + 1)
            elif verb == "touch":
                client.ask(f"touch {key} 5000")


@each_placement
def test_an_idle_pool_grows_and_shrinks_back(start_either, placement):
    old, new = grow(start_either, placement)
    for _ in range(2):  # The second run must not take the missing originals for deletes.
        mcctl(*command(old, new, placement), "--once")
        assert new.read() == ITEMS
    assert_no_copy_left_behind(new)

    changed = dict.fromkeys(ITEMS, "changed")
    new.fill(changed)
    mcctl(*command(new, old, placement), "--once")
    assert old.read() == changed
    assert contents(new.servers[3], ITEMS) == {}


@each_placement
def test_a_pool_grows_under_a_writer(start_either, launch, placement):
    old, new = grow(start_either, placement)
    truth = dict(ITEMS)
    with Writer(old, truth, ["set"] * 4 + ["delete", "incr", "touch"]) as writer:
        writer.wait_for(100)
        rebalance = launch(*command(old, new, placement), "--rate", 20000).caught_up()
        writer.wait_for(1000)
    wait_until(lambda: new.read().items() <= truth.items(), "the last changes to arrive")

    with Writer(new, truth, ["set"] * 4 + ["delete", "touch"]) as writer:
        writer.wait_for(1000)
        rebalance.finish()
    found = new.read()
    assert found.items() <= truth.items()
    # On a loaded machine the original may drop lines, and then new keys are rightly left out.
    if "quickslab_version" in new.servers[0].stats() or "dropped" not in rebalance.output:
        assert len(found) >= 0.99 * len(truth)
    assert_no_copy_left_behind(new)


@each_placement
def test_clients_that_switch_late_undo_nothing(start, launch, placement):
    old, new = grow(start, placement)
    rebalance = launch(*command(old, new, placement)).caught_up()
    keys = moving_keys(old, new)
    written, deleted, untouched = keys[:200], keys[200:400], keys[400:600]
    for key in written:
        new.client(key).set(key, "mine")
    for key in deleted:
        new.client(key).ask(f"delete {key}")
    for key in written + deleted + untouched:
        old.client(key).set(key, "late")
    rebalance.finish()

    expected = ITEMS | dict.fromkeys(written, "mine") | dict.fromkeys(untouched, "late")
    assert new.read() == {key: value for key, value in expected.items() if key not in deleted}


def test_own_writes_are_not_taken_for_changes(start, launch):
    old, new = grow(start, "modula")
    rebalance = launch(*command(old, new, "modula")).caught_up()
    rebalance.finish()
    assert f"Done: {len(moving_keys(old, new))} copies made, 0 taken back." in rebalance.output
    assert new.read() == ITEMS


def test_an_interrupted_hand_over_is_finished(start_either, launch):
    old, new = grow(start_either, "modula")
    rebalance = launch(*command(old, new, "modula"), "--once", "--rate", 8000)
    wait_until(lambda: len(old.read()) < len(ITEMS), "the first original to go")
    rebalance.send(signal.SIGKILL)
    rebalance.wait()
    mcctl(*command(old, new, "modula"), "--once")
    assert new.read() == ITEMS
    assert_no_copy_left_behind(new)


def test_a_rebalance_that_is_called_off_deletes_nothing(start, launch):
    old, new = grow(start, "modula")
    rebalance = launch(*command(old, new, "modula")).caught_up()
    rebalance.send(signal.SIGHUP)
    rebalance.wait()
    assert old.read() == ITEMS


def test_a_leftover_on_the_wrong_server_is_not_copied(start_either):
    old, new = grow(start_either, "ketama")
    key = moving_keys(old, new)[0]
    old.client(key).ask(f"delete {key}")
    next(client for client in old.clients.values() if client is not old.client(key)).set(key, "old")
    assert "1 of 5000 items are not where" in mcctl(*command(old, new, "ketama"), "--once").stderr
    assert key not in new.read()
    assert len(old.read()) == len(ITEMS) - 1  # With the placement in doubt, originals stay.


def test_a_pool_with_replicas_grows(start_either):
    servers = [start_either() for _ in range(4)]
    old, new = Pool(servers[:3], "ketama", ITEMS), Pool(servers, "ketama", ITEMS)

    def keys_with_replicas(pool, index):
        return [key for back in (0, 1) for key in pool.keys_on(pool.servers[index - back].server)]

    for index, server in enumerate(old.servers):
        server.connect().set_many((key, ITEMS[key]) for key in keys_with_replicas(old, index))
    mcctl(*command(old, new, "ketama"), "--once", "--replicas", 1)
    for index, server in enumerate(servers):
        assert contents(server, ITEMS).keys() == set(keys_with_replicas(new, index))


def test_the_copies_of_an_unfinished_rebalance_never_come_to_life(start_either, launch):
    three, four = grow(start_either, "modula")
    rebalance = launch(*command(three, four, "modula")).caught_up()
    rebalance.send(signal.SIGHUP)
    rebalance.wait()
    two = Pool(three.servers[:2], "modula", ITEMS)
    mcctl(*command(three, two, "modula"), "--once")
    for key in ITEMS:
        assert two.client(key).ask(f"delete {key}") == b"DELETED"
    mcctl(*command(two, four, "modula"), "--once")
    assert four.read() == {}


def test_a_signal_before_catching_up_deletes_nothing(start_either, launch):
    old, new = grow(start_either, "modula")
    rebalance = launch(*command(old, new, "modula"), "--rate", 200)
    wait_until(lambda: new.servers[3].stats()["curr_items"] > 0)
    rebalance.send(signal.SIGINT)
    assert rebalance.wait() == 1
    assert "interrupted" in rebalance.output and "Caught up" not in rebalance.output
    assert old.read() == ITEMS
