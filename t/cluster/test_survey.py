"""mcctl rebalance checks the placement against the pool, with the keys of real applications."""
import json
import re
import sys

import pylibmc
import pytest

from harness import Client, run, run_php
from cluster.pools import (Pool, all_keys, failure, listing, mcctl, needs_mcctl, php_memcached,
                           report)

pytestmark = needs_mcctl

ITEMS = {f"key:{number}": "v" for number in range(1000)}


@pytest.fixture
def servers(start):
    """A pool of two, and the server that joins it."""
    return [start() for _ in range(3)]


def growth(servers, placement, *words):
    return ["rebalance", "--once", "--from", listing(servers[:-1]), "--to", listing(servers),
            "--placement", placement, *words]


def visit_sessions(servers, ini=None):
    """Makes a request for each of 1000 visitors, and returns how many had been there before."""
    return int(run_php("""
        for ($id = 0, $known = 0; $id < 1000; $id++) {
            session_id(md5($id));
            session_start();
            $known += isset($_SESSION['user']);
            $_SESSION['user'] = $id;
            session_write_close();
        }
        echo $known;""", {
        "session.save_handler": "memcached", "session.save_path": listing(servers),
        "session.use_cookies": 0, "session.cache_limiter": "", **(ini or {})}))


def php_fill(servers, placement, prefix="", count=1000):
    php_memcached(listing(servers), placement, f"""
        $cache->setOption(Memcached::OPT_PREFIX_KEY, '{prefix}');
        for ($id = 0; $id < {count}; $id++) $cache->set("user:$id", $id);""")


def php_count(servers, placement, prefix=""):
    return int(php_memcached(listing(servers), placement, f"""
        $cache->setOption(Memcached::OPT_PREFIX_KEY, '{prefix}');
        echo count($cache->getMulti(array_map(fn($id) => "user:$id", range(0, 999))));"""))


def set_by_key(servers, count):
    php_memcached(listing(servers), "ketama", f"""
        for ($id = 0; $id < {count}; $id++) $cache->setByKey("owner $id", "cart:$id", $id);""")


def assert_refused(servers, *words):
    """Returns the message, after checking that no server has gained or lost a key."""
    before = all_keys(servers)
    message = failure(*words)
    assert all_keys(servers) == before
    return message


@pytest.mark.slow
@pytest.mark.parametrize("placement, ini", [
    ("consistent", {}), ("auto", {"memcached.sess_prefix": "shop-"})])
def test_every_php_session_survives(start_either, placement, ini):
    servers = [start_either() for _ in range(3)]
    assert visit_sessions(servers[:2], ini) == 0
    prefix = ini.get("memcached.sess_prefix", "memc.sess.key.")
    assert f"fit --placement consistent --key-prefix {prefix}\n" in mcctl(
        *growth(servers, placement)).stderr
    assert sum(map(len, all_keys(servers))) == 1000
    assert visit_sessions(servers, ini) == 1000


@pytest.mark.parametrize("placement", ["modula", "ketama"])
def test_the_prefixes_of_several_applications_are_detected(servers, placement):
    prefixes = ["", "app:", "app:v2:", "blog"]
    for prefix in prefixes:
        php_fill(servers[:2], placement, prefix)
    for _ in range(2):  # The second run meets a pool in which the keys have moved.
        done = report(*growth(servers, placement))
        assert done["originals_deleted"] and done["misplaced"] == 0
    assert set(done["key_prefixes"]) >= set(prefixes[1:])
    assert [php_count(servers, placement, prefix) for prefix in prefixes] == [1000] * 4


def test_a_prefix_with_too_few_keys_to_detect_can_be_named(servers):
    php_fill(servers[:2], "modula", "app:", count=28)
    assert "--key-prefix" in assert_refused(servers, *growth(servers, "modula"))
    mcctl(*growth(servers, "modula", "--key-prefix", "app:"))
    assert php_count(servers, "modula", "app:") == 28


def test_session_keys_that_are_hashed_whole_are_recognised(servers):
    keys = [f"memc.sess.key.{number}" for number in range(1000)]
    client = pylibmc.Client(listing(servers[:2]).split(","), behaviors={"ketama_weighted": True})
    client.set_multi(dict.fromkeys(keys, "v"))
    assert report(*growth(servers, "ketama"))["key_prefixes"] == []
    client = pylibmc.Client(listing(servers).split(","), behaviors={"ketama_weighted": True})
    assert len(client.get_multi(keys)) == 1000


def test_a_wrong_placement_is_refused_and_the_right_one_named(servers):
    php_fill(servers[:2], "consistent", "app:")
    message = assert_refused(servers, *growth(servers, "ketama", "--misplaced", "delete"))
    assert re.search(r"\d+ of 1000 sampled keys are not where --placement ketama puts", message)
    assert "they fit --placement consistent --key-prefix app:." in message


