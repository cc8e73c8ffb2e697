"""Fixtures for the tests of pools."""
import contextlib
import re
import shlex
import subprocess

import pytest

from harness import HOST, accepts, free_port, run, wait_until

pytest.register_assert_rewrite("cluster.pools")

from cluster.pools import MCCTL, Background, doc_example, listing  # noqa: E402


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("MCCTL_SERVERS", "MCCTL_PLACEMENT", "MCCTL_AUTH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def starters(start, start_stock):
    return {"quickslab": start, "stock": start_stock}


@pytest.fixture(params=["quickslab", "stock"])
def start_either(request, starters):
    """Runs a test once with each kind of server."""
    return starters[request.param]


@pytest.fixture
def launch():
    """launch(*words) gives a running mcctl."""
    with contextlib.ExitStack() as running:
        yield lambda *words: running.enter_context(contextlib.closing(Background(*words)))


@pytest.fixture
def twemproxy(tmp_path):
    """twemproxy(servers, weights) starts it as doc/clusters.md says, and gives its address."""
    with contextlib.ExitStack() as running:
        def start_proxy(servers, weights):
            address = (HOST, free_port())
            head = doc_example("yaml", "nutcracker.yml").partition("    - ")[0]
            config = tmp_path / "nutcracker.yml"
            config.write_text(head.replace("22121", str(address[1])) + "".join(
                f"    - {entry}\n" for entry in listing(servers, weights).split(",")))
            process = running.enter_context(subprocess.Popen(
                ["/usr/sbin/nutcracker", "-c", config, "-a", HOST, "-s", str(free_port())]))
            running.callback(process.kill)
            wait_until(lambda: accepts(address), "twemproxy to listen")
            return address
        yield start_proxy


@pytest.fixture
def terminal(tmp_path):
    """Runs mcctl in a tmux of its own: terminal.run(*words), then terminal.shows(pattern)."""
    class Terminal:
        def tmux(self, *words):
            return run("tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "tmux", *words,
                       env={"LC_ALL": "C.UTF-8"}).stdout

        def run(self, *words):
            command = shlex.join(map(str, (MCCTL, *words)))
            self.tmux("new-session", "-d", "-x", 80, "-y", 24, f"{command}; echo status $?; cat")

        def shows(self, pattern):
            return re.search(pattern, self.tmux("capture-pane", "-p"))

    yield Terminal()
    Terminal().tmux("kill-server")
