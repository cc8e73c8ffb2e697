"""What starts the original memcached starts us, and we say what we made of a sloppy line."""
import contextlib
import random
import re
import shlex
import signal

import pytest

from harness import (HOST, IS_ROOT, KB, MB, MEMCACHED, STOCK_MEMCACHED, Daemon, accepts,
                     free_port, run, wait_until)
from test_command_line import assert_serves, listeners

LINES_PER_SEED = 40

# Values for each kind of argument that the help names, or for one option. All stay on loopback.
VALUES = {
    "PORT": ["{port}", "{port}/tcp", "{port}:{port}", "+{port}", "0{port}", "{port}\r"],
    "-U": ["0", "{port}", "off", "", "0;"],
    "-l": ["127.0.0.2", "127.0.0.2;127.0.0.3", "127.0.0.2,", "127.0.0.2:{port}", "127.2", ""],
    "-m": ["2", "48", "48.5", "48m", "48M", "48MB", "48mb", "48Mi", "48MiB", "48 MB", "48megs",
           "+48", "048", "48,", "48 # a note", "48 -c 100", "3g", "50%", "9999999"],
    "-I": ["512k", "1m", "1.5m", "1M", "1048576", "1048576b", "1048576.0"],
    "-b": ["0", "-1", "128", "99999999999", ""],
    "-t": ["1", "2", "2.5", "2cores", "+3", "2,"],
    "-c": ["200", "200.0", "200;", "0200", "500 "],
    "COUNT": ["1", "20", "20.5"],
    "MODE": ["0", "1"],
    "-a": ["700", "0770", "777 "],
    "-B": ["auto", "ascii", "binary"],
    "-u": ["root"],
    "-P": ["{folder}/pid", "", "/no/such/folder/pid"],
    "-s": ["{folder}/socket"],
    "-Y": ["{folder}/passwords"],
    "PATH": ["{folder}/file"],
    "NAME": ["1", "2"],
    "FILE": ["{folder}/flash:128m", "{folder}/flash:128M:default", "{folder}/flash:130.5m"],
    "CHAR": [":", "/", "::", "_x"],
    "SECONDS": ["0", "30", "30s", "1.5", "-1", ""],
    "SIZE": ["0", "1", "64"],
    "VERSION": ["2", "3"],
    "FACTOR": ["1.25", "2", "1.1x"],
    None: ["1", "2", "20", "0.5"],
}
SWITCH_VALUES = ["", "", "", "=1", "=true", "=false"]
STRAY_WORDS = ["memcached", ">>", "/var/log/memcached.log", "2>&1", "", "-", "true", "2", "&"]
DOES_NOT_SERVE = {"-h", "-V", "-i", "-d", "-o"}
FILLS_ITS_MEMORY_AT_ONCE = {"-k", "-L"}


def table_of_options():
    """The flags as (letter, long name, argument), and the options of -o as (name, argument)."""
    flags, extended, ignored = re.split(r"\n\S.*:\n", run(MEMCACHED, "-h").stdout)[1:]
    flag_row = re.compile(r"^  (-\w)(?:, (--[\w-]+))?(?:[= ]([A-Z]+\b))?", re.M)
    left_out = DOES_NOT_SERVE | FILLS_ITS_MEMORY_AT_ONCE
    tuning = re.findall(r"(?<= )[a-z_]+\b", ignored[ignored.index("  -o"):])
    return ([row for row in flag_row.findall(flags + ignored) if row[0] not in left_out],
            re.findall(r"^  (\w+)(?:=([A-Z]+))?", extended, re.M) + [(n, None) for n in tuning])


def spell_flag(chance, letter, long_name, argument):
    long_name = long_name[:chance.choice([None, None, 5, 7])]  # getopt takes abbreviations.
    if not argument:
        return [chance.choice([letter, long_name or letter])]
    value = chance.choice(VALUES.get(letter) or VALUES.get(argument) or VALUES[None])
    forms = [[letter, value]] + [[letter + value], [f"{letter} {value}"]] * bool(value)
    return chance.choice(forms + [[long_name, value], [f"{long_name}={value}"]] * bool(long_name))