@pytest.mark.parametrize("placement", ["ketama", "auto"])
@pytest.mark.parametrize("add_others", [
    lambda pool: set_by_key(pool, 100), lambda pool: php_fill(pool, "modula", "other:", 100),
], ids=["setByKey", "two kinds of client"])
def test_keys_that_no_rule_explains_are_refused(servers, placement, add_others):
    php_fill(servers[:2], "ketama")
    add_others(servers[:2])
    message = assert_refused(servers, *growth(servers, placement))
    assert re.search("such as (cart|other):", message) and "no placement explains them" in message


def test_misplaced_keep_deletes_nothing(servers):
    php_fill(servers[:2], "ketama")
    set_by_key(servers[:2], 100)
    before = all_keys(servers[:2])
    assert not report(*growth(servers, "ketama", "--misplaced", "keep"))["originals_deleted"]
    assert all_keys(servers[:2]) == before
    assert php_count(servers, "ketama") == 1000


def test_misplaced_delete_clears_leftovers(servers):
    old, new = Pool(servers[:2], "ketama", ITEMS), Pool(servers, "ketama", ITEMS)
    old.fill(ITEMS)
    servers[0].connect().set_many(ITEMS.items())
    mcctl(*growth(servers, "ketama", "--misplaced", "delete"))
    assert all_keys(servers) == [set(new.keys_on(server.server)) for server in servers]


def test_one_server_confirms_no_placement(start_either):
    servers = [start_either(), start_either()]
    servers[0].connect().set_many(ITEMS.items())
    message = assert_refused(servers, *growth(servers, "auto"))
    assert "several placements fit" in message and "ketama" in message

    assert "too few servers or keys" in mcctl(*growth(servers, "ketama")).stderr
    assert all_keys(servers)[0] == set(ITEMS)
    # The originals that were kept must not come back to life when the pool shrinks again.
    new = Pool(servers, "ketama", ITEMS)
    changed, deleted = new.keys_on(servers[1].server)[:2]
    new.client(changed).set(changed, "new")
    new.client(deleted).ask(f"delete {deleted}")
    mcctl("rebalance", "--once", "--from", listing(servers), "--to", servers[0].server,
          "--placement", "ketama")
    with Client(servers[0].address) as client:
        assert client.get_many([changed, deleted]) == {changed.encode(): b"new"}
        assert client.stats()["curr_items"] == len(ITEMS) - 1


def test_an_empty_pool_fits_every_placement(servers):
    assert "several placements fit the 0 keys" in failure(*growth(servers, "auto"))


def test_switched_clients_that_contradict_the_placement_save_the_originals(servers, launch):
    old = Pool(servers[:2], "ketama", ITEMS)
    old.fill(ITEMS)
    words = [word for word in growth(servers, "ketama") if word != "--once"]
    rebalance = launch(*words).caught_up()
    set_by_key(servers, 100)
    rebalance.finish()
    assert "some items are misplaced" in rebalance.output
    assert old.read() == ITEMS


def test_a_variant_of_the_named_rule_is_found(servers):
    keys = [*ITEMS, "user:28063"]
    Pool(servers[:2], "python-memcache-1.59", keys).fill(dict.fromkeys(keys, "v"))
    done = report(*growth(servers, "python-memcache"))
    assert done["placement"] == "python-memcache-1.59" and done["originals_deleted"]


DJANGO = """
import json, sys
import django
from django.conf import settings
settings.configure(SECRET_KEY="test", CACHES={"default": {
    "BACKEND": "django.core.cache.backends.memcached." + sys.argv[1], "KEY_PREFIX": "shop",
    "LOCATION": sys.argv[2].split(",")}})
django.setup()
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
pages = {f"page:{number}": number for number in range(300)}
if visitors := json.load(sys.stdin):
    print(len(cache.get_many(pages)), sum("user" in SessionStore(key) for key in visitors))
else:
    cache.set_many(pages)
    sessions = [SessionStore() for _ in range(300)]
    for session in sessions:
        session["user"] = 1
        session.save()
    print(json.dumps([session.session_key for session in sessions]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend, placement", [
    ("PyMemcacheCache", "pymemcache"), ("PyLibMCCache", "modula"),
    ("MemcachedCache", "python-memcache")])
def test_django_keeps_its_cache_and_sessions(servers, backend, placement):
    def django(pool, visitors):
        return run(sys.executable, "-c", DJANGO, backend, listing(pool), input=visitors).stdout

    visitors = django(servers[:2], json.dumps([]))
    assert report(*growth(servers, "auto"))["placement"].startswith(placement)
    assert django(servers, visitors) == "300 300\n"
