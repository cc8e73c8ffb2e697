"""mcctl puts each key where the real client does."""
import hashlib
import re

import memcache
import pylibmc
import pytest
from pymemcache.client.hash import HashClient

from harness import HOST, Client, run_php
from cluster.pools import (PHP_OPTIONS, contents, listing, locate, mcctl, needs_mcctl,
                           php_memcached, report)

pytestmark = needs_mcctl

KEYS = [f"key:{number}" for number in range(10000)]  # python-memcache hashes key:9472 to zero.
FOR_EACH_KEY = "for ($i = 0; $i < 10000 && $key = \"key:$i\"; $i++)"
NAMES = "cache1:11211,cache2:11211,cache3:11212"

with_weights = pytest.mark.parametrize("weights", [(1, 1, 1), (1, 2, 3)], ids=["even", "weighted"])


@pytest.fixture
def servers(start):
    return [start() for _ in range(3)]


def assert_placed(servers, placement, weights=None, keys=KEYS):
    found = {key: server.server for server in servers for key in contents(server, keys)}
    assert found == locate(listing(servers, weights), placement, keys)


@with_weights
@pytest.mark.parametrize("placement", PHP_OPTIONS)
def test_php_memcached(servers, placement, weights):
    php_memcached(listing(servers, weights), placement, FOR_EACH_KEY + "$cache->set($key, 'v');")
    assert_placed(servers, placement, weights)


@pytest.mark.parametrize("placement", PHP_OPTIONS)
def test_php_memcached_leaves_the_default_port_out_of_the_hash(placement):
    homes = php_memcached(NAMES, placement, FOR_EACH_KEY + """{
        $server = $cache->getServerByKey($key);
        echo "$server[host]:$server[port]\n";
    }""")
    assert locate(NAMES, placement, KEYS) == dict(zip(KEYS, homes.split()))


@pytest.mark.parametrize("placement, behaviors", [
    ("modula", {}), ("consistent", {"ketama": True}), ("ketama", {"ketama_weighted": True})])
def test_pylibmc(servers, placement, behaviors):
    client = pylibmc.Client([server.server for server in servers], behaviors=behaviors)
    assert client.set_multi(dict.fromkeys(KEYS, "v")) == []
    assert_placed(servers, placement)


@pytest.mark.parametrize("placement", ["consistent", "ketama"])
def test_rings_of_every_size_that_libmemcached_takes(placement):
    """The number of a server's points is rounded down, and so depends on the size of the pool."""
    for count in (7, 23, 25, 47, 49, 61, 100):
        names = [f"cache{number}:11211" for number in range(count)]
        weights = [f":{1 + number % 7 * (count == 49)}" for number in range(count)]
        pool = ",".join(map(str.__add__, names, weights))
        homes = php_memcached(pool, placement, """for ($i = 0; $i < 2000; $i++)
            echo $cache->getServerByKey("key:$i")['host'], ":11211\n";""")
        assert locate(pool, placement, KEYS[:2000]) == dict(zip(KEYS, homes.split()))


def test_500_servers_work_under_every_placement():
    pool = ",".join(f"cache{number}:11211" for number in range(500))
    keys = [hashlib.md5(key.encode()).hexdigest() for key in KEYS[:1000]]
    for placement in re.search(r"^P: auto, (.*)\.$", mcctl("--help").stdout, re.M)[1].split(", "):
        done = mcctl("locate", "--servers", pool, "--placement", placement, *keys)
        assert len({line.split()[1] for line in done.stdout.splitlines()}) > 150, placement
        has_limit = placement.startswith(("consistent", "ketama"))
        assert ("more than 100 servers" in done.stderr) == has_limit


@pytest.mark.parametrize("placement", ["consistent", "ketama"])
def test_unix_sockets(start, tmp_path, placement):
    servers = [start(unix=tmp_path / name) for name in "abc"]
    paths, keys = [str(server.unix) for server in servers], KEYS[:300]

    def assert_found_by(name):
        found = {key: str(server.unix) for server in servers for key in contents(server, keys)}
        assert found == locate(",".join(paths), name, keys)

    behavior = "ketama" if placement == "consistent" else "ketama_weighted"
    client = pylibmc.Client(paths, behaviors={behavior: True})
    client.set_multi(dict.fromkeys(keys, "v"))
    assert_found_by(placement)
    client.flush_all()
    run_php(f"""$cache = new Memcached(); $cache->setOption({PHP_OPTIONS[placement]});
        foreach ({paths} as $path) $cache->addServer($path, 0);
        $cache->setMulti(array_fill_keys({keys}, 'v'));""")
    assert_found_by(f"{placement}-addserver")
    assert report("locate", "--servers", ",".join(paths), "--placement", "auto",
                  "key")["placement"] == f"{placement}-addserver"


