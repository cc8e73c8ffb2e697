"""What monitoring/ ships: the alert rules under promtool, and the dashboard against Prometheus."""
import json
import math
import re
import subprocess
from urllib.parse import urlencode

import pytest

from harness import HOST, PATIENCE, ROOT, accepts, free_port, run, wait_until
from test_metrics import fetch, port  # noqa: F401

ALERTS = ROOT / "monitoring/alerts.yml"
DASHBOARD = ROOT / "monitoring/dashboard.json"
GETS = 'memcached_commands_total{command="get",status="%s"}'
DURATIONS = 'memcached_command_duration_seconds_bucket{command="get",le="%s"}'

# An hour of a busy server, a value a minute, in promtool's notation: start+stepxcount.
HEALTHY = {
    "up": "1x60", "memcached_up": "1x60", "memcached_uptime_seconds": "0+60x60",
    "memcached_current_connections": "800x60", "memcached_max_connections": "1000x60",
    GETS % "hit": "0+900x60", GETS % "miss": "0+100x60",
    "memcached_items_evicted_total": "0+600x60", "memcached_login_errors_total": "0+1x60",
    DURATIONS % "0.001": "0+999x60", DURATIONS % "0.1": "0+1000x60",
    DURATIONS % "+Inf": "0+1000x60"}

TROUBLES = [
    (None, {}),
    (None, {GETS % "miss": "0+9000x60", "memcached_items_evicted_total": "0x60"}),
    (None, {"up": "0x60", "memcached_up": "_x60"}),  # Some other program's target.
    ("Down", {"up": "1x30 0x30", "memcached_up": "1x30 stale"}),
    ("TurnsClientsAway", {"memcached_connections_rejected_total": "0x58 1 1"}),
    ("TurnsClientsAway", {"memcached_connections_listener_disabled_total": "0x58 1 1"}),
    ("NearConnectionLimit", {"memcached_current_connections": "950x60"}),
    ("RefusesStores", {"memcached_item_no_memory_total": "0+1x60"}),
    ("MissesWhileEvicting", {GETS % "miss": "0+9000x60"}),
    ("SlowCommands", {DURATIONS % "0.001": "0+950x60"}),
    ("ClosesStalledClients", {"memcached_connections_stalled_closed_total": "0+1x60"}),
    ("FlashFails", {"memcached_extstore_io_errors_total": "0x58 1 1"}),
    ("FlashFails", {"memcached_extstore_bad_checksums_total": "0x58 1 1"}),
    ("LoginsFail", {"memcached_login_errors_total": "0+60x60"}),
    ("DeniesRequests", {"memcached_access_denials_total": "0+60x60"}),
    ("Flushed", {'memcached_commands_total{command="flush",status="hit"}': "0x58 1 1"}),
    ("Restarted", {"memcached_uptime_seconds": "0+60x55 0+60x4"}),
]


def on_a_server(series):
    name, _, labels = series.rstrip("}").partition("{")
    return name + '{job="cache",instance="a",' + labels + "}"


def test_each_alert_fires_on_its_trouble_alone(tmp_path):
    run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    names = set(re.findall(r"alert: Memcached(\w+)", ALERTS.read_text()))
    assert names == {name for name, _ in TROUBLES if name}
    cases = [{
        "interval": "1m",
        "input_series": [{"series": on_a_server(series), "values": values}
                         for series, values in (HEALTHY | changes).items()],
        "promql_expr_test": [{
            "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
            "eval_time": "60m",
            "exp_samples": [{"labels": f'{{alertname="Memcached{name}",instance="a"}}', "value": 1}]
            if name else []}]} for name, changes in TROUBLES]
    (tmp_path / "cases").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    run("promtool", "test", "rules", tmp_path / "cases")


@pytest.fixture
def daemon(start, port, public_folder):  # noqa: F811
    """With a flash tier, which some metrics need."""
    return start(f"--metrics={HOST}:{port}", "-o", f"ext_path={public_folder}/flash:64m")


@pytest.mark.native
def test_the_alerts_use_metrics_that_exist(daemon, port):  # noqa: F811
    served = set(re.findall(r"^\w+", fetch(port, "/metrics")[1], re.MULTILINE))
    assert set(re.findall(r"memcached_\w+", ALERTS.read_text())) <= served


@pytest.fixture
def query(daemon, port, tmp_path):  # noqa: F811
    """query(expression) gives the numbers that a Prometheus which scrapes the daemon answers."""
    config, web_port = tmp_path / "prometheus.yml", free_port()
    config.write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": [{
        "job_name": "cache", "scrape_interval": "500ms",
        "static_configs": [{"targets": [f"{HOST}:{port}"]}]}]}))

    def ask(expression):
        status, body = fetch(web_port, "/api/v1/query?" + urlencode({"query": expression}))
        assert status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]

    with subprocess.Popen(["prometheus", f"--config.file={config}",
                           f"--storage.tsdb.path={tmp_path / 'data'}",
                           f"--web.listen-address={HOST}:{web_port}"]) as prometheus:
        try:
            wait_until(lambda: accepts((HOST, web_port)) and fetch(web_port, "/-/ready")[0] == 200,
                       "Prometheus")
            yield ask
        finally:
            prometheus.kill()


@pytest.mark.slow
@pytest.mark.native
def test_every_query_of_the_dashboard_has_an_answer(client, query):
    def scraped_with_traffic():
        client.set_many((number, "v") for number in range(7))
        client.get_many([1, 2, 3, "absent"] * 500)
        return sum(query("count_over_time(memcached_up[1m])")) >= 3

    wait_until(scraped_with_traffic, "three scrapes", 3 * PATIENCE)
    answers = {}
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$__rate_interval", "1m").replace("$instance", ".+")
            answers[panel["title"]] = numbers = query(expression)
            assert any(map(math.isfinite, numbers)), expression
    assert answers["Items"] == [7] and answers["Servers up"] == [1]
    assert answers["Hit ratio"] == [pytest.approx(0.75, abs=0.05)]
