"""pymemcache, pylibmc and python-memcache, alone and as Django's cache back ends."""
import contextlib
import random

import memcache
import pylibmc
import pytest
from django.utils.module_loading import import_string
from pymemcache.client.base import Client as Pymemcache
from pymemcache.exceptions import MemcacheClientError, MemcacheServerError

from harness import MB, PATIENCE

LARGE = random.Random(0).randbytes(900_000)
PYLIBMC_BEHAVIORS = {"cas": True, "tcp_nodelay": True}


@pytest.fixture
def pymemcache(daemon):
    with contextlib.closing(Pymemcache(daemon.address, timeout=PATIENCE)) as cache:
        yield cache


def test_pymemcache(pymemcache):
    values = {f"key{number}": b"%d" % number for number in range(500)} | {"large": LARGE}
    pymemcache.set_many(values)
    assert pymemcache.get_many([*values, "missing"]) == values
    assert not pymemcache.add("key1", b"x", noreply=False)
    assert pymemcache.append("key1", b"0", noreply=False)
    assert pymemcache.incr("key1", 5) == 15
    _, cas = pymemcache.gets("key1")
    assert [pymemcache.cas(key, b"new", cas) for key in ("key1", "key1", "missing")] == [
        True, False, None]
    pymemcache.touch("key2", -1)
    pymemcache.delete("key3")
    assert pymemcache.get_many(["key1", "key2", "key3"]) == {"key1": b"new"}
    pymemcache.flush_all()
    assert pymemcache.get("large") is None


def test_pymemcache_stays_in_step_after_errors(pymemcache):
    pymemcache.set("text", b"abc")
    pymemcache.set("big", b"old")
    pymemcache.set("big", bytes(2 * MB))
    pymemcache.incr("text", 1, noreply=True)
    assert pymemcache.get_many(["text", "big"]) == {"text": b"abc"}
    with pytest.raises(MemcacheServerError, match="too large"):
        pymemcache.set("big", bytes(2 * MB), noreply=False)
    with pytest.raises(MemcacheClientError, match="non-numeric"):
        pymemcache.incr("text", 1)


def test_pymemcache_administration(pymemcache, daemon):
    assert pymemcache.stats()[b"pid"] == daemon.pid
    assert pymemcache.cache_memlimit(32)
    assert pymemcache.stats("settings")[b"maxbytes"] == 32 * MB
    assert pymemcache.version() == b"1.6.45"


def test_pymemcache_over_tls(start, certificates):
    daemon = start(*certificates.server_flags)
    cache = Pymemcache(daemon.address, timeout=PATIENCE, tls_context=certificates.client_context())
    with contextlib.closing(cache):
        cache.set_many({"small": b"v", "large": LARGE})
        assert cache.get_many(["small", "large"]) == {"small": b"v", "large": LARGE}


def test_pymemcache_over_a_unix_socket(start, tmp_path):
    with contextlib.closing(Pymemcache(str(start(unix=tmp_path / "s").address))) as cache:
        cache.set("k", LARGE)
        assert cache.get("k") == LARGE


@pytest.mark.parametrize("connect", [
    lambda server: pylibmc.Client([server], behaviors=PYLIBMC_BEHAVIORS),
    lambda server: pylibmc.Client([server], behaviors=PYLIBMC_BEHAVIORS, binary=True),
    lambda server: memcache.Client([server], socket_timeout=PATIENCE),
], ids=["pylibmc-text", "pylibmc-binary", "python-memcache"])
def test_pylibmc_and_python_memcache(daemon, connect):
    cache = connect(daemon.server)
    values = {"text": "héllo", "number": 100, "object": {"a": [1]}, "large": LARGE}
    assert cache.set_multi(values) == []
    assert cache.get_multi([*values, "missing"]) == values
    assert not cache.add("text", "x")
    assert cache.replace("text", "bye")
    assert (cache.incr("number", 5), cache.decr("number", 100), cache.get("number")) == (105, 5, 5)
    assert cache.touch("text", 100)
    assert cache.delete("text")
    assert cache.get("text") is None
    [(_, stats)] = cache.get_stats()
    assert int(stats["curr_items"]) == 3
    cache.flush_all()
    assert cache.get("object") is None
    cache.disconnect_all()


def test_pylibmc_sasl_login(guarded):
    def connect(password):
        return pylibmc.Client([guarded.server], binary=True, username="ada", password=password)
    assert connect("secret").set("k", "v")
    assert connect("secret").get("k") == "v"
    with pytest.raises(pylibmc.Error):
        connect("wrong").get("k")


@pytest.mark.filterwarnings("ignore:MemcachedCache is deprecated")
@pytest.mark.parametrize("backend", ["PyMemcacheCache", "PyLibMCCache", "MemcachedCache"])
def test_django(daemon, backend):
    cache = import_string(f"django.core.cache.backends.memcached.{backend}")(daemon.server, {})
    assert cache.set_many({"page": {"title": "Home"}, "hits": 1}) == []
    assert cache.get_many(["page", "hits", "missing"]) == {"page": {"title": "Home"}, "hits": 1}
    assert not cache.add("page", "other")
    assert (cache.incr("hits", 10), cache.decr("hits", 2)) == (11, 9)

    # Django sends a timeout of 0 as -1, and one over 30 days as a date.
    cache.set("at-once", "v", timeout=0)
    cache.set("in-a-year", "v", timeout=365 * 86400)
    cache.set("never", "v", timeout=None)
    assert cache.get_many(["at-once", "in-a-year", "never"]) == {"in-a-year": "v", "never": "v"}
    assert cache.touch("never", timeout=0)
    assert cache.get("never") is None

    assert cache.delete("page")
    cache.clear()
    assert cache.get("hits") is None
    cache.close()