def test_a_key_prefix_is_left_out_of_the_hash():
    plain = list(locate(NAMES, "ketama", KEYS[:50]).values())
    for prefix in ("app:", "app:v2:", "memc.sess.key."):
        found = report("locate", "--servers", NAMES, "--placement", "ketama", "--key-prefix=app:",
                       "--key-prefix=app:v2:", *(prefix + key for key in KEYS[:50]))
        assert [entry["server"] for entry in found["keys"]] == plain


@with_weights
def test_twemproxy(servers, twemproxy, weights):
    with Client(twemproxy(servers, weights)) as client:
        client.set_many((key, "v") for key in KEYS)
    assert_placed(servers, "twemproxy", weights)


@with_weights
def test_php_memcache(servers, weights):
    code = "$cache = new Memcache();"
    for server, weight in zip(servers, weights):  # The @ hides a deprecation inside the extension.
        code += f"@$cache->addServer('{HOST}', {server.port}, false, {weight});"
    run_php(code + FOR_EACH_KEY + "$cache->set($key, 'v');")
    assert_placed(servers, "php-memcache", weights)


@with_weights
def test_python_memcache(servers, weights):
    client = memcache.Client([(server.server, weight) for server, weight in zip(servers, weights)])
    assert client.set_multi(dict.fromkeys(KEYS, "v")) == []
    client.disconnect_all()
    is_old = memcache.cmemcache_hash(b"key:9472") == 1
    assert_placed(servers, "python-memcache-1.59" if is_old else "python-memcache", weights)


def test_python_memcache_takes_a_zero_hash_as_it_is_since_1_60():
    assert locate(NAMES, "python-memcache", ["user:28063"]) == {"user:28063": "cache1:11211"}
    assert locate(NAMES, "python-memcache-1.59", ["user:28063"]) == {"user:28063": "cache2:11211"}


def test_pymemcache(servers):
    keys = KEYS + [f"clé:€{number}" for number in range(100)]
    client = HashClient([server.address for server in servers], allow_unicode_keys=True)
    assert client.set_many(dict.fromkeys(keys, "v"), noreply=False) == []
    client.close()
    assert_placed(servers, "pymemcache", keys=keys)


@pytest.mark.parametrize("placement, rule", [
    ("time33", "return $servers[time33(5381, $key) % count($servers)];"),
    ("time33-ring", """
        foreach ($servers as $server) $ring[time33(0, md5($server))] = $server;
        ksort($ring);
        foreach ($ring as $point => $server) if ($point >= time33(0, md5($key))) return $server;
        return reset($ring);""")], ids=["modulo", "ring"])
def test_time33(placement, rule):
    homes = run_php(f"""
        function time33($hash, $text) {{
            foreach (str_split($text) as $c) $hash = ($hash * 33 + ord($c)) & 0x7fffffff;
            return $hash;
        }}
        function home($servers, $key) {{ {rule} }}
        {FOR_EACH_KEY} echo home(explode(',', '{NAMES}'), $key), "\n";""")
    assert locate(NAMES, placement, KEYS) == dict(zip(KEYS, homes.split()))


@pytest.mark.parametrize("placement", ["modula", "ketama", "time33-ring"])
def test_plan_predicts_what_moves_and_each_share(placement):
    grown = NAMES + ",cache4:11211"
    before, after = (locate(names, placement, KEYS) for names in (NAMES, grown))
    expected = [sum(before[key] != after[key] for key in KEYS)]
    for name in grown.split(","):
        expected += [list(homes.values()).count(name) for homes in (before, after)]

    plan = mcctl("plan", "--from", NAMES, "--to", grown, "--placement", placement).stdout
    shares = [float(share) for share in re.findall(r"([\d.]+)%", plan)]
    assert shares == pytest.approx([100 * count / len(KEYS) for count in expected], abs=2)
    bars = [bar.count("#") / len(bar) * 100 for bar in re.findall(r"[#.]{40}", plan)]
    assert bars == pytest.approx(shares[1:], abs=1.5)

    plan = report("plan", "--from", NAMES, "--to", grown, "--placement", placement)
    assert [plan["share_moved"], plan["servers"][3]["share_after"]] == pytest.approx(
        [shares[0] / 100, shares[-1] / 100], abs=0.001)
