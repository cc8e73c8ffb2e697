"""Fixtures for the tests with real clients."""
import pytest

from harness import run


@pytest.fixture(params=["cyrus", "password-file"])
def guarded(request, start, tmp_path):
    """A daemon that lets binary clients in as ada with the password secret, by -S or by -Y."""
    if request.param == "password-file":
        (tmp_path / "passwords").write_text("ada:secret\n")
        return start("-Y", tmp_path / "passwords")
    database = tmp_path / "sasldb"
    (tmp_path / "memcached.conf").write_text(f"mech_list: plain\nsasldb_path: {database}\n")
    run("/usr/sbin/saslpasswd2", "-c", "-p", "-a", "memcached", "-f", database, "ada",
        input="secret")
    return start("-S", env={"SASL_CONF_PATH": tmp_path})
