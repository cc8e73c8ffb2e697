"""Real clients on a pool of daemons, and the examples in doc/clusters.md."""
import os
import shlex
import sys

import pytest

from harness import Client, run, wait_until
from cluster.pools import (MCCTL, contents, doc_blocks, doc_example, listing, mcctl, needs_mcctl,
                           php_memcached)

USERS = [f"user:{number}" for number in range(1000)]
ALL = "1000 of 1000\n"


@pytest.fixture
def servers(start):
    return [start() for _ in range(3)]


@pytest.fixture
def example(tmp_path):
    """example(name, servers, *arguments) runs a program from the page, and gives its output."""
    def run_example(name, servers, *arguments):
        language, program = ("php", "php") if name.endswith(".php") else ("python", sys.executable)
        (tmp_path / name).write_text(doc_example(language, name))
        return run(program, tmp_path / name, *arguments, env={"POOL": listing(servers)}).stdout
    return run_example


def doc_command(text, servers, **names):
    """The arguments of the page's mcctl command that holds `text`, with these servers filled in."""
    [line] = [line for block in doc_blocks("sh") for line in block.splitlines() if text in line]
    for name, server in names.items():
        line = line.replace(f"{name}:11211", server.server)
    return shlex.split(line.replace("$POOL", listing(servers)))[1:]


@pytest.mark.parametrize("placement, low, high", [
    ("modula", 0.72, 0.78), ("consistent", 0.12, 0.40), ("ketama", 0.15, 0.35)])
def test_share_of_keys_that_a_fourth_server_moves(servers, start, placement, low, high):
    """The bounds are wide for rings, whose arcs depend on the ports that the servers got."""
    keys = "$keys = array_map(fn($i) => \"key:$i\", range(1, 5000));"
    count = keys + "echo count($cache->getMulti($keys));"
    fill = keys + "$cache->setMulti(array_fill_keys($keys, 1));"
    php_memcached(listing(servers), placement, fill)
    assert php_memcached(listing(servers), placement, count) == "5000"
    found = int(php_memcached(listing(servers + [start()]), placement, count))
    assert low < 1 - found / 5000 < high


def test_pylibmc_finds_what_php_wrote(servers, example):
    example("write.php", servers)
    assert all(contents(server, USERS) for server in servers)
    assert example("read.py", servers) == ALL


def test_twemproxy_ejects_a_killed_server(servers, twemproxy):
    address = twemproxy(servers, (1, 1, 1))

    def stores(key):
        with Client(address) as client:
            return client.set(key, "new") == b"STORED"

    with Client(address) as client:
        client.set_many((key, "old") for key in USERS)
    victim = max(servers, key=lambda server: len(contents(server, USERS)))  # Some may have none.
    lost = contents(victim, USERS)
    victim.kill()
    wait_until(lambda: stores(next(iter(lost))), "the server to be ejected")
    with Client(address) as client:
        client.set_many((key, "new") for key in lost)
        assert client.get_many(USERS) == {
            key.encode(): b"new" if key in lost else b"old" for key in USERS}


def write_with_replicas(servers, example):
    assert example("replicas.php", servers, "write") == ALL
    wait_until(lambda: sum(len(contents(server, USERS)) for server in servers) == 2000)


def test_replicas_serve_every_key_with_a_server_killed(servers, example):
    write_with_replicas(servers, example)
    servers[1].kill()
    assert example("replicas.php", servers, "read") == ALL


@needs_mcctl
def test_servers_that_come_back_empty_are_refilled(start_either, example, launch):
    servers = [start_either() for _ in range(3)]
    write_with_replicas(servers, example)
    before = [contents(server, USERS) for server in servers]
    for lost in (1, 2, 0):  # Each refill relies on the copies that the one before made.
        port = servers[lost].port
        servers[lost].kill()
        servers[lost] = start_either(port=port)
        launch(*doc_command("--replicas", servers)).caught_up().finish()
        assert [contents(server, USERS) for server in servers] == before
    assert example("replicas.php", servers, "read") == ALL


@needs_mcctl
def test_adding_a_server_as_the_page_says(servers, start, example, launch):
    new = start()
    example("write.php", servers)
    assert sorted(mcctl(*doc_command("mcctl keys", servers)).stdout.split()) == sorted(USERS)
    [home] = [server for server in servers if contents(server, ["user:42"])]
    assert mcctl(*doc_command("ketama user:42", servers)).stdout == f"user:42 {home.server}\n"
    assert "fit --placement ketama" in mcctl(*doc_command("--placement auto", servers)).stderr
    assert new.server in mcctl(*doc_command("plan", servers, cache4=new)).stdout
    assert example("read.py", servers + [new]) != ALL

    rebalance = launch(*doc_command("rebalance --from $POOL --to $POOL,", servers, cache4=new))
    rebalance.caught_up()
    assert example("read.py", servers) == example("read.py", servers + [new]) == ALL
    rebalance.finish()
    assert example("read.py", servers + [new]) == ALL


@needs_mcctl
def test_the_everyday_commands_on_the_page(servers, example, tmp_path):
    example("write.php", servers)
    (tmp_path / "page.html").write_text("<p>\r\n")
    (tmp_path / "pool.txt").write_text(listing(servers).replace(",", "\n"))
    script = "\n".join(doc_example("sh", name) for name in ("everyday.sh", "memory.sh"))
    done = run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path,
               env={"POOL": listing(servers), "PATH": f"{MCCTL.parent}:{os.environ['PATH']}"})
    for text in (" ok ", "total curr_items 1000", "\nname 42", "total would delete 999",
                 "total deleted 999", "LARGEST ITEMS", "too little traffic"):
        assert text in done.stdout
    assert (tmp_path / "copy.html").read_bytes() == b"<p>\r\n"


@needs_mcctl
def test_a_standby_outlives_its_source(start, example, launch):
    source, standby = start(), start()
    copy = launch(*doc_command("mcctl copy", [], cache1=source, standby=standby), "--wait", 0.2)
    copy.caught_up()
    example("write.php", [source])
    wait_until(lambda: len(contents(standby, USERS)) == len(USERS))
    source.kill()
    assert copy.wait() == 1
    assert f"mcctl: {source.server}: " in copy.output
    assert example("read.py", [standby]) == ALL
