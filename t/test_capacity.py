"""--reserve, `stats sizing`, the causes of misses and the memory in use, as an operator sees them.
The engine's side of these is tested in t/unit/test_capacity.c."""
import random

import pytest

from harness import HOST, KB, MB, free_port, run, wait_until
from test_command_line import refusal
from test_full_cache import NOISE, fill
from test_metrics import fetch
from test_reload import reload


@pytest.fixture
def port():
    return free_port()


def metrics(port):
    page = fetch(port, "/metrics")[1]
    run("promtool", "check", "metrics", input=page)
    return dict(line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))


def curve(client):
    return {int(name.split(":")[0]): hits for name, hits in client.stats("sizing").items()
            if name.endswith(":get_hits")}


def test_reserve_keeps_sessions_through_a_flood(start, port):
    client = start("-m", 8, "--reserve", "memc.sess.key.=3m", '--reserve=a="\\=64k',
                   f"--metrics={HOST}:{port}").connect()
    sessions = [f"memc.sess.key.{number}" for number in range(500)]
    client.set_many((key, NOISE[:5000]) for key in sessions)
    client.set_many((f'a="\\{number}', NOISE[:1000]) for number in range(200))
    fill(client, 2000, 40 * MB)
    assert len(client.get_many(sessions)) == 500

    stats = client.stats("reserves")
    assert (stats["1:prefix"], stats["1:limit_bytes"]) == ("memc.sess.key.", 3 * MB)
    assert (stats["1:items"], stats["1:evictions"]) == (500, 0)
    assert 500 * 5000 < stats["1:used_bytes"] < 500 * 5200
    assert (stats["2:prefix"], stats["2:limit_bytes"]) == ('a="\\', 64 * KB)
    assert stats["2:evictions"] == 200 - stats["2:items"] > 100
    shown = metrics(port)
    assert shown['memcached_reserve_used_bytes{prefix="memc.sess.key."}'] == str(
        stats["1:used_bytes"])
    assert shown[r'memcached_reserve_evictions_total{prefix="a=\"\\"}'] == str(stats["2:evictions"])
    assert client.ask("stats reset") == b"RESET"
    assert client.stats("reserves")["2:evictions"] == 0


