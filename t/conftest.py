"""Fixtures for every test under t/. Each daemon is stopped, and its exit checked, afterwards."""
import contextlib
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import IS_ROOT, MEMCACHED, STOCK_MEMCACHED, Certificates, Daemon  # noqa: E402


def pytest_configure():
    """Under nohup, the programs under test would inherit an ignored SIGHUP."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def start():
    """start(*flags, **options) gives a running Daemon.

    It skips the test if a flag needs a library that the build was configured without.
    """
    with contextlib.ExitStack() as daemons:
        def start_one(*flags, **options):
            try:
                return daemons.enter_context(Daemon(*flags, **options))
            except AssertionError as refusal:
                if missing := re.search(r".*not supported by this build", str(refusal)):
                    pytest.skip(missing[0])
                raise
        yield start_one


@pytest.fixture
def start_stock(start):
    """As start, for the original memcached, which is killed since it takes a second to stop."""
    with contextlib.ExitStack() as kills:
        def start_one(*flags, **options):
            stock = start(*flags, binary=STOCK_MEMCACHED, **options)
            kills.callback(stock.kill)
            return stock
        yield start_one


@pytest.fixture
def daemon(start):
    """A daemon with default settings."""
    return start()


@pytest.fixture
def client(daemon):
    """A connection to the `daemon` fixture."""
    return daemon.connect()


@pytest.fixture
def public_folder():
    """A temporary folder that any user may write to, unlike tmp_path."""
    with tempfile.TemporaryDirectory(prefix="quickslab-") as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def unprivileged(public_folder):
    """Options for start() that run the daemon as an ordinary user from its first instruction."""
    wrapper = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if IS_ROOT else []
    return {"binary": shutil.copy(MEMCACHED, public_folder), "wrapper": wrapper, "user": None}


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))
