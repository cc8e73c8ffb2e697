"""--config: Debian's /etc/memcached.conf, as it is and as people save it."""
import os
import signal

import pytest

from harness import HOST, IS_ROOT, MB, MEMCACHED, Client, free_port, run, wait_until

DEBIAN = """\
# The lines of Debian's file, and a few that people add.
-d

logfile {folder}/log
# -v
-m 48
-p {port}
-u root
-l 127.0.0.1
-P {folder}/pid
-c 200 -t 2
--max-item-size=2m
"""


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "conf").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "conf"
    return write


@pytest.mark.parametrize("saved", [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r").rstrip(),
    lambda text: text.replace(" ", " \t").replace("\n", "  \n\n\t "),
    lambda text: text.replace("\n", " # it's a note\n").replace("48 #", "48#"),
    lambda text: text.replace("logfile", "LogFile").replace("48", '"48"').replace("2m", "2M"),
], ids=["clean", "windows", "cr", "spaces", "comments", "case and quotes"])
def test_debians_file_runs_in_the_foreground(start, config, tmp_path, saved):
    port = free_port()
    path = config(saved(DEBIAN.format(folder=tmp_path, port=port)))
    daemon = start("--config", path, port=None, listen=None, user=None)
    wanted = {"maxbytes": 48 * MB, "tcpport": port, "inter": HOST, "maxconns": 200,
              "num_threads": 2, "item_size_max": 2 * MB, "verbosity": 0}
    assert wanted.items() <= daemon.stats("settings").items()
    assert int((tmp_path / "pid").read_text()) == daemon.pid
    assert "listens on" in daemon.stderr and not (tmp_path / "log").exists()


def test_logfile_is_used_when_detached(config, tmp_path):
    port = free_port()
    (tmp_path / "log").write_text("earlier\n")
    run(MEMCACHED, "-d", "--config", config(DEBIAN.format(folder=tmp_path, port=port)))
    try:
        with Client((HOST, port)) as client:
            assert client.ask("mn") == b"MN"
    finally:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    wait_until(lambda: not (tmp_path / "pid").exists())
    log = (tmp_path / "log").read_text()
    assert log.startswith("earlier\n") and "listens on" in log


@pytest.mark.parametrize("text, flags, name, value", [
    ("-m 48", "-m 32", "maxbytes", 32 * MB),
    ("-l 127.0.0.2\n-l 127.0.0.3", "", "inter", HOST),
    ("-vv", "-v", "verbosity", 1),
    ("-o no_modern", "-o lru_crawler", "lru_crawler", "yes"),
    ("-o no_modern", "-o lru_crawler", "maxconns_fast", "no"),
    ("-s /no/such/socket", "", "domain_socket", "NULL"),
])
def test_command_line_wins(start, config, text, flags, name, value):
    assert start(*flags.split(), "--config", config(text)).stats("settings")[name] == value


def test_listen_lines_add_up(start, config):
    daemon = start("--config", config("-l 127.0.0.1\n-l 127.0.0.2\n"), listen=None)
    assert daemon.stats("settings")["inter"] == "127.0.0.1,127.0.0.2"


@pytest.mark.parametrize("word", ["'{}/a #b'", '"{}/a #b"', r"{}/a\ \#b"])
def test_quoting(start, config, tmp_path, word):
    start("--config", config(f"-P {word.format(tmp_path)} # comment"))
    assert (tmp_path / "a #b").exists()


@pytest.mark.parametrize("line, cause", [
    ("-m lots", "lots"), ("-m", "needs a value"), ("--bogus", "bogus"), ("-o bogus", "bogus"),
    ("-P 'open", "quote"), ("--check", "command line"),
    ("--config other", "command line"), ("-V", "command line"), ("-v " * 300, "too many")])
def test_bad_line_is_named(config, line, cause):
    path = config(f"# note\r\n\r\n{line}\r\n-t 2\r\n")
    done = run(MEMCACHED, "--config", path, "-m", 8, "-p", 0, check=False)
    assert done.returncode == 64 and f"{path}:3: " in done.stderr and cause in done.stderr


@pytest.mark.parametrize("line", [
    'CACHESIZE="256"', "; it's a note", "logfile", "logfile two words", "memory 256", "[memcached]",
    "\N{EN DASH}m 256", "-h", "-m 48 256"])
def test_line_that_debians_scripts_skip_is_skipped_with_a_note(start, config, line):
    path = config(f"-m 48\n\n{line}\n-t 2\n")
    daemon = start("--config", path)
    assert {"maxbytes": 48 * MB, "num_threads": 2}.items() <= daemon.stats("settings").items()
    [note] = (text for text in daemon.stderr.splitlines() if "ignored" in text)
    assert f"{path}:3: " in note


def test_unreadable_file_is_refused(config, tmp_path):
    for path, cause in [(tmp_path / "missing", "No such file"), (tmp_path, "directory"),
                        (config("-m 64\n".encode("utf-16")), "UTF-8")]:
        done = run(MEMCACHED, *["-u", "root"] * IS_ROOT, "-p", 0, "--config", path, check=False)
        assert done.returncode == 64 and str(path) in done.stderr and cause in done.stderr