def spell_extended(chance, name, argument):
    if argument == "":
        return name + chance.choice(SWITCH_VALUES)
    return f"{name}={chance.choice(VALUES.get(argument, VALUES[None]))}"


def make_line(chance, flags, extended):
    parts = [spell_flag(chance, *row) for row in chance.sample(flags, chance.randint(1, 3))]
    for row in chance.sample(extended, chance.randint(0, 2)):
        parts.append(["-o", spell_extended(chance, *row) + chance.choice(["", "", ","])])
    parts += [[word] for word in chance.sample(STRAY_WORDS, chance.choice([0, 0, 1, 2]))]
    chance.shuffle(parts)
    return [word for part in parts for word in part]


class DaemonOnAnySocket(Daemon):
    """The original writes no port file when it listens on a Unix socket."""

    def __init__(self, *flags, folder, **options):
        self.socket_file = folder / "socket"
        super().__init__(*flags, **options)

    def _is_listening(self):
        return super()._is_listening() or accepts(self.socket_file)


def failure_to_start(binary, words, folder):
    """None if the binary starts with these words, and otherwise what it said."""
    folder.mkdir()
    (folder / "passwords").write_text("ada:secret\n")
    port = free_port()
    words = [word.format(port=port, folder=folder) for word in words]
    try:
        daemon = DaemonOnAnySocket(*words, folder=folder, binary=binary, port=port)
    except AssertionError as failure:
        return str(failure)
    with daemon:
        daemon.kill()
    return None


