"""mcctl usage and mcctl sizing."""
import contextlib
import random
import re
import socketserver
import string
import threading
import uuid

import pytest

from harness import HOST, KB, MB, SANITIZED, run
from cluster.pools import MCCTL, failure, listing, mcctl, needs_mcctl, report

pytestmark = needs_mcctl


@pytest.fixture
def chance():
    return random.Random(0)


def word(chance, length, alphabet=string.ascii_lowercase):
    return "".join(chance.choices(alphabet, k=length))


def flatten(node):
    """A dict from each prefix in the tree to its node."""
    found = {}
    for child in node["prefixes"]:
        found |= {child["prefix"]: child, **flatten(child)}
    sizes = [child["bytes"] for child in node["prefixes"]]
    assert sizes == sorted(sizes, reverse=True) and sum(sizes) <= node["bytes"]
    return found


def test_usage_finds_the_families_in_real_keys(start_either, chance):
    def digest():
        return f"{chance.getrandbits(128):032x}"

    def token(length):
        return word(chance, length, string.ascii_lowercase + string.digits)

    page = ":1:views.decorators.cache.cache_page..GET."
    session = ":1:django.contrib.sessions.cache"
    families = {
        page + "*.*.en-us.UTC": lambda number: f"{page}{digest()}.{digest()}.en-us.UTC",
        session + "*": lambda _: session + token(32),
        "memc.sess.key.*": lambda _: f"memc.sess.key.{token(26)}",
        "enwiki:revision:*": lambda number: f"enwiki:revision:{number}",
        "enwiki:user:*:groups": lambda _: f"enwiki:user:{word(chance, 8)}:groups",
        "token-*": lambda _: f"token-{uuid.UUID(digest())}",
        "item*_views": lambda number: f"item{number}_views",
    }
    servers = [start_either(), start_either()]
    for index, server in enumerate(servers):
        server.connect().set_many((make_key(number), "v") for make_key in families.values()
                                  for number in range(index, 400, 2))
    usage = report("usage", "--servers", listing(servers))
    found = flatten(usage)
    assert {name: node["items"] for name, node in found.items()} == {
        ":1:": 800, "enwiki:": 800, **dict.fromkeys(families, 400)}
    assert sum(node["share"] for node in usage["prefixes"]) == pytest.approx(1, abs=1e-4)
    assert usage["bytes"] == pytest.approx(sum(s.stats()["bytes"] for s in servers), rel=0.1)

    narrow = report("usage", "--servers", listing(servers), "--prefix", "enwiki:", "--depth", 1)
    assert list(flatten(narrow)) == ["enwiki:"]


def test_usage_shows_ttls_unread_items_and_the_largest(start_either, chance):
    server = start_either()
    client = server.connect()
    for numbers, ttl in ((range(100), 3000), (range(100, 300), 36000), (range(300, 400), 0)):
        client.set_many(((f"row:{number}", "v") for number in numbers), ttl=ttl)
    client.get_many(f"row:{number}" for number in range(100))
    client.set_many((f"blob\x1b{size}", chance.randbytes(size * KB)) for size in range(1, 20))

    usage = report("usage", "--servers", server.server)
    rows = flatten(usage)["row:*"]
    assert rows["never_read_share"] == 0.75
    assert rows["ttl"] == pytest.approx(
        {"items_without": 100, "min": 3000, "mean": 25000, "max": 36000}, abs=60)
    assert [item["key"] for item in usage["largest"]] == [f"blob%1B{n}" for n in range(19, 9, -1)]

    table = mcctl("usage", "--servers", server.server).stdout
    assert re.search(r"blob%1B\*\n.* 400 +75\.0% +25\.0% +(49|50)m-10h  row:\*\n", table)
    assert re.search(rf"19\.\dkB  {server.server}  blob%1B19\n", table)


def test_usage_of_an_empty_server(daemon):
    assert report("usage", "--servers", daemon.server)["prefixes"] == []
    assert "(total)" in mcctl("usage", "--servers", daemon.server).stdout


@pytest.mark.skipif(SANITIZED, reason="sanitizers hold on to memory")
def test_usage_needs_no_more_memory_for_more_keys(daemon, client, chance):
    """Without pruning, these keys would take 600,000 nodes, far more than the limit holds."""
    names = [word(chance, 9) for _ in range(1000)]
    client.set_many((f"{first}{names[number]}:{names[-number]}:x:y", "")
                    for first in names[:150] for number in range(1000))
    client.set_many((f"session:{number}", "") for number in range(5000))
    done = run("prlimit", f"--data={24 * MB}", f"--stack={MB}", MCCTL, "usage",
               "--servers", daemon.server)
    assert re.search(r"5\.0k .* session:\*\n", done.stdout)


@pytest.fixture
def sized_server():
    """sized_server(limit, gets, hits) gives the name of a server that reports that curve."""
    with contextlib.ExitStack() as stack:
        def start_one(limit, gets, hits):
            lines = [f"limit_megabytes {limit}", f"gets {gets}"]
            lines += [f"{size}:get_hits {count}" for size, count in hits.items()]
            replies = {b"version\r\n": "VERSION 1.6.45\r\n",
                       b"stats sizing\r\n": "".join(f"STAT {x}\r\n" for x in lines) + "END\r\n"}

            class Handler(socketserver.StreamRequestHandler):
                def handle(self):
                    for line in self.rfile:
                        self.wfile.write(replies[line].encode())

            server = stack.enter_context(socketserver.TCPServer((HOST, 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"{HOST}:{server.server_address[1]}"
        yield start_one


def test_sizing_scales_every_server_by_the_same_factor(sized_server):
    pool = ",".join([sized_server(64, 1000, {16: 200, 32: 400, 64: 800, 128: 800}),
                     sized_server(100, 3000, {25: 0, 75: 1200, 100: 2000, 400: 2030}),
                     sized_server(64, 12, {})])
    sizing = report("sizing", "--servers", pool)
    assert [(point["megabytes"], point["hit_ratio"]) for point in sizing["curve"]] == [
        (41, 0.05), (82, 0.25), (164, 0.7), (328, 0.7025)]
    text = mcctl("sizing", "--servers", pool).stdout
    assert re.search(r"164\.0MB +1\.00x  #{35}\.{15}  70\.0% now\n", text)
    assert ("The hit ratio is 70.0%, over 4.0k gets. Half the memory would lower it to 25.0%, "
            "and double would make almost no difference") in text
    assert re.search(r"64\.0MB +40\.0% +80\.0% +80\.0%\n.*\n.*too little traffic", text)


def test_sizing_reads_a_real_server(start, start_stock, chance):
    server = start("-m", 8)
    assert "too little traffic" in mcctl("sizing", "--servers", server.server).stdout
    assert report("sizing", "--servers", server.server)["status"] == "too_little_traffic"
    client, value = server.connect(), chance.randbytes(4 * KB)
    for _ in range(200):
        keys = {str(chance.randrange(3500)).encode() for _ in range(100)}
        client.set_many((key, key + value) for key in keys - client.get_many(keys).keys())

    sizing, stats = report("sizing", "--servers", server.server), server.stats("sizing")
    assert [sizing[f"hit_ratio{name}"] for name in ("_at_half", "", "_at_double")] == pytest.approx(
        [stats[f"{size}:get_hits"] / stats["gets"] for size in (4, 8, 16)], abs=1e-5)
    assert "gives no `stats sizing`" in failure("sizing", "--servers", start_stock().server)
