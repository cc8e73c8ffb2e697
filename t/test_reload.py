"""SIGHUP, which applies an edited configuration file, and --check, which only judges it."""
import random
import re
import shutil
import signal
import threading

import pytest

from harness import HOST, KB, MB, MEMCACHED, free_port, run, wait_until
from test_process import limits, needs_root

OUTCOME = re.compile(r"memcached: reload(ed,| failed).*\n")


def reload(daemon):
    """Send SIGHUP, and return what the daemon logs in answer."""
    daemon.connect().close()
    before = len(daemon.stderr)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: OUTCOME.search(daemon.stderr, before), "the reload")
    return daemon.stderr[before:]


@pytest.fixture
def config(public_folder):
    (path := public_folder / "conf").write_text("-m 32\n")
    return path


def tls_lines(cert, key):
    return f"-Z\n-o ssl_chain_cert={cert},ssl_key={key}\n"


def common_name(daemon, certificates):
    subject = daemon.connect(certificates.client_context()).sock.getpeercert()["subject"]
    return subject[0][0][1]


def test_live_options_change_and_the_cache_stays(start, config):
    daemon = start("--config", config)
    client = daemon.connect()
    client.set("k", "v")
    config.write_text("-m 48\n-v\n-F\n-c 100\n-o idle_timeout=500\n")
    log = reload(daemon)
    assert "--memory-limit" in log and "idle_timeout" in log and "restart" not in log
    wanted = {"maxbytes": 48 * MB, "verbosity": 1, "maxconns": 100, "idle_timeout": 500}
    assert wanted.items() <= client.stats("settings").items()
    assert client.ask("flush_all") == b"CLIENT_ERROR flush_all not allowed"
    assert client.get("k") == b"v"

    config.write_text("# Options that are taken out get their defaults back.\n")
    reload(daemon)
    assert client.stats()["limit_maxbytes"] == 64 * MB and client.ask("flush_all") == b"OK"


def test_a_new_memory_limit_holds_both_ways(start, config):
    config.write_text("-m 4\n")
    daemon = start("--config", config)
    client, chance = daemon.connect(), random.Random(1)
    config.write_text("-m 32\n")
    reload(daemon)
    client.set_many((f"k{i}", chance.randbytes(10 * KB)) for i in range(2000))
    assert client.stats()["curr_items"] == 2000
    config.write_text("-m 8\n")
    reload(daemon)
    wait_until(lambda: client.stats()["bytes"] <= 8 * MB, "the cache to shrink")


@pytest.mark.native
def test_more_connections_raise_the_file_limit(start, config):
    config.write_text("-c 50\n")
    daemon = start("--config", config, wrapper=["prlimit", "--nofile=100:"])
    config.write_text("-c 900\n")
    reload(daemon)
    assert int(limits(daemon, "open files")[0]) >= 900


def test_what_needs_a_restart_is_named_each_time_and_the_rest_applies(start, config):
    daemon = start("--config", config)
    config.write_text("-m 48\n-t 2\n-o track_sizes\n")
    for _ in range(2):
        assert "restart is needed to change -t, --threads; -o track_sizes\n" in reload(daemon)
    wanted = {"maxbytes": 48 * MB, "num_threads": 4, "track_sizes": "no"}
    assert wanted.items() <= daemon.stats("settings").items()


@pytest.mark.parametrize("line, cause", [
    ("--bogus", "conf:2: --bogus"), ("-m lots", "lots"), ("-m 1", "half of -m"),
    ("-m 1 -I 1k", "-m: without a restart"), ("-m 1024g", "-m: without a restart"),
    ("-c 1000000000", "open files"), ("--metrics nowhere:", "--metrics"),
    ("-Z -o ssl_chain_cert=/no/such/file", "/no/such/file"), (None, "No such file")])
def test_a_bad_file_changes_nothing(start, config, line, cause):
    daemon = start("--config", config)
    before = daemon.stats("settings")
    config.write_text(f"-m 48 -v -F\n{line}\n") if line else config.unlink()
    log = reload(daemon)
    assert "nothing has changed" in log and cause in log
    assert daemon.stats("settings") == before
    config.write_text("-m 40\n")
    reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 40 * MB


def test_a_lost_dash_does_not_bring_the_default_back(start, config):
    daemon = start("--config", config)
    config.write_text("m 32\n")
    assert "nothing has changed: -m, --memory-limit: gone" in reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 32 * MB
    config.write_text("; a note\n-m 48\n")
    reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 48 * MB


def test_a_pipe_is_not_read_again(start):
    through_a_pipe = ["bash", "-c", 'exec "$@" < <(echo -m 32)', "bash"]
    daemon = start("--config", "/dev/stdin", wrapper=through_a_pipe)
    assert "regular file" in reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 32 * MB


