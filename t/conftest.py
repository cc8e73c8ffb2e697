"""Fixtures for every test under t/. Each daemon is stopped, and its exit checked, afterwards."""
import contextlib

import pytest

pytest.register_assert_rewrite("harness")

from harness import STOCK_MEMCACHED, Certificates, Daemon  # noqa: E402


@pytest.fixture
def start():
    """start(*flags, **options) gives a running Daemon."""
    with contextlib.ExitStack() as daemons:
        yield lambda *flags, **options: daemons.enter_context(Daemon(*flags, **options))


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


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))
