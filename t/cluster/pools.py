"""What the tests of pools share: mcctl, and the real clients whose placement it follows."""
import json
import os
import re
import signal
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from harness import MEMCACHED, PATIENCE, ROOT, SANITIZER_REPORT, run, run_php, wait_until

MCCTL = Path(os.environ.get("MCCTL", MEMCACHED.parent / "mcctl")).absolute()
needs_mcctl = pytest.mark.skipif(not MCCTL.exists(), reason="mcctl was not built")

PHP_OPTIONS = {
    "modula": "Memcached::OPT_DISTRIBUTION, Memcached::DISTRIBUTION_MODULA",
    "consistent": "Memcached::OPT_DISTRIBUTION, Memcached::DISTRIBUTION_CONSISTENT",
    "ketama": "Memcached::OPT_LIBKETAMA_COMPATIBLE, true",
}


def mcctl(*words, **options):
    return run(MCCTL, *words, **options)


def report(*words, status=0, **options):
    """What an mcctl command prints under --json."""
    done = mcctl(*words, "--json", check=False, **options)
    assert done.returncode == status, done
    return json.loads(done.stdout)


def failure(*words, **options):
    """The message of an mcctl command that must fail."""
    done = mcctl(*words, check=False, **options)
    assert done.returncode == 1, done
    return done.stderr


def listing(servers, weights=None):
    weights = [f":{weight}" for weight in weights] if weights else [""] * len(servers)
    return ",".join(server.server + weight for server, weight in zip(servers, weights))


def locate(servers, placement, keys):
    """A dict from each key to the name of its server. `servers` is a list as mcctl takes it."""
    done = mcctl("locate", "--servers", servers, "--placement", placement, input="\n".join(keys))
    return dict(line.split(" ") for line in done.stdout.splitlines())


def contents(server, keys):
    """The given keys that a server holds, with their values, as text."""
    with server.connect() as client:
        return {key.decode(): value.decode() for key, value in client.get_many(keys).items()}


def all_keys(servers):
    """The set of keys on each server."""
    return [set(mcctl("keys", "--servers", server.server).stdout.split()) for server in servers]


class Pool:
    """A client for a list of servers, which places the given keys as mcctl says."""

    def __init__(self, servers, placement, keys):
        self.servers = servers
        self.clients = {server.server: server.connect() for server in servers}
        self.homes = locate(listing(servers), placement, keys)

    def client(self, key):
        return self.clients[self.homes[key]]

    def keys_on(self, name):
        return [key for key, home in self.homes.items() if home == name]

    def fill(self, items):
        for name, client in self.clients.items():
            client.set_many((key, items[key]) for key in self.keys_on(name))

    def read(self):
        return {key: value for server in self.servers
                for key, value in contents(server, self.keys_on(server.server)).items()}


class Background:
    """A running mcctl."""

    def __init__(self, *words):
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen([MCCTL, *map(str, words)], stdin=subprocess.DEVNULL,
                                        stdout=self._log, stderr=self._log)

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for(self, text, times=1):
        def has_said_it():
            assert self.process.poll() is None, self.output
            return self.output.count(text) >= times
        wait_until(has_said_it, f"mcctl to say {text!r}")
        return self

    def caught_up(self, times=1):
        return self.wait_for("Caught up", times)

    def send(self, number):
        self.process.send_signal(number)

    def wait(self):
        status = self.process.wait(PATIENCE)
        assert not SANITIZER_REPORT.search(self.output), self.output
        return status

    def finish(self):
        self.send(signal.SIGTERM)
        assert self.wait() == 0, self.output

    def close(self):
        self.process.kill()
        self.process.wait()
        print(self.output)
        self._log.close()


def php_memcached(servers, placement, code):
    """Run PHP code with $cache set up for a list of host:port[:weight]."""
    return run_php(f"""
        $cache = new Memcached();
        $cache->setOption({PHP_OPTIONS[placement]});
        foreach (explode(',', '{servers}') as $server) {{
            [$host, $port, $weight] = explode(':', "$server:1");
            $cache->addServer($host, (int) $port, (int) $weight);
        }}
        {code}""")


def doc_blocks(language):
    text = (ROOT / "doc/clusters.md").read_text()
    return list(map(textwrap.dedent, re.findall(rf"```{language}\n(.*?) *```", text, re.S)))


def doc_example(language, name):
    """The example in doc/clusters.md that has this file name in its first line."""
    [block] = [block for block in doc_blocks(language) if name in block.splitlines()[0]]
    return block