def test_guarantee_and_reserve_hold_while_flash_wraps(start, public_folder):
    client = start("-m", 16, "--reserve", "kept:=1m",
                   "-o", f"ext_path={public_folder}/flash:32m").connect()
    kept = [f"kept:{number}" for number in range(100)]
    client.set_many((key, NOISE[:5000]) for key in kept)
    for turn in range(24):
        client.set(turn, NOISE[:20_000])
        fill(client, 4000, MB * 19 // 5, prefix=f"fill{turn}:")
        assert client.get(turn) == NOISE[:20_000]
    assert client.stats()["extstore_objects_evicted"] > 0
    assert len(client.get_many(kept)) == 100


def test_less_memory_loses_no_hits_that_flash_would_keep(start, public_folder):
    client = start("-m", 16, "-o", f"ext_path={public_folder}/flash:32m").connect()
    client.set_many((number, NOISE[:4000]) for number in range(3000))
    assert len(client.get_many(range(3000))) == 3000
    assert curve(client)[8] == 3000


@pytest.mark.parametrize("reserves, cause", [
    (["user:=1m", "user:7=1m"], "--reserve user:7=1m: it overlaps the reserve for user:"),
    (["user:7=1m", "user:=1m"], "overlaps the reserve for user:7"),
    (["a=1m", "a=2m"], "overlaps"),
    (["a=64m"], "leave no room for other keys; they need -m 72"),
    (["a=30", "b=30"], "--reserve b=30: the reserves leave no room"),
    (["a"], "expected PREFIX=SIZE"),
    (["=1m"], "the prefix must have"),
    (["user:*=1m"], "not a pattern"),
    (["a="], "the size must be"),
    (["a=0"], "the size must be"),
    (["a=lots"], "the size must be"),
    ([f"{number}:=1k" for number in range(65)], "at most 64"),
])
def test_bad_reserves_are_refused_with_the_cause(reserves, cause):
    assert cause in refusal(*(f"--reserve={reserve}" for reserve in reserves))


def test_limit_cannot_fall_below_the_reserves(start):
    client = start("--reserve", "a=36m").connect()
    assert client.ask("cache_memlimit 39").startswith(b"MEMLIMIT_TOO_SMALL")
    assert client.ask("cache_memlimit 40") == b"OK"


def test_reload_changes_the_reserves(start, public_folder):
    (config := public_folder / "conf").write_text("-m 64\n--reserve old:=40m\n")
    daemon = start("--config", config)
    client = daemon.connect()
    client.set_many((f"new:{number}", "v") for number in range(100))
    config.write_text("-m 32\n--reserve new:=2m\n")
    assert "reloaded" in reload(daemon)
    wait_until(lambda: client.stats("reserves")["1:items"] == 100, "the keys to be counted")
    assert "2:prefix" not in client.stats("reserves")

    assert client.ask("cache_memlimit 16") == b"OK"
    config.write_text("-m 32\n--reserve new:=20m\n")
    assert "leave no room" in reload(daemon)
    assert client.stats("reserves")["1:limit_bytes"] == 2 * MB


def test_sizing_needs_traffic_and_starts_afresh(start, port):
    client = start("-m", 16, f"--metrics={HOST}:{port}").connect()
    client.get_many(range(10))
    assert client.stats("sizing") == {"status": "too_little_traffic", "limit_megabytes": 16,
                                      "gets": 10}
    assert metrics(port)["memcached_sizing_enough_traffic"] == "0"
    for restart in "stats reset", "cache_memlimit 32":
        client.get_many(range(1000))
        assert client.stats("sizing")["status"] == "ok"
        client.ask(restart)
        assert client.stats("sizing")["gets"] == 0
    client.get_many(range(1000))
    assert curve(client).keys() >= {8, 16, 32, 64}


def test_sizing_gives_a_rising_curve_through_the_real_hits(start, port):
    # The values are all the same, so compressed they would all fit.
    daemon = start("-m", 8, "--compress=off", f"--metrics={HOST}:{port}")
    client, rng = daemon.connect(), random.Random(1)
    for _ in range(200):
        keys = {b"%d" % rng.randrange(8000) for _ in range(200)}
        client.set_many((key, NOISE[:2000]) for key in keys - client.get_many(keys).keys())
    stats, hits = client.stats(), curve(client)
    assert client.stats("sizing")["gets"] == stats["cmd_get"]
    assert hits[2] < hits[4] < hits[8] == stats["get_hits"] < hits[16] <= stats["cmd_get"]
    shown = metrics(port)
    assert shown["memcached_sizing_gets_total"] == str(stats["cmd_get"])
    assert {size: int(shown[f'memcached_sizing_get_hits_total{{megabytes="{size}"}}'])
            for size in hits} == hits


def test_misses_are_counted_by_cause(start, port):
    client = start("-m", 4, f"--metrics={HOST}:{port}").connect()
    client.set("brief", "v", ttl=-1)
    client.get_many(["brief", "never", "stored"])
    client.set_many((number, NOISE[:2000]) for number in range(3000))
    evicted = 3000 - len(client.get_many(range(3000)))
    stats, shown = client.stats(), metrics(port)
    causes = {cause: stats[f"get_misses_{cause}"] for cause in ("evicted", "expired", "other")}
    assert causes["expired"] == 1
    assert evicted / 2 < causes["evicted"] <= evicted
    assert sum(causes.values()) == stats["get_misses"] == evicted + 3
    assert causes == {cause: int(shown[f'memcached_get_misses_total{{cause="{cause}"}}'])
                      for cause in causes}


def test_memory_in_use_counts_the_index(start, port):
    client = start("-m", 4, f"--metrics={HOST}:{port}").connect()
    assert client.stats()["memory_used"] < MB / 10
    fill(client, 1, 5 * MB)
    wait_until(lambda: not client.stats()["hash_is_expanding"], "the index to settle")
    stats = client.stats()
    assert stats["evictions"] > 0
    assert stats["bytes"] < 0.8 * 4 * MB < 0.93 * 4 * MB < stats["memory_used"] <= 4 * MB
    assert int(metrics(port)["memcached_memory_used_bytes"]) > 0.93 * 4 * MB