@pytest.mark.parametrize("seed", range(4))
def test_generated_lines_that_start_the_original_start_us(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # With -P '' the original leaves a file in its working folder.
    chance, table = random.Random(seed), table_of_options()
    started = 0
    for number in range(LINES_PER_SEED):
        words = make_line(chance, *table)
        if failure_to_start(STOCK_MEMCACHED, words, tmp_path / f"stock{number}") is None:
            started += 1
            assert failure_to_start(MEMCACHED, words, tmp_path / f"ours{number}") is None, words
    assert started >= LINES_PER_SEED // 4, "too few lines are a test of anything"


@pytest.mark.parametrize("flags, name, value, note", [
    ("-m 1024MB", "maxbytes", 1024 * MB, "1024MB: read as 1g"),
    ("-m 512Mi", "maxbytes", 512 * MB, "512Mi: read as 512m"),
    ("-m '2 GB'", "maxbytes", 2048 * MB, "read as 2g"),
    ("-m 1.5g", "maxbytes", 1536 * MB, "read as 1536m"),
    ("-m 921.6", "maxbytes", 921 * MB, "read as 921m"),
    ("'-m 48 -c 100'", "maxbytes", 48 * MB, "48 -c 100: read as 48m"),
    ("-I 1.5m", "item_size_max", 1536 * KB, "read as 1536k"),
    ("-t 2.5", "num_threads", 2, "read as 2"),
    ("-c 2k", "maxconns", 2048, "read as 2048"),
    ("-U off", "udpport", 0, "off: read as 0"),
    ("-b 99999999999", "tcp_backlog", 2**31 - 1, "read as 2147483647"),
    ("-D ::", "stat_key_prefix", ":", "read as :"),
    ("-o idle_timeout=30s", "idle_timeout", 30, "30s: read as 30"),
    ("-o idle_timeout=-1", "idle_timeout", 0, "read as 0"),
    ("-o watcher_logbuf_size=0", "watcher_logbuf_size", 256 * KB, "read as 256k"),
    ("-o track_sizes=false", "track_sizes", "yes", "track_sizes=false: the value is ignored"),
    ("--verbose=2", "verbosity", 1, "the value is ignored"),
    ("-I 2m >> /var/log/memcached.log 2>&1", "item_size_max", 2 * MB, "2>&1: ignored"),
    ("memcached -m 48", "maxbytes", 48 * MB, "memcached: memcached: ignored"),
    ("-- -m 48", "maxbytes", 64 * MB, "-m: ignored"),
    ("-P '' -m 48", "maxbytes", 48 * MB, "ignored, as it is empty"),
    ("-f 1.1 --con 100", "maxconns", 100, "1.1: has no effect here"),
    ("-o ssl_chain_cert=/no/file", "ssl_enabled", "no", "ssl_chain_cert: ignored without -Z"),
])
def test_sloppy_line_starts_with_a_note(start, flags, name, value, note):
    daemon = start(*shlex.split(flags))
    assert daemon.stats("settings")[name] == value
    assert note in daemon.stderr


def test_clean_line_draws_no_note(start):
    daemon = start("-m", "1g", "-I", "2M", "-c", 100, "-o", "idle_timeout=5,track_sizes")
    assert len(wait_until(lambda: daemon.stderr).splitlines()) == 1


@pytest.mark.parametrize("flags, cause", [
    ("-m 16,384", "expected a size"), ("-m 2,5g", "expected a size"), ("-m 64k", "expected a size"),
    ("-m 64x", "expected a size"), ("-m -5", "expected a size"), ("-c 5e3", "expected a number"),
    ("-p 127.0.0.1:11211", "expected a number"), ("-p tcp://127.0.0.1:11211", "expected a number"),
    ("-U 70000", "expected a number"), ("-a 0o770", "expected an octal"),
    ("-o ssl_verify_mode=2", "add -Z"), ("-f /etc/memcached.conf", "use --config"),
    ("--disable-cas=false", "takes no value"), ("--metrics 127.0.0.1", "expected HOST:PORT"),
    ("--metrics 127.0.0.1:x", "--metrics 127.0.0.1:x"), ("-l 127.0.0.1:x", "-l 127.0.0.1:x"),
    ("-l no..such..host", "cannot resolve"), ("-Z", "ssl_chain_cert"),
])
def test_what_would_be_misread_or_unsafe_is_a_bad_option(flags, cause):
    done = run(MEMCACHED, *["-u", "root"] * IS_ROOT, "-l", HOST, "-p", -1, *flags.split(),
               check=False)
    assert done.returncode == 64 and cause in done.stderr


def test_port_may_be_empty_only_beside_another_way_in(tmp_path):
    assert failure_to_start(MEMCACHED, ["-p", "", "-s", "{folder}/socket"], tmp_path / "a") is None
    assert "expected a port" in failure_to_start(MEMCACHED, ["-p", ""], tmp_path / "b")


def test_semicolons_separate_addresses(start):
    daemon = start(listen="127.0.0.1;127.0.0.2", port=free_port())
    assert listeners(daemon) == {(HOST, daemon.port), ("127.0.0.2", daemon.port)}


def test_the_smallest_memory_that_the_original_takes_works(start):
    client = start("-m", 1, "-I", "512k").connect()
    chance = random.Random(1)
    client.set_many((f"k{i}", chance.randbytes(100)) for i in range(20_000))
    assert client.set("large", large := chance.randbytes(500 * KB)) == b"STORED"
    assert client.get("large") == large
    assert_serves(client)


@pytest.mark.parametrize("saved", [True, False], ids=["saved", "killed"])
def test_memory_file_of_the_original_is_replaced(start, tmp_path, saved):
    path = tmp_path / "cache"
    stock = Daemon("-m", 48, "-e", path, binary=STOCK_MEMCACHED)
    with stock, contextlib.ExitStack() as afterwards:
        afterwards.callback(stock.kill)
        stock.connect().set("old", "v")
        if saved:
            stock.stop(signal.SIGUSR1)
    daemon = start("-m", 16 if saved else 48, "-e", path)
    assert "original memcached" in daemon.stderr and daemon.connect().get("old") is None
    daemon.connect().set("new", "v")
    daemon.stop()
    assert list(tmp_path.iterdir()) == [path]
    assert start("-e", path).connect().get("new") == b"v"
