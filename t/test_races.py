"""Clients on different workers race for the same keys."""
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

from harness import MB, store_request

RACERS = 4


def race(daemon, racer):
    """Run racer(number, client) on several connections at once, and return the results."""
    with ThreadPoolExecutor(RACERS) as pool:
        return list(pool.map(racer, range(RACERS), [daemon.connect() for _ in range(RACERS)]))


def test_no_update_is_lost(daemon, client):
    def racer(me, own):
        wins = 0
        for _ in range(200):
            own.send((b"incr sum 1 noreply\r\n" + store_request("log", me, "append", noreply=True))
                     * 10)
            cas, value = own.ask("mg swapped c v").split()[2][1:].decode(), int(own.line()) + 1
            wins += own.ask(f"ms swapped {len(str(value))} C{cas}\r\n{value}") == b"HD"
        return wins

    client.set_many([("sum", 0), ("log", ""), ("swapped", 0)])
    wins = sum(race(daemon, racer))
    assert int(client.get("swapped")) == wins >= 200
    assert int(client.get("sum")) == RACERS * 2000
    assert [client.get("log").count(b"%d" % me) for me in range(RACERS)] == [2000] * RACERS


def test_exactly_one_client_wins_an_add_or_a_vivify(daemon):
    def racer(_, own):
        own.send("".join(f"ms lock{key} 0 ME\r\n\r\nmg page{key} N100\r\n" for key in range(1000)))
        return [own.line() for _ in range(2000)]

    for replies in zip(*race(daemon, racer)):
        assert sorted(replies) in ([b"HD", *[b"NS"] * (RACERS - 1)],
                                   [b"HD W", *[b"HD Z"] * (RACERS - 1)])


def test_values_are_never_torn_or_mixed_up_while_the_cache_grows_and_evicts(start):
    daemon, noise = start("-m", 3), random.Random(0).randbytes(MB)

    def sealed(key, body):
        return b"%08x%b" % (zlib.crc32(key + body), body)

    def racer(me, own):
        rng, hits = random.Random(me), 0
        for turn in range(300):
            small = [b"small%d" % rng.randrange(10**12) for _ in range(50)]
            shared = [b"shared%d" % rng.randrange(30) for _ in range(3)]
            body = noise[turn:][:int(500_000 ** rng.random())]
            own.set_many((key, sealed(key, b"")) for key in small)
            assert own.set(shared[0], sealed(shared[0], body)) == b"STORED"
            for key, value in own.get_many(shared + small).items():
                assert value == sealed(key, value[8:])
                hits += 1
        return hits

    assert min(race(daemon, racer)) > 1000
    assert daemon.stats()["evictions"] > 0


def test_flush_holds_at_once_for_every_connection(daemon):
    first, second = daemon.connect(), daemon.connect()
    for _ in range(200):
        first.set("old", "v")
        assert first.ask("flush_all") == b"OK"
        second.set("new", "v")
        assert second.get_many(["old", "new"]) == {b"new": b"v"}
