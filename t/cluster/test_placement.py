"""mcctl puts each key where the real client does."""
import re

import memcache
import pylibmc
import pytest
from pymemcache.client.hash import HashClient

from harness import HOST, Client, run_php
from cluster.pools import PHP_OPTIONS, contents, listing, locate, mcctl, needs_mcctl, php_memcached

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
    assert_placed(servers, "python-memcache", weights)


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
