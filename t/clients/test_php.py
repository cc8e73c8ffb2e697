"""PHP's two extensions, php-memcached and php-memcache, as caches and as session stores."""
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import HOST, run_php

both_protocols = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


def php_memcached(daemon, code, binary=False):
    """Run code with a connected $m, and return what it put in $out."""
    return json.loads(run_php(f"""
        $m = new Memcached();
        $m->setOption(Memcached::OPT_BINARY_PROTOCOL, {json.dumps(binary)});
        $m->setOption(Memcached::OPT_TCP_NODELAY, true);
        $m->setOption(Memcached::OPT_POLL_TIMEOUT, 20000);
        $m->addServer('{HOST}', {daemon.port});
        {code}
        echo json_encode($out);"""))


@both_protocols
def test_values_keep_their_types(daemon, binary):
    assert php_memcached(daemon, """
        $values = ['text' => 'hi', 'int' => -7, 'float' => 1.5, 'bool' => true, 'empty' => '',
                   'array' => ['a' => [1, 2]], 'compressed' => str_repeat('abc', 100000),
                   'large' => random_bytes(900000)];
        $out = [$m->setMulti($values),
                $m->getMulti([...array_keys($values), 'missing']) === $values,
                $m->get('missing'), $m->getResultMessage()];
        """, binary) == [True, True, False, "NOT FOUND"]


@both_protocols
def test_conditional_changes(daemon, binary):
    assert php_memcached(daemon, """
        $m->setOption(Memcached::OPT_COMPRESSION, false);
        $out = [$m->replace('k', 'x'), $m->add('k', 'b'), $m->add('k', 'x'),
                $m->append('k', 'c'), $m->prepend('k', 'a'), $m->get('k')];
        $cas = $m->get('k', null, Memcached::GET_EXTENDED)['cas'];
        array_push($out, $m->cas($cas, 'k', 'new'), $m->cas($cas, 'k', 'late'), $m->get('k'),
                   $m->touch('k', 100), $m->delete('k'), $m->delete('k'), $m->touch('k', 100));
        """, binary) == [False, True, False, True, True, "abc",
                         True, False, "new", True, True, False, False]


@both_protocols
def test_counters(daemon, binary):
    assert php_memcached(daemon, """
        $out = [$m->increment('n'), $m->set('n', '100'), $m->increment('n', 5),
                $m->decrement('n', 100), $m->get('n'), $m->flush(), $m->get('n')];
        """, binary) == [False, True, 105, 5, "5", True, False]


def test_binary_increment_creates_a_counter(daemon):
    assert php_memcached(daemon, """
        $out = [$m->increment('a key', 5, 1), $m->get('a key'), $m->increment('a key', 5, 1)];
        """, binary=True) == [1, "1", 6]


@both_protocols
def test_oversized_value_removes_the_old_one(daemon, binary):
    assert php_memcached(daemon, """
        $m->set('k', 'old');
        $out = [$m->set('k', random_bytes(1100000)), $m->getResultCode() === Memcached::RES_E2BIG,
                $m->get('k'), $m->set('k', 'new')];
        """, binary) == [False, True, False, True]


@both_protocols
def test_version_and_stats(daemon, binary):
    versions, stats = php_memcached(daemon, "$out = [$m->getVersion(), $m->getStats()];", binary)
    assert stats[daemon.server]["pid"] == daemon.pid
    assert versions == {daemon.server: "1.6.45"}


def test_get_all_keys_returns_every_key(daemon, client):
    keys = [f"key{number}" for number in range(1000)]
    client.set_many((key, "x" * (number * 7)) for number, key in enumerate(keys))
    client.get_many(keys[::3])
    client.set("dead", "x", ttl=-1)
    assert sorted(php_memcached(daemon, "$out = $m->getAllKeys();")) == sorted(keys)


@pytest.mark.parametrize("password, outcome", [("secret", [True, "v"]), ("wrong", [False, False])])
def test_sasl_login(guarded, password, outcome):
    assert php_memcached(guarded, f"""
        $m->setSaslAuthData('ada', '{password}');
        $out = [$m->set('k', 'v'), $m->get('k')];
        """, binary=True) == outcome


def test_php_memcache(daemon):
    assert json.loads(run_php(f"""
        $m = new Memcache();
        @$m->connect('{HOST}', {daemon.port}, 20); // The extension draws a notice from PHP 8.2.
        echo json_encode([$m->set('k', ['a' => 1]), $m->add('k', 2), $m->set('n', 5),
                          $m->increment('n', 2), $m->get(['k', 'missing']), $m->delete('k'),
                          $m->get('k')]);
        """)) == [True, False, True, 7, {"k": {"a": 1}}, True, False]


@pytest.fixture(params=["memcached-binary", "memcached-text", "memcache"])
def in_session(request, daemon):
    """Runs code as one web request of one visitor, and returns its output."""
    handler, _, protocol = request.param.partition("-")
    ini = {
        "session.save_handler": handler,
        "session.save_path": daemon.server if protocol else f"tcp://{daemon.server}?timeout=20",
        "session.use_cookies": 0,
        "session.cache_limiter": "",
        "memcached.sess_binary_protocol": int(protocol == "binary"),
        "memcached.sess_lock_wait_min": 5,
        "memcached.sess_lock_wait_max": 5,
        "memcached.sess_lock_retries": 4000,
    }
    return lambda code: run_php(f"session_id('visitor'); session_start(); {code}", ini)


def test_session_lasts_until_it_is_destroyed(in_session, daemon):
    in_session("$_SESSION['cart'] = ['tea', 2];")
    for _ in range(2):  # A request that changes nothing only renews the lifetime.
        assert in_session("echo json_encode($_SESSION);") == '{"cart":["tea",2]}'
    in_session("session_destroy();")
    assert in_session("echo json_encode($_SESSION);") == "[]"
    assert daemon.stats()["cmd_set"] > 0


def test_session_lock_keeps_concurrent_requests_from_losing_updates(in_session):
    visit = "$seen = $_SESSION['visits'] ?? 0; usleep(30000); $_SESSION['visits'] = $seen + 1;"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(in_session, [visit] * 4))
    assert in_session("echo $_SESSION['visits'];") == "4"