def test_the_command_line_still_wins(start, config):
    daemon = start("--config", config, "-m", 16)
    config.write_text("-m 48\n")
    assert "no new values" in reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 16 * MB


def test_a_command_stands_until_its_option_is_edited(start, config):
    daemon = start("--config", config)
    assert daemon.connect().ask("cache_memlimit 100") == b"OK"
    reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 100 * MB
    config.write_text("-m 48\n")
    reload(daemon)
    assert daemon.stats()["limit_maxbytes"] == 48 * MB


def test_certificates_follow_a_new_path_and_new_contents(start, config, certificates, tmp_path):
    config.write_text(tls_lines(certificates.server_cert, certificates.server_key))
    daemon = start("--config", config)
    earlier = daemon.connect(certificates.client_context())
    cert, key = (shutil.copy(file, tmp_path) for file in certificates.issue("moved"))
    config.write_text(tls_lines(cert, key))
    reload(daemon)
    assert common_name(daemon, certificates) == "moved"

    renewed_cert, renewed_key = certificates.issue("renewed")
    shutil.copy(renewed_cert, cert)
    assert "nothing has changed" in reload(daemon)  # The key is still the old one.
    assert common_name(daemon, certificates) == "moved"
    shutil.copy(renewed_key, key)
    reload(daemon)
    assert common_name(daemon, certificates) == "renewed"
    assert earlier.ask("mn") == b"MN"


@needs_root
def test_a_key_that_only_root_reads_does_not_block_a_reload(start, config, certificates):
    daemon = start("--config", config, *certificates.server_flags, user="nobody")
    config.write_text("-m 48\n")
    assert "the old certificate stays" in reload(daemon)
    assert daemon.connect(certificates.client_context()).stats()["limit_maxbytes"] == 48 * MB


def test_an_expired_certificate_draws_a_warning(start, certificates, tmp_path):
    expired = tmp_path / "expired.pem"
    run("openssl", "x509", "-in", certificates.server_cert, "-signkey", certificates.server_key,
        "-days", -1, "-out", expired)
    flags = tls_lines(expired, certificates.server_key).split()
    assert "has expired" in start(*flags).stderr
    assert "has expired" in check(*flags).stderr
    assert "expired" not in start(*certificates.server_flags).stderr


@pytest.mark.tsan
def test_clients_may_read_the_settings_during_reloads(start, config, certificates):
    daemon = start("--config", config, *certificates.server_flags)
    client, done, seen = daemon.connect(certificates.client_context()), threading.Event(), set()

    def read_settings():
        while not done.is_set():
            seen.add(client.stats("settings")["ssl_ciphers"])
            seen.add(client.ask("refresh_certs"))

    reader = threading.Thread(target=read_settings)
    reader.start()
    try:
        for ciphers in ["HIGH", "DEFAULT"] * 3:
            config.write_text(f"-o ssl_ciphers={ciphers}\n")
            reload(daemon)
        wait_until(lambda: {"HIGH", "DEFAULT"} & seen)
    finally:
        done.set()
        reader.join()
    assert seen <= {"NULL", "HIGH", "DEFAULT", b"OK"}


def check(*flags):
    return run(MEMCACHED, "--check", *flags, check=False)


def test_check_passes_beside_a_running_daemon_and_touches_nothing(config, start, certificates):
    folder = config.parent
    config.write_text(f"-l {HOST} -p {free_port()} -e {folder}/cache -P {folder}/pid\n"
                      + tls_lines(certificates.server_cert, certificates.server_key))
    daemon = start("--config", config, listen=None, port=None)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    done = check("--config", config, "-d")
    assert done.returncode == 0 and "valid" in done.stderr
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
    assert daemon.connect(certificates.client_context()).ask("mn") == b"MN"


@pytest.mark.parametrize("flags, cause", [
    ("-m lots", "lots"), ("--config /no/such/file", "/no/such/file"),
    ("-Z -o ssl_chain_cert=/no/such/file", "/no/such/file"), ("-Y /no/such/file", "/no/such/file"),
    ("-Y {config}", "line 1"), ("-e /no/such/cache", "/no/such/cache"),
    ("-e {config}", "not a cache"), ("-s /no/such/socket", "/no/such/socket"),
    ("-l 127.0.0.1:x", "127.0.0.1:x"), ("-c 1000000000", "open files"),
    pytest.param("-u no-such-user", "no-such-user", marks=needs_root)])
def test_check_names_the_fault(config, flags, cause):
    done = check(*flags.format(config=config).split())
    assert done.returncode == 64 and cause in done.stderr


@needs_root
def test_check_reads_files_as_the_user_who_will_need_them(public_folder, certificates):
    (passwords := public_folder / "passwords").write_text("ada:secret\n")
    flags = ["-u", "nobody", "-Y", passwords, *certificates.server_flags]
    assert check(*flags).returncode == 0
    passwords.chmod(0o600)
    assert "Permission denied" in check(*flags).stderr
