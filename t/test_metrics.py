"""--metrics: its pages, what Prometheus makes of them, and its limits."""
import resource
from http.client import HTTPConnection

import pytest

from harness import HOST, KB, MB, MEMCACHED, PATIENCE, Client, free_port, run, wait_until


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def daemon(start, port):
    return start(f"--metrics={HOST}:{port}")


def fetch(port, path, method="GET", **request):
    connection = HTTPConnection(HOST, port, timeout=PATIENCE)
    try:
        connection.request(method, path, **request)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_metrics_have_the_exporters_names(client, port):
    client.set("secret", "v")
    client.get_many(["secret", "a", "b"])
    client.ask("cas secret 0 0 1 0\r\nv")
    _, page = fetch(port, "/metrics")
    run("promtool", "check", "metrics", input=page)
    assert "secret" not in page
    assert set(page.splitlines()) >= {
        "memcached_up 1", "memcached_current_items 1", f"memcached_limit_bytes {64 * MB}",
        "memcached_current_connections 1", "memcached_items_evicted_total 0",
        "memcached_lru_crawler_enabled 1",
        'memcached_slab_commands_total{slab="1",command="set",status="hit"} 1',
        'memcached_version{version="1.6.45"} 1',
        'memcached_commands_total{command="get",status="miss"} 2',
        'memcached_commands_total{command="set",status="hit"} 1',
        'memcached_commands_total{command="cas",status="badval"} 1'}


def test_a_flash_tier_adds_its_metrics(public_folder, start, port):
    daemon = start(f"--metrics={HOST}:{port}", "-o",
                   f"ext_path={public_folder}/flash:16m,ext_item_age=0")
    daemon.connect().set("k", "v" * KB)
    wait_until(lambda: daemon.stats()["bytes"] == 0)
    _, page = fetch(port, "/metrics")
    run("promtool", "check", "metrics", input=page)
    assert set(page.splitlines()) >= {
        "memcached_current_items 1", "memcached_extstore_objects_used 1",
        "memcached_extstore_objects_written_total 1", f"memcached_extstore_bytes_limit {16 * MB}"}


def test_other_requests(daemon, port):
    assert fetch(port, "/healthz") == (200, "ok\n")
    assert fetch(port, "/metrics", "HEAD") == (200, "")
    assert fetch(port, "/")[0] == 404
    assert fetch(port, "/metrics", "DELETE")[0] in (405, 501)
    assert fetch(port, "/metrics", body="x")[0] == 413
    assert fetch(port, "/metrics", headers={"Padding": "x" * 9 * KB})[0] in (400, 413)


def test_silent_clients_make_way(daemon, port):
    before = len(list(daemon.proc("fd").iterdir()))
    silent = [Client((HOST, port)) for _ in range(50)]
    assert fetch(port, "/healthz")[0] == 200
    wait_until(lambda: len(list(daemon.proc("fd").iterdir())) <= before + 16)
    assert silent[0].read_to_end() == b""
    for client in silent:
        client.close()


def test_it_recovers_from_a_lack_of_descriptors(daemon, client, port):
    client.ask("version")
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with Client((HOST, port)) as waiting:
        waiting.send("GET /healthz HTTP/1.0\r\n\r\n")
        assert client.set("k", "v") == b"STORED"
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        assert waiting.read_to_end().endswith(b"\r\n\r\nok\n")


def test_a_bad_address_is_refused_at_start(daemon, port):
    for address, cause in [(HOST, "HOST:PORT"), (f"{HOST}:{port}", "in use")]:
        done = run(MEMCACHED, "-u", "root", "-l", HOST, "-p", -1, "--metrics", address, check=False)
        assert done.returncode != 0 and cause in done.stderr


def test_requests_leave_no_descriptor_behind(daemon, client, port):
    client.ask("mn")
    before = len(list(daemon.proc("fd").iterdir()))
    for _ in range(20):
        assert fetch(port, "/healthz") == (200, "ok\n")
    wait_until(lambda: len(list(daemon.proc("fd").iterdir())) <= before, "the sockets to close")
